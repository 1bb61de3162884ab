package network

import (
	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/deltanet"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/ops"
	"github.com/vkattn/vkattn/paged"
)

const (
	// headroom is how many decode steps a plan allows for.
	headroom = 128
	// decodeTokens is the most that a sequence adds to a decode step: a token and its drafts.
	decodeTokens = 16
)

// A forward is one pass of a stack over a batch of tokens, while it is being recorded.
type forward struct {
	*ops.Pass
	*activations
	tokens int
	ids    engine.Range   // of the tokens
	hidden *engine.Tensor // [tokens, Hidden]

	// Self is nil for an encoder, which has no cache. Cross holds the encoder's output.
	self, cross *paged.Batch
	long        bool             // RoPE takes its LongFreqs
	decodes     bool             // later steps are likely to have the same shape
	trees       []attention.Tree // of self, or nil
	plans       map[planKey]*attention.Plan
	deltaPlans  map[*deltanet.Net]*deltanet.Plan
}

type planKey struct {
	attention *attention.Attention
	batch     *paged.Batch
}

func (r *Runner) newForward(pass *ops.Pass, tokens int, self, cross *paged.Batch) *forward {
	f := &forward{Pass: pass, activations: r.activations, tokens: tokens, self: self, cross: cross, plans: map[planKey]*attention.Plan{}}
	f.hidden = f.rows(f.states, r.network.Hidden)
	return f
}

// rows returns the start of an activation, with a row for each token.
func (f *forward) rows(activation *engine.Tensor, width int) *engine.Tensor {
	return f.matrix(activation, f.tokens, width)
}

func (f *forward) matrix(activation *engine.Tensor, rows, width int) *engine.Tensor {
	start, err := activation.Slice(0, rows*width)
	f.Rec.Fail(err)
	return f.View(start, rows, width)
}

// plan returns the plan that all layers of one attention share. A nil batch is an encoder's.
func (f *forward) plan(a *attention.Attention, batch *paged.Batch) *attention.Plan {
	key := planKey{a, batch}
	if f.plans[key] != nil {
		return f.plans[key]
	}
	var err error
	switch batch {
	case nil:
		f.plans[key], err = a.PlanLengths([]paged.Entry{{New: f.tokens, Queries: f.tokens}})
	case f.self:
		f.plans[key], err = a.Plan(batch, attention.Capacity(f.capacity()), attention.Trees(f.trees...))
	default:
		f.plans[key], err = a.Plan(batch)
	}
	f.Rec.Fail(err)
	return f.plans[key]
}

// capacity returns the keys that a decode step's plan should allow for, so that the
// steps after it can submit the same recording. For other steps it is 0.
func (f *forward) capacity() (keys int) {
	if !f.decodes {
		return 0
	}
	for i := range f.self.Len() {
		entry := f.self.Entry(i)
		keys = max(keys, entry.Seen+headroom*entry.New)
	}
	return keys
}
