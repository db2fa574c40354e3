// Package gocore is the API that the C binding calls: hypergraphs, their plans
// and the operations on them. Slices are borrowed for the length of a call.
package gocore

import (
	"fmt"

	"rhgnn/gocore/internal/cpu"
	"rhgnn/gocore/internal/incidence"
	"rhgnn/gocore/internal/memory"
	"rhgnn/gocore/internal/parallel"
)

// The types that callers share with the executors.
type (
	// Float is float32 or float64.
	Float = cpu.Float
	// Matrix is a contiguous row-major matrix.
	Matrix[T Float] = cpu.Matrix[T]
	// Epilogue is the bias, residual, ReLU and dropout that end a layer.
	Epilogue[T Float] = cpu.Epilogue[T]
	// Features is a sparse feature matrix, ready to multiply.
	Features[T Float] = cpu.Features[T]
	// Dropout is a rate and a seed.
	Dropout = cpu.Dropout
	// Attention says how incidences are scored.
	Attention = cpu.Attention
	// Machine is the threads and the instruction set that a call uses.
	Machine = cpu.Machine
	// Team is the threads that a call uses.
	Team = parallel.Team
	// MemoryError is what a call returns, or panics with, if it would not fit in the host's memory.
	MemoryError = memory.Error
	// ISA is the kernels of one instruction set.
	ISA = cpu.ISA
)

// MaskBits is the number of columns in one word of an epilogue's mask.
const MaskBits = cpu.MaskBits

// ErrCancelled is what a call panics with once its Team's flag is set.
var ErrCancelled = parallel.ErrCancelled

// FindISA returns the kernels of that name, or the fastest for "".
func FindISA(name string) (*ISA, error) {
	var names []string
	for _, isa := range cpu.Available {
		if name == "" || name == isa.Name {
			return isa, nil
		}
		names = append(names, isa.Name)
	}
	return nil, fmt.Errorf("there are no %q kernels for this processor, which has %q", name, names)
}

// Normalise checks hyperedges, and copies them to 32 bits with sorted members.
func Normalise[I incidence.ID](numV int, indptr []int64, indices []I, outPtr, outIndices []int32) error {
	if err := incidence.Check(numV, indptr, indices); err != nil {
		return err
	}
	for i, p := range indptr {
		outPtr[i] = int32(p)
	}
	for i, v := range indices {
		outIndices[i] = int32(v)
	}
	incidence.SortRows(outPtr, outIndices)
	return nil
}

// FromPairs groups (vertex, hyperedge) pairs into normalised hyperedges.
func FromPairs(numV int, vertices, edges []int64, indptr, indices []int32) error {
	return incidence.FromPairs(numV, vertices, edges, indptr, indices)
}

// Merge folds equal normalised hyperedges together in place, combining weights by
// mean (0), sum (1) or maximum (2). It returns how many are left.
func Merge(indptr, indices []int32, weights []float64, op int) int {
	return incidence.Merge(indptr, indices, weights, incidence.MergeOp(op))
}

// ELU sets out to the ELU of x or, if grad is not nil, to that times its derivative.
func ELU[T Float](m Machine, out, x, grad []T) { cpu.ELU(m, out, x, grad) }

// Activate sets out to the epilogue of x.
func Activate[T Float](m Machine, x, out Matrix[T], e *Epilogue[T]) { cpu.Activate(m, x, out, e) }
