package paged

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/atomicfile"
	"github.com/vkattn/vkattn/internal/blocks"
)

// Save writes the sequence to w, bit for bit, with its ids, namespace and recurrent state. It
// streams through 16 MiB of memory however long the sequence is.
func (s *Sequence) Save(ctx context.Context, w io.Writer) error {
	if w == nil {
		return invalid("the writer is nil")
	}
	// The fork keeps the blocks as they are while the cache is unlocked.
	frozen, err := s.Fork()
	if err != nil {
		return err
	}
	return cmp.Or(s.cache.save(ctx, frozen.list, w), frozen.Free())
}

// SaveFile is [Sequence.Save] to a file. If it fails, an earlier file at path is
// left as it was.
func (s *Sequence) SaveFile(ctx context.Context, path string) error {
	return atomicfile.Write(path, func(w io.Writer) error { return s.Save(ctx, w) })
}

// indexOf describes a sequence. The caller holds c.mu.
func (c *Cache) indexOf(list *blocks.Sequence) *fileIndex {
	x := &fileIndex{
		length: list.Len(), namespace: list.Namespace(), ids: list.IDs(), history: list.History(),
		scales: c.scales.perHead(c.config.heads()),
	}
	for _, g := range c.groupOf {
		x.firsts = append(x.firsts, list.Floor(g))
	}
	return x
}

func (c *Cache) save(ctx context.Context, list *blocks.Sequence, dst io.Writer) error {
	c.mu.Lock()
	x := c.indexOf(list)
	c.mu.Unlock()
	w := fileWriter{w: dst}
	w.index(c.fileModel(), x)
	err := c.stream(c.parcelsOf(list, x.firsts), func(rec *engine.Recording, chunk *chunk) error {
		if err := cmp.Or(w.err, chunk.download(ctx, rec)); err != nil {
			return err
		}
		for _, p := range chunk.parcels {
			w.bytes(p.records)
		}
		return w.err
	})
	if err != nil {
		return err
	}
	for _, layer := range c.storing {
		w.bytes(c.originals(x.history, layer, x.firstTurn(layer), len(x.history.Turns)))
	}
	err = c.readState(ctx, list.State(), func(part []byte) error {
		w.bytes(part)
		return w.err
	})
	if err != nil {
		return err
	}
	w.seal()
	return w.err
}

// Restore reads one saved sequence from r into new blocks. The cache must have
// the model shape, types, static scales, key centres and state sizes of the one that
// saved it, and its identity if both have one; otherwise the error is [ErrMismatch].
// Its device, block size and layout may differ, and its windows may be shorter.
//
// If r can seek, Restore checks all of the data before it takes a block, so
// that an error changes nothing. Otherwise damage may be found only after cached
// prefixes were evicted to make room.
func (c *Cache) Restore(ctx context.Context, r io.Reader) (*Sequence, error) {
	if r == nil {
		return nil, invalid("the reader is nil")
	}
	return c.verifyAndRestore(ctx, r, false)
}

// RestoreFile is [Cache.Restore] from a file that holds nothing else.
func (c *Cache) RestoreFile(ctx context.Context, path string) (*Sequence, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("vkattn: restoring a sequence: %w", err)
	}
	defer func() { _ = f.Close() }()
	seq, err := c.verifyAndRestore(ctx, f, true)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return seq, nil
}

func (c *Cache) verifyAndRestore(ctx context.Context, r io.Reader, alone bool) (*Sequence, error) {
	if err := c.usable(); err != nil {
		return nil, err
	}
	if seeker, ok := r.(io.Seeker); ok {
		if start, err := seeker.Seek(0, io.SeekCurrent); err == nil { // a pipe is a file that cannot seek
			if err := c.verify(ctx, r, alone); err != nil {
				return nil, err
			}
			if _, err := seeker.Seek(start, io.SeekStart); err != nil {
				return nil, fmt.Errorf("vkattn: reading a saved sequence: %w", err)
			}
		}
	}
	return c.restore(ctx, r)
}

// verify reads a saved sequence only for its checksums.
func (c *Cache) verify(ctx context.Context, src io.Reader, alone bool) error {
	r := fileReader{r: src}
	x := r.index(c.fileModel())
	if r.err != nil {
		return r.err
	}
	left := c.recordsBytes(x)
	buffer := make([]byte, min(left, 256<<10))
	for ; left > 0 && r.err == nil; left -= int64(len(buffer)) {
		if err := ctx.Err(); err != nil {
			return err
		}
		r.bytes("records", buffer[:min(left, int64(len(buffer)))])
	}
	if r.seal("records"); alone {
		r.end()
	}
	return r.err
}

func (c *Cache) restore(ctx context.Context, src io.Reader) (*Sequence, error) {
	r := fileReader{r: src}
	x := r.index(c.fileModel())
	if err := cmp.Or(r.err, ctx.Err()); err != nil {
		return nil, err
	}
	seq, err := c.reserveFor(x)
	if err != nil {
		return nil, err
	}
	err = c.stream(c.parcelsOf(seq.list, x.firsts), func(rec *engine.Recording, chunk *chunk) error {
		for _, p := range chunk.parcels {
			r.bytes("records", p.records)
		}
		if r.err != nil {
			return r.err
		}
		return chunk.upload(ctx, rec)
	})
	if err == nil {
		c.readOriginals(&r, x)
		err = c.writeState(ctx, seq.list.State(), func(part []byte) error {
			r.bytes("records", part)
			return r.err
		})
	}
	if err == nil {
		r.seal("records")
		err = r.err
	}
	if err == nil {
		err = seq.locked(func() error {
			seq.list.SetHistory(x.history)
			seq.list.Publish(x.ids)
			return nil
		})
	}
	if err != nil {
		return nil, errors.Join(err, seq.Free())
	}
	return seq, nil
}

// readOriginals completes x.history. They are no larger than the records that came before them.
func (c *Cache) readOriginals(r *fileReader, x *fileIndex) {
	if len(x.history.Turns) == 0 {
		return
	}
	x.history.Originals = make([]blocks.Originals, len(c.stores))
	for _, layer := range c.storing {
		first := x.firstTurn(layer)
		records := make([]byte, (len(x.history.Turns)-first)*c.recordBytes(layer))
		r.bytes("records", records)
		x.history.Originals[layer] = blocks.Originals{First: first, Records: records}
	}
}

func (c *Cache) reserveFor(x *fileIndex) (seq *Sequence, err error) {
	if err := c.checkCovered(ErrMismatch, x.length, x.firsts); err != nil {
		return nil, err
	}
	err = c.taking(func() (err error) {
		scales := c.scales.perHead(c.config.heads())
		if !slices.Equal(scales.Keys, x.scales.Keys) || !slices.Equal(scales.Values, x.scales.Values) {
			return fmt.Errorf("%w: it was written under other static scales", ErrMismatch)
		}
		seq, err = c.reserve(x.namespace, x.length, x.firsts)
		return err
	})
	return seq, err
}

// Swapped is a sequence in host memory. It never changes, so goroutines may share it.
type Swapped struct {
	saved  []byte
	length int
}

// Len returns the number of tokens.
func (s *Swapped) Len() int { return s.length }

// Bytes returns the host memory that the sequence takes.
func (s *Swapped) Bytes() int64 { return int64(len(s.saved)) }

// SwapOut moves the sequence to host memory and frees it. On error it stays in
// the cache. No other goroutine may change the sequence meanwhile.
func (s *Sequence) SwapOut(ctx context.Context) (*Swapped, error) {
	var x *fileIndex
	err := s.locked(func() error {
		if err := s.list.Idle(); err != nil {
			return err
		}
		x = s.cache.indexOf(s.list)
		return nil
	})
	if err != nil {
		return nil, err
	}
	var index bytes.Buffer
	(&fileWriter{w: &index}).index(s.cache.fileModel(), x)
	saved := bytes.NewBuffer(make([]byte, 0, int64(index.Len())+s.cache.recordsBytes(x)+crc32.Size))
	if err := s.Save(ctx, saved); err != nil {
		return nil, err
	}
	if err := s.Free(); err != nil {
		return nil, err
	}
	return &Swapped{saved.Bytes(), x.length}, nil
}

// SwapIn brings a swapped sequence into this cache, or into any other that could
// restore it, as a new sequence. After [ErrOutOfBlocks] it can be tried again.
func (c *Cache) SwapIn(ctx context.Context, swapped *Swapped) (*Sequence, error) {
	if err := c.usable(); err != nil {
		return nil, err
	}
	if swapped == nil {
		return nil, invalid("the swapped sequence is nil")
	}
	return c.restore(ctx, bytes.NewReader(swapped.saved))
}
