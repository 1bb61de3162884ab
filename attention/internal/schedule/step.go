// Package schedule turns the lengths of a step into the items and launches of the
// attention kernels. It is arithmetic alone, and needs no device.
//
// Lay fixes the launches, which a recording then keeps. Deal fills them with the
// items for the lengths of the moment, at every run of that recording.
package schedule

import (
	"github.com/vkattn/vkattn/attention/internal/geometry"
)

// Unlimited is a reach that hides nothing.
const Unlimited = 1 << 30

// A Reach says that a query at p sees the keys strictly between p-Behind and p+Ahead.
type Reach struct{ Behind, Ahead int }

// A Node is a token of a speculative tree. Its descendants, itself included, are
// those whose Enter lies in [Enter, Leave).
type Node struct {
	Parent       int
	Offset       int // its position, less the sequence's length before the step
	Enter, Leave int
}

// A Sequence is one member of a step.
type Sequence struct {
	Seen, New, Queries int
	Tree               []Node // of its new tokens, or nil
	Row                int    // of its first query in the query tensor
	// Blocks holds its keys, from block number FirstBlock on.
	FirstBlock int
	Blocks     []int32
}

// Keys returns the number of keys, the new ones included.
func (q *Sequence) Keys() int { return q.Seen + q.New }

// FirstPosition returns the position of the first query. It is negative if there are more queries than keys.
func (q *Sequence) FirstPosition() int { return q.Keys() - q.Queries }

// KeyRange returns the keys that count queries, from query on, may see.
func (q *Sequence) KeyRange(r Reach, query, count int) (begin, end int) {
	if q.Tree != nil {
		lowest := q.Seen + lowestOffset(q.Tree[query:query+count])
		return min(max(lowest-r.Behind+1, 0), q.Seen), q.Keys()
	}
	position := q.FirstPosition() + query
	end = max(min(position+count-1+r.Ahead, q.Keys()), 0)
	return min(max(position-r.Behind+1, 0), end), end
}

// mostKeys bounds the length of KeyRange once the sequence has grown to capacity.
func (q Sequence) mostKeys(r Reach, query, count, capacity int) int {
	q.Seen += max(capacity-q.Keys(), 0)
	_, end := q.KeyRange(r, query, count)
	switch {
	case r.Behind == Unlimited:
		return end
	case q.Tree != nil:
		return min(end, r.Behind+q.New+max(-lowestOffset(q.Tree), 0))
	default:
		return min(end, r.Behind+r.Ahead+count)
	}
}

func lowestOffset(tree []Node) int {
	lowest := Unlimited
	for _, n := range tree {
		lowest = min(lowest, n.Offset)
	}
	return lowest
}

// Rules are all that a schedule depends on, beside the sequences. They are comparable.
type Rules struct {
	Geometry *geometry.Geometry
	Matrices bool // prefill runs on them
	Reach    Reach
	Pool     Pool
	Limits   Limits

	// Capacity is the length that any sequence may reach while the launches last.
	Capacity int
	// Splits, where not zero, fixes how many splits each kernel's atoms get.
	// Decode's holds for a lone query in either kernel.
	Splits [geometry.Kernels]int
	// Deterministic keeps an atom's splits independent of the other sequences.
	Deterministic bool
	// MayShare allows neighbouring one-token sequences to read their common blocks once.
	MayShare bool
}

// A Pool is the memory that holds the keys.
type Pool struct {
	BlockSize, Blocks int
	// Passes is 1, or the number of its pieces where kernels reach only one at a
	// time. Each pass then counts as further splits.
	Passes, PieceBlocks int
}

// Limits are what one dispatch may take.
type Limits struct {
	Work         int64
	BindingBytes int64
	BindingRows  int    // queries, with their outputs and angles, that fit a binding
	Groups       [3]int // workgroups, by axis
}
