package partition

import (
	"rhgnn/gocore/internal/incidence"
	"rhgnn/gocore/internal/parallel"
)

// Order places vertices and hyperedges on one line.
type Order struct {
	Vertex, Edge []int32
}

// Natural is the order of the ids.
func Natural(g *incidence.Graph) Order {
	rank := make([]int32, max(g.NumV(), g.NumE()))
	for i := range rank {
		rank[i] = int32(i)
	}
	return Order{rank[:g.NumV()], rank[:g.NumE()]}
}

type link struct{ to, weight int32 }

// clustering works on the bipartite graph whose nodes are the vertices and then
// the hyperedges.
type clustering struct {
	g       *incidence.Graph
	parent  []int32 // union-find forest of the merges so far
	volume  []float32
	child   []int32 // the node last merged into this one, or -1
	sibling []int32 // the node merged into the same one before, or -1
	links   [][]link
	weight  []int32
	touched []int32
}

// Clustered returns an order in which every community, at every scale, is
// contiguous. In order of rising degree, each node merges into the neighbouring
// community that gains the most modularity; the order is a walk of the merge
// tree. The idea is Rabbit Order's (Arai et al., IPDPS 2016).
func Clustered(team parallel.Team, g *incidence.Graph) Order {
	n := g.NumV() + g.NumE()
	c := clustering{
		g: g, parent: make([]int32, n), volume: make([]float32, n), child: make([]int32, n),
		sibling: make([]int32, n), links: make([][]link, n), weight: make([]int32, n),
	}
	degrees := incidence.NewCSR(n, n)
	most := 0
	for u := range int32(n) {
		row, _ := c.neighbours(u)
		c.parent[u], c.child[u], c.volume[u] = u, -1, float32(len(row))
		degrees.Idx = append(degrees.Idx, int32(len(row)))
		degrees.EndRow()
		most = max(most, len(row))
	}
	done := make([]bool, n)
	var arena []link
	for _, u := range degrees.Transpose(most + 1).Idx {
		team.Poll()
		done[u] = true
		c.collect(u)
		if best := c.best(u); best >= 0 {
			c.parent[u] = best
			c.volume[best] += c.volume[u]
			c.sibling[u], c.child[best] = c.child[best], u
			if !done[best] {
				if cap(arena)-len(arena) < len(c.touched) {
					arena = make([]link, 0, max(len(c.touched), 1<<14))
				}
				start := len(arena)
				for _, w := range c.touched {
					if w != best {
						arena = append(arena, link{w, c.weight[w]})
					}
				}
				c.links[u] = arena[start:]
			}
		}
		for _, w := range c.touched {
			c.weight[w] = 0
		}
	}
	rank := c.walk()
	return Order{rank[:g.NumV()], rank[g.NumV():]}
}

// neighbours returns u's row, and what turns its ids into nodes.
func (c *clustering) neighbours(u int32) (row []int32, offset int32) {
	numV := c.g.NumV()
	if int(u) < numV {
		return c.g.Vertices.Row(int(u)), int32(numV)
	}
	return c.g.Edges.Row(int(u) - numV), 0
}

// collect totals the links from u, and from the nodes merged into it, to each
// other community.
func (c *clustering) collect(u int32) {
	c.touched = c.touched[:0]
	add := func(w, weight int32) {
		for c.parent[w] != w {
			c.parent[w] = c.parent[c.parent[w]]
			w = c.parent[w]
		}
		if w == u {
			return
		}
		if c.weight[w] == 0 {
			c.touched = append(c.touched, w)
		}
		c.weight[w] += weight
	}
	row, offset := c.neighbours(u)
	for _, w := range row {
		add(w+offset, 1)
	}
	for child := c.child[u]; child >= 0; child = c.sibling[child] {
		for _, l := range c.links[child] {
			add(l.to, l.weight)
		}
		c.links[child] = nil
	}
}

// best is the collected community that u gains most by joining, or -1.
func (c *clustering) best(u int32) int32 {
	share := c.volume[u] / float32(2*c.g.Incidences())
	best, most := int32(-1), float32(0)
	for _, w := range c.touched {
		if gain := float32(c.weight[w]) - float32(share*c.volume[w]); gain > most {
			best, most = w, gain
		}
	}
	return best
}

// walk ranks the nodes depth first, earlier merges nearer their parent.
func (c *clustering) walk() []int32 {
	rank := c.weight
	var stack []int32
	next := int32(0)
	for root := range int32(len(rank)) {
		if c.parent[root] == root {
			stack = append(stack, root)
		}
		for len(stack) > 0 {
			u := stack[len(stack)-1]
			stack = stack[:len(stack)-1]
			rank[u] = next
			next++
			for child := c.child[u]; child >= 0; child = c.sibling[child] {
				stack = append(stack, child)
			}
		}
	}
	return rank
}
