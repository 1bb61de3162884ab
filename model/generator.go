package model

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/panics"
	"github.com/vkattn/vkattn/model/internal/draft"
	"github.com/vkattn/vkattn/model/internal/network"
	"github.com/vkattn/vkattn/model/tokenizer"
	"github.com/vkattn/vkattn/paged"
)

const (
	defaultBlockSize   = 64
	defaultCacheTokens = 8192
	defaultStepTokens  = 256
	maxStepTokens      = 16384
	// maxLogitRows bounds the sequences that get a token in one step, and so the logits' memory.
	maxLogitRows = 128
)

// GeneratorConfig sizes a generator. The zero value is ready to use. It is plain data.
type GeneratorConfig struct {
	// CacheType is as paged.Config.Type, and F16 by default. Integer keys get a finer type in
	// a layer whose key bias is too large for them: see docs/cache-types.md.
	CacheType engine.DType
	BlockSize int // tokens in a cache block; 64 by default
	// Blocks is the size of the cache's pool, or Bytes its budget. By default it holds 8,192 tokens.
	Blocks int
	Bytes  int64
	// WindowBlocks is the pool of the layers with a window, in a model that also has others. By default
	// it holds a step and 8 whole windows, or an eighth of Blocks if that is more, and never exceeds Blocks.
	WindowBlocks int
	// HostBytes, if set, is a budget of host memory for the prompts that the pool evicts.
	// Bringing one back from there is much faster than computing it again.
	HostBytes int64
	// States is as paged.Config.States, for a model with recurrent layers; others ignore it. A request takes
	// two for each beam while it runs, and the rest keep prefixes. By default there are 16.
	States int
	// StepTokens is the most tokens in one step, up to 16,384; 256 by default. A longer prompt
	// goes in chunks, and the requests that are decoding get a token with each. The
	// activations take memory in proportion to it.
	StepTokens int

	// Tokenizer, if set, gives events their text, and lets requests have Stop and Chat.
	Tokenizer *tokenizer.Tokenizer
	// DraftModel, if set, is a smaller model with the same tokenizer, for requests with
	// [ModelDraft]. It gets a cache of as many blocks, beyond Bytes. Close it after the generator.
	DraftModel *Model
}

// Stats counts what a generator holds and has done. It is plain data.
type Stats struct {
	Cache             paged.Stats
	PeakBlocks        int   // the most that Cache.Used has been
	Running, Waiting  int   // requests
	Steps             int64 // forward passes of the decoder
	Computed          int64 // tokens that went through the decoder
	Generated         int64 // tokens given to callers
	Preemptions       int64 // times that a request gave up its blocks, to compute them again later
	Drafted, Accepted int64 // tokens that drafts guessed, and those of them that were right
}

// A Holding is what one running request has in the cache. It is plain data.
type Holding struct {
	Label  string
	Tokens int // in each of its sequences
	// Blocks are its blocks in the first layer, in order. Beams follow each other, so a block
	// that they share is repeated.
	Blocks []int32
}

// A Generator runs requests in shared batches, which they join and leave between
// steps. Goroutines may share it. It submits to the device from a goroutine of its own.
type Generator struct {
	network    *network.Network
	cache      *paged.Cache
	words      *tokenizer.Tokenizer // may be nil
	stepTokens int
	states     int // of the cache; 0 without recurrent layers
	wake       chan struct{}
	stop       context.CancelCauseFunc
	stopped    chan struct{}
	automata   automata
	keepers    keepers
	scored     scoredTexts

	// The scheduler's own.
	runner     *network.Runner
	draftModel *draft.Model // may be nil
	inFlight   *flight      // the step that has been queued and not read, if any
	full       bool         // the pool ran out, and no request has left since

	mu      sync.Mutex
	running []*job    // oldest first; only the scheduler changes it
	waiting list.List // of jobs that are younger still, oldest first
	stats   Stats
	closed  bool
	failure error // the first panic that guard caught
}

var errClosed = fmt.Errorf("%w: the generator", engine.ErrClosed)

// pool checks the config, and returns that of its cache.
func (config GeneratorConfig) pool(n *network.Network) (paged.Config, error) {
	if config.StepTokens < 0 || config.StepTokens > maxStepTokens {
		return paged.Config{}, fmt.Errorf("%w: StepTokens is %d, want 0 to %d", engine.ErrInvalid, config.StepTokens, maxStepTokens)
	}
	pool := paged.Config{
		Type: config.CacheType, BlockSize: cmp.Or(config.BlockSize, defaultBlockSize), Blocks: config.Blocks, Bytes: config.Bytes,
		HostBytes: config.HostBytes, Identity: n.Identity,
	}
	pool.StateSizes = n.StateSizes()
	if pool.StateSizes != nil {
		pool.States = config.States
	}
	if pool.Blocks == 0 && pool.Bytes == 0 {
		pool.Blocks = kernel.CeilDiv(defaultCacheTokens, max(pool.BlockSize, 1))
	}
	shapePool(&pool, n)
	sizeWindowPool(&pool, config.WindowBlocks, cmp.Or(config.StepTokens, defaultStepTokens))
	return pool, nil
}

// NewGenerator allocates a cache and activations for the model, or returns a [*MemoryError]
// as [Load] does. Close the generator before the model.
func (m *Model) NewGenerator(config GeneratorConfig) (*Generator, error) {
	n := m.network
	if err := n.Err(); err != nil {
		return nil, err
	}
	pool, err := config.pool(n)
	if err == nil {
		err = m.checkFit(n, 0, config)
	}
	if err != nil {
		return nil, err
	}
	cache, err := paged.New(n.Device, pool)
	if err != nil {
		return nil, err
	}
	stepTokens := cmp.Or(config.StepTokens, defaultStepTokens)
	runner, err := n.NewRunner(cache, stepTokens, maxLogitRows)
	if err != nil {
		return nil, errors.Join(err, cache.Close())
	}
	var draftModel *draft.Model
	if config.DraftModel != nil {
		draftModel, err = newDraftModel(config.DraftModel.network, n, cache.Config(), stepTokens)
		if err != nil {
			return nil, errors.Join(err, runner.Close(), cache.Close())
		}
	}
	ctx, stop := context.WithCancelCause(context.Background())
	g := &Generator{
		network: n, cache: cache, words: config.Tokenizer, runner: runner, draftModel: draftModel, stepTokens: stepTokens,
		states: cache.Config().States,
		wake:   make(chan struct{}, 1), stop: stop, stopped: make(chan struct{}),
	}
	go g.schedule(ctx)
	return g, nil
}

// Close ends every request with [engine.ErrClosed], and frees the cache. Closing again does nothing.
func (g *Generator) Close() error {
	g.mu.Lock()
	again := g.closed
	g.closed = true
	g.mu.Unlock()
	g.stop(errClosed)
	<-g.stopped
	if again {
		return nil
	}
	err := errors.Join(g.runner.Close(), g.cache.Close())
	if g.draftModel != nil {
		err = errors.Join(err, g.draftModel.Close())
	}
	return err
}

// Generate runs a request when the sequence is ranged over, and yields the new
// tokens, with the end token if one comes. An error is the last thing yielded.
// Leaving the loop, or the end of ctx, cancels the request and frees its blocks
// before another step is queued. A slow reader holds up nothing.
func (g *Generator) Generate(ctx context.Context, request Request) iter.Seq2[int32, error] {
	return func(yield func(int32, error) bool) {
		streams, err := g.Start(ctx, request)
		if err != nil {
			yield(0, err)
			return
		}
		streams[0](yield)
	}
}

// Start queues all the requests or none. They begin in one batch, as far as
// StepTokens and the pool allow, and run whether or not anyone reads. It returns
// the tokens of each as [Generator.Generate] does, to be ranged over once, in any order.
func (g *Generator) Start(ctx context.Context, requests ...Request) ([]iter.Seq2[int32, error], error) {
	streams, err := g.start(ctx, requests, false)
	if err != nil {
		return nil, err
	}
	tokens := make([]iter.Seq2[int32, error], len(streams))
	for i, s := range streams {
		tokens[i] = s.tokens
	}
	return tokens, nil
}

// Events is [Generator.Generate] with an [Event] for each token.
func (g *Generator) Events(ctx context.Context, request Request) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		streams, err := g.Submit(ctx, request)
		if err != nil {
			yield(Event{}, err)
			return
		}
		streams[0].Events()(yield)
	}
}

// Submit is [Generator.Start] with a [Stream] of events for each request.
func (g *Generator) Submit(ctx context.Context, requests ...Request) ([]*Stream, error) {
	return g.start(ctx, requests, true)
}

// start queues requests. Text says whether anyone will read their events' text.
func (g *Generator) start(ctx context.Context, requests []Request, text bool) ([]*Stream, error) {
	constraints := make([]constraint, len(requests))
	for i := range requests {
		err := g.check(&requests[i])
		if err == nil {
			constraints[i], err = g.newConstraint(&requests[i])
		}
		if err != nil && len(requests) > 1 {
			return nil, fmt.Errorf("request %d of %d: %w", i+1, len(requests), err)
		} else if err != nil {
			return nil, err
		}
	}
	jobs, streams := make([]*job, len(requests)), make([]*Stream, len(requests))
	for i, r := range requests {
		jobs[i] = g.newJob(ctx, r, text)
		jobs[i].constraint, streams[i] = constraints[i], jobs[i].Stream
	}
	if err := g.enqueue(jobs...); err != nil {
		return nil, err
	}
	return streams, nil
}

// Stats returns the generator's counters, and its cache's use.
func (g *Generator) Stats() Stats {
	g.mu.Lock()
	defer g.mu.Unlock()
	stats := g.stats
	stats.Cache, stats.Running, stats.Waiting = g.cache.Stats(), len(g.running), g.waiting.Len()
	return stats
}

// Holdings returns the blocks of each running request as of its latest step, oldest request first.
func (g *Generator) Holdings() []Holding {
	g.mu.Lock()
	defer g.mu.Unlock()
	holdings := make([]Holding, len(g.running))
	for i, j := range g.running {
		holdings[i] = Holding{Label: j.Label, Tokens: j.held.Tokens, Blocks: slices.Clone(j.held.Blocks)}
	}
	return holdings
}

func (g *Generator) enqueue(jobs ...*job) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed || g.failure != nil {
		for _, j := range jobs {
			j.Cancel()
		}
		return cmp.Or(g.failure, errClosed)
	}
	for _, j := range jobs {
		g.wait(j, g.waiting.PushBack)
	}
	signal(g.wake)
	return nil
}

// guard runs background work, and returns its panic, if any. Requests share what that may have
// left half changed, so it stops the generator and fails them all, now and later.
func (g *Generator) guard(work func()) error {
	err := panics.Catch(work)
	if err != nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.failure = cmp.Or(g.failure, err)
		g.stop(err)
	}
	return err
}

// signal wakes the reader of a channel with room for one, now or when it next waits.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
