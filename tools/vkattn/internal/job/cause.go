package job

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/internal/reference"
)

// sampledRows is how many rows, besides the worst, a guess must get right.
const sampledRows = 48

// A guess is a way in which the expected result may have been made.
type guess struct {
	job *Job
	// topLeft makes a job that is not causal hide keys as SDPA's is_causal does.
	topLeft bool
	advice  []string // how it differs from the run
}

// A flip is a set of choices that a guess makes the other way than the run.
type flip int

const (
	flipCausality flip = 1 << iota
	flipOrder
	flipMasks
	allFlips = flipCausality | flipOrder | flipMasks
)

// Cause says why a result missed the expected one, or returns "" if it cannot tell. It reads
// the file with each kind of causality, order of axes and sense of a mask, and names the reading
// under which the host's reference comes within the tolerance, on the worst row and on a sample.
func (j *Job) Cause(ctx context.Context, worst Miss, tolerance float64) string {
	if (guess{job: j}).matches(worst.Row, tolerance) {
		return "rounding, a clipped cache or a faulty kernel, since float64 arithmetic gives the expected value there: try --kv f32, then vkattn check"
	}
	worstAt := j.expected.layout.fileRow(j.token(worst.Row), worst.Head)
	for flips := range allFlips + 1 {
		for _, g := range j.guesses(flips) {
			if ctx.Err() == nil && g.explains(worstAt, tolerance) {
				return strings.Join(g.advice, "; and ")
			}
		}
	}
	return ""
}

// otherOrder returns the order of axes that the file may have instead, if any, and what to do about it.
func (j *Job) otherOrder() (Order, string) {
	switch {
	case j.stacked():
		return "", ""
	case j.q.headsFirst:
		return BSHD, "the axes are [batch, seq, heads, head size], as in FlashAttention: pass --order bshd"
	case j.q.batched:
		return BHSD, "the axes are [batch, heads, seq, head size], as in SDPA: pass --order bhsd"
	}
	return unbatched, "the axes are [heads, seq, head size], as in SDPA: save each tensor with .unsqueeze(0)"
}

// reread returns the guess that some flips make, but for advice on causality. It fails if they do not fit the file.
func (j *Job) reread(flips flip) (g guess, ok bool) {
	if flips == 0 {
		return guess{job: j}, true
	}
	s := j.given
	if flips&flipCausality != 0 {
		s.Attention.Masking = attention.Causal
		if j.causal() {
			s.Attention.Masking = attention.NoMasking
		}
	}
	if flips&flipOrder != 0 {
		order, advice := j.otherOrder()
		if order == "" {
			return g, false
		}
		s.Order, g = order, g.with(advice)
	}
	if flips&flipMasks != 0 {
		if !j.hasMask {
			return g, false
		}
		s.invertMasks, g = true, g.with("the mask is true where it hides a key, as in MultiheadAttention: save ~mask")
	}
	other, err := load(j.path, s)
	g.job = other
	return g, err == nil
}

// guesses returns what one reading of the file allows, the simplest first.
func (j *Job) guesses(flips flip) []guess {
	g, ok := j.reread(flips)
	if !ok {
		return nil
	}
	guesses := []guess{g}
	if flips&flipCausality != 0 && j.causal() {
		guesses[0] = g.with("expected is not causal: pass --causal=false")
	} else if flips&flipCausality != 0 {
		guesses[0] = g.with("expected is causal: leave out --causal=false")
	}
	if !g.job.causal() {
		topLeft := g.with("expected comes from SDPA's is_causal, which makes the queries the first tokens and not the last: " +
			"save that triangle as attn_mask and pass --causal=false")
		topLeft.topLeft = true
		// With as many queries as keys, this is plain causality, which has simpler advice.
		if !slices.Equal(g.job.queryStarts, g.job.keyStarts) {
			guesses = append(guesses, topLeft)
		}
	}
	if q := g.job.q; q.batched && q.heads == q.length {
		swapped := *g.job
		swapped.expected.layout = swapped.expected.layout.swapped()
		for _, g := range guesses {
			g.job = &swapped
			guesses = append(guesses, g.with("expected has its heads and tokens in the other order than q: save expected.transpose(1, 2)"))
		}
	}
	return guesses
}

func (g guess) with(advice string) guess {
	g.advice = append(slices.Clip(g.advice), advice)
	return g
}

// explains reports whether the guess gets a sample of rows right, and the one at a place in expected.
func (g guess) explains(at int, tolerance float64) bool {
	j := g.job
	all, random := j.q.count*j.q.heads, rand.New(rand.NewPCG(1, 1))
	var sample []Row
	for r := range j.rows() {
		if j.expected.layout.fileRow(j.token(r), r.Head) == at {
			sample = slices.Insert(sample, 0, r)
		} else if random.IntN(all) < sampledRows {
			sample = append(sample, r)
		}
	}
	return !slices.ContainsFunc(sample, func(r Row) bool { return !g.matches(r, tolerance) })
}

// matches reports whether the reference gives a row its expected value.
func (g guess) matches(r Row, tolerance float64) bool {
	j := g.job
	p := j.problem(r)
	p.Bias = func(_, _, key int) float64 {
		if g.topLeft && key > r.Query {
			return math.Inf(-1)
		}
		return float64(j.added(j.scores, r, key))
	}
	return p.Attend(0, 0).Error(j.expectedRow(j.token(r), r.Head), 0) <= tolerance
}

// problem returns the head of a row as a problem of its own, without masks and bias. The row's
// query is the first, and only those after it, which give it its position, are left as zeros.
func (j *Job) problem(r Row) *reference.Problem {
	a := j.Attention
	queries, keys := j.lengths(r.Sequence)
	p := &reference.Problem{
		QHeads: 1, KVHeads: 1, Dim: j.q.dim, ValueDim: j.v.dim, Q: make([]float32, (queries-r.Query)*j.q.dim),
		Scale: cmp.Or(float64(a.Scale), 1/math.Sqrt(float64(j.q.dim))), Softcap: float64(a.Softcap),
		Causal: j.causal(), Window: a.Window, Rope: j.rope(),
	}
	if a.Slopes != nil {
		p.Slopes = a.Slopes[r.Head:]
	}
	if j.sinks != nil {
		p.Sinks = j.sinks[r.Head:]
	}
	copy(p.Q, j.q.vector(j.token(r), r.Head))
	for key := range keys {
		token := j.keyStarts[r.Sequence] + key
		for _, x := range p.Rope.Rotate(j.k.vector(token, j.kvHead(r)), key) {
			p.K = append(p.K, float32(x))
		}
		p.V = append(p.V, j.v.vector(token, j.kvHead(r))...)
	}
	return p
}

func (j *Job) rope() reference.Rope {
	a := j.Attention
	rope := reference.Rope{Interleaved: a.Position == attention.RotateEveryOther}
	for _, freq := range j.invFreqs {
		rope.Freqs = append(rope.Freqs, float64(freq))
	}
	if j.rotates() && j.invFreqs == nil {
		rope.Freqs = reference.Freqs(cmp.Or(a.RoPE.Theta, 10000), cmp.Or(a.RoPE.Dim, j.q.dim))
	}
	return rope
}
