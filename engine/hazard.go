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

// mode is how a command uses some bytes.
type mode uint8

const (
	reading mode = iota
	writing      // and perhaps reading
	// sharing is a writable binding of which a dispatch touches only the parts that it lists as
	// writing. Other dispatches may write the rest, but synchronization validation takes the whole
	// binding as written, and excuses only two such bindings that overlap. So the rest must still
	// be ordered with readonly bindings and with copies.
	sharing
	modes
)

// access is one command's use of some bytes.
type access struct {
	span
	mode mode
}

// stages is a set of the pipeline stages that commands run in.
type stages uint8

const (
	compute stages = 1 << iota
	transfer
)

var eachStage = [...]stages{compute, transfer}

// scope returns one side of a barrier: the stages with their writes, and their reads if asked.
func (s stages) scope(reads bool) vk.Scope {
	var scope vk.Scope
	add := func(stage, write, read uint32) {
		scope.Stages |= stage
		scope.Access |= write
		if reads {
			scope.Access |= read
		}
	}
	if s&compute != 0 {
		add(vk.PipelineStageComputeShaderBit, vk.AccessShaderWriteBit, vk.AccessShaderReadBit)
	}
	if s&transfer != 0 {
		add(vk.PipelineStageTransferBit, vk.AccessTransferWriteBit, vk.AccessTransferReadBit)
	}
	return scope
}

// maxSpans bounds the cost of tracking: past it, every later command counts as dependent until
// the next barrier.
const maxSpans = 1024

// unordered is the bytes, by mode, that one stage has used since its last barrier to another.
type unordered [modes]spanSet

func (u *unordered) full() bool { return len(u[reading])+len(u[writing])+len(u[sharing]) > maxSpans }

// conflicts reports whether a command must wait for them. dispatches says that both stages are compute.
func (u *unordered) conflicts(accesses []access, dispatches bool) bool {
	for _, a := range accesses {
		for earlier := range modes {
			bothRead := a.mode == reading && earlier == reading
			shared := dispatches && a.mode != reading && earlier != reading && (a.mode == sharing || earlier == sharing)
			if !bothRead && !shared && u[earlier].overlaps(a.span) {
				return true
			}
		}
	}
	return u.full()
}

func (u *unordered) add(accesses []access) {
	for i := 0; i < len(accesses) && !u.full(); i++ {
		u[accesses[i].mode].add(accesses[i].span)
	}
}

func (u *unordered) clear() {
	for mode := range u {
		u[mode] = u[mode][:0]
	}
}

// hazards finds the barriers that commands need. A barrier orders only the stages that it names,
// so each pair of stages is tracked apart: by the earlier stage, then the later.
type hazards [len(eachStage)][len(eachStage)]unordered

// admit notes a command's accesses, and returns the stages that it must wait for.
func (h *hazards) admit(stage stages, accesses []access) (after stages) {
	own := slices.Index(eachStage[:], stage)
	for i, earlier := range eachStage {
		if u := &h[i][own]; u.conflicts(accesses, earlier|stage == compute) {
			after |= earlier
			u.clear()
		}
	}
	for later := range eachStage {
		h[own][later].add(accesses)
	}
	return after
}

func (h *hazards) clear() {
	for i := range h {
		for j := range h[i] {
			h[i][j].clear()
		}
	}
}
