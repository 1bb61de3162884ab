package schedule

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/vkattn/vkattn/internal/abi"
	"github.com/vkattn/vkattn/internal/kernel"
)

// Whatever the lengths turn out to be, splits of the size that a Lot describes fit its
// items and its partial rows, and are short enough for the kernels' loops.
func TestLotsHaveRoomForAnyLengths(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rules, queries := drawRules(t), rapid.SampledFrom([]int{1, 1, 2, 20, 300}).Draw(t, "queries")
		rules.Capacity, rules.Pool.Passes = rapid.SampledFrom([]int{300, 6000, 131072}).Draw(t, "capacity"), rapid.IntRange(1, 2).Draw(t, "passes")
		rules.Limits.Groups[1] = rapid.SampledFrom([]int{MaxSplits, 65535}).Draw(t, "groups")
		rules.Limits.BindingBytes = 128 << 20 // the least that a device may have
		count := rapid.SampledFrom([]int{1, 2, 7, 1 + 600/queries}).Draw(t, "sequences")
		var s Schedule
		var lots Lots
		require.NoError(t, s.LayLots(&lots, rules, batch(queries, 0, slices.Repeat([]int{queries}, count)...)))
		require.LessOrEqual(t, s.PartialRows, s.scratchRows())

		drawn := rapid.SliceOfN(rapid.IntRange(0, rules.Capacity), count, count).Draw(t, "keys")
		for _, lengths := range [][]int{drawn, slices.Repeat([]int{rules.Capacity}, count)} {
			tokens := 0
			for _, lot := range lots.List {
				atoms := lots.Atoms[lot.FirstAtom:][:lot.Atoms]
				requireRoom(t, &s, lot, atoms, lengths)
				for _, atom := range atoms {
					tokens += int(atom.Tokens)
				}
			}
			require.Equal(t, count*queries, tokens)
		}
	})
}

func requireRoom(t *rapid.T, s *Schedule, lot Lot, atoms []abi.Item, lengths []int) {
	keys, all := make([]int, len(atoms)), 0
	for i, atom := range atoms {
		q := Sequence{Seen: lengths[atom.Sequence], Queries: int(-atom.Position)}
		begin, end := q.KeyRange(s.Reach, 0, int(atom.Tokens))
		keys[i], all = end-begin, all+end-begin
	}
	size := max(min(max(kernel.CeilDiv(all, lot.Filling), lot.LeastSplit), lot.SafeSplit), kernel.CeilDiv(all, lot.Shares))
	items, partialRows := 0, 0
	for i, atom := range atoms {
		splits := int(atom.Splits)
		if splits == 0 {
			splits = min(max(kernel.CeilDiv(keys[i], size), 1), lot.MostSplits)
		}
		items += splits
		if parts := splits * s.Pool.Passes; parts > 1 {
			partialRows += parts * lot.PartRows
		}
		if splits > lot.MostSplits || keys[i] > splits*longestSplit {
			t.Fatalf("%d keys in %d splits, in %+v", keys[i], splits, lot)
		}
	}
	used := min(kernel.CeilDiv(all+items*SplitGrain, lot.LaunchKeys), lot.Launches)
	for n := range used {
		l := s.Launches[lot.FirstLaunch+n*s.Pool.Passes]
		if kernel.CeilDiv(items-n, used) > l.Items || l.Items > s.Limits.Groups[1] {
			t.Fatalf("%d items over %d launches do not fit %+v", items, used, l)
		}
	}
	if len(atoms) > abi.LotAtoms || partialRows > s.PartialRows {
		t.Fatalf("%d items and %d partial rows of %d, in %+v", items, partialRows, s.PartialRows, lot)
	}
}
