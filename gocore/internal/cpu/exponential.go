package cpu

import "math"

// exponentialKernels is one instruction set's kernels that take exponentials, or their gradients.
type exponentialKernels[T Float] struct {
	elu             func(out, x, grad []T)
	softmax         func(h Hop, lo, hi int, scores, out Matrix[T])
	softmaxGradient func(h Hop, lo, hi int, shares, grad, out Matrix[T])
}

func exponentialTwins[T Float]() exponentialKernels[T] {
	return exponentialKernels[T]{eluGo[T], softmaxGo[T], softmaxGradientGo[T]}
}

// ELU sets out to x where that is positive, and to exp(x) - 1 elsewhere. If grad is not nil, out
// is that times the derivative instead.
func ELU[T Float](m Machine, out, x, grad []T) {
	elu := exponentialKernelsOf[T](m.ISA).elu
	m.For(2*len(x)).Ranges(len(x), 1<<14, func(_, lo, hi int) {
		if grad == nil {
			elu(out[lo:hi], x[lo:hi], nil)
		} else {
			elu(out[lo:hi], x[lo:hi], grad[lo:hi])
		}
	})
}

func eluGo[T Float](out, x, grad []T) {
	for i, y := range x {
		switch {
		case grad != nil:
			out[i] = grad[i] * T(math.Exp(float64(min(y, 0))))
		case y > 0:
			out[i] = y
		default:
			out[i] = T(math.Expm1(float64(y)))
		}
	}
}
