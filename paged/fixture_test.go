package paged_test

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/reference"
	"github.com/vkattn/vkattn/paged"
)

func TestMain(m *testing.M) { enginetest.Main(m) }

// small is the shape of most tests, which so share their pipelines. Its head
// sizes differ and are not whole words.
func small(blocks int) paged.Config {
	return paged.Config{Layers: 2, KVHeads: 2, HeadDim: 11, ValueDim: 5, Type: engine.E4M3, BlockSize: 4, Blocks: blocks}
}

// fixture drives a cache with tokens that are told apart by a tag.
type fixture struct {
	*paged.Cache
	t      testing.TB
	dev    *engine.Device
	config paged.Config
}

func newFixture(t testing.TB, config paged.Config) *fixture {
	t.Helper()
	return newFixtureOn(t, enginetest.Device(t), config)
}

func newFixtureOn(t testing.TB, dev *engine.Device, config paged.Config) *fixture {
	t.Helper()
	cache, err := paged.New(dev, config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, cache.Close()) })
	return &fixture{cache, t, dev, cache.Config()}
}

// layer returns the layer that stores a layer's tokens, and their shape.
func (f *fixture) layer(layer int) (source int, shape paged.LayerConfig) {
	c := f.config
	switch {
	case c.PerLayer == nil:
		return layer, paged.LayerConfig{KVHeads: c.KVHeads, HeadDim: c.HeadDim, ValueDim: c.ValueDim, Type: c.Type}
	case c.PerLayer[layer].Reads:
		return f.layer(c.PerLayer[layer].Source)
	}
	return layer, c.PerLayer[layer]
}

func (f *fixture) storing() (layers []int) {
	for layer := range f.config.Layers {
		if source, _ := f.layer(layer); source == layer {
			layers = append(layers, layer)
		}
	}
	return layers
}

// vectors returns the keys (part 0) or values (part 1) of tokens. Every float type
// holds them exactly, and their sizes differ, so that their scales do.
func (f *fixture) vectors(layer, part int, tags []int32) []float32 {
	layer, shape := f.layer(layer)
	dim := [2]int{shape.HeadDim, shape.ValueDim}[part]
	out := make([]float32, 0, len(tags)*shape.KVHeads*dim)
	for _, tag := range tags {
		for head := range shape.KVHeads {
			state := uint64(uint32(tag))<<32 | uint64(layer<<16|head<<1|part)
			next := func() uint64 {
				state = (state ^ state>>29 + 1) * 0x9e3779b97f4a7c15
				return state >> 40
			}
			size := float32(uint(1)<<(next()%8)) / 16
			for range dim {
				out = append(out, float32(int(next()%15)-7)*size)
			}
		}
	}
	return out
}

// held returns the vectors as the cache gives them back.
func (f *fixture) held(layer, part int, tags []int32) []float32 {
	source, shape := f.layer(layer)
	vectors := f.vectors(layer, part, tags)
	switch {
	case part == 1:
		return reference.Store(shape.Type.Values(), vectors, shape.ValueDim, 0)
	case f.config.KeyCentres == nil:
		return reference.Store(shape.Type.Keys(), vectors, shape.HeadDim, 0)
	}
	return reference.StoreKeys(shape.Type, vectors, shape.HeadDim, 0, f.config.KeyCentres[source])
}

// dense returns the keys and values of tokens as tensors.
func (f *fixture) dense(layer int, tags []int32) (k, v *engine.Tensor) {
	k, v = f.empty(layer, len(tags))
	f.load(k, v, layer, tags)
	return k, v
}

func (f *fixture) load(k, v *engine.Tensor, layer int, tags []int32) {
	require.NoError(f.t, k.SetFloats(f.t.Context(), f.vectors(layer, 0, tags)))
	require.NoError(f.t, v.SetFloats(f.t.Context(), f.vectors(layer, 1, tags)))
}

func (f *fixture) empty(layer, tokens int) (k, v *engine.Tensor) {
	_, c := f.layer(layer)
	return enginetest.Tensor(f.t, f.dev, engine.F32, nil, tokens, c.KVHeads, c.HeadDim),
		enginetest.Tensor(f.t, f.dev, engine.F32, nil, tokens, c.KVHeads*c.ValueDim)
}

func (f *fixture) submit(record func(*engine.Recording)) error {
	rec := f.dev.Record()
	record(rec)
	return cmp.Or(rec.Submit(f.t.Context()), rec.Close())
}

func (f *fixture) recordWrite(rec *engine.Recording, batch *paged.Batch, tags []int32) {
	for _, layer := range f.storing() {
		k, v := f.dense(layer, tags)
		f.Layer(layer).Write(rec, batch, k, v)
	}
}

// begin opens a batch and writes its tokens.
func (f *fixture) begin(tags []int32, extents ...paged.Extent) *paged.Batch {
	f.t.Helper()
	batch, err := f.Append(extents...)
	require.NoError(f.t, err)
	require.NoError(f.t, f.submit(func(rec *engine.Recording) { f.recordWrite(rec, batch, tags) }))
	return batch
}

// add commits tokens whose ids are their tags.
func (f *fixture) add(seq *paged.Sequence, tags ...int32) *paged.Sequence {
	f.t.Helper()
	require.NoError(f.t, f.begin(tags, seq.IDs(tags)).Commit())
	return seq
}

func (f *fixture) sequence(tags ...int32) *paged.Sequence {
	f.t.Helper()
	return f.add(f.NewSequence(), tags...)
}

func (f *fixture) fork(seq *paged.Sequence) *paged.Sequence {
	f.t.Helper()
	child, err := seq.Fork()
	require.NoError(f.t, err)
	return child
}

func (f *fixture) free(seqs ...*paged.Sequence) {
	f.t.Helper()
	for _, seq := range seqs {
		require.NoError(f.t, seq.Free())
	}
}

// expect reads every layer back and requires that it holds these tokens.
func (f *fixture) expect(seq *paged.Sequence, tags ...int32) {
	f.t.Helper()
	require.Equal(f.t, len(tags), seq.Len())
	for layer := range f.config.Layers {
		held, need := seq.Held(layer), len(tags)
		if f.config.Windows != nil && f.config.Windows[layer] > 0 {
			need = min(need, f.config.Windows[layer]-1)
		}
		require.GreaterOrEqual(f.t, held, need, "layer %d", layer)
		k, v := f.empty(layer, held)
		require.NoError(f.t, f.submit(func(rec *engine.Recording) { seq.Export(rec, layer, k, v) }))
		for part, tensor := range []*engine.Tensor{k, v} {
			f.equal(f.held(layer, part, tags[len(tags)-held:]), enginetest.Floats(f.t, tensor))
			require.NoError(f.t, tensor.Close())
		}
	}
}

// equal names the first difference, where require.Equal would print megabytes.
func (f *fixture) equal(want, got []float32) {
	f.t.Helper()
	require.Len(f.t, got, len(want))
	for i := range want {
		if got[i] != want[i] {
			f.t.Fatalf("element %d of %d is %v, want %v", i, len(want), got[i], want[i])
		}
	}
}

// count returns the tags from, from+1, ... up to but not including to.
func count(from, to int32) []int32 {
	var tags []int32
	for tag := from; tag < to; tag++ {
		tags = append(tags, tag)
	}
	return tags
}
