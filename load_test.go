package vkattn_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/paged"
)

const (
	loadDim       = 8
	loadSequences = 4
	inFlight      = 3
)

// A worker decodes sequences that come and go, in a cache of its own, with
// several steps in flight. Queries are zero, so an output is a mean of values.
type worker struct {
	attn      *attention.Attention
	cache     *paged.Cache
	random    *rand.Rand
	sequences [loadSequences]*paged.Sequence
	sums      [loadSequences]float64
	flights   [inFlight]flight
}

// A flight is all that one step in flight has to itself.
type flight struct {
	rec       *engine.Recording
	plan      attention.Plan
	qkv, out  *engine.Tensor
	got       []byte
	want      []float64
	submitted bool
}

func newWorker(t testing.TB, dev *engine.Device, attn *attention.Attention, seed uint64) *worker {
	cache, err := paged.New(dev, paged.Config{Layers: 1, KVHeads: 1, HeadDim: loadDim, Type: engine.F32, BlockSize: 16, Blocks: 64})
	require.NoError(t, err)
	w := &worker{attn: attn, cache: cache, random: rand.New(rand.NewPCG(seed, 0))}
	for i := range w.sequences {
		w.sequences[i] = cache.NewSequence()
	}
	for i := range w.flights {
		w.flights[i] = flight{
			rec: dev.Record(), got: make([]byte, 4*loadSequences*loadDim),
			qkv: enginetest.Tensor(t, dev, engine.F32, nil, loadSequences, 3, loadDim), out: enginetest.Tensor(t, dev, engine.F32, nil, loadSequences, loadDim),
		}
		t.Cleanup(func() { assert.NoError(t, w.flights[i].rec.Close()) })
	}
	t.Cleanup(func() { assert.NoError(t, cache.Close()) })
	return w
}

func (w *worker) run(ctx context.Context, steps int) error {
	for step := range steps + inFlight {
		f := &w.flights[step%inFlight]
		err := f.land(ctx)
		if err == nil && step < steps {
			err = errors.Join(w.churn(), w.start(ctx, f))
		}
		if err != nil {
			return fmt.Errorf("step %d: %w", step, err)
		}
	}
	return nil
}

// churn now and then replaces a sequence, by an empty one or by a fork of another.
func (w *worker) churn() error {
	for i, old := range w.sequences {
		if old.Len() < 200 && w.random.IntN(40) > 0 {
			continue
		}
		next, sum := w.cache.NewSequence(), 0.0
		if other := w.random.IntN(loadSequences); w.sequences[other].Len() < 100 {
			fork, err := w.sequences[other].Fork()
			if err = errors.Join(err, next.Free()); err != nil {
				return err
			}
			next, sum = fork, w.sums[other]
		}
		if w.sequences[i], w.sums[i] = next, sum; old.Free() != nil {
			return errors.New("a sequence was freed twice")
		}
	}
	return nil
}

func (w *worker) start(ctx context.Context, f *flight) error {
	var extents []paged.Extent
	var qkv []byte
	f.want = f.want[:0]
	for i, sequence := range w.sequences {
		value := float32(w.random.IntN(1000))
		w.sums[i] += float64(value)
		extents, f.want = append(extents, sequence.Tokens(1)), append(f.want, w.sums[i]/float64(sequence.Len()+1))
		qkv, _ = binary.Append(qkv, binary.LittleEndian, append(make([]float32, 2*loadDim), slices.Repeat([]float32{value}, loadDim)...))
	}
	batch, err := w.cache.Append(extents...)
	if err != nil {
		return err
	}
	defer batch.Abort()
	// Splits bring the shared intermediates into play.
	if err := w.attn.Replan(&f.plan, batch, attention.Splits(3)); err != nil {
		return err
	}
	f.rec.Upload(f.qkv.Range(), qkv)
	w.attn.Forward(f.rec, &f.plan, attention.Args{Layer: w.cache.Layer(0), QKV: f.qkv, Out: f.out})
	f.rec.Download(f.got, f.out.Range())
	if err := f.rec.Start(ctx, engine.Sync{}); err != nil {
		return err
	}
	f.submitted = true
	return batch.Commit()
}

// land waits for the flight's step, if any, and checks every output.
func (f *flight) land(ctx context.Context) error {
	if !f.submitted {
		return nil
	}
	if err := f.rec.Wait(ctx); err != nil {
		return err
	}
	f.rec.Reset()
	f.submitted = false
	for i := range loadSequences * loadDim {
		got := math.Float32frombits(binary.LittleEndian.Uint32(f.got[4*i:]))
		if want := f.want[i/loadDim]; !(math.Abs(float64(got)-want) <= 1e-2) {
			return fmt.Errorf("sequence %d gave %v, want %v", i/loadDim, got, want)
		}
	}
	return nil
}

func newLoadAttention(t testing.TB, dev *engine.Device) *attention.Attention {
	attn, err := attention.New(dev, attention.Config{QHeads: 1, HeadDim: loadDim})
	require.NoError(t, err)
	return attn
}

func TestEightGoroutinesShareADevice(t *testing.T) {
	// A small budget cuts each step, so that the goroutines' submissions can interleave.
	dev := enginetest.Open(t, engine.Options{WorkBudget: 2 * time.Microsecond})
	attn := newLoadAttention(t, dev)
	defer debug.SetGCPercent(debug.SetGCPercent(1))
	var wg sync.WaitGroup
	for seed := range uint64(8) {
		w := newWorker(t, dev, attn, seed)
		wg.Go(func() { assert.NoError(t, w.run(t.Context(), 60)) })
	}
	wg.Wait()
}

// BenchmarkMemoryOverManySteps reports memory after 100,000 steps as a ratio to
// memory after the first 10,000.
func BenchmarkMemoryOverManySteps(b *testing.B) {
	dev := enginetest.Open(b, engine.Options{})
	w := newWorker(b, dev, newLoadAttention(b, dev), 1)
	memoryAfter := func(steps int) map[string]float64 {
		require.NoError(b, w.run(b.Context(), steps))
		runtime.GC()
		debug.FreeOSMemory()
		var heap runtime.MemStats
		runtime.ReadMemStats(&heap)
		used := map[string]float64{"go": float64(heap.HeapAlloc), "device": float64(dev.Stats().ReservedBytes), "objects": float64(dev.Stats().ObjectsAlive)}
		var size, resident float64
		if statm, err := os.ReadFile("/proc/self/statm"); err == nil { // Linux only
			_, err = fmt.Sscan(string(statm), &size, &resident)
			require.NoError(b, err)
			used["process"] = resident
		}
		return used
	}
	for b.Loop() {
		early := memoryAfter(10_000)
		for name, late := range memoryAfter(90_000) {
			b.ReportMetric(late/early[name], "x-"+name)
		}
	}
}
