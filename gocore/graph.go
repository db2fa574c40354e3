package gocore

import (
	"fmt"
	"math"
	"runtime/debug"
	"slices"
	"sync"

	"rhgnn/gocore/internal/incidence"
	"rhgnn/gocore/internal/memory"
	"rhgnn/gocore/internal/plan"
)

// Graph is an immutable hypergraph with the plans made for it so far. It is safe
// for concurrent use.
type Graph struct {
	*incidence.Graph
	weights []float64

	made sync.Map // of the keys below
	*searches
	derived
}

// searches is what graphs with the same incidences can share.
type searches struct {
	making   sync.Mutex // guards planners, and makes each thing once
	planners [plan.Auto + 1]*plan.Planner
	// The same, with a GPU's costs.
	gpuPlanners [plan.Auto + 1]*plan.Planner
}

type (
	programKey[T Float] Code
	factorKey           Code
)

// NewGraph checks and copies a hypergraph. Nil weights are all ones.
func NewGraph(numV int, indptr, indices []int32, weights []float64) (*Graph, error) {
	if err := checkNodes(numV, len(indptr)-1, len(indices)); err != nil {
		return nil, err
	}
	g, err := incidence.New(numV, indptr, indices)
	if err != nil {
		return nil, err
	}
	if weights == nil {
		return &Graph{Graph: g, weights: ones(g.NumE()), searches: new(searches)}, nil
	}
	return &Graph{Graph: g, weights: slices.Clone(weights), searches: new(searches)}, nil
}

// checkNodes refuses what a plan cannot number: its inputs, outputs, hyperedges and partial sums.
func checkNodes(numV, numE, incidences int) error {
	if 2*numV+numE+1+incidences/1024 >= math.MaxInt32 {
		return fmt.Errorf("aggregating needs 2 × vertices + hyperedges to be below 2^31, but there are %d vertices and %d hyperedges", numV, numE)
	}
	return nil
}

// once returns what is kept under key, making it if need be.
func once[V any](g *Graph, key any, build func() (V, error)) (V, error) {
	if v, ok := g.made.Load(key); ok {
		return v.(V), nil
	}
	g.making.Lock()
	defer g.making.Unlock()
	if v, ok := g.made.Load(key); ok {
		return v.(V), nil
	}
	v, err := build()
	if err == nil {
		g.made.Store(key, v)
	}
	return v, err
}

func program[T Float](team Team, g *Graph, c Code) (*plan.Program[T], error) {
	return once(g, programKey[T](c), func() (*plan.Program[T], error) {
		m, err := g.linearMap(c)
		if err != nil {
			return nil, err
		}
		s := c.strategy()
		// It is held through the search, after which there may be no memory to make it again.
		plain, hasPlain := g.made.Load(programKey[T](c & (1<<strategyShift - 1)))
		if s == plan.Auto && (g.planners[s] == nil || g.product != nil || g.values != nil) {
			g.forgetPlain()
		}
		if g.planners[s] == nil {
			g.planners[s] = plan.NewPlanner(g.Graph, s)
		}
		if m.Hops != plan.Stay && (g.Incidences() > 1<<20 || g.Incidences() > 1<<16 && s != plan.Plain) {
			// Otherwise planning's garbage would add to the peak of a training step.
			defer debug.FreeOSMemory()
		}
		var built *plan.Program[T]
		err = memory.Try(func() { built = plan.Build[T](team, g.planners[s], m) })
		if err != nil && hasPlain && s == plan.Auto {
			return plain.(*plan.Program[T]), nil
		}
		return built, err
	})
}

// forgetPlain frees the programs that served until the search. One that a pending
// backward pass still needs is made again, the same.
func (g *Graph) forgetPlain() {
	g.made.Range(func(key, _ any) bool {
		if c, ok := key.(programKey[float32]); ok && Code(c).strategy() == plan.Plain {
			g.made.Delete(key)
		}
		if c, ok := key.(programKey[float64]); ok && Code(c).strategy() == plan.Plain {
			g.made.Delete(key)
		}
		return true
	})
}

// factor is what a bias added before the map c is multiplied by, at each vertex.
// It is nil, for all ones, if c is 0.
func (g *Graph) factor(c Code) ([]float64, error) {
	if c == 0 {
		return nil, nil
	}
	return once(g, factorKey(c), func() ([]float64, error) {
		if g.product != nil {
			return g.productMap(c).RowSums(g.Graph), nil
		}
		m, err := g.scales(c)
		if err != nil {
			return nil, err
		}
		return g.rowSums(m), nil
	})
}
