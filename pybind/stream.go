package main

import "C"

import (
	"runtime/cgo"
	"runtime/debug"
	"unsafe"

	"rhgnn/gocore"
)

// rh_divide_budget takes handle 0 where there is no hypergraph yet.
//
//export rh_divide_budget
func rh_divide_budget(budget unsafe.Pointer, handle uintptr, size int) *C.char {
	return guard(func() error {
		if handle != 0 {
			(*gocore.Budget)(budget).Describe(graph(handle).Graph, size)
		}
		(*gocore.Budget)(budget).Divide()
		return nil
	})
}

//export rh_dense_batch
func rh_dense_batch(budget unsafe.Pointer, row, unconverted int, batch *int) *C.char {
	return guard(func() error {
		*batch = (*gocore.Budget)(budget).DenseBatch(row, unconverted)
		return nil
	})
}

//export rh_sparse_batches
func rh_sparse_batches(budget unsafe.Pointer, rows int, offsets, bounds unsafe.Pointer, count *int) *C.char {
	return guard(func() error {
		*count = (*gocore.Budget)(budget).SparseBatches(borrow[int64](offsets, rows+1), borrow[int64](bounds, rows+1))
		return nil
	})
}

// rh_schedule answers each ScheduleRequest. Two requests are the hop to the hyperedges and the
// one back, and each is sent the other's sums.
//
//export rh_schedule
func rh_schedule(cancel *int32, handle uintptr, budget unsafe.Pointer, count int, requests unsafe.Pointer) *C.char {
	return guard(func() error {
		scheduler := graph(handle).Scheduler(cancellable(1, cancel).Team)
		var made []*gocore.Schedule
		for i := range count {
			r := &borrow[gocore.ScheduleRequest](requests, count)[i]
			s, err := gocore.ScheduleHop(scheduler, (*gocore.Budget)(budget), r)
			if err != nil {
				return err
			}
			r.Handle = uintptr(cgo.NewHandle(s))
			made = append(made, s)
		}
		if count == 2 {
			made[0].Follow(made[1])
			made[1].Follow(made[0])
		}
		return nil
	})
}

// rh_take_schedule copies a schedule out, and leaves it empty.
//
//export rh_take_schedule
func rh_take_schedule(handle uintptr, order, blocks, sent, index unsafe.Pointer) *C.char {
	return guard(func() error {
		s := cgo.Handle(handle).Value().(*gocore.Schedule)
		copy(borrow[int32](order, len(s.Order)), s.Order)
		copy(borrow[gocore.Block](blocks, len(s.Blocks)), s.Blocks)
		copy(borrow[int32](sent, len(s.Sent)), s.Sent)
		to, large := borrow[int32](index, s.Indices), s.Indices > 1<<16
		for _, piece := range s.Index {
			to = to[copy(to, piece):]
		}
		*s = gocore.Schedule{}
		if large {
			debug.FreeOSMemory() // the search's garbage would otherwise sit beside the budget
		}
		return nil
	})
}

//export rh_uncached_rows
func rh_uncached_rows(handle uintptr, order unsafe.Pointer, room int, rows *int) *C.char {
	return guard(func() error {
		g := graph(handle)
		*rows = g.UncachedRows(borrow[int32](order, g.NumE()), room)
		return nil
	})
}

//export rh_copy_mapped
func rh_copy_mapped(first unsafe.Pointer, rows, cols, rowStride, colStride, size int, out unsafe.Pointer, checksum *int) *C.char {
	return guard(func() error {
		m := gocore.MappedMatrix{First: first, Rows: rows, Cols: cols, RowStride: rowStride, ColStride: colStride, Size: size}
		sum, err := gocore.CopyMapped(borrow[byte](out, rows*cols*size), m)
		*checksum = int(sum)
		return err
	})
}

//export rh_same_mapped
func rh_same_mapped(threads int, first unsafe.Pointer, rows, cols, rowStride, colStride, size int, kept unsafe.Pointer, same *int) *C.char {
	return guard(func() error {
		m := gocore.MappedMatrix{First: first, Rows: rows, Cols: cols, RowStride: rowStride, ColStride: colStride, Size: size}
		if *same = 0; gocore.SameMapped(machine(threads).Team, borrow[byte](kept, rows*cols*size), m) {
			*same = 1
		}
		return nil
	})
}

// batchCall is the arguments of rh_run_batch that depend on the precision.
type batchCall struct {
	width, rows, slotRows, stagingRows, outRows int
	x, slots, staging, out, scales              unsafe.Pointer
}

func runBatch[T gocore.Float](threads int, batch gocore.Batch, c batchCall) func() error {
	return func() error {
		gocore.RunBatch(machine(threads), batch, matrix[T](c.x, c.rows, c.width), matrix[T](c.slots, c.slotRows, c.width),
			matrix[T](c.staging, c.stagingRows, c.width), matrix[T](c.out, c.outRows, c.width), borrow[T](c.scales, c.outRows))
		return nil
	}
}

// rh_run_batch sums count blocks of a schedule. Each array starts at the first one's part.
//
//export rh_run_batch
func rh_run_batch(threads, isFloat64, buffer, width, rows, slotRows, stagingRows int, x, slots, staging unsafe.Pointer,
	count int, blocks, sent, index, scales, out unsafe.Pointer,
) *C.char {
	batch := gocore.Batch{Blocks: borrow[gocore.Block](blocks, count), Buffer: buffer}
	c, arrivals, indices := batchCall{width, rows, slotRows, stagingRows, 0, x, slots, staging, out, scales}, 0, 0
	for _, b := range batch.Blocks {
		arrivals, indices, c.outRows = arrivals+int(b.Sent), indices+b.Indices(), c.outRows+int(b.Finished)
	}
	batch.Sent, batch.Index = borrow[int32](sent, arrivals), borrow[int32](index, indices)
	return guardFloat(isFloat64, runBatch[float32](threads, batch, c), runBatch[float64](threads, batch, c))
}

//export rh_cuda_block_sums
func rh_cuda_block_sums(device, queue uintptr, kind, inRows, outRows, width int, x, out, offsets, entries uint64) *C.char {
	return guard(func() error {
		return stream(device, queue).BlockSums(onDevice(x, inRows, width, kind), onDevice(out, outRows, width, kind),
			gocore.Address(offsets), gocore.Address(entries))
	})
}

//export rh_collapsed_batch
func rh_collapsed_batch(budget unsafe.Pointer, handle uintptr, width, size int, batch *int) *C.char {
	return guard(func() error {
		*batch = (*gocore.Budget)(budget).CollapsedBatch(graph(handle).Graph, width, size)
		return nil
	})
}

func collapseHops[T gocore.Float](cancel *int32, handle uintptr, scales, places, out unsafe.Pointer) func() error {
	return func() error {
		g := graph(handle)
		n := g.NumV()
		gocore.CollapseHops(cancellable(1, cancel).Team, g, borrow[float64](scales, g.NumE()), borrow[int64](places, n), matrix[T](out, n, n))
		return nil
	}
}

//export rh_collapse_hops
func rh_collapse_hops(cancel *int32, isFloat64 int, handle uintptr, scales, places, out unsafe.Pointer) *C.char {
	return guardFloat(isFloat64, collapseHops[float32](cancel, handle, scales, places, out), collapseHops[float64](cancel, handle, scales, places, out))
}
