package network

import (
	"context"
	"errors"

	"github.com/vkattn/vkattn/internal/ops"
	"github.com/vkattn/vkattn/paged"
)

// longNamespace keeps apart the cached keys of prompts that LongFreqs rotate from their start.
const longNamespace = "long"

// A Sequence is what the cache holds for one line of the decoder's tokens.
type Sequence struct {
	self  *paged.Sequence
	cross *paged.Sequence // the encoder's output; nil without an encoder
	long  bool            // its prompt is beyond the short context
}

// BeginsLong reports whether LongFreqs rotate a prompt of that many tokens from its start.
func (n *Network) BeginsLong(tokens int) bool { return n.shortContext > 0 && tokens > n.shortContext }

// Basis returns what to give [Runner.Begin] as the prompt of a line of tokens that has grown from one.
func (r *Runner) Basis(prompt, line []int32) []int32 {
	if r.network.recomputes && len(line) > len(prompt) {
		return line
	}
	return prompt
}

// Outgrown reports whether a sequence must begin again, to compute a line of that many tokens.
func (r *Runner) Outgrown(s *Sequence, tokens int) bool {
	return r.network.recomputes && !s.long && r.network.BeginsLong(tokens)
}

// Begin returns a sequence for a prompt. It holds as much of known, which are the
// decoder's first tokens, as the cache has. Call it only while no step is open.
func (r *Runner) Begin(ctx context.Context, prompt, known []int32) (*Sequence, error) {
	n := r.network
	switch {
	case n.encoder != nil: // each key depends on the whole prompt, so none is reused
		s := &Sequence{self: r.cache.NewSequence(), cross: r.cache.NewSequence()}
		if err := r.encode(ctx, s.cross, prompt); err != nil {
			s.Free()
			return nil, err
		}
		return s, nil
	case n.BeginsLong(len(prompt)):
		return &Sequence{self: r.cache.Match(longNamespace, known), long: true}, nil
	}
	return &Sequence{self: r.cache.Match("", known)}, nil
}

// encode runs the encoder on a prompt, and stores the keys and values of every
// cross-attention layer in an empty sequence.
func (r *Runner) encode(ctx context.Context, seq *paged.Sequence, prompt ops.Indices) (err error) {
	batch, err := r.cache.Append(seq.Tokens(len(prompt)))
	if err != nil {
		return err
	}
	defer batch.Abort()
	pass := r.network.newPass()
	defer func() { err = errors.Join(err, pass.Close()) }()

	f := r.newForward(pass, len(prompt), nil, batch)
	r.network.encoder.record(f, f.Rec.Input(&prompt))
	for _, l := range r.network.decoder.layers {
		if cross, ok := l.(*crossAttention); ok {
			cross.store(f)
		}
	}
	if err := pass.Rec.Submit(ctx); err != nil {
		return err
	}
	return batch.Commit()
}

// Len returns the number of the decoder's tokens that have been computed.
func (s *Sequence) Len() int { return s.self.Len() }

// Truncate keeps the first n tokens, or fails as [paged.Sequence.Truncate] does.
func (s *Sequence) Truncate(n int) error { return s.self.Truncate(n) }

// Fork returns a second sequence, which shares every block.
func (s *Sequence) Fork() (*Sequence, error) {
	self, err := s.self.Fork()
	if err != nil {
		return nil, err
	}
	fork := &Sequence{self: self, long: s.long}
	if s.cross == nil {
		return fork, nil
	}
	fork.cross, err = s.cross.Fork()
	if err != nil {
		fork.Free()
		return nil, err
	}
	return fork, nil
}

// Free gives the sequence's blocks back. A nil sequence has none.
func (s *Sequence) Free() {
	if s == nil {
		return
	}
	_ = s.self.Free() // it fails only in a closed cache, which holds nothing
	if s.cross != nil {
		_ = s.cross.Free()
	}
}

// Reorder gives beams[i] the old tokens of beams[from[i]]. All have one prompt.
func (r *Runner) Reorder(beams []*Sequence, from []int) error {
	selves := make([]*paged.Sequence, len(beams))
	for i, beam := range beams {
		selves[i] = beam.self
	}
	return r.cache.Reorder(selves, from)
}
