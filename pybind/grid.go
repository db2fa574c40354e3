package main

import "C"

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"unsafe"

	"rhgnn/gocore"
)

//export rh_grid_arrange
func rh_grid_arrange(cancel *int32, threads int, handle uintptr, parts int, vertices, edges, indptr, indices, marks unsafe.Pointer) *C.char {
	return guard(func() error {
		g := graph(handle)
		arranged, oldVertices, oldEdges := g.Arrange(cancellable(threads, cancel).Team, parts)
		copy(borrow[int32](vertices, g.NumV()), oldVertices)
		copy(borrow[int32](edges, g.NumE()), oldEdges)
		copy(borrow[int](indptr, g.NumV()+1), arranged.Rows.Ptr)
		copy(borrow[int32](indices, g.Incidences()), arranged.Rows.Idx)
		copy(borrow[int](marks, gocore.ShardMarks), arranged.Marks)
		return nil
	})
}

//export rh_grid_bounds
func rh_grid_bounds(marks unsafe.Pointer, parts int, bounds unsafe.Pointer) *C.char {
	return guard(func() error {
		copy(borrow[int](bounds, parts+1), gocore.ShardBounds(borrow[int](marks, gocore.ShardMarks), parts))
		return nil
	})
}

func arrangement(numV, numE, incidences, random int, indptr, indices, marks unsafe.Pointer) gocore.ShardArrangement {
	return gocore.ShardArrangement{
		Rows: gocore.ShardRows{Ptr: borrow[int](indptr, numV+1), Idx: borrow[int32](indices, incidences)},
		NumE: numE, Marks: borrow[int](marks, gocore.ShardMarks), Random: random != 0,
	}
}

//export rh_grid_read
func rh_grid_read(numV, numE, incidences, random int, indptr, indices, marks, ids unsafe.Pointer, folder *C.char, first, end, count int, pairs, clusters unsafe.Pointer) *C.char {
	return guard(func() error {
		damaged := arrangement(numV, numE, incidences, random, indptr, indices, marks).Read(
			borrow[int32](ids, numV), first, end, borrow[[2]int](pairs, count), borrow[int](clusters, gocore.ShardClusters))
		if damaged != "" {
			return fmt.Errorf("the shard %s.npy is damaged", filepath.Join(C.GoString(folder), damaged))
		}
		return nil
	})
}

//export rh_grid_deal
func rh_grid_deal(cancel *int32, r, p, random, numE, count int, counts, pairs, grouped, sizes unsafe.Pointer) *C.char {
	return guard(func() error {
		tally := gocore.ShardTally{R: r, P: p, Counts: borrow[int](counts, (r+p)*gocore.ShardClusters)}
		gocore.DealPairs(cancellable(1, cancel).Team, tally, random != 0, numE, borrow[[2]int](pairs, count), borrow[[2]int](grouped, count), borrow[int](sizes, p))
		return nil
	})
}

//export rh_grid_number_rows
func rh_grid_number_rows(count, ranks, k int, ids, bounds, copies, byOwner unsafe.Pointer) *C.char {
	return guard(func() error {
		gocore.NumberRows(borrow[int](ids, count), borrow[int](bounds, ranks+1), k, borrow[int](copies, count), borrow[int](byOwner, ranks))
		return nil
	})
}

//export rh_grid_number_edges
func rh_grid_number_edges(count, numE, r int, pairs, edges, byJudge unsafe.Pointer) *C.char {
	return guard(func() error {
		gocore.NumberEdges(borrow[[2]int](pairs, count), numE, borrow[int](edges, count), borrow[int](byJudge, r))
		return nil
	})
}

//export rh_grid_owners
func rh_grid_owners(count, numE, r int, reported, counts unsafe.Pointer) *C.char {
	return guard(func() error {
		gocore.PickOwners(borrow[int](reported, count), numE, borrow[int](counts, r))
		return nil
	})
}

//export rh_grid_blocks
func rh_grid_blocks(cut, vertices int, blocks *int) *C.char {
	return guard(func() error {
		*blocks = gocore.ShardBlocks(float64(cut), float64(vertices))
		return nil
	})
}

//export rh_grid_order
func rh_grid_order(count, numE, r, rank, touched, groups int, pairs, edges, owners, sizes unsafe.Pointer) *C.char {
	return guard(func() error {
		gocore.OrderEdges(borrow[[2]int](pairs, count), borrow[int](edges, touched), borrow[int](owners, touched), numE, rank, r, borrow[int](sizes, groups))
		return nil
	})
}

// answerJSON is guard for a body that takes and gives JSON. The caller passes the
// answer to rh_free.
func answerJSON[Q any](question *C.char, answer **C.char, body func(Q) (any, error)) *C.char {
	return guard(func() error {
		var decoded Q
		if err := json.Unmarshal([]byte(C.GoString(question)), &decoded); err != nil {
			return err
		}
		result, err := body(decoded)
		if err != nil {
			return err
		}
		encoded, err := json.Marshal(result)
		if err == nil {
			*answer = C.CString(string(encoded))
		}
		return err
	})
}

//export rh_grid_count
func rh_grid_count(cancel *int32, threads, numV, numE, incidences, random int, indptr, indices, marks unsafe.Pointer, question *C.char, answer **C.char) *C.char {
	return answerJSON(question, answer, func(ranks int) (any, error) {
		arranged := arrangement(numV, numE, incidences, random, indptr, indices, marks)
		return gocore.CountShards(cancellable(threads, cancel).Team, arranged, ranks), nil
	})
}

//export rh_grid_rank
func rh_grid_rank(question *C.char, answer **C.char) *C.char {
	type model struct {
		gocore.GridJob
		Widths   []int   `json:"widths"`
		NonZeros float64 `json:"non_zeros"`
	}
	return answerJSON(question, answer, func(m model) (any, error) { return gocore.RankGrids(m.GridJob, m.Widths, m.NonZeros) })
}

//export rh_grid_aggregates_first
func rh_grid_aggregates_first(in, out, sparse, hasGradient int, first *int) *C.char {
	return guard(func() error {
		if *first = 0; gocore.GridAggregatesFirst(in, out, sparse != 0, hasGradient != 0) {
			*first = 1
		}
		return nil
	})
}

//export rh_grid_machine
func rh_grid_machine(question *C.char, answer **C.char) *C.char {
	return answerJSON(question, answer, func(device string) (any, error) { return gocore.BuiltInMachine(device), nil })
}

//export rh_grid_fit
func rh_grid_fit(question *C.char, answer **C.char) *C.char {
	type calibration struct {
		Samples []gocore.GridSample `json:"samples"`
		Prior   gocore.GridTerms    `json:"prior"`
	}
	return answerJSON(question, answer, func(c calibration) (any, error) { return gocore.FitMachine(c.Samples, c.Prior) })
}
