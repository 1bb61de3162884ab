package trial

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/kvstore"
	"github.com/vkattn/vkattn/internal/reference"
	"github.com/vkattn/vkattn/paged"
)

// historyChunk bounds the tokens that are uploaded at once.
const historyChunk = 4096

// fillPaged makes the cache, stores the seen tokens, and opens the step's batch.
func (t *Trial) fillPaged(ctx context.Context) (err error) {
	c := &t.c
	config := paged.Config{
		KVHeads: c.Config.KVHeads, HeadDim: c.Config.HeadDim, ValueDim: c.Config.ValueDim,
		Type: c.Type, Layout: c.Layout, BlockSize: cmp.Or(c.BlockSize, t.Attention.KVBlockSize()),
	}
	config.Blocks = c.SharedPrefix/config.BlockSize + 1
	for _, e := range c.Sequences {
		config.Blocks += (e.Seen+e.New-c.SharedPrefix)/config.BlockSize + 2
	}
	config.Blocks = max(config.Blocks, c.Blocks)
	t.Rotation = t.chooseRotation(config)
	config.Layers = t.Rotation.Layers
	if c.ReleaseWindow {
		config.Windows = slices.Repeat([]int{c.Config.Window}, config.Layers)
	}
	if c.KeyScale != 0 {
		config.Scales = paged.Scales{Keys: []float32{c.KeyScale}, Values: []float32{c.ValueScale}}
	}
	if c.Centred {
		t.reseed(-1, 0)
		t.centres = t.draw(config.KVHeads*config.HeadDim, 0.5, engine.F32)
		config.KeyCentres = slices.Repeat([][]float32{t.centres}, config.Layers)
	}
	if t.Cache, err = paged.New(t.dev, config); err != nil {
		return err
	}
	t.Args.Layer = t.Cache.Layer(0)

	pool := &shuffledPool{trial: t, blockSize: config.BlockSize}
	if err := cmp.Or(t.poison(ctx), pool.occupy(config.Blocks)); err != nil {
		return err
	}
	root, prefix := t.Cache.NewSequence(), &reference.Problem{}
	if err := pool.grow(ctx, root, prefix, c.SharedPrefix); err != nil {
		return err
	}
	extents := make([]paged.Extent, len(c.Sequences))
	for i, e := range c.Sequences {
		sequence, err := root.Fork()
		if err != nil {
			return err
		}
		t.reseed(i, 1)
		t.problems[i].K, t.problems[i].V = slices.Clone(prefix.K), slices.Clone(prefix.V)
		if err := pool.grow(ctx, sequence, t.problems[i], e.Seen); err != nil {
			return err
		}
		pool.release(kernel.CeilDiv(e.New, config.BlockSize) + 1)
		extents[i] = sequence.Tokens(e.New).Queries(e.Queries)
	}
	pool.release(len(pool.occupants))
	t.Batch, err = t.Cache.Append(extents...)
	if err != nil {
		return err
	}
	return t.copyLayers(ctx)
}

func (t *Trial) store(layer int) *kvstore.Store { return kvstore.Layer(t.Cache.Layer(layer)).Store() }

func (t *Trial) poison(ctx context.Context) error {
	rec := t.dev.Record()
	for _, piece := range t.store(0).Pieces() {
		rec.Fill(piece.Keys.Range, nanWord)
		rec.Fill(piece.Values.Range, nanWord)
		if t.store(0).Format().Scales == kvstore.DynamicScales {
			rec.Fill(t.store(0).TokenScales(piece), nanWord)
		}
	}
	return errors.Join(rec.Submit(ctx), rec.Close())
}

// A shuffledPool holds every block by a sequence of its own, and lets go of
// them in random order, since the cache hands out the lowest free block.
type shuffledPool struct {
	trial     *Trial
	blockSize int
	occupants []*paged.Sequence
}

func (p *shuffledPool) occupy(blocks int) error {
	for range blocks {
		sequence := p.trial.Cache.NewSequence()
		batch, err := p.trial.Cache.Append(sequence.Tokens(1))
		if err != nil {
			return err
		}
		if err := batch.Commit(); err != nil {
			return err
		}
		p.occupants = append(p.occupants, sequence)
	}
	p.trial.random.Shuffle(blocks, func(i, j int) { p.occupants[i], p.occupants[j] = p.occupants[j], p.occupants[i] })
	return nil
}

func (p *shuffledPool) release(blocks int) {
	kept := max(len(p.occupants)-blocks, 0)
	for _, sequence := range p.occupants[kept:] {
		_ = sequence.Free() // it is in no batch, and is freed once
	}
	p.occupants = p.occupants[:kept]
}

// grow extends a sequence to length tokens, a block at a time, with random keys
// and values that it appends to the problem's.
func (p *shuffledPool) grow(ctx context.Context, sequence *paged.Sequence, problem *reference.Problem, length int) error {
	t := p.trial
	rec := t.dev.Record()
	defer rec.Close() //nolint:errcheck // Submit has reported whatever went wrong
	var slots []int32
	for sequence.Len() < length {
		position := sequence.Len()
		tokens := min(p.blockSize-position%p.blockSize, length-position)
		p.release(1)
		batch, err := t.Cache.Append(sequence.Tokens(tokens))
		if err != nil {
			return err
		}
		t.Args.Layer.CopyShared(rec, batch)
		slots = appendSlots(slots, batch, 0, p.blockSize)

		// A shared block is copied only while its batch is open, and a window
		// hands its blocks out again; neither can wait for a whole chunk.
		if len(slots) >= historyChunk || position+tokens == length || position%p.blockSize != 0 || t.c.ReleaseWindow {
			if err := t.writeHistory(ctx, rec, problem, slots); err != nil {
				return err
			}
			slots = slots[:0]
		}
		rec.Reset()
		if err := batch.Commit(); err != nil {
			return err
		}
	}
	return nil
}

// appendSlots appends the slots of an entry's new tokens.
func appendSlots(slots []int32, batch *paged.Batch, entry, blockSize int) []int32 {
	e := batch.Entry(entry)
	first, blocks := batch.Table(0, entry)
	for position := e.Seen; position < e.Seen+e.New; position++ {
		slots = append(slots, blocks[position/blockSize-first]*int32(blockSize)+int32(position%blockSize))
	}
	return slots
}

func (t *Trial) writeHistory(ctx context.Context, rec *engine.Recording, problem *reference.Problem, slots []int32) error {
	c, tokens, kept := &t.c.Config, t.drawTokens(len(slots)), len(t.tensors)
	k := t.upload(ctx, t.c.Input, tokens[0], len(slots), c.KVHeads, c.HeadDim)
	v := t.upload(ctx, t.c.Input, tokens[1], len(slots), c.KVHeads, c.ValueDim)
	if t.err != nil {
		return t.err
	}
	t.Args.Layer.WriteSlots(rec, slots, k, v)
	err := rec.Submit(ctx)
	for _, tensor := range t.tensors[kept:] {
		err = errors.Join(err, tensor.Close())
	}
	t.tensors = t.tensors[:kept]
	held := t.held(tokens)
	problem.K, problem.V = append(problem.K, held[0]...), append(problem.V, held[1]...)
	return err
}

// held returns keys and values as the storage gives them back.
func (t *Trial) held(tokens [2][]float32) [2][]float32 {
	if t.c.Storage == Uncached {
		return tokens
	}
	return [2][]float32{
		reference.StoreKeys(t.c.Type, tokens[0], t.c.Config.HeadDim, t.c.KeyScale, t.centres),
		reference.Store(t.c.Type.Values(), tokens[1], t.c.Config.ValueDim, t.c.ValueScale),
	}
}

// denseAt returns where a token's keys (part 0) or values (part 1) start in the dense cache.
func (t *Trial) denseAt(shape []int, part, sequence, token int) int {
	return ((part*shape[1]+sequence)*shape[2] + token*max(t.c.DenseStride, 1)) * shape[3] * shape[4]
}

func (t *Trial) fillDense(ctx context.Context) {
	c := &t.c.Config
	shape := []int{2, len(t.problems) + 1, (t.longestKeys() + 1) * max(t.c.DenseStride, 1), c.KVHeads, c.HeadDim}
	values, width := nans(2*shape[1]*shape[2]*c.KVHeads*c.HeadDim), c.KVHeads*c.HeadDim
	for i, e := range t.c.Sequences {
		held := t.held(t.drawTokens(e.Seen))
		t.problems[i].K, t.problems[i].V = held[0], held[1]
		for n := range 2 * e.Seen {
			copy(values[t.denseAt(shape, n%2, i, n/2):], held[n%2][n/2*width:][:width])
		}
	}
	t.Args.Dense, t.Args.DenseStride = t.upload(ctx, t.c.Type, values, shape...), t.c.DenseStride
}

// readBack returns each sequence's new keys and values as the device stored them.
func (t *Trial) readBack(ctx context.Context) ([][2][]float32, error) {
	c, stored := &t.c.Config, make([][2][]float32, len(t.problems))
	if t.c.Storage == Dense {
		values, err := t.Args.Dense.Floats(ctx)
		for i, e := range t.c.Sequences {
			for n := 0; n < 2*e.New && err == nil; n++ {
				stored[i][n%2] = append(stored[i][n%2], values[t.denseAt(t.Args.Dense.Shape(), n%2, i, e.Seen+n/2):][:c.KVHeads*c.HeadDim]...)
			}
		}
		return stored, err
	}

	var slots []int32
	for i := range stored {
		slots = appendSlots(slots, t.Batch, i, t.store(0).Format().BlockSize)
	}
	keys, values, err := t.store(0).Download(ctx, slots)
	for part, rest := range [][]float32{keys, values} {
		width := c.KVHeads * []int{c.HeadDim, c.ValueDim}[part]
		for i, e := range t.c.Sequences {
			stored[i][part], rest = rest[:e.New*width], rest[e.New*width:]
		}
	}
	return stored, err
}
