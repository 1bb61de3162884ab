package engine

import (
	"slices"

	"github.com/vkattn/vkattn/engine/internal/vk"
)

// span is the bytes from start up to end of a VkBuffer. It is not empty.
type span struct {
	buffer     vk.Handle
	start, end int64
}

func (s span) overlaps(o span) bool {
	return s.buffer == o.buffer && s.start < o.end && o.start < s.end
}

// spanSet is a set of bytes, as sorted spans that do not touch.
type spanSet []span

// after returns the index of the first span that does not end at or before offset in buffer.
func (set spanSet) after(buffer vk.Handle, offset int64) int {
	low, high := 0, len(set)
	for low < high {
		middle := int(uint(low+high) / 2)
		if s := &set[middle]; s.buffer < buffer || s.buffer == buffer && s.end <= offset {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low
}

func (set spanSet) overlaps(s span) bool {
	i := set.after(s.buffer, s.start)
	return i < len(set) && set[i].overlaps(s)
}

func (set *spanSet) add(s span) {
	list := *set
	from := list.after(s.buffer, s.start-1)
	to := from
	for ; to < len(list) && list[to].buffer == s.buffer && list[to].start <= s.end; to++ {
		s.start, s.end = min(s.start, list[to].start), max(s.end, list[to].end)
	}
	*set = slices.Replace(list, from, to, s)
}

// access is one command's use of some bytes.
type access struct {
	span
	write bool
}

// maxSpans bounds the cost of tracking: a run of independent commands gets a barrier when its
// spans pass it.
const maxSpans = 1024

// hazards knows the bytes read and written since the last barrier.
type hazards struct{ reads, writes spanSet }

// admit notes a command's accesses and reports whether a barrier must come before it.
func (h *hazards) admit(accesses []access) bool {
	barrier := len(h.reads)+len(h.writes) > maxSpans
	for i := 0; i < len(accesses) && !barrier; i++ {
		a := accesses[i]
		barrier = h.writes.overlaps(a.span) || a.write && h.reads.overlaps(a.span)
	}
	if barrier {
		h.clear()
	}
	for _, a := range accesses {
		if a.write {
			h.writes.add(a.span)
		} else {
			h.reads.add(a.span)
		}
	}
	return barrier
}

func (h *hazards) clear() { h.reads, h.writes = h.reads[:0], h.writes[:0] }
