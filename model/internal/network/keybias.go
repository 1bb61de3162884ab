package network

import (
	"math"
	"math/cmplx"
	"slices"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/family"
	"github.com/vkattn/vkattn/paged"
)

// An integer cache rounds a key by a share of its length, so a bias that dwarfs the rest
// of the key would drown it. The bias is added before RoPE. Where its pair turns slowly, it
// stays nearly constant over the model's context, and becomes the cache's centre. Where too
// much is left, the layer's keys get a finer type. The weights alone decide both.

const (
	// sampledRows of a key projection stand for all of them.
	sampledRows = 128
	// mostGrowth is by how much a bias may multiply the rounding error of the type that was asked for.
	mostGrowth = 2
)

// A keyBias is what a layer's cache must know of the bias of its keys.
type keyBias struct {
	centres []float32 // nil without a bias
	// growth is how many times as long a key less its centre may be as one without the bias.
	growth float64
}

// keyBias reads the bias of an attention layer, which has been loaded.
func (l *loader) keyBias(a family.SelfAttention) keyBias {
	if !a.K.Bias || a.KNorm != "" || a.Reads {
		return keyBias{}
	}
	rows := a.Heads.KV * a.Heads.Dim
	bias, variance := l.floats(a.K.Module+".bias", rows), l.keyVariance(a, rows)
	if l.err != nil {
		return keyBias{}
	}
	var left float64
	b := keyBias{centres: slices.Clone(bias)}
	for head := range slices.Chunk(b.centres, a.Heads.Dim) {
		left += centre(head, a.RoPE, l.checkpoint.diagram.Context)
	}
	b.growth = math.Sqrt(1 + left/(float64(rows)*variance))
	return b
}

// keyVariance returns that of an element of a key, for hidden states that point anywhere.
func (l *loader) keyVariance(a family.SelfAttention, rows int) (variance float64) {
	hidden := l.checkpoint.diagram.Hidden
	gains, stored := l.normGains(a.Norm, hidden), l.find(a.K.Module+".weight", rows, hidden)
	if l.err != nil {
		return 0
	}
	samples := min(rows, sampledRows)
	data, weights := make([]byte, stored.Codec().Bytes(hidden)), make([]float32, hidden)
	for i := 0; i < samples && l.err == nil; i++ {
		l.err = stored.ReadRows(i*rows/samples, data)
		stored.Codec().Definition().Weights.Widen(weights, data)
		for column, weight := range weights {
			variance += math.Pow(float64(weight*gains[column]), 2) / float64(samples)
		}
	}
	return variance
}

// centre replaces one head's bias by a point near all that RoPE makes of it within the
// context, and returns the square of the farthest that it strays from there.
func centre(bias []float32, rope *family.RoPE, context int) (stray float64) {
	if rope == nil {
		return 0
	}
	pairs := len(rope.Freqs)
	for i, freq := range rope.Freqs {
		if rope.LongFreqs != nil {
			freq = max(freq, rope.LongFreqs[i])
		}
		// The centre is the middle of the chord of the pair's arc, or 0 for half a circle and more.
		half := min(math.Abs(float64(freq))*float64(context)/2, math.Pi/2)
		pair := complex(float64(bias[i]), float64(bias[pairs+i]))
		middle := pair * cmplx.Rect(math.Cos(half), half)
		bias[i], bias[pairs+i] = coarse(real(middle)), coarse(imag(middle))
		stray += math.Pow(cmplx.Abs(pair)*math.Sin(half), 2)
	}
	return stray
}

// coarse rounds to 1/256. Saved sequences know their centres by a checksum, so the last
// bits of a cosine, which differ between machines, must not show.
func coarse(x float64) float32 { return float32(math.Round(256*x) / 256) }

// keyType returns the narrowest type that holds such keys about as well as wanted holds others.
func (b keyBias) keyType(wanted engine.DType) engine.DType {
	allowed := mostGrowth * codec.Codec(wanted).RoundingError()
	for _, t := range []engine.DType{wanted, engine.Int8, engine.F16} {
		if !(b.growth*codec.Codec(t).RoundingError() > allowed) {
			return t
		}
	}
	return engine.F32
}

// FitKeyBiases gives the layers of a cache with integer keys the centres and the types that their biases need.
// It does nothing before the weights are loaded.
func (n *Network) FitKeyBiases(config *paged.Config) {
	if n.decoder == nil || !codec.PairOf(config.Type).Keys.IsInteger() {
		return
	}
	for _, l := range n.decoder.layers {
		a, ok := l.(*selfAttention)
		if !ok || a.keyBias.centres == nil {
			continue
		}
		if config.KeyCentres == nil {
			config.KeyCentres = make([][]float32, config.Layers)
		}
		if config.PerLayer == nil {
			config.PerLayer = make([]paged.LayerConfig, config.Layers)
		}
		if layer := &config.PerLayer[a.cacheLayer]; !layer.Reads {
			layer.Type = engine.KeysAndValues(a.keyBias.keyType(config.Type.Keys()), config.Type.Values())
			config.KeyCentres[a.cacheLayer] = a.keyBias.centres
		}
	}
}
