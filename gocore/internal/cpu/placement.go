package cpu

import "rhgnn/gocore/internal/placement"

// Costs is the processor's, where torch makes the products.
var Costs = placement.Costs{Incidence: 10, Row: 40, Narrowest: 16}

// Place returns the cheapest placement for the listed rows of x, where Layer makes the products.
// It reads a few of the rows. compressible says that x may be made into Features.
func Place[T Float](m Machine, x Rows[T], s placement.Shape, e Epilogue[T], compressible bool) placement.Placement {
	s.Filled = density(kernelsOf[T](m.ISA), x)
	if compressible && s.Filled < SparseBelow {
		return placement.Compressed
	}
	// Features are placed alike in training and in evaluation, so that one can use what the
	// other has kept. They are told from activations by their lack of zeros.
	if s.Demand == placement.Output && s.Filled > 0.9 {
		s.Demand = placement.WeightGradient
	}
	if s.Demand != placement.InputGradient {
		e.Rate = 0
	}
	s.Passed = e.density()
	s.In, s.Out = float64(padded[T](x.Cols, vectorBytes)), float64(padded[T](int(s.Out), vectorBytes))
	costs := Costs
	costs.Skipping = func(density, width float64) float64 { return skippingCost(density, int(width)*sizeOf[T]()) }
	return placement.Choose(costs, s)
}
