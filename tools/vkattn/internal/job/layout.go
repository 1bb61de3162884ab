package job

// An Order is that of the axes of a four-dimensional q, k or v.
type Order string

// The orders: batch, heads, sequence and head size as SDPA has them, and as FlashAttention has.
const (
	BHSD Order = "bhsd"
	BSHD Order = "bshd"
	// unbatched reads three dimensions as SDPA does. It only serves to explain a failure.
	unbatched Order = "hsd"
)

// A layout says where a file keeps the vector of each token and head.
type layout struct {
	count, heads int // of tokens; of heads
	// batched means that the tokens form batch sequences of one length, and are not packed.
	batched       bool
	batch, length int
	headsFirst    bool // batched, in the order BHSD
}

// swapped returns the layout of the same vectors in the other order, if there is one.
func (l layout) swapped() layout {
	l.headsFirst = l.batched && !l.headsFirst
	return l
}

func (l layout) axes() string {
	switch {
	case l.headsFirst:
		return "[batch, heads, seq, head size]"
	case l.batched:
		return "[batch, seq, heads, head size]"
	}
	return "[tokens, heads, head size]"
}

// rowShape returns the file's shape without the head size.
func (l layout) rowShape() []int {
	switch {
	case l.headsFirst:
		return []int{l.batch, l.heads, l.length}
	case l.batched:
		return []int{l.batch, l.length, l.heads}
	}
	return []int{l.count, l.heads}
}

// fileRow returns the place of a token's head among the rows of rowShape.
func (l layout) fileRow(token, head int) int {
	if l.headsFirst {
		return (token/l.length*l.heads+head)*l.length + token%l.length
	}
	return token*l.heads + head
}
