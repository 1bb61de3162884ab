// Package replay feeds the viewer with no model: it plays captured tokens through a real cache
// and real attention, from the frame loop and without ever waiting for the device.
package replay

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/paged"
	"github.com/vkattn/vkattn/tools/viewer/internal/scene"
)

// Replay is a set of requests. One goroutine may use it.
type Replay struct {
	capture *capture
	cache   *paged.Cache
	attn    *attention.Attention
	rec     *engine.Recording
	inputs  [3]*engine.Tensor // the step's q, k and v
	outputs *outputs

	requests []*request
	edits    []func() error // wait for the step to end, since its sequences are busy
	batch    *paged.Batch   // of the step in flight, or nil
	members  []*request     // its entries
	pace     time.Duration
	lastStep time.Time

	lastID, added, generated int
	notice                   string
}

type request struct {
	scene.Request
	script script
	seq    *paged.Sequence // nil until the request is admitted
}

// New loads the capture at path. Attention writes to buffer, which has OutputRows rows of
// RowFloats and which the CPU sees as mapped. Steps start at least pace apart.
// Closing the device frees whatever Close does not.
func New(ctx context.Context, dev *engine.Device, path string, buffer engine.Buffer, mapped []float32, pace time.Duration) (*Replay, error) {
	r := &Replay{rec: dev.Record(), outputs: &outputs{mapped: mapped}, pace: pace}
	var err error
	if r.capture, err = loadCapture(ctx, dev, path); err != nil {
		return nil, err
	}
	if r.outputs.tensor, err = dev.Wrap(buffer, engine.F32, OutputRows, RowFloats); err != nil {
		return nil, err
	}
	for i, captured := range r.capture.qkv {
		if r.inputs[i], err = dev.NewTensor(engine.F16, maxStepTokens, captured.Dim(1)); err != nil {
			return nil, err
		}
	}
	r.cache, err = paged.New(dev, paged.Config{Layers: 1, KVHeads: kvHeads, HeadDim: headDim, BlockSize: scene.BlockSize, Blocks: scene.Blocks})
	if err != nil {
		return nil, err
	}
	if r.attn, err = attention.New(dev, attention.Config{QHeads: qHeads, KVHeads: kvHeads, HeadDim: headDim}); err != nil {
		return nil, err
	}
	if err := r.warmUp(ctx); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// Add queues the next of the captured texts, or a long one.
func (r *Replay) Add(long bool) {
	r.edit(func() error {
		s := longScript()
		if !long {
			s = scripts()[r.added%len(scripts())]
		}
		if r.enlist(&request{script: s}) && !long {
			r.added++
		}
		return nil
	})
}

// Fork adds a request that shares every block of another, and goes on from there.
func (r *Replay) Fork(id int) {
	r.edit(func() (err error) {
		i := r.index(id)
		if i < 0 || r.requests[i].seq == nil {
			r.notice = "That request has no tokens to fork yet."
			return nil
		}
		parent := r.requests[i]
		child := &request{Request: scene.Request{Parent: id}, script: parent.script}
		if r.enlist(child) {
			child.seq, err = parent.seq.Fork()
		}
		return err
	})
}

// Drop frees a request. Its full blocks stay cached.
func (r *Replay) Drop(id int) { r.edit(func() error { return r.remove(r.index(id)) }) }

func (r *Replay) edit(f func() error) { r.edits, r.notice = append(r.edits, f), "" }

func (r *Replay) index(id int) int {
	return slices.IndexFunc(r.requests, func(q *request) bool { return q.ID == id })
}

func (r *Replay) enlist(q *request) (ok bool) {
	var taken []int
	for _, other := range r.requests {
		taken = append(taken, other.Colour)
	}
	if q.Colour, ok = scene.FreeColour(taken); !ok {
		r.notice = scene.NoRoom
		return false
	}
	r.lastID++
	q.ID = r.lastID
	r.requests = append(r.requests, q)
	return true
}

func (r *Replay) remove(i int) error {
	if i < 0 {
		return nil
	}
	seq := r.requests[i].seq
	r.requests = slices.Delete(r.requests, i, i+1)
	if seq == nil {
		return nil
	}
	return seq.Free()
}

// Scene returns the present state.
func (r *Replay) Scene() scene.Scene {
	keys, _ := r.cache.Layer(0).Tensors()
	s := scene.Scene{
		Source: "Replay: the text is captured tokens, not generated. The cache and the attention (one layer of SmolLM2) are live.",
		Notice: r.notice, Generated: r.generated,
		Blocks: r.cache.Blocks(0), Stats: r.cache.Stats(), Keys: keys[0], Trace: r.outputs.trace(),
	}
	for _, q := range r.requests {
		s.Requests = append(s.Requests, r.describe(q))
	}
	return s
}

func (r *Replay) describe(q *request) scene.Request {
	d := q.Request
	d.Tokens = q.seq.Len()
	_, d.Blocks = q.seq.Table(0)
	d.Prompt = r.capture.text(q.script, 0, q.script.prompt)
	d.Output = r.capture.text(q.script, q.script.prompt, d.Tokens)
	switch {
	case q.seq == nil:
		d.Phase = scene.Waiting
	case d.Tokens < q.script.prompt:
		d.Phase = scene.Prefill
	case d.Tokens < q.script.end:
		d.Phase = scene.Decode
	default:
		d.Phase = scene.Done
	}
	return d
}

// Close waits for the work in flight, and frees the cache.
func (r *Replay) Close() error {
	return errors.Join(r.rec.Close(), r.cache.Close(), r.outputs.tensor.Close())
}
