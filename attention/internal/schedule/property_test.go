package schedule

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/vkattn/vkattn/attention/internal/geometry"
	"github.com/vkattn/vkattn/internal/abi"
	"github.com/vkattn/vkattn/internal/profile"
)

func drawRules(t *rapid.T) Rules {
	p := profile.New(profile.Hardware{Kind: profile.CPU, Subgroups: profile.LaneRange{Min: 8, Max: 8}}, "")
	p.CPUThreads = rapid.IntRange(1, 5).Draw(t, "threads")
	if rapid.Bool().Draw(t, "GPU") {
		p = profile.Named(rapid.SampledFrom(profile.Cards()).Draw(t, "card"))
	}
	g, err := geometry.New(&p, geometry.Heads{Query: 2 * rapid.SampledFrom([]int{1, 3, 4, 40}).Draw(t, "group"), KV: 2, KeyDim: 64, ValueDim: 64}, geometry.Settings{})
	require.NoError(t, err)
	r := Rules{
		Geometry: &g, Reach: Reach{rapid.SampledFrom([]int{Unlimited, Unlimited, 300}).Draw(t, "window"), 1},
		Pool: Pool{BlockSize: blockSize, Blocks: 4096, Passes: 1},
		Limits: Limits{
			Work:         rapid.SampledFrom([]int64{5e7, 5e8, 1e12}).Draw(t, "work"),
			BindingBytes: rapid.SampledFrom([]int64{16 << 20, 1 << 30}).Draw(t, "binding"),
			BindingRows:  rapid.SampledFrom([]int{300, 1 << 20}).Draw(t, "rows"), Groups: [3]int{65535, 50, 20},
		},
		Deterministic: rapid.IntRange(0, 4).Draw(t, "deterministic") == 0,
	}
	r.Splits[geometry.Decode] = rapid.SampledFrom([]int{0, 0, 0, 1, 7}).Draw(t, "splits")
	r.MayShare = r.Reach.Behind == Unlimited && !r.Deterministic && r.Splits[geometry.Decode] == 0
	return r
}

// Up to its capacity, whatever grows and however the sequences share, a schedule
// gives every query each of its keys once.
func TestEveryKeyIsReadOnceUpToCapacity(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const capacity = 6000
		rules, queries := drawRules(t), rapid.SampledFrom([]int{1, 1, 1, 2, 20}).Draw(t, "queries")
		count := rapid.IntRange(1, 16).Draw(t, "sequences")
		draw := func() []Sequence {
			shared := rapid.SampledFrom([]int{0, 1024}).Draw(t, "shared")
			return batch(queries, shared, rapid.SliceOfN(rapid.IntRange(shared+queries, capacity), count, count).Draw(t, "keys")...)
		}
		steps := [][]Sequence{draw()}
		if rapid.Bool().Draw(t, "replayed") {
			rules.Capacity, steps = capacity, append(steps, draw(), batch(queries, 0, slices.Repeat([]int{capacity}, count)...))
		}
		var s Schedule
		require.NoError(t, s.Lay(rules, steps[0]))
		items := make([]abi.Item, s.Items)
		for _, sequences := range steps {
			require.NoError(t, s.Deal(items, sequences, make([]int32, count)))
			requireExact(t, &s, items, sequences)
		}
	})
}

// requireExact plays the launches on key ranges in place of numbers.
func requireExact(t *rapid.T, s *Schedule, items []abi.Item, sequences []Sequence) {
	type span struct{ begin, end int }
	heads, queries := s.Geometry.Heads.Query, sequences[0].Queries
	partials, results := map[int]span{}, map[int][]span{}
	for _, l := range s.Launches {
		if l.Reduction == NoReduction && l.Grid.Y > s.Limits.Groups[1] {
			t.Fatalf("%+v is past the limit on workgroups", l)
		}
		for _, item := range items[l.FirstItem:][:l.Items] {
			for token := range int(item.Tokens) {
				row, first := int(item.Row)+token, int(item.Partial)+token*heads*int(item.Splits)
				_, taken := partials[first]
				switch {
				case row < l.FirstRow || row >= l.FirstRow+l.Rows || l.Reduction != NoReduction && token >= l.Grid.Y:
					t.Fatalf("row %d is outside %+v", row, l)
				case l.Reduction != NoReduction:
					for part := first; part < first+int(item.Splits); part++ {
						if _, written := partials[part]; !written {
							t.Fatalf("partial row %d was not written", part)
						}
						results[row] = append(results[row], partials[part])
						delete(partials, part)
					}
				case item.Partial < 0:
					results[row] = append(results[row], span{int(item.Begin), int(item.End)})
				case taken || first+(heads-1)*int(item.Splits) >= s.PartialRows:
					t.Fatalf("partial row %d is taken, or past %d", first, s.PartialRows)
				default:
					partials[first] = span{int(item.Begin), int(item.End)}
				}
			}
		}
	}
	require.Empty(t, partials)
	for row := range len(sequences) * queries {
		end := sequences[row/queries].Seen + row%queries + 1
		next := max(end-s.Reach.Behind, 0)
		slices.SortFunc(results[row], func(a, b span) int { return a.begin - b.begin })
		for _, part := range results[row] {
			if begin := max(part.begin, end-s.Reach.Behind); begin < min(part.end, end) {
				if begin != next {
					t.Fatalf("row %d, which ends at %d, reads %v", row, end, results[row])
				}
				next = min(part.end, end)
			}
		}
		require.Equal(t, end, next, "row %d", row)
	}
}

func TestOutgrownScheduleIsRefused(t *testing.T) {
	d := dealOn(t, "rtx4090", batch(1, 0, 60), 0)
	require.ErrorIs(t, d.Deal(d.items, batch(1, 0, 5000), []int32{0}), ErrOutgrown)
}
