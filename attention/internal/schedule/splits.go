package schedule

import (
	"fmt"

	"github.com/vkattn/vkattn/attention/internal/geometry"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/abi"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/kvstore"
)

const (
	// MaxSplits keeps the reduction's loop short.
	MaxSplits = 4096
	// longSplit bounds a kernel's loop and the rounding error of its sums.
	longSplit = 4096
	// longestSplit is for atoms whose splits would not fit otherwise. At one key a
	// pass it is still within Lavapipe's 65,535 loop passes.
	longestSplit = mostStretch * longSplit
	mostStretch  = 8
	// fixedSplit is decode's in deterministic mode.
	fixedSplit = 512
	// SplitGrain makes splits start on whole bursts of all of a workgroup's teams.
	SplitGrain = abi.SplitGrain
	// scratchBytes bounds the partial results that exist at once.
	scratchBytes = 64 << 20
)

// sizes are the keys that a split should have, for each kernel.
type sizes [geometry.Kernels]int

func (s *Schedule) tiling(k geometry.Kernel) *geometry.Tiling {
	return s.Geometry.Tiling(k, s.Matrices)
}

// workgroups returns how many workgroups have work in an item of that many tokens.
func (s *Schedule) workgroups(k geometry.Kernel, tokens int) int {
	h := &s.Geometry.Heads
	return s.tiling(k).TilesFor(tokens*h.Group()) * h.KV
}

// workPerKey estimates the engine's Work for one key of an item.
func (s *Schedule) workPerKey(k geometry.Kernel, tokens int) int64 {
	const loadWork = 2 * kernel.WorkPerByte
	h := &s.Geometry.Heads
	rows := int64(s.tiling(k).TileRows)
	if k == geometry.Prefill && s.Matrices || k == geometry.Decode && s.Geometry.DecodesOnMatrices {
		rows /= s.Geometry.Matrices.Speed()
	}
	return int64(s.workgroups(k, tokens)) * int64(h.KeyDim+h.ValueDim) * (rows + loadWork)
}

// safeSplit returns the most keys of an item that keep its launch under watchdogs.
func (s *Schedule) safeSplit(k geometry.Kernel, tokens int) int {
	return int(min(max(s.Limits.Work/2/s.workPerKey(k, tokens), SplitGrain), longSplit))
}

// PartialFloats returns the length of one partial result.
func (s *Schedule) PartialFloats() int {
	return kernel.RoundUp(s.Geometry.Heads.ValueDim, kvstore.Octet)
}

// scratchRows returns how many partial results may exist at once.
func (s *Schedule) scratchRows() int {
	return int(min(scratchBytes, s.Limits.BindingBytes) / int64(4*s.PartialFloats()))
}

// splitSizes returns sizes that fill the device with splits of about equal work.
func (s *Schedule) splitSizes(tasks []task) sizes {
	if s.Deterministic {
		return sizes{fixedSplit, longSplit}
	}
	var unsplit, load, size sizes // the workgroups without splitting, and their keys
	for i := range tasks {
		t := &tasks[i]
		count, tokens := t.atoms()
		unsplit[t.kernel] += count * s.workgroups(t.kernel, tokens)
		load[t.kernel] += count * s.workgroups(t.kernel, tokens) * t.keys
		load[geometry.Prefill] += s.workgroups(geometry.Prefill, t.tokens) * t.shared
	}
	fill := &s.Geometry.Fill
	for k := range size {
		even := kernel.RoundUp(kernel.CeilDiv(load[k], fill.Groups[k]), SplitGrain)
		size[k] = min(max(even, fill.LeastSplit), longSplit)
	}
	if fill.CPUThreads > 0 { // each thread gets a run of items, which Deal evens out
		return size
	}
	// Prefill's partial results are large. Once a GPU is full, only the longest atoms are worth them.
	if unsplit[geometry.Prefill] >= fill.Groups[geometry.Prefill] {
		size[geometry.Prefill] = min(2*size[geometry.Prefill], longSplit)
	}
	// A GPU starts decode's workgroups all at once, and the longest decides when they end.
	for size[geometry.Decode] > fill.LeastSplit && isUneven(tasks, size[geometry.Decode]) {
		size[geometry.Decode] = max(size[geometry.Decode]*3/4/SplitGrain*SplitGrain, fill.LeastSplit)
	}
	return size
}

// isUneven reports whether one of decode's splits would have over twice the mean of their keys.
func isUneven(tasks []task, size int) bool {
	keys, items, longest := 0, 0, 0
	for i := range tasks {
		if t := &tasks[i]; t.kernel == geometry.Decode && t.keys > 0 {
			count, _ := t.atoms()
			splits := kernel.CeilDiv(t.keys, size)
			keys, items = keys+count*t.keys, items+count*splits
			longest = max(longest, min(splitLength(t.keys, splits), t.keys))
		}
	}
	return longest*items > 2*keys
}

// fixedSplits returns the number of splits that the rules ask for a task, or 0.
func (s *Schedule) fixedSplits(t *task, sequences []Sequence) int {
	if sequences[t.sequence].Queries == 1 {
		return s.Splits[geometry.Decode]
	}
	return s.Splits[t.kernel]
}

// split cuts the tasks' keys into splits of about the given sizes. The safe
// length of a split is taken stretch times.
func (s *Schedule) split(tasks []task, sequences []Sequence, size sizes, stretch int) error {
	heads := s.Geometry.Heads.Query
	for i := range tasks {
		t := &tasks[i]
		most := min(s.scratchRows()/(t.tokens*heads*s.Pool.Passes), MaxSplits)
		count := func(k geometry.Kernel, tokens, keys, wanted int) int {
			needed := kernel.CeilDiv(keys, stretch*s.safeSplit(k, tokens))
			return max(min(max(wanted, needed), most), 1)
		}
		if t.shared > 0 {
			most /= 2
			t.sharedSplits = count(geometry.Prefill, t.tokens, t.shared, kernel.CeilDiv(t.shared, size[geometry.Prefill]))
		}
		wanted := s.fixedSplits(t, sequences)
		if wanted == 0 {
			wanted = kernel.CeilDiv(t.keys, size[t.kernel])
		}
		_, tokens := t.atoms()
		t.splits = count(t.kernel, tokens, t.keys, wanted)
		if t.splits*longestSplit < t.keys || t.sharedSplits*longestSplit < t.shared || s.Pool.Passes > 1 && most < 1 {
			return fmt.Errorf("%w: the partial results of %d heads over %d keys need more than the %d bytes of scratch memory",
				engine.ErrLimit, heads, t.shared+t.keys, 4*s.scratchRows()*s.PartialFloats())
		}
	}
	return nil
}

func splitLength(keys, splits int) int {
	return kernel.RoundUp(kernel.CeilDiv(keys, splits), SplitGrain)
}

// splitRange returns one of splits nearly equal parts of the keys [begin, end).
func splitRange(begin, end, split, splits int) (from, to int) {
	base := begin / SplitGrain * SplitGrain
	length := splitLength(end-base, splits)
	return min(max(base+split*length, begin), end), min(base+(split+1)*length, end)
}
