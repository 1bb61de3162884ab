package network

import (
	"context"
	"errors"
	"io"

	"github.com/vkattn/vkattn/paged"
)

// What follows is for a sequence that is kept between requests. Its network has no encoder,
// and no step is using it.

var errTwoRotations = errors.New("the model rotates short and long sequences differently")

// Truncate keeps the first tokens of a sequence. An error changes nothing.
func (n *Network) Truncate(s *Sequence, tokens int) error {
	if tokens <= n.shortContext && (s.long || s.Len() > n.shortContext) {
		return errTwoRotations
	}
	return s.self.Truncate(tokens)
}

// Drop takes the tokens [from, to) out of a sequence, as [paged.Sequence.Drop] does.
func (n *Network) Drop(ctx context.Context, s *Sequence, from, to int) error {
	if n.shortContext > 0 && (s.long || s.Len() > n.shortContext) {
		return errTwoRotations
	}
	rotations := make([]paged.Rotation, n.Layers)
	for _, l := range n.decoder.layers {
		a, ok := l.(*selfAttention)
		if !ok {
			continue
		}
		rotation, err := a.attention.Rotation(a.freqs(false))
		if err != nil {
			return err
		}
		rotations[a.cacheLayer] = rotation
	}
	return s.self.Drop(ctx, from, to, rotations...)
}

// Save writes the sequence as [paged.Sequence.Save] does.
func (s *Sequence) Save(ctx context.Context, w io.Writer) error { return s.self.Save(ctx, w) }

// Restore reads what [Sequence.Save] wrote.
func Restore(ctx context.Context, cache *paged.Cache, r io.Reader) (*Sequence, error) {
	self, err := cache.Restore(ctx, r)
	if err != nil {
		return nil, err
	}
	return &Sequence{self: self}, nil
}
