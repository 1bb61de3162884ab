package attention_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/reference"
	"github.com/vkattn/vkattn/paged"
)

// An unevenLayer decodes in a cache whose layers differ, and remembers its tokens before RoPE.
type unevenLayer struct {
	attn         *attention.Attention
	args         attention.Args
	rope         reference.Rope
	keys, values [][]float32 // per token
	source       *unevenLayer
}

// unevenLayers returns two layers of different shapes and rotations, and one that reads the first.
func unevenLayers(t *testing.T, impl string) (*paged.Cache, []*unevenLayer) {
	dev := enginetest.Device(t)
	cache, err := paged.New(dev, paged.Config{
		Layers: 3, Type: engine.F32, BlockSize: 4, Blocks: 4,
		PerLayer: []paged.LayerConfig{{KVHeads: 2, HeadDim: 16}, {KVHeads: 1, HeadDim: 24, ValueDim: 8}, {Reads: true}},
	})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, cache.Close()) })

	wide := attention.Config{QHeads: 4, KVHeads: 2, HeadDim: 16, Position: attention.RotateHalf}
	narrow := attention.Config{QHeads: 2, KVHeads: 1, HeadDim: 24, ValueDim: 8, Position: attention.RotateEveryOther, RoPE: attention.RoPE{Dim: 6}}
	var layers []*unevenLayer
	for i, config := range []attention.Config{wide, narrow, wide} {
		l := &unevenLayer{rope: reference.Rope{Freqs: reference.Freqs(10000, 16)}}
		l.attn, err = attention.Instantiate(dev, impl, config, nil)
		require.NoError(t, err)
		c := l.attn.Config()
		token := func(heads, dim int) *engine.Tensor { return enginetest.Tensor(t, dev, engine.F32, nil, 1, heads, dim) }
		l.args = attention.Args{Layer: cache.Layer(i), Q: token(c.QHeads, c.HeadDim), Out: token(c.QHeads, c.ValueDim)}
		l.args.K, l.args.V, l.source = token(c.KVHeads, c.HeadDim), token(c.KVHeads, c.ValueDim), l
		layers = append(layers, l)
	}
	layers[1].args.InvFreqs, layers[1].rope = []float32{1, 0.5, 0.125}, reference.Rope{Freqs: []float64{1, 0.5, 0.125}, Interleaved: true}
	layers[2].args.K, layers[2].args.V, layers[2].source = nil, nil, layers[0]
	return cache, layers
}

// draw gives the layer its next token.
func (l *unevenLayer) draw(t *testing.T, random *rand.Rand) {
	fill := func(tensor *engine.Tensor) []float32 {
		values := make([]float32, tensor.Len())
		for i := range values {
			values[i] = float32(random.NormFloat64())
		}
		require.NoError(t, tensor.SetFloats(t.Context(), values))
		return values
	}
	fill(l.args.Q)
	if l.source == l {
		l.keys, l.values = append(l.keys, fill(l.args.K)), append(l.values, fill(l.args.V))
	}
}

// check wants the result of a sequence that had its tokens at their present positions all along.
func (l *unevenLayer) check(t *testing.T) {
	c := l.attn.Config()
	p := reference.Problem{
		QHeads: c.QHeads, KVHeads: c.KVHeads, Dim: c.HeadDim, ValueDim: c.ValueDim, Scale: float64(c.Scale), Causal: true,
		Rope: l.rope, Q: enginetest.Floats(t, l.args.Q), V: slices.Concat(l.source.values...),
	}
	for position, keys := range l.source.keys {
		for key := range slices.Chunk(keys, c.HeadDim) {
			for _, x := range l.rope.Rotate(key, position) {
				p.K = append(p.K, float32(x))
			}
		}
	}
	out := enginetest.Floats(t, l.args.Out)
	for head := range c.QHeads {
		require.Less(t, p.Attend(0, head).Error(out[head*c.ValueDim:], 0), 1e-5)
	}
}

// One recording decodes 60 tokens in a pool of 16, through drops that turn either side.
func TestDecodingAcrossDrops(t *testing.T) {
	for _, impl := range []string{attention.Tuned, attention.Reference} {
		t.Run(impl, func(t *testing.T) {
			cache, layers := unevenLayers(t, impl)
			seq, random := cache.NewSequence(), rand.New(rand.NewPCG(1, 2))
			batch, err := cache.Append(seq.Tokens(1))
			require.NoError(t, err)
			rec := cache.Device().Record()
			defer func() { assert.NoError(t, rec.Close()) }()
			var rotations []paged.Rotation
			for _, l := range layers {
				plan, err := l.attn.Plan(batch, attention.Capacity(16))
				require.NoError(t, err)
				l.attn.Forward(rec, plan, l.args)
				rotation, err := l.attn.Rotation(l.args.InvFreqs)
				require.NoError(t, err)
				rotations = append(rotations, rotation)
			}
			dropped := 0
			for range 60 {
				for _, l := range layers {
					l.draw(t, random)
				}
				require.NoError(t, rec.Submit(t.Context()))
				require.NoError(t, batch.Commit())
				for _, l := range layers {
					l.check(t)
				}
				if seq.Len() == 16 {
					from := random.IntN(12)
					to := from + 1 + random.IntN(4)
					require.NoError(t, seq.Drop(t.Context(), from, to, rotations...))
					for _, l := range layers[:2] {
						l.keys, l.values = slices.Delete(l.keys, from, to), slices.Delete(l.values, from, to)
					}
					dropped += to - from
				}
				require.NoError(t, batch.Append(seq.Tokens(1)))
			}
			assert.Positive(t, seq.Offset(), "no drop turned the head")
			assert.Less(t, seq.Offset(), int64(dropped), "no drop turned the tail")
		})
	}
}

func TestRotationNeedsTheFrequenciesThatForwardDoes(t *testing.T) {
	config := attention.Config{QHeads: 1, HeadDim: 4}
	plain, err := attention.New(enginetest.Device(t), config)
	require.NoError(t, err)
	rotation, err := plain.Rotation(nil)
	require.NoError(t, err)
	assert.Zero(t, rotation)

	config.Position, config.RoPE.TrainedFreqs = attention.RotateHalf, true
	trained, err := attention.New(enginetest.Device(t), config)
	require.NoError(t, err)
	_, err = trained.Rotation(nil)
	require.ErrorContains(t, err, "0 inverse frequencies, want 2")
}

func TestArgsMustFitTheirLayer(t *testing.T) {
	cache, layers := unevenLayers(t, attention.Tuned)
	batch, err := cache.Append(cache.NewSequence().Tokens(1))
	require.NoError(t, err)
	first := layers[0]
	plan, err := first.attn.Plan(batch)
	require.NoError(t, err)
	for layer, cause := range map[int]string{
		1: "layer 1 of the cache has 1 KV heads with keys of 24 and values of 8, but the config has 2, 16 and 16",
		2: "layer 2 reads the keys and values of another, and stores none: set Q alone",
	} {
		args := first.args
		args.Layer = cache.Layer(layer)
		requireFailedRecording(t, cache.Device(), func(rec *engine.Recording) { first.attn.Forward(rec, plan, args) }, engine.ErrInvalid, cause)
	}
}
