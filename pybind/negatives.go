package main

import "C"

import (
	"unsafe"

	"rhgnn/gocore"
)

//export rh_negatives
func rh_negatives(handle uintptr, method, seed, rows, count, vertices int, indptr, indices, degrees, out unsafe.Pointer, standIns *int) *C.char {
	return guard(func() (err error) {
		*standIns, err = graph(handle).Negatives(borrow[int32](indptr, rows+1), borrow[int32](indices, count),
			borrow[int32](degrees, vertices), borrow[int32](out, count), gocore.NegativeMethod(method), uint64(seed))
		return err
	})
}
