package paged_test

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/reference"
	"github.com/vkattn/vkattn/paged"
)

var int8Int4 = engine.KeysAndValues(engine.Int8, engine.Int4)

// centred gives the layers of a small config centres.
func centred(config paged.Config) paged.Config {
	config.KeyCentres = make([][]float32, config.Layers)
	for layer := range config.KeyCentres {
		for i := range config.KVHeads * config.HeadDim {
			config.KeyCentres[layer] = append(config.KeyCentres[layer], float32(i%5-layer)/4)
		}
	}
	return config
}

// hardVectors returns vectors at the ends of what a cache must hold, and then ordinary ones.
func hardVectors(dim int) []float32 {
	r := rand.New(rand.NewPCG(uint64(dim), 0))
	draw := func(size float64, last ...float64) []float32 {
		x := make([]float32, dim)
		for i := range x {
			x[i] = float32(size * (2*r.Float64() - 1))
		}
		for _, value := range last {
			x[dim-1] = float32(value)
		}
		return x
	}
	first := draw(0)
	first[0] = -3 // its transform is constant
	vectors := slices.Concat(
		draw(0), first, draw(0, 5), slices.Repeat([]float32{0.7}, dim), draw(1, 1e4), draw(1e37), draw(1e-20), draw(1e-30), draw(1e-42),
		draw(1, math.NaN()), draw(1, math.Inf(-1)))
	for range 40 {
		vectors = append(vectors, draw(3)...)
	}
	return vectors
}

func TestIntegersHaveTheBitsOfTheReference(t *testing.T) {
	for _, c := range []struct {
		card             string
		dtype            engine.DType
		keyDim, valueDim int
	}{
		{"", int8Int4, 80, 128},
		{"rtx4090", engine.KeysAndValues(engine.Int4, engine.Int8), 256, 96},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			t.Parallel()
			dev := enginetest.Open(t, engine.Options{As: c.card})
			f := newFixtureOn(t, dev, paged.Config{Layers: 1, KVHeads: 1, HeadDim: c.keyDim, ValueDim: c.valueDim, Type: c.dtype, Blocks: 1})
			keys, values := hardVectors(c.keyDim), hardVectors(c.valueDim)
			tokens := len(keys) / c.keyDim
			k, v := enginetest.Tensor(t, dev, engine.F32, keys, tokens, c.keyDim), enginetest.Tensor(t, dev, engine.F32, values, tokens, c.valueDim)
			seq, err := f.Import(t.Context(), tokens, []*engine.Tensor{k}, []*engine.Tensor{v})
			require.NoError(t, err)
			require.NoError(t, f.submit(func(rec *engine.Recording) { seq.Export(rec, 0, k, v) }))
			f.equal(markNaNs(reference.Store(c.dtype.Keys(), keys, c.keyDim, 0)), markNaNs(enginetest.Floats(t, k)))
			f.equal(markNaNs(reference.Store(c.dtype.Values(), values, c.valueDim, 0)), markNaNs(enginetest.Floats(t, v)))
		})
	}
}

func markNaNs(values []float32) []float32 {
	for i, x := range values {
		if math.IsNaN(float64(x)) {
			values[i] = 12345
		}
	}
	return values
}

func TestBytesOfIntegerTypes(t *testing.T) {
	bytesOf := func(dtype engine.DType) float64 {
		return float64(newFixture(t, paged.Config{Layers: 1, KVHeads: 3, HeadDim: 64, Type: dtype, Blocks: 1}).BytesPerToken())
	}
	for dtype, most := range map[engine.DType]float64{engine.Int8: 0.54, int8Int4: 0.42, engine.Int4: 0.29} {
		assert.InDelta(t, most-0.01, bytesOf(dtype)/bytesOf(engine.F16), 0.01, dtype)
	}
}

func TestLayersOfDifferentTypes(t *testing.T) {
	config := centred(small(8))
	config.Type, config.PerLayer = int8Int4, []paged.LayerConfig{{}, {Type: engine.E4M3}}
	f := newFixture(t, config)
	seq := f.sequence(1, 2, 3, 4, 5)
	f.expect(f.add(f.fork(seq), 6), 1, 2, 3, 4, 5, 6)
	saved := f.saved(seq)
	restored, err := f.Restore(t.Context(), bytes.NewReader(saved))
	require.NoError(t, err)
	f.expect(restored, 1, 2, 3, 4, 5)

	for cause, change := range map[string]func(c *paged.Config){
		"in int8/int4 with dynamic scales and key centres": func(c *paged.Config) { c.KeyCentres = nil },
		"key centres of checksum":                          func(c *paged.Config) { c.KeyCentres[0][3]++ },
		"in int8 with":                                     func(c *paged.Config) { c.PerLayer[0].Type = engine.Int8 },
	} {
		other := f.Config()
		change(&other)
		_, err := newFixture(t, other).Restore(t.Context(), bytes.NewReader(saved))
		require.ErrorIs(t, err, paged.ErrMismatch)
		assert.ErrorContains(t, err, cause)
	}
}

func TestBadTypesAndCentres(t *testing.T) {
	one := []float32{1}
	for cause, change := range map[string]func(c *paged.Config){
		"want f32, f16, bf16, e4m3, e5m2, int8 or int4": func(c *paged.Config) { c.Type = engine.KeysAndValues(engine.Int8, engine.I32) },
		"cache type is u8": func(c *paged.Config) { c.PerLayer = []paged.LayerConfig{{}, {Type: engine.U8}} },
		"static scales go with a cache of e4m3 or e5m2": func(c *paged.Config) { c.Scales = paged.Scales{Keys: one, Values: one} },
		"1 entries for 2 layers":                        func(c *paged.Config) { c.KeyCentres = c.KeyCentres[:1] },
		"layer 1 has 1 numbers in KeyCentres, want 22":  func(c *paged.Config) { c.KeyCentres[1] = one },
		"KeyCentres[1][4] is NaN":                       func(c *paged.Config) { c.KeyCentres[1][4] = float32(math.NaN()) },
		"reads the keys of layer 0":                     func(c *paged.Config) { c.PerLayer = []paged.LayerConfig{{}, {Reads: true}} },
	} {
		config := centred(small(1))
		config.Type = engine.Int8
		change(&config)
		_, err := paged.New(enginetest.Device(t), config)
		require.ErrorIs(t, err, engine.ErrInvalid, cause)
		assert.ErrorContains(t, err, cause)
	}
}
