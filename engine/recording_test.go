package engine_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/kernel"
)

// scalar is a Source of one float.
type scalar struct {
	value float32
	fills int
	err   error
}

func (*scalar) Size() int { return 4 }

func (s *scalar) Fill(dst []byte) error {
	s.fills++
	_, err := binary.Encode(dst, binary.LittleEndian, s.value)
	return errors.Join(err, s.err)
}

type lease struct{ released int }

func (l *lease) Release() { l.released++ }

func floatAt(t *testing.T, raw []byte) (v float32) {
	t.Helper()
	require.NoError(t, second(binary.Decode(raw, binary.LittleEndian, &v)))
	return v
}

func TestInputsAreFilledAtEverySubmit(t *testing.T) {
	bothMemories(t, func(t *testing.T, dev *engine.Device) {
		p := axpyPipeline(t, dev, nil)
		sum, fed := enginetest.Tensor(t, dev, engine.F32, []float32{0}, 1), enginetest.Tensor(t, dev, engine.F32, nil, 1)
		in, other := &scalar{value: 1}, &scalar{value: 100}
		rec := dev.Record()
		axpy(rec, p, 1, rec.Input(in), sum.Range())
		rec.Feed(fed.Range(), other)
		axpy(rec, p, 1, fed.Range(), sum.Range())
		axpy(rec, p, 1, rec.Input(in), sum.Range())
		require.NoError(t, rec.Submit(t.Context()))

		other.err = engine.ErrStale
		require.ErrorIs(t, rec.Submit(t.Context()), engine.ErrStale)
		in.value, other.value, other.err = 5, 1000, nil
		require.NoError(t, rec.Submit(t.Context()))
		assert.Equal(t, []float32{102 + 1010}, enginetest.Floats(t, sum))
		assert.Equal(t, 3, in.fills)

		axpy(rec, p, -1, fed.Range(), sum.Range())
		require.NoError(t, rec.Submit(t.Context()))
		assert.Equal(t, []float32{1112 + 10}, enginetest.Floats(t, sum), "a command added after Submit runs")
		require.NoError(t, rec.Close())
	})
}

func TestBarriersOnlyBetweenDependentCommands(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{})
	p := axpyPipeline(t, dev, nil)
	const rows = 300
	x, y := enginetest.Tensor(t, dev, engine.F32, []float32{1}, 1), enginetest.Tensor(t, dev, engine.F32, make([]float32, rows*64), rows, 64)
	before := dev.Stats()
	enginetest.Run(t, dev, func(rec *engine.Recording) {
		for range 3 {
			for row := range int64(rows) {
				axpy(rec, p, float32(row), x.Range(), y.Range().Sub(256*row, 4))
			}
		}
	})
	assert.Equal(t, int64(2), dev.Stats().Barriers-before.Barriers)
	got := enginetest.Floats(t, y)
	for row := range rows {
		require.Equal(t, []float32{float32(3 * row), 0}, got[64*row:][:2])
	}
}

// doublings records y = 2y + 1, n times over, each time in a submission of its own under a tiny budget.
func doublings(t *testing.T, dev *engine.Device, n int) (*engine.Recording, *engine.Tensor) {
	t.Helper()
	p := axpyPipeline(t, dev, map[string]any{"BIAS": 1})
	y := enginetest.Tensor(t, dev, engine.F32, []float32{0}, 1)
	rec := dev.Record()
	t.Cleanup(func() { assert.NoError(t, rec.Close()) })
	for range n {
		rec.Dispatch(p, engine.Grid{X: 1, Work: 1e4}, engine.Bind("X", y.Range()), engine.Bind("Y", y.Range()), engine.Unused("Z"),
			engine.Float("a", 1), engine.Uint("count", 1))
	}
	return rec, y
}

func TestBudgetCutsWorkAndKeepsResults(t *testing.T) {
	for budget, submissions := range map[time.Duration]int64{0: 1, time.Nanosecond: 10} {
		dev := enginetest.Open(t, engine.Options{WorkBudget: budget})
		rec, y := doublings(t, dev, 10)
		before := dev.Stats().Submissions
		require.NoError(t, rec.Submit(t.Context()))
		assert.Equal(t, submissions, dev.Stats().Submissions-before)
		assert.Equal(t, []float32{1023}, enginetest.Floats(t, y))

		require.NoError(t, rec.Start(t.Context(), engine.Sync{}))
		require.ErrorIs(t, rec.Submit(t.Context()), engine.ErrInvalid)
		require.NoError(t, rec.Wait(t.Context()))
		assert.Equal(t, []float32{1<<20 - 1}, enginetest.Floats(t, y))
	}
}

func TestAdvanceQueuesOneSubmissionAtATime(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{WorkBudget: time.Nanosecond})
	rec, y := doublings(t, dev, 10)
	require.Equal(t, 10, rec.Pieces())
	for done := false; !done; {
		before := dev.Stats().Submissions
		var err error
		done, err = rec.Advance(t.Context())
		require.NoError(t, err)
		require.LessOrEqual(t, dev.Stats().Submissions-before, int64(1))
	}
	assert.Equal(t, []float32{1023}, enginetest.Floats(t, y))
}

func TestHostStepsRunInOrder(t *testing.T) {
	bothMemories(t, func(t *testing.T, dev *engine.Device) {
		rec, y := doublings(t, dev, 2)
		seen, final := make([]byte, 4), make([]byte, 4)
		var refusal error
		rec.Download(seen, y.Range())
		rec.Host(func(ctx context.Context) error {
			return errors.Join(y.SetFloats(ctx, []float32{10 * floatAt(t, seen)}), refusal)
		})
		rec.Download(final, y.Range())
		require.NoError(t, rec.Submit(t.Context()))
		assert.InDelta(t, 30, floatAt(t, final), 0)

		require.NoError(t, rec.Start(t.Context(), engine.Sync{}))
		require.NoError(t, rec.Wait(t.Context()))
		assert.InDelta(t, 1230, floatAt(t, final), 0)

		refusal = errors.New("no")
		require.ErrorIs(t, rec.Submit(t.Context()), refusal)
		assert.InDelta(t, 1230, floatAt(t, final), 0)
	})
}

func TestSteadyStepCreatesAndAllocatesNothing(t *testing.T) {
	bothMemories(t, func(t *testing.T, dev *engine.Device) {
		p, ctx := axpyPipeline(t, dev, nil), t.Context()
		y, out := enginetest.Tensor(t, dev, engine.F32, []float32{0}, 1), make([]byte, 4)
		in, held := &zeros{}, &lease{}
		var failure error
		step := func() {
			rec := dev.Record()
			rec.Hold(held, dev.Shared(p, func() any { return held }).(*lease))
			for range 10 {
				scratch := rec.Scratch(4)
				rec.Fill(scratch, 0x3f800000)
				axpy(rec, p, 1, rec.Input(in), scratch)
				axpy(rec, p, 1, scratch, y.Range())
			}
			rec.Download(out, y.Range())
			failure = errors.Join(failure, rec.Submit(ctx), rec.Close())
		}
		step()
		before := dev.Stats()
		allocations := testing.AllocsPerRun(20, step)
		require.NoError(t, failure)
		if !raceDetector {
			assert.Zero(t, allocations)
		}
		assert.Equal(t, before.ObjectsCreated, dev.Stats().ObjectsCreated)
		assert.Equal(t, before.LiveBytes, dev.Stats().LiveBytes)
		assert.InDelta(t, 220, floatAt(t, out), 0)
		assert.Equal(t, 22, held.released)
	})
}

type zeros struct{}

func (*zeros) Size() int { return 4 }

func (*zeros) Fill(dst []byte) error {
	clear(dst)
	return nil
}

func TestBadCommands(t *testing.T) {
	dev, other := enginetest.Open(t, engine.Options{Baseline: true}), enginetest.Device(t)
	p, foreignPipeline := axpyPipeline(t, dev, nil), axpyPipeline(t, other, nil)
	guard := enginetest.Tensor(t, dev, engine.F32, []float32{7, 7}, 2)
	y, foreign := guard.Range(), enginetest.Tensor(t, other, engine.F32, nil, 2).Range()
	huge := enginetest.Tensor(t, dev, engine.U8, nil, 128<<20+4).Range()
	one := engine.Grid{X: 1}
	type rec = *engine.Recording
	for text, c := range map[string]struct {
		want   error
		record func(rec)
	}{
		"nil pipeline":          {engine.ErrInvalid, func(r rec) { r.Dispatch(nil, one) }},
		"[X] (binding 0)":       {engine.ErrInvalid, func(r rec) { r.Dispatch(p, one) }},
		`no block "W"`:          {engine.ErrInvalid, func(r rec) { r.Dispatch(p, one, engine.Bind("W", y)) }},
		"X was given twice":     {engine.ErrInvalid, func(r rec) { r.Dispatch(p, one, engine.Unused("X"), engine.Unused("X")) }},
		"a was not given":       {engine.ErrInvalid, func(r rec) { r.Dispatch(p, one, engine.Unused("X"), engine.Unused("Y"), engine.Unused("Z")) }},
		"a is a float":          {engine.ErrInvalid, func(r rec) { r.Dispatch(p, one, engine.Int("a", 1)) }},
		"-1 workgroups along Z": {engine.ErrInvalid, func(r rec) { r.Dispatch(p, engine.Grid{X: 1, Z: -1}) }},
		"limit is 65535":        {engine.ErrLimit, func(r rec) { r.Dispatch(p, engine.Grid{X: 65536}) }},
		"BindingBytes":          {engine.ErrLimit, func(r rec) { axpy(r, p, 1, huge, y) }},
		"BindingAlignment 256":  {engine.ErrInvalid, func(r rec) { axpy(r, p, 1, y.Sub(4, 4), y) }},
		"out of bounds":         {engine.ErrInvalid, func(r rec) { axpy(r, p, 1, y.Sub(4, 8).Sub(0, 0), y) }},
		"zero Range":            {engine.ErrInvalid, func(r rec) { axpy(r, p, 1, engine.Range{}, y) }},
		"block X":               {engine.ErrWrongDevice, func(r rec) { axpy(r, p, 1, foreign, y) }},
		"pipeline axpy":         {engine.ErrWrongDevice, func(r rec) { axpy(r, foreignPipeline, 1, y, y) }},
		`no block "V"`:          {engine.ErrInvalid, func(r rec) { r.Dispatch(p, one, kernel.Touches("V", y)) }},
		"not within the bound":  {engine.ErrInvalid, func(r rec) { axpy(r, p, 1, y, y.Sub(0, 4), kernel.Touches("Y", y)) }},
		"part of block Y":       {engine.ErrInvalid, func(r rec) { axpy(r, p, 1, y, y, kernel.Touches("Y", y.Sub(4, 8))) }},
		"overlap":               {engine.ErrInvalid, func(r rec) { r.Copy(y.Sub(0, 5), y.Sub(3, 5)) }},
		"4 bytes into 8":        {engine.ErrInvalid, func(r rec) { r.Copy(y, r.Scratch(4)) }},
		"Upload of 3 bytes":     {engine.ErrInvalid, func(r rec) { r.Upload(y, make([]byte, 3)) }},
		"AllocationBytes":       {engine.ErrLimit, func(r rec) { r.Scratch(1 << 40) }},
		"-1 bytes":              {engine.ErrInvalid, func(r rec) { r.Scratch(-1) }},
		"comparable source":     {engine.ErrInvalid, func(r rec) { r.Input(nil) }},
		"was reset":             {engine.ErrClosed, func(r rec) { s := r.Scratch(8); r.Reset(); r.Copy(y, s) }},
		"tensor is closed": {engine.ErrClosed, func(r rec) {
			gone := enginetest.Tensor(t, dev, engine.F32, nil, 2)
			r.Copy(y, gone.Range())
			require.NoError(t, gone.Close())
		}},
	} {
		r := dev.Record()
		r.Fill(y, 0)
		c.record(r)
		r.Fill(y, 0)
		err := r.Submit(t.Context())
		require.ErrorIs(t, err, c.want, text)
		require.ErrorContains(t, err, text)
		require.NoError(t, r.Close())
	}
	assert.Equal(t, []float32{7, 7}, enginetest.Floats(t, guard))
}

// The type of a wrapper is comparable whatever it wraps.
func TestKeysThatHideASlice(t *testing.T) {
	dev := enginetest.Device(t)
	key := struct {
		engine.Source
		extra any
	}{new(scalar), []int{1}}
	for i := range 2 {
		assert.Equal(t, i, dev.Shared(key, func() any { return i }))
	}
	rec := dev.Record()
	assert.Nil(t, rec.Held(key))
	rec.Input(key)
	assert.ErrorIs(t, rec.Submit(t.Context()), engine.ErrInvalid)
	require.NoError(t, rec.Close())
}

func TestClosedRecordingCannotReachItsSuccessor(t *testing.T) {
	dev := enginetest.Device(t)
	old := dev.Record()
	require.NoError(t, old.Close())
	rec, y := doublings(t, dev, 3)
	old.Fill(y.Range(), 0)
	old.Reset()
	require.NoError(t, old.Close())
	require.ErrorIs(t, old.Submit(t.Context()), engine.ErrClosed)
	require.NoError(t, rec.Submit(t.Context()))
	assert.Equal(t, []float32{7}, enginetest.Floats(t, y))
}

// count adds one to a tensor from three recordings in flight, until an error or enough rounds.
func count(ctx context.Context, dev *engine.Device, p *engine.Pipeline, rounds int, progress func()) error {
	y, err := dev.NewTensor(engine.F32, 1)
	if err != nil {
		return err
	}
	err = y.SetFloats(ctx, []float32{0})
	for round := 1; round <= rounds && err == nil; round++ {
		recordings := []*engine.Recording{dev.Record(), dev.Record(), dev.Record()}
		for _, rec := range recordings {
			rec.Hold(rec, &lease{})
			axpy(rec, p, 1, rec.Input(&scalar{value: 1}), y.Range())
			err = errors.Join(err, rec.Start(ctx, engine.Sync{}))
		}
		got, readErr := y.Floats(ctx)
		for _, rec := range recordings {
			err = errors.Join(err, readErr, rec.Wait(ctx), rec.Close())
		}
		if err == nil && got[0] != float32(3*round) {
			err = fmt.Errorf("round %d counted %v", round, got)
		}
		progress()
	}
	progress()
	return errors.Join(err, y.Close())
}

func TestCloseWhileInUse(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{Baseline: true})
	p := axpyPipeline(t, dev, nil)
	var started, workers sync.WaitGroup
	for range 6 {
		started.Add(1)
		workers.Go(func() {
			assert.ErrorIs(t, count(t.Context(), dev, p, 1e9, sync.OnceFunc(started.Done)), engine.ErrClosed)
		})
	}
	started.Wait()
	require.NoError(t, dev.Close())
	workers.Wait()
	require.ErrorIs(t, second(dev.NewTensor(engine.F32, 1)), engine.ErrClosed)
	require.ErrorIs(t, second(p.Statistics()), engine.ErrClosed)
	require.ErrorIs(t, dev.Record().Submit(t.Context()), engine.ErrClosed)
}

// BenchmarkStep measures what the engine adds to a step of nearly empty dispatches.
func BenchmarkStep(b *testing.B) {
	dev := enginetest.Device(b)
	p := axpyPipeline(b, dev, nil)
	x, y := enginetest.Tensor(b, dev, engine.F32, []float32{0}, 1), enginetest.Tensor(b, dev, engine.F32, []float32{0}, 1)
	for _, dispatches := range []int{1, 100} {
		b.Run(fmt.Sprint(dispatches), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				rec := dev.Record()
				for range dispatches {
					axpy(rec, p, 1, x.Range(), y.Range())
				}
				require.NoError(b, errors.Join(rec.Submit(b.Context()), rec.Close()))
			}
		})
	}
}
