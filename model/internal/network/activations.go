package network

import (
	"errors"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/ops"
)

// widths count the f32 values of one token in the activations of the same names.
type widths struct{ wide, mixed, q, k, v, vectors int }

// activations are the memory that every forward pass of a runner works in. Each is
// flat, and a pass uses its start. Only the last two outlive a pass.
type activations struct {
	states  *engine.Tensor // the hidden state of each token
	wide    *engine.Tensor // fused Q, K and V, or the inside of a feed-forward layer
	mixed   *engine.Tensor // attention's output, or a layer's result before its norm
	q, k, v *engine.Tensor // only with an encoder; q is also spare room for other layers
	vectors *engine.Tensor // only with layer embeddings

	wanted *engine.Tensor // the hidden states that need logits
	logits *engine.Tensor
	chosen *engine.Tensor // the token of each row of logits, as the bits of an i32; the next step may read it

	all []*engine.Tensor
}

// attentionScratch is the most that attention takes for its partial results.
const attentionScratch = 64 << 20

// largestPass returns the most tokens and rows of logits in a pass of a runner, whose cache holds poolTokens.
func (n *Network) largestPass(poolTokens, stepTokens, logitRows int) (tokens, rows int) {
	tokens = stepTokens
	if n.encoder != nil {
		tokens = max(tokens, n.Context) // it takes a prompt whole
	}
	tokens = min(tokens, poolTokens) // a larger step cannot be opened
	return tokens, min(logitRows, stepTokens, tokens)
}

// ScratchBytes returns what a [Runner] needs on the device, beside its cache.
func (n *Network) ScratchBytes(poolTokens, stepTokens, logitRows int) int64 {
	tokens, rows := n.largestPass(poolTokens, stepTokens, logitRows)
	w := n.widest()
	values := tokens*(n.Hidden+w.wide+w.mixed+w.q+w.k+w.v+w.vectors) + rows*(n.Hidden+n.Vocabulary)
	return 4*int64(values) + attentionScratch + ops.SamplingBytes(rows, n.Vocabulary)
}

func (n *Network) widest() (most widths) {
	for _, s := range []*stack{n.encoder, n.decoder} {
		if s == nil {
			continue
		}
		for _, l := range s.layers {
			w := l.widths()
			most = widths{max(most.wide, w.wide), max(most.mixed, w.mixed), max(most.q, w.q), max(most.k, w.k), max(most.v, w.v), max(most.vectors, w.vectors)}
		}
	}
	return most
}

// newActivations makes room for passes of that many tokens and rows of logits.
func (n *Network) newActivations(tokens, logitRows int) (*activations, error) {
	a, most := &activations{}, n.widest()
	var err error
	allocate := func(rows, width int) (t *engine.Tensor) {
		if err == nil && width > 0 {
			t, err = n.Device.NewTensor(engine.F32, rows*width)
		}
		if t != nil {
			a.all = append(a.all, t)
		}
		return t
	}
	a.states = allocate(tokens, n.Hidden)
	a.wide = allocate(tokens, most.wide)
	a.mixed = allocate(tokens, most.mixed)
	a.q, a.k, a.v = allocate(tokens, most.q), allocate(tokens, most.k), allocate(tokens, most.v)
	a.vectors = allocate(tokens, most.vectors)
	a.wanted = allocate(logitRows, n.Hidden)
	a.logits = allocate(logitRows, n.Vocabulary)
	a.chosen = allocate(logitRows, 1)
	if err != nil {
		return nil, errors.Join(err, a.close())
	}
	return a, nil
}

func (a *activations) close() error { return ops.CloseAll(a.all) }
