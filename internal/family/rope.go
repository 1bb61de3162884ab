package family

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/vkattn/vkattn/internal/hfconfig"
)

// RoPE rotates element i of each query and key with element i + Dim/2. Those from Dim on stay as they are.
type RoPE struct {
	Freqs []float32 // radians a position, for each pair
	// LongFreqs, if set, replace Freqs in any forward pass that reaches beyond ShortContext tokens.
	LongFreqs    []float32
	ShortContext int
	// Recomputes means that a sequence which outgrows ShortContext starts again with LongFreqs.
	Recomputes bool
	// Amplitude multiplies the rotated queries and keys.
	Amplitude float64
	Context   int // the positions that it serves
}

// Dim returns how many elements of a head turn.
func (r *RoPE) Dim() int { return 2 * len(r.Freqs) }

// A ropeReader turns the parameters of one rope_type into a RoPE.
type ropeReader struct {
	*hfconfig.Config
	model *hfconfig.Config
	dim   int
	kind  string
	theta float64
	// partial means that partial_rotary_factor says how much of a head turns.
	partial bool
	// ignored are further keys that the family knows to have no effect on text.
	ignored []string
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

// readRoPE reads the RoPE of heads of size dim.
func readRoPE(c *hfconfig.Config, dim, context int) *RoPE {
	return newRoPEReader(c, ropeParameters(c), dim, context).read()
}

// ropeParameters returns the object that has rope_type. Transformers 4 writes rope_theta
// and rope_scaling; version 5 puts both in rope_parameters.
func ropeParameters(c *hfconfig.Config) *hfconfig.Config {
	if scaling := c.Object("rope_scaling"); len(scaling.Keys()) > 0 {
		return scaling
	}
	return c.Object("rope_parameters")
}

// newRoPEReader returns a reader of Llama's RoPE. A family may change its fields before it reads.
func newRoPEReader(model, parameters *hfconfig.Config, dim, context int) *ropeReader {
	return &ropeReader{
		Config: parameters, model: model, dim: dim, RoPE: RoPE{Amplitude: 1, Context: context},
		kind:  hfconfig.Get(parameters, "rope_type", hfconfig.Get(parameters, "type", "default")),
		theta: parameters.Positive("rope_theta", model.Positive("rope_theta", 10000)),
	}
}

func (r *ropeReader) share() float64 {
	return r.Positive("partial_rotary_factor", r.model.Positive("partial_rotary_factor", 1))
}

// narrow leaves the part of a head that turns.
func (r *ropeReader) narrow() {
	turning := math.Floor(r.share() * float64(r.dim))
	if turning < 2 || turning > float64(r.dim) || math.Mod(turning, 2) != 0 {
		r.Malformed("partial_rotary_factor is %v, want one that leaves an even number of a head's %d elements", r.share(), r.dim)
		return
	}
	r.dim = int(turning)
}

func (r *ropeReader) read() *RoPE {
	switch {
	case r.kind == "proportional":
	case r.partial:
		r.narrow()
	default:
		r.model.Refuse([]string{"1", "1.0"}, "partial_rotary_factor")
		r.Refuse([]string{"1", "1.0"}, "partial_rotary_factor")
	}
	if read, known := ropeTypes[r.kind]; known {
		read(r)
	} else {
		r.Unsupported("rope_type is %q, want one of %v", r.kind, slices.Sorted(maps.Keys(ropeTypes)))
	}
	harmless := slices.Concat(ropeKeys, r.ignored)
	r.Refuse(nil, slices.DeleteFunc(r.Keys(), func(key string) bool { return slices.Contains(harmless, key) })...)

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
	turning := math.Floor(r.share() * float64(r.dim) / 2)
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
