package cache

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestTheHighestKeyLosesItsSlot(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const rows = 24
		capacity := rapid.IntRange(0, 12).Draw(t, "capacity")
		c, keys, slots := New(capacity, rows), map[int32]int64{}, map[int32]int32{}
		for range 60 {
			row, key := rapid.Int32Range(0, rows-1).Draw(t, "row"), rapid.Int64Range(0, 30).Draw(t, "key")
			_, held := keys[row]
			require.Equal(t, held, c.Holds(row))
			keys[row] = key
			switch {
			case held:
				c.Revise(row, key)
			case len(keys) <= capacity:
				require.EqualValues(t, -1, c.Offer(row, key))
				slots[row] = int32(len(slots))
			default:
				out := c.Offer(row, key)
				require.Equal(t, slices.Max(slices.Collect(maps.Values(keys))), keys[out])
				slots[row] = slots[out]
				delete(keys, out)
				delete(slots, out)
			}
			for row, slot := range slots {
				if c.Slot(row) != slot {
					t.Fatalf("row %d moved from slot %d to %d", row, slot, c.Slot(row))
				}
			}
		}
		require.Equal(t, len(slots), c.Len())
	})
}

func TestPoliciesRankRows(t *testing.T) {
	const horizon = 10
	shared, busy, rare, dead := Outlook{9, 1}, Outlook{50, 7}, Outlook{20, 2}, Outlook{0, 0}
	for policy, ranking := range map[Policy][]Outlook{NextUse: {shared, rare, busy, dead}, Hyperdegree: {shared, busy, rare, dead}} {
		for i := range ranking[1:] {
			require.Less(t, policy.Key(ranking[i], horizon), policy.Key(ranking[i+1], horizon))
		}
	}
}
