package main

import "C"

import "rhgnn/gocore"

//export rh_cuda_move_rows
func rh_cuda_move_rows(device, queue uintptr, block, matrix, index uint64, indexBytes, rows, rowBytes, back int) *C.char {
	return guard(func() error {
		ids := gocore.DeviceIntegers{Address: gocore.Address(index), Bytes: indexBytes}
		return stream(device, queue).MoveRows(gocore.Address(block), gocore.Address(matrix), ids, rows, rowBytes, back != 0)
	})
}

// rh_cuda_pin answers whether the memory could be pinned.
//
//export rh_cuda_pin
func rh_cuda_pin(device uintptr, host uint64, bytes, inherited int, pinned *int) *C.char {
	return guard(func() error {
		if *pinned = 0; stream(device, 0).Pin(gocore.Address(host), bytes, inherited != 0) == nil {
			*pinned = 1
		}
		return nil
	})
}

//export rh_cuda_unpin
func rh_cuda_unpin(device uintptr, host uint64) *C.char {
	return guard(func() error { return stream(device, 0).Unpin(gocore.Address(host)) })
}
