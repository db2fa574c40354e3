package grid

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"rhgnn/gocore/internal/shard"
)

const (
	// MostRanks is the largest world that is planned for.
	MostRanks = 1 << 20
	// routeCalls is the kernels, slices and buffers that go with sending rows there and back.
	routeCalls = 20
	// A message that no product overlaps costs its time twice: to send, and to wait for.
	exposed = 2
)

// Layer is the shape of one layer.
type Layer struct {
	In  int
	Out int
	// AggregatesFirst says that the aggregation is of the input, not of its projection.
	AggregatesFirst bool
	// NonZeros is the entries of a sparse input, or 0 for a dense one.
	NonZeros float64
}

// AggregatesFirst says whether aggregating before the projection takes fewer columns, forward
// and backward.
func AggregatesFirst(in, out int, sparse, hasGradient bool) bool {
	if hasGradient {
		in *= 2
	}
	return !sparse && in < 2*out
}

// Layers is those of a model with these widths. NonZeros is 0 for dense features.
func Layers(widths []int, nonZeros float64) (layers []Layer) {
	for i := 1; i < len(widths); i++ {
		in, out := widths[i-1], widths[i]
		layers = append(layers, Layer{in, out, AggregatesFirst(in, out, nonZeros > 0, i > 1), nonZeros})
		nonZeros = 0
	}
	return layers
}

// Job is a model to train on a hypergraph, and where.
type Job struct {
	Hypergraph Hypergraph `json:"hypergraph"`
	Layers     []Layer    `json:"-"`
	// Size is the bytes in a number.
	Size    float64 `json:"size"`
	Ranks   int     `json:"ranks"`
	PerHost int     `json:"per_host"`
	Machine Terms   `json:"machine"`
}

// Prediction is for one training step on R × C × P ranks, which split the vertices,
// the columns and the hyperedges.
type Prediction struct {
	Grid    [3]int  `json:"grid"`
	Seconds float64 `json:"seconds"`
	// Traffic is the bytes that a rank sends, on average.
	Traffic float64 `json:"traffic"`
	// Memory is the bytes of the fullest rank's tensors, at their peak.
	Memory float64 `json:"memory"`
	// Counted says that the shards were counted, not estimated.
	Counted bool `json:"counted"`
}

// Rank predicts every grid, and returns the fastest first.
func Rank(job Job) ([]Prediction, error) {
	if job.Ranks < 1 || job.Ranks > MostRanks || job.PerHost < 1 {
		return nil, fmt.Errorf("cannot plan for %d ranks, %d to a host: both must be from 1 to %d", job.Ranks, job.PerHost, MostRanks)
	}
	var all []Prediction
	for _, r := range divisors(job.Ranks) {
		for _, p := range divisors(job.Ranks / r) {
			census, counted := job.Hypergraph.census(r, p)
			c := job.Ranks / r / p
			fullest, average := step{Job: job, r: r, c: c, p: p}, step{Job: job, r: r, c: c, p: p}
			fullest.run(census.Most, math.Ceil)
			average.run(census.Mean, func(share float64) float64 { return share })
			all = append(all, Prediction{
				[3]int{r, c, p}, fullest.work.Seconds(job.Machine),
				average.work.NearBytes + average.work.FarBytes, fullest.kept + fullest.passing, counted,
			})
		}
	}
	slices.SortStableFunc(all, func(a, b Prediction) int { return cmp.Compare(a.Seconds, b.Seconds) })
	return all, nil
}

func divisors(n int) []int {
	var found []int
	for d := n; d > 0; d-- {
		if n%d == 0 {
			found = append(found, d)
		}
	}
	return found
}

// step adds up one rank's forward pass, backward pass and update. Bytes are not
// taken to hide behind products, as on a CPU they take the same cores.
type step struct {
	Job
	r, c, p int
	work    Terms
	// The bytes that last until the backward pass, and the most that one operation adds.
	kept, passing float64
}

// run takes a function that rounds a rank's share of the columns.
func (s *step) run(load shard.Load, round func(float64) float64) {
	c, p, r := float64(s.c), float64(s.p), float64(s.r)
	rows, weights := load.Vertices, 0.0
	s.kept = 8*(load.Incidences+load.VertexRows+load.EdgeRows) + 12*(load.Whole+2*load.Cut) + 32*rows
	for i, layer := range s.Layers {
		// The bytes in a row of the input and of the output, and the passes that need the input.
		in, out, passes := round(float64(layer.In)/c)*s.Size, round(float64(layer.Out)/c)*s.Size, min(float64(i+1), 2)
		if layer.AggregatesFirst {
			s.aggregate(load, in, passes)
			s.kept += (2 - passes) * rows * in
		} else {
			s.aggregate(load, out, 2)
		}
		if entries := layer.NonZeros * rows / max(s.Hypergraph.Vertices, 1) / c; layer.NonZeros > 0 {
			s.work.Incidences += 2 * entries * c
			s.work.Gathered += 2 * entries * float64(layer.Out) * s.Size
			s.kept += entries * (8 + s.Size)
		} else {
			s.work.Products += (1 + passes) * rows * in / s.Size * float64(layer.Out)
			s.work.Written += (passes - 1) * (2*c - 1) * rows * in
			s.kept += rows * in
		}
		// A partial product for each rank of the column axis, their sum, and the epilogue both ways.
		s.work.Written += (2*c + 2) * rows * out
		s.work.Calls += 6*c + 30
		s.send(s.c, s.p, (1+exposed)*(c-1), 2*(c-1)*rows*out)
		s.passing = max(s.passing, (1+min(c, 3))*rows*out)
		weights += in*round(float64(layer.Out)/p) + out/p
		if i == len(s.Layers)-1 {
			s.send(s.c, s.p, exposed*2*(c-1), 2*(c-1)/c*rows*out)
		}
	}
	s.send(s.p, 1, exposed*2*(p-1), 2*(p-1)*weights)
	s.send(s.r, s.c*s.p, 4*math.Ceil(math.Log2(r)), 2*(r-1)/r*weights)
	// Adam makes about ten passes, and keeps two moments beside the weight and its gradient.
	s.work.Written += (10 + 2*p) * weights
	s.kept += (4 + 2*(p-1)) * weights
}

func (s *step) aggregate(load shard.Load, width, times float64) {
	// Rows that leave are gathered from a list, and rows that arrive are added by one.
	moved := load.VertexRows + load.EdgeRows
	local := load.Vertices + load.Guests
	written := 2*load.Vertices + local + moved
	blocks, calls := float64(shard.Blocks(load.Cut, local)), 6.0
	if s.r > 1 {
		written, calls = written+blocks*local+2*load.Cut, calls+routeCalls*blocks
	}
	if s.p > 1 {
		written, calls = written+load.Vertices, calls+routeCalls
	}
	s.work.Calls += times * calls
	loads := 2 * load.Incidences
	if s.r == 1 && s.Hypergraph.Loads > 0 {
		// With no hyperedge cut, a shard can be collapsed as the whole hypergraph can.
		loads = min(loads, s.Hypergraph.Loads)
	}
	s.work.Incidences += times * (loads + moved)
	s.work.Gathered += times * (loads + moved) * width
	s.work.Written += times * written * width
	// A rank cannot have more partners than rows to send.
	s.send(s.p, 1, exposed*times*min(2*float64(s.p-1), load.VertexRows), times*load.VertexRows*width)
	s.send(s.r, s.c*s.p, times*min(2*blocks*float64(s.r-1), load.EdgeRows), times*load.EdgeRows*width)
	s.passing = max(s.passing, (load.Vertices+2*local+load.Guests+min(1.5, 6/blocks)*load.Cut)*width)
}

// send spreads messages evenly over an axis of n ranks, whose numbers are stride apart.
func (s *step) send(n, stride int, messages, bytes float64) {
	if n == 1 {
		return
	}
	near := float64(min(max(s.PerHost/stride, 1), n)-1) / float64(n-1)
	s.work.NearMessages += near * messages
	s.work.NearBytes += near * bytes
	s.work.FarMessages += (1 - near) * messages
	s.work.FarBytes += (1 - near) * bytes
}
