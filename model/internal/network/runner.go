package network

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/ops"
	"github.com/vkattn/vkattn/paged"
)

// A Runner computes steps over one cache. The caller builds each with Clear and Add,
// then calls Open and Run. The recording is submitted again for as long as the steps
// have the same shape. One goroutine may use a Runner at a time.
type Runner struct {
	network     *Network
	cache       *paged.Cache
	activations *activations
	pass        *ops.Pass

	// The step being built.
	extents, crossExtents []paged.Extent
	ids                   ops.Indices // the new tokens of all extents
	wanted                ops.Indices // the ones of those whose logits are needed
	download              bool        // whole logits are needed, and not only the largest
	// A step has one set of RoPE frequencies. When sequences need both, the sets take turns.
	long, longIsSet, turnedAway bool

	self, cross *paged.Batch
	recorded    shape
	maxima      ops.Maxima
	logits      []byte
}

// A shape is what a recording depends on, apart from what attention checks itself.
type shape struct {
	sequences, tokens, wanted int
	download, long            bool
}

// NewRunner allocates the activations for steps of up to stepTokens tokens, of
// which logitRows need logits.
func (n *Network) NewRunner(cache *paged.Cache, stepTokens, logitRows int) (*Runner, error) {
	tokens := stepTokens
	if n.encoder != nil {
		tokens = max(tokens, n.Context) // it takes a prompt whole
	}
	pool := cache.Config()
	tokens = min(tokens, pool.Blocks*pool.BlockSize) // a larger step cannot be opened
	a, err := n.newActivations(tokens, min(logitRows, stepTokens, tokens))
	if err != nil {
		return nil, fmt.Errorf("activations for %d tokens at a time: %w", tokens, err)
	}
	return &Runner{network: n, cache: cache, activations: a, pass: n.newPass()}, nil
}

// Close frees the activations and the recording, and leaves the cache.
func (r *Runner) Close() error { return errors.Join(r.pass.Close(), r.activations.close()) }

// Clear starts an empty step.
func (r *Runner) Clear() {
	r.extents, r.crossExtents = r.extents[:0], r.crossExtents[:0]
	r.ids, r.wanted, r.download = r.ids[:0], r.wanted[:0], false
	r.long, r.longIsSet, r.turnedAway = !r.long, r.turnedAway, false
}

// Sequences returns how many were added to the step.
func (r *Runner) Sequences() int { return len(r.extents) }

// Tokens returns how many were added to the step.
func (r *Runner) Tokens() int { return len(r.ids) }

// Rows returns how many tokens of the step get logits.
func (r *Runner) Rows() int { return len(r.wanted) }

// Accepts returns the most tokens that the model lets a sequence add to the step.
// After an answer of 0, the next step accepts it.
func (r *Runner) Accepts(s *Sequence) int {
	long := r.isLong(s)
	switch {
	case r.longIsSet && long != r.long:
		r.turnedAway = true
		return 0
	case !long && r.network.shortContext > 0:
		return r.network.shortContext - s.Len()
	}
	return math.MaxInt
}

// isLong reports whether LongFreqs rotate a sequence's next token. As in transformers,
// a sequence that grows beyond the short context keeps the keys that it has.
func (r *Runner) isLong(s *Sequence) bool {
	return s.long || r.network.shortContext > 0 && s.Len() >= r.network.shortContext
}

// Add puts the next tokens of a sequence in the step. The last rows of them get logits.
func (r *Runner) Add(s *Sequence, ids []int32, rows int) {
	r.long, r.longIsSet = r.isLong(s), true
	if s.cross == nil {
		r.extents = append(r.extents, s.self.IDs(ids))
	} else { // the keys depend on the encoder's prompt too, so they are not offered for reuse
		r.extents = append(r.extents, s.self.Tokens(len(ids)))
		r.crossExtents = append(r.crossExtents, s.cross.Tokens(0).Queries(len(ids)))
	}
	r.ids = append(r.ids, ids...)
	for token := len(r.ids) - rows; token < len(r.ids); token++ {
		r.wanted = append(r.wanted, int32(token))
	}
}

// DownloadLogits makes [Runner.Logits] work for this step.
func (r *Runner) DownloadLogits() { r.download = true }

// Open reserves the step's blocks, or changes nothing.
func (r *Runner) Open() error {
	err := r.reopen(&r.self, r.extents)
	if err != nil || len(r.crossExtents) == 0 {
		return err
	}
	err = r.reopen(&r.cross, r.crossExtents)
	if err != nil {
		r.self.Abort()
	}
	return err
}

func (r *Runner) reopen(batch **paged.Batch, extents []paged.Extent) (err error) {
	if *batch != nil {
		return (*batch).Append(extents...)
	}
	*batch, err = r.cache.Append(extents...)
	return err
}

// Held returns the tokens of each of count sequences of the open step that have one
// prompt. It appends to blocks their blocks in the first layer, the encoder's first.
func (r *Runner) Held(first, count int, blocks []int32) (tokens int, _ []int32) {
	if r.cross != nil {
		_, table := r.cross.Table(0, first)
		blocks = append(blocks, table...)
	}
	for i := range count {
		_, table := r.self.Table(0, first+i)
		blocks = append(blocks, table...)
	}
	entry := r.self.Entry(first)
	return entry.Seen + entry.New, blocks
}

// Run computes the open step, then commits or aborts it.
func (r *Runner) Run(ctx context.Context) error {
	defer r.self.Abort()
	if r.cross != nil {
		defer r.cross.Abort() // it only reads
	}
	err := engine.ErrStale
	now := shape{len(r.extents), len(r.ids), len(r.wanted), r.download, r.long}
	if now == r.recorded {
		err = r.pass.Rec.Submit(ctx)
	}
	if errors.Is(err, engine.ErrStale) {
		r.record()
		r.recorded = now
		err = r.pass.Rec.Submit(ctx)
	}
	if err != nil {
		r.recorded = shape{}
		r.pass.Reset() // waits, so that no work writes to the blocks that are given back
		return err
	}
	return r.self.Commit()
}

func (r *Runner) record() {
	n := r.network
	r.pass.Reset()
	f := r.newForward(r.pass, len(r.ids), r.self, r.cross)
	f.long = r.long
	n.decoder.record(f, &r.ids)
	if len(r.wanted) == 0 || f.Rec.Err() != nil {
		return
	}

	states := f.hidden
	if len(r.wanted) < len(r.ids) {
		states = f.matrix(f.wanted, len(r.wanted), n.Hidden)
		f.LookUp(ops.MatrixOf(f.hidden), f.Rec.Input(&r.wanted), states)
	}
	logits := f.matrix(f.logits, len(r.wanted), n.Vocabulary)
	f.Apply(n.output, states, logits)
	r.maxima = f.Argmax(logits)
	if r.download {
		r.logits = slices.Grow(r.logits[:0], int(logits.Bytes()))[:logits.Bytes()]
		f.Rec.Download(r.logits, logits.Range())
	}
}

// Largest returns the token with the largest logit in a row of the last step, or -1
// if any of the row's logits is not finite.
func (r *Runner) Largest(row int) int32 { return r.maxima.Largest(row) }

// Logits returns a row of the last step, which the caller may change.
func (r *Runner) Logits(row int) []float32 {
	vocabulary := r.network.Vocabulary
	return kernel.As[float32](r.logits)[row*vocabulary:][:vocabulary]
}
