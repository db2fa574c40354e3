package gocore

import "rhgnn/gocore/internal/cpu"

// DenseFeatures compresses the listed rows of x, or all if rows is nil. It returns
// nil if too few elements are zero, and earlier if that has the same entries. A factor
// needs fewer zeros, as its plan makes an entry cost only about five elements of a dense product.
func DenseFeatures[T Float](m Machine, x Matrix[T], rows []int32, isFactor bool, earlier *Features[T]) *Features[T] {
	if isFactor {
		return cpu.FromDense(m, x, rows, 0.2, earlier)
	}
	return cpu.FromDense(m, x, rows, cpu.SparseBelow, earlier)
}

// CSRFeatures is DenseFeatures for a CSR matrix, whose indices it checks.
func CSRFeatures[T Float, I cpu.Index](m Machine, cols int, ptr, col []I, val []T, rows []int32, earlier *Features[T]) (*Features[T], error) {
	return cpu.FromCSR(m, cols, ptr, col, val, rows, earlier)
}

// COOFeatures is CSRFeatures for entries in any order. Repeated entries add up.
func COOFeatures[T Float](m Machine, numRows, cols int, row, col []int64, val []T, rows []int32, earlier *Features[T]) (*Features[T], error) {
	return cpu.FromCOO(m, numRows, cols, row, col, val, rows, earlier)
}

// Multiply sets out to x · weightᵀ + bias, or to x · weight + bias if that is stored
// transposed. The bias may be nil.
func Multiply[T Float](m Machine, x, weight Matrix[T], transposed bool, bias []T, out Matrix[T]) {
	var e *Epilogue[T]
	if bias != nil {
		e = &Epilogue[T]{Bias: bias}
	}
	cpu.Multiply(m, cpu.All(x), weight, transposed, cpu.All(out), e)
}

// WeightGrad sets out to gradᵀ · x.
func WeightGrad[T Float](m Machine, x, grad, out Matrix[T]) {
	cpu.Backward[T]{X: cpu.All(x), WeightGrad: out}.Run(m, cpu.Gradient[T]{Rows: cpu.All(grad)})
}
