package replay

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/paged"
	"github.com/vkattn/vkattn/tools/viewer/internal/scene"
)

// maxStepTokens bounds a step, which must fit the pool.
const maxStepTokens = scene.Blocks * scene.BlockSize

// Tick is called once a frame. It queues at most one submission, so a long prefill takes
// many frames and holds up none.
func (r *Replay) Tick(ctx context.Context) error {
	if r.batch != nil {
		if done, err := r.rec.Advance(ctx); !done {
			return err
		}
		if err := r.finishStep(); err != nil {
			return err
		}
	}
	for len(r.edits) > 0 {
		edit := r.edits[0]
		r.edits = r.edits[1:]
		if err := edit(); err != nil {
			return err
		}
	}
	if time.Since(r.lastStep) < r.pace {
		return nil
	}
	r.lastStep = time.Now()
	if err := r.beginStep(); err != nil || r.batch == nil {
		return err
	}
	done, err := r.rec.Advance(ctx)
	if done {
		return r.finishStep()
	}
	return err
}

// warmUp runs a prefill and a decode step, so that no frame waits for their kernels to compile.
func (r *Replay) warmUp(ctx context.Context) (err error) {
	q := &request{script: scripts()[0], seq: r.cache.NewSequence()}
	r.members = []*request{q}
	for _, tokens := range []int{q.script.prompt, 1} {
		if r.batch, err = r.cache.Append(q.seq.Tokens(tokens)); err != nil {
			return err
		}
		if err := r.record(); err != nil {
			return err
		}
		if err := r.rec.Submit(ctx); err != nil {
			return err
		}
		if err := r.batch.Commit(); err != nil {
			return err
		}
	}
	r.batch = nil
	return q.seq.Free()
}

// admit starts the first waiting request. One a step lets each find the blocks of those before.
func (r *Replay) admit() {
	for _, q := range r.requests {
		if q.seq == nil {
			q.seq = r.cache.Match("", r.capture.tokens(q.script, 0, q.script.prompt-1))
			q.Reused = q.seq.Len()
			return
		}
	}
}

// beginStep opens a batch with the rest of each prompt, or else one token of each request.
func (r *Replay) beginStep() error {
	r.admit()
	var extents []paged.Extent
	r.members = r.members[:0]
	for _, q := range r.requests {
		if seen := q.seq.Len(); q.seq != nil && seen < q.script.end {
			extents = append(extents, q.seq.IDs(r.capture.tokens(q.script, seen, max(seen+1, q.script.prompt))))
			r.members = append(r.members, q)
		}
	}
	if len(extents) == 0 {
		return nil
	}
	batch, err := r.cache.Append(extents...)
	if errors.Is(err, paged.ErrOutOfBlocks) {
		newest := r.members[len(r.members)-1].ID
		r.notice = fmt.Sprintf("The pool is full, so request %d was dropped.", newest)
		return r.remove(r.index(newest))
	}
	if err != nil {
		return err
	}
	r.batch = batch
	return r.record()
}

func (r *Replay) record() error {
	plan, err := r.attn.Plan(r.batch)
	if err != nil {
		return err
	}
	r.rec.Reset()
	var qkv [3]*engine.Tensor
	for i, input := range r.inputs {
		if qkv[i], err = input.Slice(0, r.batch.Tokens()); err != nil {
			return err
		}
		r.gather(input, r.capture.qkv[i])
	}
	out, err := r.outputs.reserve(r.batch.Tokens())
	if err != nil {
		return err
	}
	r.attn.Forward(r.rec, plan, attention.Args{Layer: r.cache.Layer(0), Q: qkv[0], K: qkv[1], V: qkv[2], Out: out})
	return r.rec.Err()
}

// gather stands in for a model's projection: it copies the captured rows of the step's tokens.
func (r *Replay) gather(dst, captured *engine.Tensor) {
	rowBytes := captured.Bytes() / capturedRows
	rows := func(t *engine.Tensor, first, n int) engine.Range {
		return t.Range().Sub(int64(first)*rowBytes, int64(n)*rowBytes)
	}
	packed := 0
	for i, q := range r.members {
		entry := r.batch.Entry(i)
		for position, end := entry.Seen, entry.Seen+entry.New; position < end; {
			n := min(end-position, q.script.rows-position%q.script.rows)
			r.rec.Copy(rows(dst, packed, n), rows(captured, q.script.row(position), n))
			packed, position = packed+n, position+n
		}
	}
}

func (r *Replay) finishStep() error {
	for i, q := range r.members {
		entry := r.batch.Entry(i)
		for position := entry.Seen; position < entry.Seen+entry.New; position++ {
			var expected []float32 // PyTorch saw each text only once
			if position < q.script.rows {
				expected = r.capture.expected[q.script.row(position)*RowFloats:][:RowFloats]
			}
			if err := r.outputs.accept(q.Colour, expected); err != nil {
				return fmt.Errorf("token %d of request %d: %w", position, q.ID, err)
			}
		}
		if entry.Seen >= q.script.prompt {
			r.generated++
		}
	}
	batch := r.batch
	r.batch = nil
	return batch.Commit()
}
