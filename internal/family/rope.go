package family

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/vkattn/vkattn/internal/hfconfig"
)

// RoPE rotates element i of each query and key with element i + Dim/2.
type RoPE struct {
	Freqs []float32 // radians a position, for each pair
	// LongFreqs, if set, replace Freqs in any forward pass that reaches beyond ShortContext tokens.
	LongFreqs    []float32
	ShortContext int
	// Amplitude multiplies the rotated queries and keys.
	Amplitude float64
	Context   int // the positions that it serves
}

// A ropeReader turns the parameters of one rope_type into a RoPE.
type ropeReader struct {
	*hfconfig.Config
	model *hfconfig.Config
	dim   int
	theta float64
	RoPE
}

var ropeTypes = map[string]func(*ropeReader){
	"default":      (*ropeReader).plain,
	"linear":       (*ropeReader).linear,
	"dynamic":      (*ropeReader).dynamic,
	"llama3":       (*ropeReader).llama3,
	"yarn":         (*ropeReader).yarn,
	"longrope":     (*ropeReader).longRoPE,
	"proportional": (*ropeReader).proportional,
}

// ropeKeys are those that some type reads, and "finetuned", which YaRN's authors write to no effect.
var ropeKeys = []string{
	"rope_type", "type", "rope_theta", "partial_rotary_factor", "factor", "original_max_position_embeddings",
	"low_freq_factor", "high_freq_factor", "attention_factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim",
	"truncate", "short_factor", "long_factor", "finetuned", divisorsKey,
}

// divisorsKey lists what divides each frequency, whatever the type. It is all that GGUF keeps of the type llama3.
const divisorsKey = "gguf_divisors"

// readRoPE reads the RoPE of heads of size dim. Transformers 4 writes rope_theta
// and rope_scaling; version 5 puts both in rope_parameters.
func readRoPE(c *hfconfig.Config, dim, context int) *RoPE {
	r := ropeReader{Config: c.Object("rope_scaling"), model: c, dim: dim, RoPE: RoPE{Amplitude: 1, Context: context}}
	if len(r.Keys()) == 0 {
		r.Config = c.Object("rope_parameters")
	}
	r.theta = r.Positive("rope_theta", c.Positive("rope_theta", 10000))

	kind := hfconfig.Get(r.Config, "rope_type", hfconfig.Get(r.Config, "type", "default"))
	if read, known := ropeTypes[kind]; known {
		read(&r)
	} else {
		r.Unsupported("rope_type is %q, want one of %v", kind, slices.Sorted(maps.Keys(ropeTypes)))
	}
	if kind != "proportional" {
		c.Refuse([]string{"1", "1.0"}, "partial_rotary_factor")
		r.Refuse([]string{"1", "1.0"}, "partial_rotary_factor")
	}
	r.Refuse(nil, slices.DeleteFunc(r.Keys(), func(key string) bool { return slices.Contains(ropeKeys, key) })...)

	// A comparison with NaN is false, so these refuse it too.
	outOfRange := func(freq float32) bool { return !(freq >= 0 && freq <= math.MaxFloat32) }
	if slices.ContainsFunc(slices.Concat(r.Freqs, r.LongFreqs), outOfRange) || !(r.Amplitude >= 1e-6 && r.Amplitude <= 1e6) {
		r.Malformed("the frequencies or the attention factor come out beyond any useful range")
	}
	return &r.RoPE
}

// freqs returns the plain frequencies as adjust changes them.
func (r *ropeReader) freqs(adjust func(pair int, freq float64) float64) []float32 {
	freqs, divisors := make([]float32, (r.dim+1)/2), hfconfig.Get[[]float64](r.Config, divisorsKey, nil)
	for pair := range freqs {
		freq := adjust(pair, math.Pow(r.theta, -2*float64(pair)/float64(r.dim)))
		if pair < len(divisors) {
			freq /= divisors[pair]
		}
		freqs[pair] = float32(freq)
	}
	return freqs
}

// trainedContext returns the context before it was stretched.
func (r *ropeReader) trainedContext() float64 {
	const key = "original_max_position_embeddings"
	return r.model.Positive(key, r.Positive(key, float64(r.Context)))
}

// number returns a parameter, or fallback if it is absent, null or zero.
func (r *ropeReader) number(key string, fallback float64) float64 {
	return cmp.Or(hfconfig.Get(r.Config, key, 0.0), fallback)
}

func (r *ropeReader) plain() {
	r.Freqs = r.freqs(func(_ int, freq float64) float64 { return freq })
}

func (r *ropeReader) linear() {
	factor := r.Positive("factor", 0)
	r.Freqs = r.freqs(func(_ int, freq float64) float64 { return freq / factor })
}

// dynamic differs from plain RoPE only beyond max_position_embeddings, where the context ends.
func (r *ropeReader) dynamic() {
	r.Positive("factor", 0)
	r.plain()
}

// proportional turns only the fastest pairs.
func (r *ropeReader) proportional() {
	share := r.Positive("partial_rotary_factor", r.model.Positive("partial_rotary_factor", 1))
	turning := math.Floor(share * float64(r.dim) / 2)
	factor := r.Positive("factor", 1)
	r.Freqs = r.freqs(func(pair int, freq float64) float64 {
		if float64(pair) >= turning {
			return 0
		}
		return freq / factor
	})
}

// llama3 keeps the pairs that turned often in training, and slows those that turned seldom.
func (r *ropeReader) llama3() {
	factor, trained := r.Positive("factor", 0), r.trainedContext()
	low, high := r.Positive("low_freq_factor", 0), r.Positive("high_freq_factor", 0)
	r.Freqs = r.freqs(func(_ int, freq float64) float64 {
		turns := trained * freq / (2 * math.Pi)
		switch {
		case turns >= high:
			return freq
		case turns <= low:
			return freq / factor
		}
		kept := (turns - low) / (high - low)
		return kept*freq + (1-kept)*freq/factor
	})
}

// yarn blends as llama3 does, but by a pair's index, and sharpens the softmax.
func (r *ropeReader) yarn() {
	trained := r.trainedContext()
	factor := r.Positive("factor", float64(r.Context)/trained)
	// Model cards turn YaRN on without raising max_position_embeddings.
	r.Context = max(r.Context, int(min(math.Round(factor*trained), maxContext)))

	pairWithTurns := func(turns float64) float64 {
		return float64(r.dim) * math.Log(trained/(2*math.Pi*turns)) / (2 * math.Log(r.theta))
	}
	first, last := pairWithTurns(r.number("beta_fast", 32)), pairWithTurns(r.number("beta_slow", 1))
	if hfconfig.Get(r.Config, "truncate", true) {
		first, last = math.Floor(first), math.Ceil(last)
	}
	first, last = max(first, 0), min(last, float64(r.dim-1))
	span := cmp.Or(last-first, 0.001)
	r.Freqs = r.freqs(func(pair int, freq float64) float64 {
		slowed := min(max((float64(pair)-first)/span, 0), 1)
		return (1-slowed)*freq + slowed*freq/factor
	})

	amplitude := func(weight float64) float64 { return 1 + 0.1*weight*math.Log(max(factor, 1)) }
	suggested := amplitude(1)
	if own, all := r.number("mscale", 0), r.number("mscale_all_dim", 0); own != 0 && all != 0 {
		suggested = amplitude(own) / amplitude(all)
	}
	r.Amplitude = r.Positive("attention_factor", suggested)
}

// longRoPE has one divisor for each pair within the trained context, and another beyond it.
func (r *ropeReader) longRoPE() {
	trained := r.trainedContext()
	r.ShortContext = int(min(math.Ceil(trained), maxContext))
	r.Freqs, r.LongFreqs = r.dividedFreqs("short_factor"), r.dividedFreqs("long_factor")

	factor, suggested := r.Positive("factor", float64(r.Context)/trained), 1.0
	if factor > 1 {
		suggested = math.Sqrt(1 + math.Log(factor)/math.Log(trained))
	}
	r.Amplitude = r.Positive("attention_factor", suggested)
}

func (r *ropeReader) dividedFreqs(key string) []float32 {
	divisors, pairs := hfconfig.Get[[]float64](r.Config, key, nil), (r.dim+1)/2
	if len(divisors) != pairs {
		r.Malformed("%s has %d numbers, want %d, one for each pair of a head", key, len(divisors), pairs)
		return nil
	}
	return r.freqs(func(pair int, freq float64) float64 { return freq / divisors[pair] })
}
