package gocore

import (
	"rhgnn/gocore/internal/cuda"
	"rhgnn/gocore/internal/plan"
)

// DevicePass is a pass of a float32 layer on a GPU. Torch makes its products, so each side of
// them is a method. The caller keeps the tables' memory.
type DevicePass struct {
	Spec LayerSpec
	PassSpec
	// The tables of the two maps, each nil if its map changes nothing, and the lists that leave
	// isolated vertices out of a gradient, which may be nil too.
	BeforeTable, AfterTable, Lists *Table
	// ReadsGradient says that a backward pass's AfterTable does, as the function of that name chose.
	ReadsGradient bool
	// Factors multiplies the bias, vertex by vertex, if it is not 0.
	Factors Address
}

// ReadsGradient reports whether the backward map c should read the output's gradient where it is, and
// apply the mask as it does. The gradient is otherwise gated first, into rows for the active vertices.
func ReadsGradient(d *Device, s LayerSpec, c Code) bool {
	if !s.ReLU && s.Rate == 0 {
		return true
	}
	return c.strategy() != plan.Plain && d.ReadsMask(float64(s.Incidences)/float64(s.Active), s.OutWidth)
}

// Workspace is all that the pass needs besides the factors of torch's products.
func (p *DevicePass) Workspace() Workspace {
	s := p.Spec
	w := Workspace{Scratch: max(MapScratch(p.BeforeTable, p.Before, s.InWidth), MapScratch(p.AfterTable, p.After, s.OutWidth))}
	if !p.IsForward() {
		w.Scratch = max(w.Scratch, cuda.GateScratch(s.Vertices, s.OutWidth))
		if p.AfterTable != nil && !p.ReadsGradient {
			w.Gated = s.Active * s.OutWidth
		}
	}
	return w
}

// MapScratch is the scratch that MapOnDevice needs. The table may be nil.
func MapScratch(t *Table, c Code, width int) int {
	switch {
	case t == nil:
		return 0
	case t.IsLists():
		return t.ListsScratch(c.hops(), width)
	}
	return t.ScratchFor(width)
}

// MapOnDevice sets out to the map c of x, by the plan of that map or straight from lists.
func MapOnDevice(s Stream, t *Table, c Code, x, out DeviceMatrix, scratch DeviceScratch, e DeviceEpilogue) error {
	if t.IsLists() {
		return MapLists(s, t, c, x, out, scratch, e)
	}
	return s.Gather(t, x, out, scratch, e)
}

func floats(at Address, rows, cols int) DeviceMatrix {
	return DeviceMatrix{Address: at, Rows: rows, Cols: cols, Type: cuda.Float32}
}

// InputSide maps the layer's input to the rows that are multiplied. In a backward pass it maps
// the gradient of those rows to that of the input.
func (p *DevicePass) InputSide(s Stream, input, mapped Address, scratch DeviceScratch) error {
	from, to := floats(input, p.Spec.Vertices, p.Spec.InWidth), floats(mapped, p.Rows, p.Spec.InWidth)
	if !p.IsForward() {
		from, to = to, from
	}
	return MapOnDevice(s, p.BeforeTable, p.Before, from, to, scratch, DeviceEpilogue{})
}

// OutputSide maps the product to the output, through an epilogue that has its bias, mask and seed.
func (p *DevicePass) OutputSide(s Stream, product, out Address, scratch DeviceScratch, e DeviceEpilogue) error {
	e.ReLU, e.Rate, e.Factors = p.Spec.ReLU, p.Spec.Rate, p.Factors
	width := p.Spec.OutWidth
	return MapOnDevice(s, p.AfterTable, p.After, floats(product, p.Rows, width), floats(out, p.Spec.Vertices, width), scratch, e)
}

// OutputSideBack takes the output's gradient back to the product, and to the bias unless biasGrad is 0.
func (p *DevicePass) OutputSideBack(s Stream, grad, mask, gated, product, biasGrad Address, scratch DeviceScratch) error {
	if p.AfterTable == nil {
		gated = product
	} else if p.ReadsGradient {
		gated = 0
	}
	width := p.Spec.OutWidth
	e, rows := DeviceEpilogue{Mask: mask, Factors: p.Factors, Dropout: Dropout{Rate: p.Spec.Rate}}, floats(gated, p.Spec.Active, width)
	given, result := floats(grad, p.Spec.Vertices, width), floats(product, p.Rows, width)
	// With no rows to write, the gate only sums the bias's gradient.
	if !p.ReadsGradient || biasGrad != 0 {
		if err := s.Gate(given, rows, p.Lists, e, biasGrad, scratch); err != nil || p.AfterTable == nil {
			return err
		}
	}
	switch {
	case !p.ReadsGradient:
		given = rows
	case mask != 0:
		return s.GatherGated(p.AfterTable, given, result, scratch, e)
	}
	return MapOnDevice(s, p.AfterTable, p.After, given, result, scratch, DeviceEpilogue{})
}
