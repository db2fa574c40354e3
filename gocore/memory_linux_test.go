package gocore

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"rhgnn/gocore/internal/cuda"
	"rhgnn/gocore/internal/memory"
)

// A call without a check would end this process, or succeed.
func TestCallsBeyondAnRlimitAreRefused(t *testing.T) {
	const n = 16 << 20
	zeros := make([]int32, n+1)
	g, err := NewGraph(n, []int32{0, 2}, []int32{0, 1}, nil)
	require.NoError(t, err)
	must := func(_ any, err error) {
		if err != nil {
			panic(err)
		}
	}
	calls := map[string]func(){
		"graph":     func() { must(NewGraph(n, zeros[:1], nil, nil)) },
		"pairs":     func() { must(nil, FromPairs(1, nil, nil, zeros, nil)) },
		"merge":     func() { Merge(zeros, nil, nil, 0) },
		"replay":    func() { Replay(zeros, nil, nil, nil) },
		"plan":      func() { must(Prepare[float32](Machine{}, g, 3, 1)) },
		"table":     func() { g.lists(&Device{Tuning: cuda.DefaultTuning}) },
		"partition": func() { g.BoundedPartition(Team{}, nil, nil) },
		"sample":    func() { must(g.Sample(zeros, nil, 0)) },
		"links":     func() { must(g.Link([]int32{0, 1}, 0)) },
		"schedule":  func() { g.Scheduler(Team{}) },
		"shards":    func() { g.Arrange(Team{}, 2) },
		"features":  func() { must(COOFeatures[float32](Machine{}, n, 1, nil, nil, nil, nil, nil)) },
		"nearest":   func() { must(nil, (&Points[float32]{Width: n}).Centre(Team{}, nil)) },
	}

	statm, err := os.ReadFile("/proc/self/statm")
	require.NoError(t, err)
	var data, other int
	_, err = fmt.Sscan(string(statm), &other, &other, &other, &other, &other, &data)
	require.NoError(t, err)
	var before unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_DATA, &before))
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_DATA, &unix.Rlimit{Cur: uint64(data*os.Getpagesize() + 64<<20), Max: before.Max}))
	defer func() { require.NoError(t, unix.Setrlimit(unix.RLIMIT_DATA, &before)) }()
	for name, call := range calls {
		require.ErrorContains(t, memory.Try(call), "ulimit -d", name)
	}
}
