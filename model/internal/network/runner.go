package network

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/ops"
	"github.com/vkattn/vkattn/paged"
)

// A Runner computes steps over one cache. The caller builds each with Clear, Add and Sample,
// then calls Open, Record, Start and Commit, and waits for the [Step] to read its results.
//
// It may build and start the next step before it waits. That one takes the tokens that are
// still being chosen as ids from [ops.Pending], and needs Resolve before its Commit.
// One goroutine may use a Runner at a time.
type Runner struct {
	network     *Network
	cache       *paged.Cache
	activations *activations

	// The step being built.
	extents, crossExtents []paged.Extent
	ids                   ops.Indices      // the new tokens of all extents
	wanted                ops.Indices      // the ones of those whose logits are needed
	trees                 []attention.Tree // for each extent
	downloads             []int            // the rows whose whole logits are needed
	pending               []pendingToken
	samplers              ops.Samplers
	layout                []byte // spells out the extents, for a shape
	longest               int    // of the extents
	// A step has one set of RoPE frequencies. When sequences need both, the sets take turns.
	long, longIsSet, turnedAway bool
	turn                        struct{ long, isSet bool } // what the step had before any sequence was added
	started                     bool

	self, cross *paged.Batch
	steps       []*Step           // the least recently used first
	keeps       *engine.Recording // of the paths that the open step keeps
	moves       bool              // one of them moves a token
}

// A pendingToken is an extent whose token is that of a row of the step before.
type pendingToken struct{ extent, row int }

// NewRunner allocates the activations for steps of up to stepTokens tokens, of
// which logitRows need logits.
func (n *Network) NewRunner(cache *paged.Cache, stepTokens, logitRows int) (*Runner, error) {
	pool := cache.Config()
	tokens, logitRows := n.largestPass(pool.Blocks*pool.BlockSize, stepTokens, logitRows)
	a, err := n.newActivations(tokens, logitRows)
	if err != nil {
		return nil, fmt.Errorf("activations for %d tokens at a time: %w", tokens, err)
	}
	return &Runner{network: n, cache: cache, activations: a, keeps: n.Device.Record()}, nil
}

// Close frees the activations and the recordings, and leaves the cache.
func (r *Runner) Close() error {
	err := r.keeps.Close()
	for _, s := range r.steps {
		err = errors.Join(err, s.close())
	}
	return errors.Join(err, r.activations.close())
}

// Clear starts an empty step.
func (r *Runner) Clear() {
	if r.started || len(r.extents) == 0 { // otherwise the last one was given up, and keeps its turn
		r.turn.long, r.turn.isSet = !r.long, r.turnedAway
	}
	r.long, r.longIsSet, r.turnedAway, r.started = r.turn.long, r.turn.isSet, false, false
	r.extents, r.crossExtents, r.trees = r.extents[:0], r.crossExtents[:0], r.trees[:0]
	r.ids, r.wanted, r.downloads, r.pending = r.ids[:0], r.wanted[:0], r.downloads[:0], r.pending[:0]
	r.layout, r.longest = r.layout[:0], 0
	r.samplers.Reset()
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

// An Addition is what one sequence adds to a step.
type Addition struct {
	IDs []int32 // its next tokens; a single one may be [ops.Pending]
	// Parents, unless nil, arranges them as [attention.Tree] does. It must last until Start.
	Parents []int
	// The last Rows tokens get logits. With Download, [Step.Logits] has those.
	Rows     int
	Download bool
}

// Add puts the next tokens of a sequence in the step.
func (r *Runner) Add(s *Sequence, a Addition) {
	r.long, r.longIsSet = r.isLong(s), true
	tokens, extent := len(a.IDs), s.self.IDs(a.IDs)
	if a.IDs[0] < 0 {
		extent = s.self.Tokens(1)
		r.pending = append(r.pending, pendingToken{len(r.extents), ops.PendingRow(a.IDs[0])})
	}
	if s.cross != nil { // the keys depend on the encoder's prompt too, so they are not offered for reuse
		extent = s.self.Tokens(tokens)
		r.crossExtents = append(r.crossExtents, s.cross.Tokens(0).Queries(tokens))
	}
	r.extents, r.trees = append(r.extents, extent), append(r.trees, attention.Tree{Parents: a.Parents})
	r.ids, r.longest = append(r.ids, a.IDs...), max(r.longest, tokens)

	before := len(r.downloads)
	for token := len(r.ids) - a.Rows; token < len(r.ids); token++ {
		if a.Download {
			r.downloads = append(r.downloads, len(r.wanted))
		}
		r.wanted = append(r.wanted, int32(token))
	}
	r.spell(tokens, a.Rows, len(r.downloads)-before, len(a.Parents))
	r.spell(a.Parents...)
}

func (r *Runner) spell(numbers ...int) {
	for _, n := range numbers {
		r.layout = binary.AppendVarint(r.layout, int64(n))
	}
}

// Sample says how the token of the next row is chosen. Every row needs it, in order:
// before Record, or for a step that chooses late, before Choose.
func (r *Runner) Sample(s *ops.Sampler) { r.samplers.Add(s, r.network.Vocabulary) }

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

// Resolve tells the cache the pending tokens of the open step, from the finished one before it.
func (r *Runner) Resolve(before *Step) error {
	for _, p := range r.pending {
		id := before.Token(p.row)
		if id < 0 || r.cross != nil {
			continue
		}
		if err := r.self.SetIDs(p.extent, []int32{id}); err != nil {
			return err
		}
	}
	return nil
}

// Keep makes Commit keep only a path of one sequence's new tokens. The open step must have finished.
func (r *Runner) Keep(sequence int, path []int) {
	r.self.Keep(r.keeps, sequence, path)
	r.moves = r.moves || path[len(path)-1] != len(path)-1
}

// Commit ends the open step, which has been started. After an error it is aborted.
func (r *Runner) Commit(ctx context.Context) error {
	defer r.Abort()
	err := r.keeps.Err()
	if r.moves { // otherwise the recording has no work
		err = r.keeps.Submit(ctx)
	}
	if err != nil {
		return err
	}
	return r.self.Commit()
}

// Abort gives up the open step, if there is one.
func (r *Runner) Abort() {
	r.keeps.Reset()
	r.moves = false
	r.self.Abort()
	r.cross.Abort() // it only reads
}
