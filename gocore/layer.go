package gocore

import (
	"errors"
	"fmt"

	"rhgnn/gocore/internal/cpu"
	"rhgnn/gocore/internal/cuda"
	"rhgnn/gocore/internal/placement"
	"rhgnn/gocore/internal/plan"
)

// The types of a layer that runs in one call.
type (
	// Layer is a product between two maps, and an epilogue.
	Layer[T Float] = cpu.Layer[T]
	// Rows is some rows of a matrix.
	Rows[T Float] = cpu.Rows[T]
	// Known is how much of a forward pass an earlier one has left.
	Known = cpu.Known
	// Gradients is the memory of a layer's backward pass.
	Gradients[T Float] = cpu.Gradients[T]
)

// LayerSpec is what the place of a layer's product depends on, besides the zeros of its input.
//
//rhgnn:abi
type LayerSpec struct {
	// Active counts the vertices whose rows are worth computing.
	Vertices, Active, Edges, Incidences int
	// Demand is a placement.Demand, for the forward and the backward pass together.
	InWidth, OutWidth, Demand int
	OnDevice, Float64         bool
	// Compressible says that the input may be made into Features.
	Compressible, ReLU bool
	Rate               float64
}

// PassSpec is one direction of a layer whose product has been placed.
//
//rhgnn:abi
type PassSpec struct {
	// Demand is a placement.Demand: Output for the forward pass, and otherwise the last gradient.
	Placement, Demand, Threads int
	// The maps before and after the product, which a backward pass has transposed, and the map
	// that the bias comes before. Rows counts the rows that are multiplied.
	Before, After, BiasMap Code
	Rows                   int
}

// Workspace is the elements of each temporary that a pass needs. The caller allocates them for
// each call, so that calls may overlap.
//
//rhgnn:abi
type Workspace struct{ Scratch, Gated, Product, Mapped int }

func (s LayerSpec) shape() placement.Shape {
	return placement.Shape{
		Vertices: float64(s.Vertices), Active: float64(s.Active), Edges: float64(s.Edges), Incidences: float64(s.Incidences),
		In: float64(s.InWidth), Out: float64(s.OutWidth), Demand: placement.Demand(s.Demand),
	}
}

// Place chooses the place of a product that torch makes.
func (s LayerSpec) Place() int {
	costs, shape := cpu.Costs, s.shape()
	if s.OnDevice {
		costs = cuda.Costs
	}
	// An evaluation is placed as training is, so that both use the same plans.
	shape.Demand = max(shape.Demand, placement.WeightGradient)
	return int(placement.Choose(costs, shape))
}

// MostEntries is how many elements of a dense input on a GPU may be other than zero, if it is to
// be multiplied as a sparse matrix. It is 0 if that never pays.
func (s LayerSpec) MostEntries() int {
	shape := s.shape()
	shape.Demand = placement.WeightGradient
	return int(placement.MostEntries(cuda.Costs, shape))
}

// Place chooses the place of a product that Layer makes, which skips the zeros of x.
func Place[T Float](m Machine, g *Graph, s LayerSpec, x Matrix[T]) int {
	e := Epilogue[T]{ReLU: s.ReLU, Dropout: Dropout{Rate: s.Rate}}
	return int(cpu.Place(m, Rows[T]{Matrix: x, List: g.listed()}, s.shape(), e, s.Compressible))
}

// IsForward reports whether the pass computes the output.
func (p PassSpec) IsForward() bool { return p.Demand == int(placement.Output) }

// ProjectsFirst reports whether the product is that of the layer's input itself.
func (p PassSpec) ProjectsFirst() bool { return p.After.hops() == plan.Both }

// Padded is the width of the matrices that lie between a product and a map.
func Padded[T Float](width int) int { return cpu.Padded[T](width) }

// listed names the active vertices, or is nil if all are.
func (g *Graph) listed() []int32 {
	if len(g.Active) == g.NumV() {
		return nil
	}
	return g.Active
}

// HostPass is a pass on the CPU. It holds no program, as the graph frees those that a search
// has replaced.
type HostPass[T Float] struct {
	Graph *Graph
	Spec  LayerSpec
	PassSpec
	Workspace
}

// BindHost plans a pass, and works out its workspace.
func BindHost[T Float](m Machine, g *Graph, s LayerSpec, spec PassSpec) (*HostPass[T], error) {
	if s.InWidth == 0 || s.OutWidth == 0 || len(g.Active) == 0 {
		return nil, errors.New("a layer needs a weight and a vertex in a hyperedge")
	}
	p := &HostPass[T]{Graph: g, Spec: s, PassSpec: spec}
	before, after, err := p.programs(m)
	if err != nil {
		return nil, err
	}
	p.Scratch = p.scratch(m, before, after)
	toInput := p.Demand == int(placement.InputGradient)
	switch {
	case after == nil:
	case p.IsForward():
		p.Product = p.Rows * Padded[T](s.OutWidth)
	case toInput && s.InWidth >= s.OutWidth:
		// The input's gradient is written last, so until then its memory holds the gated one.
		p.Product = p.Rows * s.OutWidth
	default:
		p.Product, p.Gated = p.Rows*s.OutWidth, s.Active*s.OutWidth
	}
	if toInput && before != nil {
		p.Mapped = p.Rows * Padded[T](s.InWidth)
	}
	return p, nil
}

// programs gives nil for a map that only leaves isolated vertices out, as the products do that.
func (p *HostPass[T]) programs(m Machine) (before, after *plan.Program[T], err error) {
	if p.Before.hops() != plan.Stay {
		before, err = program[T](m.Team, p.Graph, p.Before)
	}
	if p.After.hops() != plan.Stay && err == nil {
		after, err = program[T](m.Team, p.Graph, p.After)
	}
	return before, after, err
}

func (p *HostPass[T]) scratch(m Machine, before, after *plan.Program[T]) (size int) {
	if before != nil {
		size = cpu.ScratchSize(before, p.Spec.InWidth, m.Size())
	}
	if after != nil {
		size = max(size, cpu.ScratchSize(after, p.Spec.OutWidth, m.Size()))
	}
	return size
}

// Complete adds the maps to a layer that has its weight, epilogue, scratch and any features.
func (p *HostPass[T]) Complete(m Machine, l *Layer[T]) (err error) {
	if l.Before, l.After, err = p.programs(m); err != nil {
		return err
	}
	need := p.scratch(m, l.Before, l.After)
	if l.Features != nil {
		need = max(need, l.Features.ProjectScratch(m, l.Weight.Rows))
	}
	// Work that is known needs no scratch.
	if l.Scratch != nil && len(l.Scratch) < need {
		return fmt.Errorf("the layer needs %d of scratch, but got %d", need, len(l.Scratch))
	}
	if p.Spec.Active < p.Spec.Vertices {
		l.Active = p.Graph.listed()
	}
	l.Epilogue.Factor, err = p.Graph.factor(p.BiasMap)
	return err
}
