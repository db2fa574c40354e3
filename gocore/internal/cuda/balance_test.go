package cuda

import (
	"archive/zip"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rhgnn/gocore/internal/incidence"
	"rhgnn/gocore/internal/plan"
	"rhgnn/gocore/internal/sketch"
)

// checkBalance counts what each block of a smoothing reads from device memory, with 132 multiprocessors.
// With -v it prints each launch's blocks, its longest block and the bound.
func checkBalance(t *testing.T, name string, g *incidence.Graph) {
	const processors = 132
	planner := plan.NewPlannerFor(g, plan.Auto, DefaultTuning.Target(g, 108, 128))
	for _, width := range []int{8, 128} {
		on := DefaultTuning.Target(g, processors, width)
		table, err := DefaultTuning.Plan(built(planner, g, plan.Both, on), on, width, plan.Auto)
		require.NoError(t, err)
		for launch, blocks := range blocksOf(table) {
			loads, total := make([]int, len(blocks)), 0
			for b, sums := range blocks {
				for _, sum := range sums {
					loads[b] += sum[inInput] + sum[inScratch]
				}
				total += loads[b]
			}
			bound := max(512, total/processors/2)
			t.Logf("%s at %d, launch %d (flat: %t): %d loads in %d blocks, at most %d of %d",
				name, width, launch, table.stages[launch].flat, total, len(blocks), slices.Max(loads), bound)
			assert.LessOrEqual(t, slices.Max(loads), bound, "%s at width %d, launch %d", name, width, launch)
		}
	}
}

func TestNoBlockHoldsItsLaunchUp(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 8))
	for _, hubs := range []int{0, 1, 40} {
		edges := make([][]int32, 30000)
		for e := range edges {
			for range 2 + random.IntN(12) {
				edges[e] = append(edges[e], random.Int32N(20000))
			}
			if hubs > 0 {
				edges[e][0] = random.Int32N(int32(hubs))
			}
		}
		checkBalance(t, "hubs", sketch.Graph(20000, edges))
	}
}

// integers reads a vector of an .npz file.
func integers(t *testing.T, archive *zip.ReadCloser, name string) (values []int32) {
	file, err := archive.Open(name + ".npy")
	require.NoError(t, err)
	data, err := io.ReadAll(file)
	require.NoError(t, err)
	start, size := 10+int(binary.LittleEndian.Uint16(data[8:])), 4
	if strings.Contains(string(data[10:start]), "<i8") {
		size = 8
	}
	for word := range slices.Chunk(data[start:], size) {
		values = append(values, int32(binary.LittleEndian.Uint32(word)))
	}
	return values
}

func TestNoBlockHoldsItsLaunchUpOnRealSets(t *testing.T) {
	paths, _ := filepath.Glob("../../../../shared/data/*.npz")
	if len(paths) == 0 {
		t.Skip("the real sets are not in ../shared/data")
	}
	for _, path := range paths {
		archive, err := zip.OpenReader(path)
		require.NoError(t, err)
		bounds, members := integers(t, archive, "indptr"), integers(t, archive, "indices")
		edges := make([][]int32, len(bounds)-1)
		for e := range edges {
			edges[e] = members[bounds[e]:bounds[e+1]]
		}
		checkBalance(t, filepath.Base(path), sketch.Graph(int(integers(t, archive, "num_v")[0]), edges))
		require.NoError(t, archive.Close())
	}
}
