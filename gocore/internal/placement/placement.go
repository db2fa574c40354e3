// Package placement is the cost model that chooses where a layer multiplies by its weight:
// before its two hops, between them or after them. Each device has its own constants.
package placement

// Placement is where a layer makes its product.
type Placement int

// The placements.
//
//rhgnn:abi Placement
const (
	Compressed Placement = iota // as First, but only the input's non-zeros are multiplied
	First                       // before the hops, on the active vertices
	FirstOfAll                  // before the hops, on the isolated vertices too
	Between                     // on the hyperedges
	Last                        // after the hops
)

// Demand is what a call of a layer has to compute.
type Demand int

// The demands. Each includes those before it.
//
//rhgnn:abi Demand
const (
	Output Demand = iota
	WeightGradient
	InputGradient
)

// Costs describes a device. Each cost is in multiply-adds of its dense product.
type Costs struct {
	// Incidence is the cost of one column on one incidence, and Row is that of one column in a
	// row that is written to memory and read back.
	Incidence, Row float64
	// Launch is what each pass over a matrix costs, however small the matrix is.
	Launch float64
	// Narrowest is the width below which a hop gets no cheaper.
	Narrowest float64
	// Scan is the cost of comparing one element of a dense input with its compressed copy.
	Scan float64
	// Skipping is the share of its time that a product takes if it skips zeros, given the density
	// and the width that a zero saves. It is nil if the products are torch's. Those skip no zero
	// and no row, and leave the epilogue to another pass.
	Skipping func(density, width float64) float64
}

// Shape is what a placement depends on.
type Shape struct {
	Vertices, Active, Edges, Incidences, In, Out float64
	Demand
	// Filled is the share of the input that is not zero, and Passed is the share of the output's
	// gradient that gets through the epilogue.
	Filled, Passed float64
}

// Choose returns the cheapest placement of a dense product.
func Choose(c Costs, s Shape) Placement {
	placement, _ := cheapest(c, s)
	return placement
}

// MostEntries is the non-zeros up to which an input that needs no gradient is cheaper to compare and
// to multiply as a sparse matrix, both ways, than in any dense product. With no incidences, the
// shape is that of the product alone.
func MostEntries(c Costs, s Shape) float64 {
	// The comparison, and each way a transposition and two launches for the sums.
	const launches = 7
	_, dense := cheapest(c, s)
	if s.Incidences == 0 {
		dense = 2 * s.Vertices * s.In * s.Out
	} else {
		dense -= 2*c.both(s, s.Out) + c.pass(s.Active, s.Out)
	}
	fixed := launches*c.Launch + c.Scan*s.Vertices*s.In + 2*c.Row*s.In*s.Out
	return max(dense-fixed, 0) / (2 * c.Incidence * max(s.Out, c.Narrowest))
}

func (c Costs) pass(rows, width float64) float64 { return c.Launch + c.Row*rows*width }

func (c Costs) sums(s Shape, width float64) float64 {
	return c.Incidence * s.Incidences * max(width, c.Narrowest)
}

// both is a map of both hops, in which about half of the hyperedges' rows never leave the cache.
func (c Costs) both(s Shape, width float64) float64 {
	return 2*c.sums(s, width) + c.pass(s.Active, width) + c.pass(s.Edges/2, width)
}

func cheapest(c Costs, s Shape) (Placement, float64) {
	in, out := s.In, s.Out
	// product is that of so many rows, whose zeros save rows of the given width.
	product := func(rows, density, width float64) float64 {
		if c.Skipping == nil {
			return rows * in * out
		}
		return rows * in * out * min(1, c.Skipping(density, width))
	}
	pass := c.pass
	both := func(width float64) float64 { return c.both(s, width) }
	hop := func(width float64) float64 { return c.sums(s, width) + pass(s.Edges, width) }

	// The products of First are priced for one row, as FirstOfAll makes them for more rows.
	perRow, first := product(1, s.Filled, out), both(out)
	between := hop(in) + product(s.Edges, 1, out) + hop(out)
	last := both(in) + product(s.Active, 1, out)
	selecting := pass(2*s.Active, in)
	if s.Demand >= WeightGradient {
		perRow += product(1, s.Filled, out)
		first += pass(s.Active, out) + both(out)
		between += pass(s.Active, out) + hop(out) + product(s.Edges, 1, in)
		last += product(s.Active, s.Passed, in)
	}
	if s.Demand == InputGradient {
		perRow += product(1, 1, in)
		between += product(s.Edges, 1, in) + hop(in)
		last += product(s.Active, s.Passed, in) + both(in)
		selecting *= 2
	}
	first += s.Active * perRow

	early := First
	if c.Skipping == nil {
		// The epilogue and its gradient each take a pass of their own.
		last += 2 * pass(s.Active, out)
		// Isolated vertices are either multiplied for nothing, or left out by copying the others.
		multiplying := (s.Vertices - s.Active) * (perRow + c.Row*(in+2*out))
		if first += min(multiplying, selecting); multiplying <= selecting {
			early = FirstOfAll
		}
	}
	switch {
	// The whole map has savings that its hops lack, above all with more hyperedges than
	// vertices. The hops also need searches of their own.
	case s.Edges < s.Active && between < 0.9*min(first, last):
		return Between, between
	case last < first:
		return Last, last
	}
	return early, first
}
