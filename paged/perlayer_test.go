package paged_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/paged"
)

// mixed has a windowed layer of the small shape, a full one of another, and a reader of each.
func mixed(blocks int) paged.Config {
	config := small(blocks)
	config.Layers, config.Windows = 4, []int{6, 0, 3, 0}
	config.PerLayer = []paged.LayerConfig{{}, {KVHeads: 1, HeadDim: 16}, {Reads: true}, {Reads: true, Source: 1}}
	return config
}

func TestLayersHaveTheirOwnShapesAndReadersNoMemory(t *testing.T) {
	const tokenBytes = 2*(16+8+8) + 1*(16+16+8) // heads times padded key, padded value and scales
	config := mixed(0)
	config.Bytes = 5*4*tokenBytes + 1
	f := newFixture(t, config)
	assert.EqualValues(t, tokenBytes, f.BytesPerToken())
	assert.EqualValues(t, 5*4*tokenBytes, f.Stats().TotalBytes)
	assert.Equal(t, 5, f.config.Blocks)
	assert.Equal(t, 16, f.config.PerLayer[3].ValueDim)
	assert.Equal(t, f.config, newFixture(t, f.config).config, "a cache's config makes the same cache")

	seq := f.sequence(count(0, 11)...)
	f.expect(seq, count(0, 11)...)
	f.expect(f.Match("", count(0, 11)), count(0, 8)...)

	keys, values := make([]*engine.Tensor, 4), make([]*engine.Tensor, 4)
	for layer := range 2 {
		keys[layer], values[layer] = f.dense(layer, count(20, 23))
	}
	imported, err := f.Import(t.Context(), 3, keys, values)
	require.NoError(t, err)
	f.expect(imported, count(20, 23)...)
}

func TestStaticScalesFollowEachLayersHeads(t *testing.T) {
	config := mixed(4)
	config.Scales = paged.Scales{Keys: []float32{0.25, 0.5, 2, 1024, 1024, 1024}, Values: []float32{2, 0.5, 1024, 1024}}
	f := newFixture(t, config)
	seq, err := f.Restore(t.Context(), bytes.NewReader(f.saved(f.sequence(1, 2, 3))))
	require.NoError(t, err)
	f.expect(seq, 1, 2, 3) // under the readers' scales they would be lost
}

func TestAReaderCannotBeWritten(t *testing.T) {
	f := newFixture(t, mixed(4))
	batch, err := f.Append(f.NewSequence().Tokens(1))
	require.NoError(t, err)
	k, v := f.dense(2, []int32{1})
	for name, write := range map[string]func(*engine.Recording){
		"Write":           func(rec *engine.Recording) { f.Layer(2).Write(rec, batch, k, v) },
		"CopyShared":      func(rec *engine.Recording) { f.Layer(2).CopyShared(rec, batch) },
		"WriteSlots":      func(rec *engine.Recording) { f.Layer(2).WriteSlots(rec, []int32{0}, k, v) },
		"WriteSlotTensor": func(rec *engine.Recording) { f.Layer(2).WriteSlotTensor(rec, nil, k, v) },
	} {
		err := f.submit(write)
		require.ErrorIs(t, err, engine.ErrInvalid, name)
		assert.ErrorContains(t, err, "layer 2 reads the keys and values of layer 0", name)
	}
}

func TestBadLayers(t *testing.T) {
	dev := newFixture(t, mixed(1)).dev
	for cause, change := range map[string]func(*paged.Config){
		"it reads layer 3, want an earlier one (layer 2)": func(c *paged.Config) { c.PerLayer[2].Source = 3 },
		"it reads layer 2, want an earlier one":           func(c *paged.Config) { c.PerLayer[2].Source = 2 },
		"it reads layer -1":                               func(c *paged.Config) { c.PerLayer[2].Source = -1 },
		"which stores nothing: read layer 0":              func(c *paged.Config) { c.PerLayer[3].Source = 2 },
		"Reads is not set":                                func(c *paged.Config) { c.PerLayer[3].Reads = false },
		"differ from those of layer 1":                    func(c *paged.Config) { c.PerLayer[3].KVHeads = 2 },
		"window must be 1 to 6, not 0":                    func(c *paged.Config) { c.Windows[2] = 0 },
		"window must be 1 to 6, not 7":                    func(c *paged.Config) { c.Windows[2] = 7 },
		"3 entries for 4 layers":                          func(c *paged.Config) { c.PerLayer = c.PerLayer[:3] },
		"KV head count is -1, want 1 to 512 (layer 1)":    func(c *paged.Config) { c.PerLayer[1].KVHeads = -1 },
	} {
		config := mixed(1)
		change(&config)
		_, err := paged.New(dev, config)
		require.ErrorIs(t, err, engine.ErrInvalid, cause)
		assert.ErrorContains(t, err, cause)
	}
	config := mixed(1)
	config.Identity = strings.Repeat("x", 1025)
	_, err := paged.New(dev, config)
	require.ErrorIs(t, err, engine.ErrLimit)
}
