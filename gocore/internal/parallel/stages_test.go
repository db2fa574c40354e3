package parallel

import (
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestStagesRunEachTaskOnceAndInOrder(t *testing.T) {
	bounds := []int{0, 7, 7, 8, 40, 43}
	onlyOne := func(_ int, work func()) { work() }
	for _, team := range []Team{{}, {Threads: 2}, {Threads: 5}, {Threads: 64}, {Threads: 4, Launch: onlyOne}} {
		runs := make([]int, 43)
		var done atomic.Int64
		team.Stages(bounds, func(worker, task int) {
			assert.Less(t, worker, team.Size())
			for _, bound := range bounds {
				if task >= bound {
					assert.GreaterOrEqual(t, done.Load(), int64(bound))
				}
			}
			runs[task]++
			done.Add(1)
		})
		for _, n := range runs {
			assert.Equal(t, 1, n)
		}
	}
}

func TestAPanicReachesTheCallerWithoutStrandingOthers(t *testing.T) {
	assert.PanicsWithValue(t, "task 3", func() {
		Team{Threads: 4}.Stages([]int{0, 4, 8}, func(_, task int) {
			if task == 3 {
				panic("task 3")
			}
		})
	})
}

func TestCancelStopsTheWork(t *testing.T) {
	for _, threads := range []int{1, 3} {
		var flag int32
		var ran atomic.Int32
		assert.PanicsWithValue(t, ErrCancelled, func() {
			Team{Threads: threads, Cancel: &flag}.Each(1000, func(_, _ int) {
				ran.Add(1)
				atomic.StoreInt32(&flag, 1)
			})
		})
		assert.LessOrEqual(t, int(ran.Load()), threads)
	}
}
