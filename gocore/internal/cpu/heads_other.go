//go:build !amd64

package cpu

func headKernelsOf[T Float](*ISA) headKernels[T] { return headTwins[T]() }

func maxKernelsOf[T Float](*ISA) maxKernels[T] {
	return maxKernels[T]{raiseGo[T], equalGo[T]}
}

func sameWidened(_ *ISA, given []int64, kept []int32) bool { return sameIndices(given, kept) }

func exponentialKernelsOf[T Float](*ISA) exponentialKernels[T] { return exponentialTwins[T]() }
