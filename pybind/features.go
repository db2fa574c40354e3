package main

import "C"

import (
	"runtime/cgo"
	"unsafe"

	"rhgnn/gocore"
)

// The layouts of a feature matrix.
//
//rhgnn:abi FeatureLayout
const (
	dense       = iota
	denseFactor // a constant matrix of a product, rather than a layer's input
	csr32
	csr64
	coo
)

// FeatureSource is a feature matrix with Count stored values. Major is its row pointers, or for
// coo its row indices. List names so many of its rows, or all if Listed is negative.
//
//rhgnn:abi
type FeatureSource struct {
	Layout, Rows, Cols, Count, Listed int
	Major, Minor, Values, List        uintptr
}

func features[T gocore.Float](threads int, s *FeatureSource, d gocore.Dropout, earlierHandle uintptr, handle *uintptr) func() error {
	return func() (err error) {
		var f *gocore.Features[T]
		m, val, rows := machine(threads), borrow[T](host(s.Values), s.Count), borrow[int32](host(s.List), s.Listed)
		if s.Listed == 0 {
			rows = []int32{}
		}
		var earlier *gocore.Features[T]
		if earlierHandle != 0 && d.Rate == 0 {
			earlier, _ = cgo.Handle(earlierHandle).Value().(*gocore.Features[T])
		}
		switch s.Layout {
		case dense, denseFactor:
			f = gocore.DenseFeatures(m, matrix[T](host(s.Values), s.Rows, s.Cols), rows, s.Layout == denseFactor, earlier)
		case csr32:
			f, err = gocore.CSRFeatures(m, s.Cols, borrow[int32](host(s.Major), s.Rows+1), borrow[int32](host(s.Minor), s.Count), val, rows, earlier)
		case csr64:
			f, err = gocore.CSRFeatures(m, s.Cols, borrow[int64](host(s.Major), s.Rows+1), borrow[int64](host(s.Minor), s.Count), val, rows, earlier)
		case coo:
			f, err = gocore.COOFeatures(m, s.Rows, s.Cols, borrow[int64](host(s.Major), s.Count), borrow[int64](host(s.Minor), s.Count), val, rows, earlier)
		}
		switch f {
		case nil:
		case earlier:
			*handle = earlierHandle
		default:
			f.Drop(m, d, rows)
			*handle = uintptr(cgo.NewHandle(f))
		}
		return err
	}
}

// rh_features compresses a FeatureSource, after dropout.
// It leaves the handle as it is if dense features are not worth compressing, and gives earlier,
// which may be 0, if that has the same entries.
//
//export rh_features
func rh_features(threads, isFloat64 int, source unsafe.Pointer, rate float64, seed uint64, earlier uintptr, handle *uintptr) *C.char {
	s, d := (*FeatureSource)(source), gocore.Dropout{Rate: rate, Seed: seed}
	return guardFloat(isFloat64, features[float32](threads, s, d, earlier, handle), features[float64](threads, s, d, earlier, handle))
}

// rh_features_hold says whether features have the entries of a dense matrix.
//
//export rh_features_hold
func rh_features_hold(threads int, handle uintptr, rows, cols int, x unsafe.Pointer, holds *int) *C.char {
	return guard(func() error {
		switch f := cgo.Handle(handle).Value().(type) {
		case *gocore.Features[float32]:
			*holds = flag(f.Holds(machine(threads), matrix[float32](x, rows, cols), nil))
		case *gocore.Features[float64]:
			*holds = flag(f.Holds(machine(threads), matrix[float64](x, rows, cols), nil))
		}
		return nil
	})
}

//export rh_count_features
func rh_count_features(handle uintptr, count *int) *C.char {
	return guard(func() error {
		*count = cgo.Handle(handle).Value().(interface{ Entries() int }).Entries()
		return nil
	})
}

func listFeatures[T gocore.Float](handle uintptr, ids, val unsafe.Pointer) func() error {
	return func() error {
		f := cgo.Handle(handle).Value().(*gocore.Features[T])
		count := f.Entries()
		both := borrow[int64](ids, 2*count)
		f.List(both[:count], both[count:], borrow[T](val, count))
		return nil
	}
}

// rh_list_features writes out compressed features as the indices and values of a COO matrix.
//
//export rh_list_features
func rh_list_features(isFloat64 int, handle uintptr, ids, val unsafe.Pointer) *C.char {
	return guardFloat(isFloat64, listFeatures[float32](handle, ids, val), listFeatures[float64](handle, ids, val))
}

//export rh_project_scratch
func rh_project_scratch(threads int, handle uintptr, width int, scratch *int) *C.char {
	return guard(func() error {
		f := cgo.Handle(handle).Value().(interface{ ProjectScratch(gocore.Machine, int) int })
		*scratch = f.ProjectScratch(machine(threads), width)
		return nil
	})
}

// product is the arguments of x · weightᵀ and of its weight's gradient. x is the features
// of the handle or, if that is 0, a dense matrix with no empty side.
type product struct {
	threads                    int
	features                   uintptr
	rows, in, out, scratchSize int
	x, scratch                 unsafe.Pointer
}

func project[T gocore.Float](p product, transposed bool, weight, bias, result unsafe.Pointer) func() error {
	return func() error {
		m, w, out := machine(p.threads), matrix[T](weight, p.out, p.in), matrix[T](result, p.rows, p.out)
		if transposed {
			w.Rows, w.Cols = w.Cols, w.Rows
		}
		if p.features == 0 {
			gocore.Multiply(m, matrix[T](p.x, p.rows, p.in), w, transposed, borrow[T](bias, p.out), out)
			return nil
		}
		cgo.Handle(p.features).Value().(*gocore.Features[T]).Project(m, w, transposed, out, borrow[T](p.scratch, p.scratchSize))
		if bias != nil {
			gocore.Activate(m, out, out, &gocore.Epilogue[T]{Bias: borrow[T](bias, p.out)})
		}
		return nil
	}
}

// rh_project takes a weight as (width, in) or, if transposed, as (in, width). bias may be NULL.
//
//export rh_project
func rh_project(threads, isFloat64 int, features uintptr, rows, in, width, scratchSize int, x, scratch unsafe.Pointer,
	transposed int, weight, bias, out unsafe.Pointer,
) *C.char {
	p := product{threads, features, rows, in, width, scratchSize, x, scratch}
	return guardFloat(isFloat64, project[float32](p, transposed != 0, weight, bias, out), project[float64](p, transposed != 0, weight, bias, out))
}

func weightGrad[T gocore.Float](p product, outputGrad, result unsafe.Pointer) func() error {
	return func() error {
		m, grad, out := machine(p.threads), matrix[T](outputGrad, p.rows, p.out), matrix[T](result, p.out, p.in)
		if p.features == 0 {
			gocore.WeightGrad(m, matrix[T](p.x, p.rows, p.in), grad, out)
		} else {
			cgo.Handle(p.features).Value().(*gocore.Features[T]).WeightGrad(m, grad, out, borrow[T](p.scratch, p.scratchSize))
		}
		return nil
	}
}

//export rh_weight_grad
func rh_weight_grad(threads, isFloat64 int, features uintptr, rows, in, width, scratchSize int, x, scratch, grad, out unsafe.Pointer) *C.char {
	p := product{threads, features, rows, in, width, scratchSize, x, scratch}
	return guardFloat(isFloat64, weightGrad[float32](p, grad, out), weightGrad[float64](p, grad, out))
}
