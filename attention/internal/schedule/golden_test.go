package schedule

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/attention/internal/geometry"
	"github.com/vkattn/vkattn/internal/abi"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/profile"
)

var update = flag.Bool("update", false, "rewrite the golden schedules")

var llama8B = geometry.Heads{Query: 32, KV: 8, KeyDim: 128, ValueDim: 128}

const blockSize = 64

// batch returns sequences of the given lengths that each have that many queries.
// Their first shared keys are in the same blocks.
func batch(queries, shared int, keys ...int) (sequences []Sequence) {
	next := int32(shared / blockSize)
	for i, n := range keys {
		q := Sequence{Seen: n - queries, New: queries, Queries: queries, Row: i * queries}
		for block := range int32(kernel.CeilDiv(n, blockSize)) {
			if int(block) >= shared/blockSize {
				block, next = next, next+1
			}
			q.Blocks = append(q.Blocks, block)
		}
		sequences = append(sequences, q)
	}
	return sequences
}

func ragged(long, short, count int) []Sequence {
	return batch(1, 0, append([]int{long}, slices.Repeat([]int{short}, count)...)...)
}

// A dealt is a schedule with its items.
type dealt struct {
	Schedule
	profile profile.Profile
	items   []abi.Item
}

// dealOn schedules one layer of Llama-3-8B, with a pool of 262,144 tokens, as a card would.
func dealOn(t *testing.T, card string, sequences []Sequence, capacity int) *dealt {
	d := &dealt{profile: profile.Named(card)}
	g, err := geometry.New(&d.profile, llama8B, geometry.Settings{})
	require.NoError(t, err)
	limits := d.profile.Limits
	require.NoError(t, d.Lay(Rules{
		Geometry: &g, Matrices: g.HasMatrices(), Reach: Reach{Unlimited, 1}, Capacity: capacity, MayShare: true,
		Pool:   Pool{BlockSize: blockSize, Blocks: 4096, Passes: 1},
		Limits: Limits{Work: int64(d.profile.WorkRate / 10), BindingBytes: limits.BindingBytes, BindingRows: 1 << 16, Groups: limits.Groups},
	}, sequences))
	d.items = make([]abi.Item, d.Items)
	require.NoError(t, d.Deal(d.items, sequences, make([]int32, len(sequences))))
	return d
}

// A load is what all the launches of one kernel, or of its reduction, ask of a card.
type load struct {
	launches, busy, idle   int // the last two count workgroups
	splits, longest, total int // the most of an atom; keys of a workgroup, and of all
}

func (d *dealt) load(k geometry.Kernel, reduces bool) (sum load) {
	for _, l := range d.Launches {
		if l.Kernel != k || (l.Reduction != NoReduction) != reduces {
			continue
		}
		sum.launches++
		sum.idle += l.Grid.X * l.Grid.Y * max(l.Grid.Z, 1)
		for _, item := range d.items[l.FirstItem:][:l.Items] {
			groups, keys := d.workgroups(k, int(item.Tokens)), int(item.End-item.Begin)
			if reduces {
				groups = int(item.Tokens) * llama8B.Query
			} else if keys == 0 {
				continue
			}
			sum.busy, sum.idle, sum.total = sum.busy+groups, sum.idle-groups, sum.total+groups*keys
			sum.splits, sum.longest = max(sum.splits, int(item.Splits)), max(sum.longest, keys)
		}
	}
	return sum
}

func (d *dealt) subgroupsPerUnit(k geometry.Kernel) float64 {
	return float64(d.load(k, false).busy*d.Geometry.Subgroups(d.tiling(k))) / float64(d.profile.ComputeUnits)
}

func report(t *testing.T, card string) string {
	var text strings.Builder
	d := dealOn(t, card, nil, 0)
	g := d.Geometry
	fmt.Fprintf(&text, "One layer of Llama-3-8B (32/8 heads of 128) on %s: %d compute units, subgroups of %d lanes.\n", card, d.profile.ComputeUnits, g.Lanes)
	for k := range geometry.Kernels {
		tiling := d.tiling(k)
		fmt.Fprintf(&text, "A %v workgroup has %d lanes and %d rows, and takes keys %d at a time in teams of %d.\n", k, tiling.Width, tiling.TileRows, tiling.Burst, tiling.Team)
	}
	fmt.Fprintf(&text, "Prefill on cooperative matrices: %v.\n\n", g.HasMatrices())

	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "step\tkernel\tlaunches\tworkgroups\tidle ones\tmost splits\tkeys: mean\tmost\tsubgroups a unit")
	forks := batch(1, 16384, slices.Repeat([]int{16384 + 50}, 16)...)
	for _, step := range []struct {
		name      string
		sequences []Sequence
		capacity  int
	}{
		{"batch 1, 1,024 keys", batch(1, 0, 1024), 0},
		{"batch 1, 32,768 keys", batch(1, 0, 32768), 0},
		{"32,768 beside 63 of 200", ragged(32768, 200, 63), 0},
		{"the same, replayed", ragged(32768, 200, 63), 32768 + 128},
		{"16 forks of 16,384", forks, 0},
		{"the same, replayed", forks, 16384 + 50 + 128},
		{"512 tokens, 4,096 keys", batch(512, 0, 4096), 0},
	} {
		d, name := dealOn(t, card, step.sequences, step.capacity), step.name
		for k := range geometry.Kernels {
			if l := d.load(k, false); l.launches > 0 {
				fmt.Fprintf(table, "%s\t%v\t%d\t%d\t%d\t%d\t%d\t%d\t%.1f\n", name, k, l.launches, l.busy, l.idle, l.splits, l.total/l.busy, l.longest, d.subgroupsPerUnit(k))
				name = ""
			}
		}
		for k := range geometry.Kernels {
			if l := d.load(k, true); l.launches > 0 {
				fmt.Fprintf(table, "\treduce\t%d\t%d\t%d\t-\t-\t-\t-\n", l.launches, l.busy, l.idle)
			}
		}
	}
	require.NoError(t, table.Flush())
	return text.String()
}

func TestGoldenSchedules(t *testing.T) {
	for _, card := range profile.Cards() {
		path, got := filepath.Join("testdata", card+".txt"), report(t, card)
		if *update {
			require.NoError(t, os.WriteFile(path, []byte(got), 0o644))
		}
		want, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Equal(t, strings.ReplaceAll(string(want), "\r\n", "\n"), got, "if the change is meant, run with -update")
	}
}

func TestOneShortSequenceFillsEveryCard(t *testing.T) {
	for _, card := range profile.Cards() {
		for _, capacity := range []int{0, 1024 + 128, 131072} {
			assert.GreaterOrEqual(t, dealOn(t, card, batch(1, 0, 1024), capacity).subgroupsPerUnit(geometry.Decode), 4.0, "%s, capacity %d", card, capacity)
		}
	}
}

func TestRaggedBatchesAreEven(t *testing.T) {
	for _, card := range profile.Cards() {
		for _, sequences := range [][]Sequence{ragged(32768, 200, 63), ragged(131072, 100, 127), ragged(4096, 70, 255)} {
			for _, capacity := range []int{0, sequences[0].Keys() + 128} {
				l := dealOn(t, card, sequences, capacity).load(geometry.Decode, false)
				assert.LessOrEqual(t, l.longest*l.busy, 2*l.total, "%s, %d sequences, capacity %d", card, len(sequences), capacity)
			}
		}
	}
}

// Forks can have far more keys than their pool holds.
func TestReplayNeverHidesWorkFromTheWatchdog(t *testing.T) {
	for _, card := range profile.Cards() {
		d := dealOn(t, card, ragged(100, 100, 127), 131072)
		for keys := 1024; keys <= 131072; keys *= 2 {
			err := d.Deal(d.items, batch(1, keys, slices.Repeat([]int{keys}, 128)...), make([]int32, 128))
			if err != nil {
				require.ErrorIs(t, err, ErrOutgrown)
				assert.Greater(t, 128*keys, 8*4096*blockSize, "%s refuses less than eight pools", card)
				continue
			}
			declared := int64(0)
			for _, l := range d.Launches {
				declared += l.Grid.Work
			}
			assert.LessOrEqual(t, int64(128*keys)*d.workPerKey(geometry.Decode, 1), declared, "%s, %d keys", card, keys)
		}
	}
}
