package paged

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/blocks"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/kvstore"
)

// blockSizeVariable overrides the default block size of Rows.
const blockSizeVariable = "OI_PAGED_ATTN_BLOCK_SIZE"

// Rows is a cache with a fixed number of rows, each a sequence of bounded
// length with one block table for all layers. Every step uses the same [Batch],
// so a recorded decode step can be submitted again, across reorders and crops too.
//
// One goroutine at a time may use it.
type Rows struct {
	cache   *Cache
	rows    []*Sequence
	batch   *Batch
	extents []Extent
	maxLen  int

	slots, lengths, tables *engine.Tensor
	slotFeed               *rowSlots
}

// NewRows returns maxBatch empty rows of up to maxLen tokens, with zeroed keys
// and values. [ReadModelConfig] gives a config to start from. The defaults differ
// from those of [New]:
//
//   - Type is F32.
//   - BlockSize is the environment variable OI_PAGED_ATTN_BLOCK_SIZE if set, else
//     16 for a maxLen of up to 64, else 64.
//   - The pool has a block for each entry of the tables, unless Blocks or Bytes is set.
//   - Windows does not apply: every layer keeps every token, so any crop works.
func NewRows(dev *engine.Device, config Config, maxBatch, maxLen int) (*Rows, error) {
	err := cmp.Or(kvstore.CheckSize("row count", maxBatch, blocks.MaxSlots), kvstore.CheckSize("row length", maxLen, blocks.MaxTokens))
	if err != nil {
		return nil, err
	}
	if maxBatch > blocks.MaxSlots/maxLen {
		return nil, fmt.Errorf("%w: %d rows of %d tokens, at most %d tokens in all", engine.ErrLimit, maxBatch, maxLen, blocks.MaxSlots)
	}
	if config.BlockSize, err = rowBlockSize(config.BlockSize, maxLen); err != nil {
		return nil, err
	}
	width := kernel.CeilDiv(maxLen, config.BlockSize)
	config.Type, config.Windows = cmp.Or(config.Type, engine.F32), nil
	if config.Blocks == 0 && config.Bytes == 0 {
		config.Blocks = maxBatch * width
	}
	cache, err := New(dev, config)
	if err != nil {
		return nil, err
	}
	r := &Rows{cache: cache, batch: cache.newBatch(), maxLen: maxLen}
	if err := r.allocate(maxBatch, width); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

func rowBlockSize(given, maxLen int) (int, error) {
	const shortRow, shortRowBlockSize = 64, 16
	switch text := strings.TrimSpace(os.Getenv(blockSizeVariable)); {
	case given != 0:
		return given, kvstore.CheckSize("block size", given, blocks.MaxBlockSize)
	case text != "":
		size, err := strconv.Atoi(text)
		if err != nil {
			return 0, invalid("%s is %q, want a whole number from 1 to %d", blockSizeVariable, text, blocks.MaxBlockSize)
		}
		return size, kvstore.CheckSize(blockSizeVariable, size, blocks.MaxBlockSize)
	case maxLen <= shortRow:
		return shortRowBlockSize, nil
	}
	return defaultBlockSize, nil
}

func (r *Rows) allocate(maxBatch, width int) (err error) {
	dev := r.cache.dev
	if r.slots, err = dev.NewTensor(engine.I32, maxBatch*r.maxLen); err != nil {
		return err
	}
	if r.lengths, err = dev.NewTensor(engine.I32, maxBatch); err != nil {
		return err
	}
	if r.tables, err = dev.NewTensor(engine.I32, maxBatch, width); err != nil {
		return err
	}
	for range maxBatch {
		r.rows = append(r.rows, r.cache.NewSequence())
	}
	rec := dev.Record()
	for _, layer := range r.cache.storing {
		r.cache.stores[layer].Zero(rec)
	}
	r.Sync(rec)
	return errors.Join(rec.Submit(context.Background()), rec.Close())
}

// Cache returns the cache under the rows, for its layers and statistics.
func (r *Rows) Cache() *Cache { return r.cache }

// Row returns row i, to export or save it, or nil if there is none. It stays the
// rows' own: do not free it.
func (r *Rows) Row(i int) *Sequence {
	if i < 0 || i >= len(r.rows) {
		return nil
	}
	return r.rows[i]
}

// MaxBatch returns the number of rows.
func (r *Rows) MaxBatch() int { return len(r.rows) }

// MaxLen returns the most tokens that a row can hold.
func (r *Rows) MaxLen() int { return r.maxLen }

// Len returns the committed length of the longest row.
func (r *Rows) Len() int {
	longest := 0
	for _, row := range r.rows {
		longest = max(longest, row.Len())
	}
	return longest
}

// Prefill opens a step that gives row i its first lengths[i] tokens. Such a row
// must be empty; a length of 0 leaves a row as it is. Commit the batch when
// every layer is written.
func (r *Rows) Prefill(lengths []int) (*Batch, error) {
	if len(lengths) > len(r.rows) {
		return nil, invalid("prefill of %d rows, and there are %d", len(lengths), len(r.rows))
	}
	r.extents = r.extents[:0]
	for i, n := range lengths {
		if held := r.rows[i].Len(); n > 0 && held > 0 {
			return nil, invalid("prefill of row %d, which holds %d tokens: reset or crop it first", i, held)
		}
		r.extents = append(r.extents, r.rows[i].Tokens(n))
	}
	return r.open(0)
}

// Decode opens a step that adds one token to each of the first n rows. Commit
// the batch when every layer is written.
func (r *Rows) Decode(n int) (*Batch, error) {
	if n < 0 || n > len(r.rows) {
		return nil, invalid("decode of %d rows, want 0 to %d", n, len(r.rows))
	}
	r.extents = r.extents[:0]
	for _, row := range r.rows[:n] {
		r.extents = append(r.extents, row.Tokens(1))
	}
	// Of the rows that share a block, one always keeps it.
	return r.open(min(n, len(r.rows)-1))
}

func (r *Rows) open(copyRoom int) (*Batch, error) {
	for i, e := range r.extents {
		if held := e.seq.Len(); e.tokens > r.maxLen-held {
			return nil, fmt.Errorf("%w: row %d holds %d tokens and would get %d more, but its limit is %d",
				engine.ErrLimit, i, held, e.tokens, r.maxLen)
		}
	}
	if err := r.batch.Append(r.extents...); err != nil {
		return nil, err
	}
	r.batch.copyRoom = copyRoom
	return r.batch, nil
}

// Update records the storing of the open step's keys and values in a layer, as
// [Layer.Write] does. Rows of k and v past the step's tokens are padding, and are
// not stored. It returns the layer, whose Tensors are its whole keys and values.
func (r *Rows) Update(rec *engine.Recording, layer int, k, v *engine.Tensor) Layer {
	l := r.cache.Layer(layer)
	rec.Fail(l.write(rec, r.batch, k, v, true))
	return l
}

// Reorder gives row i the old tokens of row from[i], all at once. Indices may
// repeat, and rows past len(from) stay as they are.
func (r *Rows) Reorder(from []int) error { return r.cache.Reorder(r.rows, from) }

// Crop takes the same number of tokens off the end of every row: -n if n is
// negative, and otherwise as many as bring the longest row down to n. A row that
// has fewer becomes empty.
func (r *Rows) Crop(n int) error {
	change := n
	if n >= 0 {
		change = min(0, n-r.Len())
	}
	return r.rows[0].locked(func() error {
		for _, row := range r.rows {
			if err := row.list.Idle(); err != nil {
				return err
			}
		}
		for _, row := range r.rows {
			if err := row.list.Truncate(max(0, row.list.Len()+change)); err != nil {
				return err
			}
		}
		return nil
	})
}

// Reset empties every row. Stored values are not erased.
func (r *Rows) Reset() error { return r.Crop(0) }

// Close frees the rows' tensors and their cache.
func (r *Rows) Close() error {
	errs := []error{r.cache.Close()}
	for _, t := range []*engine.Tensor{r.slots, r.lengths, r.tables} {
		if t != nil {
			errs = append(errs, t.Close())
		}
	}
	return errors.Join(errs...)
}
