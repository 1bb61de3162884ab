package model

import (
	"cmp"
	"maps"
	"math"
	"slices"
)

// readRoPE computes the rotary frequencies. Transformers 4 writes rope_theta
// and rope_scaling; version 5 puts both in rope_parameters.
func (c *config) readRoPE(d *document) {
	r := &document{name: d.name}
	for _, key := range []string{"rope_parameters", "rope_scaling"} {
		if d.has(key) {
			r = parseDocument(d.name+": "+key, d.values[key])
		}
	}
	d.refuse([]string{"1", "1.0"}, "partial_rotary_factor")
	r.refuse([]string{"1", "1.0"}, "partial_rotary_factor")
	theta := r.positive("rope_theta", d.positive("rope_theta", 10000))

	scale := func(freq float64) float64 { return freq }
	switch kind := get(r, "rope_type", get(r, "type", "default")); kind {
	case "default":
	case "linear":
		factor := r.positive("factor", 0)
		scale = func(freq float64) float64 { return freq / factor }
	case "llama3":
		factor, low, high := r.positive("factor", 0), r.positive("low_freq_factor", 0), r.positive("high_freq_factor", 0)
		trained := r.positive("original_max_position_embeddings", float64(c.context))
		// Pairs that turned often in training stay, and those that turned seldom slow down.
		scale = func(freq float64) float64 {
			switch turns := trained * freq / (2 * math.Pi); {
			case turns >= high:
				return freq
			case turns <= low:
				return freq / factor
			default:
				blend := (turns - low) / (high - low)
				return blend*freq + (1-blend)*freq/factor
			}
		}
	default:
		r.fail(ErrUnsupported, "rope_type is %q, want default, linear or llama3", kind)
	}
	known := []string{
		"rope_type", "type", "rope_theta", "partial_rotary_factor",
		"factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings",
	}
	r.refuse(nil, slices.DeleteFunc(slices.Sorted(maps.Keys(r.values)), func(key string) bool { return slices.Contains(known, key) })...)
	d.err = cmp.Or(d.err, r.err)

	for i := 0; i < c.headDim; i += 2 {
		c.invFreqs = append(c.invFreqs, float32(scale(math.Pow(theta, -float64(i)/float64(c.headDim)))))
	}
}
