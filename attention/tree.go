package attention

import (
	"github.com/vkattn/vkattn/attention/internal/schedule"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/blocks"
	"github.com/vkattn/vkattn/internal/kvstore"
	"github.com/vkattn/vkattn/paged"
)

// A Tree arranges a sequence's new tokens for speculative decoding. Each sees
// the earlier keys, its ancestors and itself. Afterwards, [paged.Batch.Keep]
// keeps the accepted path.
type Tree struct {
	// Parents holds each new token's parent among the new tokens, or -1 for one
	// that follows the sequence directly.
	Parents []int
	// Positions holds each new token's position, for RoPE, windows and position
	// biases. Nil means the sequence's length plus the token's depth.
	Positions []int
}

func numberTrees(trees []Tree, count int, entry func(int) paged.Entry) ([][]schedule.Node, error) {
	if trees == nil {
		return nil, nil
	}
	if len(trees) != count {
		return nil, invalid("%d trees, want one for each of %d sequences", len(trees), count)
	}
	numbered := make([][]schedule.Node, count)
	for i, tree := range trees {
		if len(tree.Parents) == 0 && len(tree.Positions) == 0 {
			continue
		}
		e := entry(i)
		if err := tree.check(i, e); err != nil {
			return nil, err
		}
		nodes, reached := tree.walk()
		if reached < len(nodes) {
			return nil, invalid("the tree of sequence %d has a cycle: %d of its tokens do not lead to a root (parent -1)", i, len(nodes)-reached)
		}
		for token, position := range tree.Positions {
			nodes[token].Offset = position - e.Seen
		}
		numbered[i] = nodes
	}
	return numbered, nil
}

func (t Tree) check(sequence int, e paged.Entry) error {
	if len(t.Parents) != e.New || e.Queries != e.New || t.Positions != nil && len(t.Positions) != e.New {
		return invalid("the tree of sequence %d has %d parents and %d positions for %d queries, want one for each of %d new tokens",
			sequence, len(t.Parents), len(t.Positions), e.Queries, e.New)
	}
	for token, parent := range t.Parents {
		if parent < -1 || parent >= e.New {
			return invalid("token %d of sequence %d has parent %d, want -1 to %d", token, sequence, parent, e.New-1)
		}
	}
	for token, position := range t.Positions {
		if position < 0 || position >= maxTokens {
			return invalid("token %d of sequence %d has position %d, want 0 to %d", token, sequence, position, maxTokens-1)
		}
	}
	return nil
}

// walk numbers the tokens depth first, and returns how many the roots reach.
func (t Tree) walk() (nodes []schedule.Node, reached int) {
	// Children are linked lists. Index 0 stands for parent -1, and for a list's end.
	firstChild, nextSibling := make([]int, len(t.Parents)+1), make([]int, len(t.Parents)+1)
	for token, parent := range t.Parents {
		nextSibling[token+1], firstChild[parent+1] = firstChild[parent+1], token+1
	}
	nodes = make([]schedule.Node, len(t.Parents))
	for at, depth := 0, 0; at != 0 || firstChild[0] != 0; {
		if child := firstChild[at]; child != 0 {
			firstChild[at] = nextSibling[child]
			nodes[child-1] = schedule.Node{Parent: at - 1, Offset: depth, Enter: reached}
			at, depth, reached = child, depth+1, reached+1
		} else {
			nodes[at-1].Leave = reached
			at, depth = t.Parents[at-1]+1, depth-1
		}
	}
	return nodes, reached
}

// cacheTrees returns what a cache needs to know of trees.
func cacheTrees(numbered [][]schedule.Node) []blocks.Tree {
	if numbered == nil {
		return nil
	}
	trees := make([]blocks.Tree, len(numbered))
	for i, nodes := range numbered {
		for _, n := range nodes {
			trees[i] = append(trees[i], blocks.Node{Parent: n.Parent, Offset: n.Offset})
		}
	}
	return trees
}

// tellCache lets the plan's cache, if any, know how a layer arranges the new tokens,
// so that it offers only chains for reuse.
func (p *Plan) tellCache(rec *engine.Recording, masked bool) {
	if batch := p.Batch(); batch != nil {
		kvstore.Layer(batch.Cache().Layer(0)).Owner().Attend(rec, batch, p.trees, masked)
	}
}
