package blocks

import "math/bits"

// freeSet holds block numbers and yields the lowest. It is a 64-way tree of
// bitmaps: a bit of one level says that a word of the level below is not zero.
type freeSet struct {
	levels [][]uint64 // leaves first; the last level is one word
}

// fullSet returns the set of 0 to n-1, n > 0.
func fullSet(n int) freeSet {
	var s freeSet
	for {
		level := make([]uint64, (n+63)/64)
		for i := range level {
			level[i] = ^uint64(0) >> max(0, (i+1)*64-n)
		}
		s.levels = append(s.levels, level)
		if n = len(level); n == 1 {
			return s
		}
	}
}

func (s *freeSet) add(id int32) {
	for _, level := range s.levels {
		level[id/64] |= 1 << (id % 64)
		id /= 64
	}
}

// takeLowest removes and returns the lowest member. The set must not be empty.
func (s *freeSet) takeLowest() int32 {
	var lowest int
	for i := len(s.levels) - 1; i >= 0; i-- {
		lowest = lowest*64 + bits.TrailingZeros64(s.levels[i][lowest])
	}
	at := lowest
	for _, level := range s.levels {
		level[at/64] &^= 1 << (at % 64)
		if level[at/64] != 0 {
			break
		}
		at /= 64
	}
	return int32(lowest)
}
