package attention_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/paged"
)

// ragged has decode, chunked prefill, and sequences with no queries or no keys.
func ragged(config attention.Config) poolCase {
	return poolCase{
		config: config, blockSize: 16, width: 100,
		entries: []paged.Entry{appended(0, 1), appended(0, 37), {New: 2}, {Queries: 2}, appended(3, 1), {New: 3, Queries: 30}},
		lengths: []int32{1599, 700, 5, 0, 290, 9},
	}
}

func rotary(turn attention.QueryTurn) attention.Config {
	config := small
	config.Position, config.RoPE = attention.RotateHalf, attention.RoPE{Dim: 6, Queries: turn}
	return config
}

func TestPools(t *testing.T) {
	cases := map[string]poolCase{}
	add := func(name string, config attention.Config, change func(*poolCase)) {
		c := ragged(config)
		change(&c)
		cases[name] = c
	}
	add("plain", small, func(*poolCase) {})
	add("fixed splits", small, func(c *poolCase) { c.splits = 7 })
	add("lengths on the host", small, func(c *poolCase) { c.lengths, c.entries = nil, mixed })
	add("an index and padding", small, func(c *poolCase) {
		c.rows, c.index, c.padding, c.padded = 9, []int32{8, 0, 3, 7, 2, 1}, []int32{1000, 710, 0, 0, 300, 1}, true
	})
	add("no table, and rows of several blocks", small, func(c *poolCase) {
		c.blockSize, c.width, c.rows, c.index = 7*256, 0, 7, []int32{6, 0, 3, 5, 2, 1}
	})
	add("more sequences than a lot", small, func(c *poolCase) {
		c.entries, c.lengths = slices.Repeat(c.entries[:1], 600), slices.Repeat([]int32{3, 0, 300, 40}, 150)
		c.width = 20
	})
	for _, impl := range []string{attention.Tuned, attention.Reference} {
		for _, turn := range []attention.QueryTurn{attention.ByPosition, attention.FromSeen, attention.AtSeen} {
			for _, positions := range []int{0, 1600} {
				add(fmt.Sprint(impl, " ", turn, " ", positions), rotary(turn), func(c *poolCase) {
					c.impl, c.positions, c.config.Masking, c.padding = impl, positions, attention.NoMasking, []int32{5, 0, 0, 0, 100, 2}
				})
			}
		}
	}
	odd := attention.Config{
		QHeads: 4, KVHeads: 2, HeadDim: 7, ValueDim: 10, Masking: attention.Local, WindowBehind: 300, WindowAhead: 2,
		Relative: attention.RelativeBias{Buckets: 8, MaxDistance: 20},
	}
	add("no table, odd sizes and score options", odd, func(c *poolCase) {
		c.blockSize, c.width, c.headsFirst, c.misaligned, c.slopes, c.bias = 1601, 0, true, true, true, true
	})
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			assert.NotContains(t, newPoolRig(t, enginetest.Device(t), c).run(), int32(1))
		})
	}
}

func TestPoolsAsOtherDevices(t *testing.T) {
	for name, o := range map[string]engine.Options{"a GPU": {As: "rtx4090"}, "many launches": {WorkBudget: 100 * time.Microsecond}, "a launch an item": {WorkBudget: 1}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dev, c := enginetest.Open(t, o), ragged(small)
			c.options = attention.Options{"lanes": dev.Info().Features.SubgroupSize, "matrices": false}
			assert.NotContains(t, newPoolRig(t, dev, c).run(), int32(1))
		})
	}
}

// The pools are past the smallest binding limit, and sequences span their pieces.
func TestPoolsInPieces(t *testing.T) {
	for name, o := range map[string]engine.Options{"as the device is": {}, "split bindings": {Baseline: true}} {
		t.Run(name, func(t *testing.T) {
			const blocks = 270_000
			c := ragged(small)
			c.dtype = engine.F32
			dev := enginetest.Open(t, o)
			r := newPoolRig(t, dev, c)
			// The rig's blocks move to the two ends of large pools, and back for the check.
			own, large, half := r.args.Pools, r.args.Pools, r.host.Blocks/2
			large.Keys, large.Values = enginetest.Tensor(t, dev, c.dtype, nil, blocks, 16, 1, 8), enginetest.Tensor(t, dev, c.dtype, nil, blocks, 16, 1, 8)
			table := slices.Concat(r.host.Table...)
			for i, block := range table {
				table[i] += block / int32(half) * int32(blocks-2*half)
			}
			large.Table = r.ints(table, len(c.entries), c.width)
			move := func(rec *engine.Recording, to, from attention.Pools) {
				for _, pair := range [][2]*engine.Tensor{{to.Keys, from.Keys}, {to.Values, from.Values}} {
					dst, src, bytes := pair[0].Range(), pair[1].Range(), own.Keys.Bytes()/2
					rec.Copy(dst.Sub(0, bytes), src.Sub(0, bytes))
					rec.Copy(dst.Sub(dst.Size()-bytes, bytes), src.Sub(src.Size()-bytes, bytes))
				}
			}
			r.args.Pools = large
			enginetest.Run(t, dev, func(rec *engine.Recording) {
				move(rec, large, own)
				r.record(rec)
				move(rec, own, large)
			})
			assert.NotContains(t, r.check(), int32(1))
		})
	}
}

func TestPoolsRecordWithoutAllocating(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{})
	r, rec := newPoolRig(t, dev, ragged(rotary(attention.FromSeen))), dev.Record()
	defer func() { assert.NoError(t, rec.Close()) }()
	assert.Zero(t, testing.AllocsPerRun(50, func() {
		rec.Reset()
		r.record(rec)
	}))
	require.NoError(t, rec.Submit(t.Context()))
}

// As over a paged cache, a layer waits only for its new keys, for scatter, and for its splits.
func TestPoolsAddNoBarrier(t *testing.T) {
	dev, c := enginetest.Open(t, engine.Options{}), ragged(rotary(attention.ByPosition))
	c.entries, c.lengths = c.entries[:1], c.lengths[:1]
	r := newPoolRig(t, dev, c)
	source := attention.State{Out: r.args.V, LSE: enginetest.Tensor(t, dev, engine.F32, []float32{0}, 1, 1)}
	barriers := func(layers int) int64 {
		rec := dev.Record()
		defer func() { assert.NoError(t, rec.Close()) }()
		for range layers {
			attention.Merge(rec, attention.State{Out: r.args.K}, source, source) // any kernel that makes the keys
			r.attn.Forward(rec, r.plan, r.args)
		}
		before := dev.Stats().Barriers
		require.NoError(t, rec.Submit(t.Context()))
		return dev.Stats().Barriers - before
	}
	assert.EqualValues(t, 3, barriers(2)-barriers(1))
}

func TestPoolsRefuseWrongSequences(t *testing.T) {
	const low, high = math.MinInt32, math.MaxInt32
	// The first and the last sequence of each case are right, if only just.
	for name, spoil := range map[string]func(*poolCase){
		"lengths":  func(c *poolCase) { c.lengths = []int32{0, -1, low, high, 320, 300} },
		"capacity": func(c *poolCase) { c.capacity, c.lengths = 120, []int32{119, 120, 120, 101, 300, 100} },
		"angles":   func(c *poolCase) { c.positions, c.lengths = 120, []int32{119, 120, 120, 101, high, 100} },
		"index":    func(c *poolCase) { c.index = []int32{5, -1, low, high, 6, 0} },
		"padding":  func(c *poolCase) { c.padding = []int32{high, -1, low, -1, -16, 0} },
		"blocks": func(c *poolCase) {
			c.spoil = func(table [][]int32) {
				table[1][0], table[2][6], table[3][7], table[4][3] = -1, 120, high, low
				table[0][7], table[5][8] = high, -1 // past their ends
			}
		},
		"blocks behind a window or padding": func(c *poolCase) {
			c.config.WindowBehind, c.padding = 37, []int32{0, 0, 0, 79, 79, 80}
			c.spoil = func(table [][]int32) {
				table[0][3], table[1][4], table[2][6], table[3][4], table[4][4], table[5][4] = -1, -1, -1, -1, -1, -1
			}
		},
	} {
		for _, impl := range []string{attention.Tuned, attention.Reference} {
			t.Run(name+"/"+impl, func(t *testing.T) {
				c := poolCase{
					config: rotary(attention.ByPosition), impl: impl, blockSize: 16, width: 20, lengths: slices.Repeat([]int32{100}, 6),
					entries: []paged.Entry{appended(0, 1), appended(0, 1), {New: 1}, appended(0, 20), appended(0, 1), appended(0, 20)},
				}
				spoil(&c)
				assert.Equal(t, []int32{0, 1, 1, 1, 1, 0}, newPoolRig(t, enginetest.Device(t), c).run())
			})
		}
	}
}

// One recording serves any lengths, and each Forward in it sees those of its moment.
func TestPoolsFollowLengthsOnTheDevice(t *testing.T) {
	dev, c := enginetest.Device(t), ragged(rotary(attention.ByPosition))
	r, rec := newPoolRig(t, dev, c), dev.Record()
	defer func() { assert.NoError(t, rec.Close()) }()
	next, nothing := r.ints(c.lengths, len(c.lengths)), r.ints(slices.Repeat([]int32{-1}, len(c.lengths)), len(c.lengths))
	rec.Copy(r.args.Pools.Lengths.Range(), nothing.Range())
	r.record(rec)
	rec.Copy(r.args.Pools.Lengths.Range(), next.Range())
	r.record(rec)
	for _, lengths := range [][]int32{c.lengths, {3, 0, 0, 0, 290, 9}, {1500, 737, 7, 0, 0, 12}} {
		r.host.Lengths = lengths
		require.NoError(t, next.SetInts(t.Context(), lengths))
		require.NoError(t, rec.Submit(t.Context()))
		assert.NotContains(t, r.check(), int32(1))
	}
}

// Angles from the device's own arithmetic are as exact far into a sequence as the host's.
func TestPoolsTurnFarPositions(t *testing.T) {
	c := poolCase{config: rotary(attention.ByPosition), dtype: engine.F32, blockSize: 1 << 15, entries: []paged.Entry{{New: 40}}}
	c.width, c.lengths = 1, []int32{0}
	r := newPoolRig(t, enginetest.Device(t), c)
	// A table of one block over and over reaches any position.
	const width = 1 << 13
	r.host.Table, r.host.Room, r.host.Lengths = [][]int32{make([]int32, width)}, width*c.blockSize, []int32{width*int32(c.blockSize) - 40}
	r.args.Pools.Table, r.args.Pools.Lengths = r.ints(r.host.Table[0], 1, width), r.ints(r.host.Lengths, 1)
	enginetest.Run(t, r.dev, r.record)
	keys, dim := enginetest.Floats(t, r.args.Pools.Keys), r.config.HeadDim
	for token := range 40 {
		want := r.problems[0].Rope.Rotate(r.fresh[0][token*dim:][:dim], int(r.host.Lengths[0])+token)
		assert.InDeltaSlice(t, want, keys[(c.blockSize-40+token)*dim:][:dim], 1e-6)
	}
}

func TestPoolsAreDeterministic(t *testing.T) {
	c := ragged(small)
	c.config.Deterministic = true
	r := newPoolRig(t, enginetest.Device(t), c)
	r.run()
	among := enginetest.Floats(t, r.args.Out)
	r.host.Lengths = []int32{1599, 700, 0, 0, 0, 0}
	require.NoError(t, r.args.Pools.Lengths.SetInts(t.Context(), r.host.Lengths))
	r.run()
	rows := r.queryAt[2] * small.QHeads * small.HeadDim
	assert.Equal(t, among[:rows], enginetest.Floats(t, r.args.Out)[:rows])
}

// drawPoolKernel draws all that selects a pipeline.
func drawPoolKernel(r *rand.Rand) poolCase {
	often := func() bool { return r.IntN(2) == 0 }
	c := poolCase{dtype: pick(r, engine.F32, engine.F16, engine.BF16), headsFirst: often(), misaligned: r.IntN(4) == 0, slopes: often()}
	c.config = attention.Config{KVHeads: pick(r, 1, 3), HeadDim: pick(r, 7, 8, 16, 24), ValueDim: pick(r, 0, 0, 5), Softcap: pick[float32](r, 0, 0, 4)}
	c.config.QHeads = c.config.KVHeads * pick(r, 1, 2, 5)
	c.config.Position = pick(r, attention.NoPosition, attention.RotateHalf, attention.RotateEveryOther)
	if c.config.Position != attention.NoPosition {
		c.config.RoPE.Dim = pick(r, c.config.HeadDim/2*2, 4)
	}
	c.blockSize = pick(r, 1, 5, 16, 256, 641, 768)
	if c.blockSize < 641 {
		c.width = 641/c.blockSize + 1
	}
	return c
}

// poolSteps draws the rest, with a wrong number here and there.
func poolSteps(c poolCase) *rapid.Generator[poolCase] {
	return rapid.Custom(func(t *rapid.T) poolCase {
		c := c
		of := func(name string, choices ...int) int { return rapid.SampledFrom(choices).Draw(t, name) }
		c.seed, c.padded = rapid.Uint64().Draw(t, "seed"), rapid.Bool().Draw(t, "padded")
		c.splits, c.capacity, c.config.Deterministic = of("splits", 0, 0, 0, 1, 9), of("capacity", 0, 0, 500), of("deterministic", 0, 0, 0, 1) == 1
		c.config.Masking = rapid.SampledFrom([]attention.Masking{attention.Causal, attention.NoMasking}).Draw(t, "masking")
		c.config.WindowBehind, c.config.WindowAhead = of("behind", 0, 0, 1, 300), of("ahead", 0, 0, 1, 9)
		if c.config.RoPE.Dim > 0 {
			c.positions, c.config.RoPE.Queries = of("positions", 0, 550, 800), attention.QueryTurn(of("turn", 0, 1, 2))
		}
		for range rapid.IntRange(1, 6).Draw(t, "sequences") {
			c.entries = append(c.entries, paged.Entry{Seen: of("seen", 0, 0, 7), New: of("new", 1, 35, 0, 2), Queries: of("queries", 1, 35, 3, 0, 70)})
		}
		random := rand.New(rand.NewPCG(c.seed, 0))
		spoilt := func(right int) int32 {
			if random.IntN(16) == 0 {
				return pick[int32](random, -1, 1<<20, math.MaxInt32, math.MinInt32)
			}
			return int32(right)
		}
		c.rows = len(c.entries) + 2
		for _, row := range random.Perm(c.rows)[:len(c.entries)] {
			c.lengths, c.index = append(c.lengths, spoilt(random.IntN(650))), append(c.index, spoilt(row))
			c.padding = append(c.padding, spoilt(pick(random, 0, random.IntN(400))))
		}
		for _, list := range []*[]int32{&c.index, &c.padding} {
			if rapid.Bool().Draw(t, "absent") {
				*list = nil
			}
		}
		c.spoil = func(table [][]int32) {
			for _, row := range table {
				at := random.IntN(len(row))
				row[at] = spoilt(int(row[at]))
			}
		}
		return c
	})
}

func TestRandomPools(t *testing.T) {
	count := *kernelCount
	if count == 0 {
		count = 3
		if testing.Short() {
			count = 1
		}
	}
	for seed := *firstKernel; seed < *firstKernel+count; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			generator := poolSteps(drawPoolKernel(rand.New(rand.NewPCG(uint64(seed), 0))))
			for example := range 12 {
				c := generator.Example(12*seed + example)
				t.Logf("%+v", c)
				newPoolRig(t, enginetest.Device(t), c).run()
			}
		})
	}
}

func TestBadPools(t *testing.T) {
	dev, c := enginetest.Device(t), ragged(rotary(attention.ByPosition))
	c.positions = 1600
	r := newPoolRig(t, dev, c)
	tensor := func(dtype engine.DType, shape ...int) *engine.Tensor {
		return enginetest.Tensor(t, dev, dtype, nil, shape...)
	}
	type args = attention.Args
	for want, change := range map[string]func(*args){
		"Pools.Keys is missing":                          func(a *args) { a.Pools.Keys = nil },
		"Pools.Values is missing":                        func(a *args) { a.Pools.Values = nil },
		"want f32, f16 or bf16":                          func(a *args) { a.Pools.Keys = tensor(engine.E4M3, 600, 16, 1, 8) },
		"want shape [blocks, block size, 1, 8]":          func(a *args) { a.Pools.Keys = tensor(engine.F16, 600, 16, 8) },
		"want shape [blocks, 1, block size, 8]":          func(a *args) { a.Pools.HeadsFirst = true },
		"f16[0 16 1 8], want shape":                      func(a *args) { a.Pools.Keys = tensor(engine.F16, 0, 16, 1, 8) },
		"f32[600 16 1 8], want f16[600 16 1 8]":          func(a *args) { a.Pools.Values = tensor(engine.F32, 600, 16, 1, 8) },
		"f16[599 16 1 8], want f16[600 16 1 8]":          func(a *args) { a.Pools.Values = tensor(engine.F16, 599, 16, 1, 8) },
		"Pools.Table is f32[6 100], want i32":            func(a *args) { a.Pools.Table = tensor(engine.F32, 6, 100) },
		"Pools.Table is i32[600], want i32[rows width]":  func(a *args) { a.Pools.Table = tensor(engine.I32, 600) },
		"6 sequences, and only 5 rows":                   func(a *args) { a.Pools.Table = tensor(engine.I32, 5, 100) },
		"37 keys, and its row of the pools has room for": func(a *args) { a.Pools.Table = tensor(engine.I32, 6, 2) },
		"give the plan a Capacity":                       func(a *args) { a.Pools.Table, a.Pools.Index = tensor(engine.I32, 1, 1<<20+1), a.Pools.Lengths },
		"Pools.Lengths is i32[7], want i32[6]":           func(a *args) { a.Pools.Lengths = tensor(engine.I32, 7) },
		"Pools.Index is u8[6], want i32[6]":              func(a *args) { a.Pools.Index = tensor(engine.U8, 6) },
		"Pools.Padding is i32[6 1]":                      func(a *args) { a.Pools.Padding = tensor(engine.I32, 6, 1) },
		"Pools.Refused is f32[6]":                        func(a *args) { a.Pools.Refused = tensor(engine.F32, 6) },
		"Pools.Refused, and":                             func(a *args) { a.Pools.Refused = a.Pools.Lengths },
		"must share no memory":                           func(a *args) { a.Pools.Values = a.Pools.Keys },
		"without Dense":                                  func(a *args) { a.Dense = a.Pools.Keys },
		"Sin is missing":                                 func(a *args) { a.Sin = nil },
		"[positions, 3], for a rotary size of 6":         func(a *args) { a.Cos = tensor(engine.F16, 1600, 6) },
		"Sin is f32[1600 3], want one type":              func(a *args) { a.Sin = tensor(engine.F32, 1600, 3) },
		"either InvFreqs, or Cos and Sin":                func(a *args) { a.InvFreqs = []float32{1, 1, 1} },
		"position 36, and Cos and Sin have 36 rows":      func(a *args) { a.Cos, a.Sin = tensor(engine.F16, 36, 3), tensor(engine.F16, 36, 3) },
		"Slopes is f16[2], want f32[2] or f32[6 2]":      func(a *args) { a.Slopes = tensor(engine.F16, 2) },
		"Slopes is f32[5 2]":                             func(a *args) { a.Slopes = tensor(engine.F32, 5, 2) },
	} {
		a, rec := r.args, dev.Record()
		change(&a)
		r.attn.Forward(rec, r.plan, a)
		assert.ErrorContains(t, rec.Submit(t.Context()), want)
		require.NoError(t, rec.Close())
	}
	assert.Equal(t, slices.Repeat([]int32{7}, 6), must(r.args.Pools.Refused.Ints(t.Context())), "a failed call ran")

	tree := attention.Trees(attention.Tree{Parents: []int{-1}})
	rec := dev.Record()
	r.attn.Forward(rec, must(r.attn.PlanLengths(c.entries[:1], tree)), r.args)
	require.ErrorContains(t, rec.Err(), "Trees do not go with Pools")
	require.NoError(t, rec.Close())
	_, err := must(attention.New(dev, rotary(attention.AtSeen))).PlanLengths(c.entries[:1], tree)
	assert.ErrorContains(t, err, "cannot be at_seen")
}
