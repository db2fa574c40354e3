// Package cache decides which rows stay in a device's memory: the level-2 cache.
package cache

// Cache gives slots to the rows with the lowest keys. It holds no data.
type Cache struct {
	capacity int
	heap     []entry // the highest key first
	place    []int32 // row → its index in heap, or -1
}

type entry struct {
	key       int64
	row, slot int32
}

// New returns an empty cache with so many slots, for the ids below rows.
func New(capacity, rows int) *Cache {
	c := &Cache{capacity: capacity, heap: make([]entry, 0, min(capacity, rows)), place: make([]int32, rows)}
	for row := range c.place {
		c.place[row] = -1
	}
	return c
}

// Len is the number of slots that have been given out, which are the lowest.
func (c *Cache) Len() int { return len(c.heap) }

// Holds reports whether the row has a slot.
func (c *Cache) Holds(row int32) bool { return c.place[row] >= 0 }

// Slot is the slot of a row that the cache holds.
func (c *Cache) Slot(row int32) int32 { return c.heap[c.place[row]].slot }

// Revise changes the key of a row that the cache holds.
func (c *Cache) Revise(row int32, key int64) {
	at := int(c.place[row])
	c.settle(at, entry{key, row, c.heap[at].slot})
}

// Offer gives a row a free slot, or else that of the row with the highest key if
// its own is lower. It returns the row that is left without a slot, or -1.
func (c *Cache) Offer(row int32, key int64) (out int32) {
	if n := len(c.heap); n < c.capacity {
		c.heap = append(c.heap, entry{})
		c.settle(n, entry{key, row, int32(n)})
		return -1
	}
	if c.capacity == 0 || c.heap[0].key <= key {
		return row
	}
	worst := c.heap[0]
	c.place[worst.row] = -1
	c.settle(0, entry{key, row, worst.slot})
	return worst.row
}

// settle puts e in the hole at the given index, and moves it to where it belongs.
func (c *Cache) settle(at int, e entry) {
	move := func(from int) {
		c.heap[at] = c.heap[from]
		c.place[c.heap[at].row], at = int32(at), from
	}
	for at > 0 && c.heap[(at-1)/2].key < e.key {
		move((at - 1) / 2)
	}
	for child := 2*at + 1; child < len(c.heap); child = 2*at + 1 {
		if child+1 < len(c.heap) && c.heap[child+1].key > c.heap[child].key {
			child++
		}
		if c.heap[child].key <= e.key {
			break
		}
		move(child)
	}
	c.heap[at], c.place[e.row] = e, int32(at)
}
