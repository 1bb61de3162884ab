package engine_test

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/engine/internal/vk"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/profile"
)

var discreteCard = asGPU(discrete, profile.NVIDIA, driverNVIDIA)

// queueLog spells the calls on the queue: S for a submission, and W for a wait that ends.
type queueLog struct {
	strings.Builder
	encodings int
}

func (l *queueLog) fake(c vk.Command, _ []uintptr, next func() vk.Result) vk.Result {
	result := next()
	switch {
	case c == vk.QueueSubmit:
		l.WriteByte('S')
	case c == vk.WaitForFences && result == vk.Success:
		l.WriteByte('W')
	case c == vk.BeginCommandBuffer:
		l.encodings++
	}
	return result
}

// submit runs a recording, and returns the log of that run.
func (l *queueLog) submit(t *testing.T, rec *engine.Recording) string {
	t.Helper()
	*l = queueLog{}
	require.NoError(t, rec.Submit(t.Context()))
	return l.String()
}

// dispatchesTake fakes the timestamps of a device on which every dispatch takes *each.
func dispatchesTake(each *time.Duration) fake {
	var dispatches uint64
	stamps := map[[2]uintptr]uint64{} // the dispatches encoded before each, by pool and query
	return stack(
		withProperties(func(p *vk.PhysicalDeviceProperties) { p.Limits.TimestampPeriod = 1 }),
		after(vk.CmdDispatch, func([]uintptr) { dispatches++ }),
		after(vk.CmdWriteTimestamp, func(args []uintptr) { stamps[[2]uintptr{args[2], args[3]}] = dispatches }),
		func(c vk.Command, args []uintptr, next func() vk.Result) vk.Result {
			if c != vk.GetQueryPoolResults {
				return next()
			}
			for i := range uintptr(2) {
				vk.Pointer[[2]uint64](args[5])[i] = stamps[[2]uintptr{args[1], args[2] + i}] * uint64(*each)
			}
			return vk.Success
		})
}

// increments records n dependent dispatches that each add one to y, and claim that much work.
func increments(t *testing.T, dev *engine.Device, n int, work int64) (rec *engine.Recording, y *engine.Tensor) {
	t.Helper()
	p := axpyPipeline(t, dev, map[string]any{"BIAS": 1})
	y, rec = enginetest.Tensor(t, dev, engine.F32, []float32{0}, 1), dev.Record()
	t.Cleanup(func() { assert.NoError(t, rec.Close()) })
	for range n {
		rec.Dispatch(p, engine.Grid{X: 1, Work: work}, engine.Bind("X", y.Range()), engine.Bind("Y", y.Range()), engine.Unused("Z"),
			engine.Float("a", 0), engine.Uint("count", 1))
	}
	return rec, y
}

// A decode token of an 8B model reads 16 GB of weights, and multiplies by each once.
const tokenDispatches, tokenWork = 230, 8*16_000_000_000 + 8_000_000_000

func TestAsAnRTX4090ATokenIsOneSubmissionAndOneWait(t *testing.T) {
	var log queueLog
	dev := openFake(t, engine.Options{As: "rtx4090"}, log.fake)
	rec, y := increments(t, dev, tokenDispatches, tokenWork/tokenDispatches)
	for range 3 {
		assert.Equal(t, "SW", log.submit(t, rec))
	}
	assert.Equal(t, []float32{3 * tokenDispatches}, enginetest.Floats(t, y))

	slower, _ := increments(t, openFake(t, engine.Options{As: "m2"}, log.fake), tokenDispatches, tokenWork/tokenDispatches)
	assert.Equal(t, "SSWSWSWW", log.submit(t, slower))
}

func TestARecordingFollowsTheMeasuredRate(t *testing.T) {
	var log queueLog
	each := 17 * time.Millisecond / tokenDispatches // at 1 TB/s
	dev := openFake(t, engine.Options{}, stack(log.fake, discreteCard, dispatchesTake(&each)))
	limit := dev.WorkLimit()
	rec, y := increments(t, dev, tokenDispatches, tokenWork/tokenDispatches)
	assert.Equal(t, 6, rec.Pieces())
	assert.Equal(t, "SSWSWSWSWSWW", log.submit(t, rec), "a cautious start, with the next submission always queued")
	log.submit(t, rec)
	assert.Equal(t, "SW", log.submit(t, rec))
	assert.Equal(t, 1, rec.Pieces())
	each += each / 10
	log.submit(t, rec)
	assert.Zero(t, log.encodings, "jitter cuts nothing anew")

	each = 2 * time.Millisecond
	log.submit(t, rec)
	assert.Equal(t, 10, rec.Pieces(), "one slow submission is enough: 25 dispatches now take 50 ms")
	each = 10 * time.Millisecond
	log.submit(t, rec)
	assert.Greater(t, strings.Count(log.String(), "S"), 30, "the rest of a run is cut anew")

	assert.Equal(t, []float32{6 * tokenDispatches}, enginetest.Floats(t, y))
	assert.Equal(t, limit, dev.WorkLimit())
}

func TestWildTimestampsKeepSubmissionsWithinBounds(t *testing.T) {
	// Each dispatch is a hundredth of what the cautious rate does in the budget.
	for each, want := range map[time.Duration]int{0: 16, time.Nanosecond: 1, time.Hour: 134} {
		dev := openFake(t, engine.Options{}, stack(discreteCard, dispatchesTake(&each)))
		rec, _ := increments(t, dev, 800, dev.WorkLimit()/100)
		require.NoError(t, errors.Join(rec.Start(t.Context(), engine.Sync{}), rec.Wait(t.Context())))
		assert.Equal(t, want, rec.Pieces(), each)
		longer, _ := increments(t, dev, 801, dev.WorkLimit()/100)
		assert.Greater(t, longer.Pieces(), 1)
	}
}

func TestWithoutTimestampsTheHostsClockServes(t *testing.T) {
	const budget = 4 * time.Millisecond
	slow := after(vk.WaitForFences, func([]uintptr) { time.Sleep(5 * budget) })
	never := after(vk.CreateQueryPool, func([]uintptr) { t.Error("a query pool was made") })
	dev := openFake(t, engine.Options{WorkBudget: budget}, stack(discreteCard, withTimestampBits(0), slow, never))
	rec, _ := increments(t, dev, 8, dev.WorkLimit()/16)
	require.Equal(t, 1, rec.Pieces())
	require.NoError(t, rec.Submit(t.Context()))
	assert.Equal(t, 8, rec.Pieces())
}

// The driver's own timestamps, under validation, in more submissions than there are queries.
func TestMeasuredRunsKeepOrderAndAllocateNothing(t *testing.T) {
	reads := 0
	dev := openFake(t, engine.Options{Validate: true}, stack(discreteCard, after(vk.GetQueryPoolResults, func([]uintptr) { reads++ })))
	rec, y := increments(t, dev, 40, 100*dev.WorkLimit())
	seen, hosts := make([]byte, 4), float32(0)
	rec.Download(seen, y.Range())
	rec.Host(func(context.Context) error {
		hosts++
		assert.InDelta(t, 40*hosts, floatAt(t, seen), 0)
		return nil
	})
	require.NoError(t, rec.Submit(t.Context()))
	assert.Equal(t, 40, reads)
	require.NoError(t, errors.Join(rec.Start(t.Context(), engine.Sync{}), rec.Wait(t.Context())))
	assert.Equal(t, []float32{80}, enginetest.Floats(t, y))

	var failure error
	native := enginetest.Device(t)
	rec, _ = increments(t, native, 5, 100*native.WorkLimit())
	allocations := testing.AllocsPerRun(10, func() { failure = cmp.Or(failure, rec.Submit(t.Context())) })
	require.NoError(t, failure)
	assert.True(t, raceDetector || allocations == 0, "%v allocations", allocations)
}

func TestAStartThatFailsPartWayStillFencesItsWork(t *testing.T) {
	for _, c := range []vk.Command{vk.BeginCommandBuffer, vk.QueueSubmit} {
		driver := &faultyDriver{command: c, nth: 3, result: vk.ErrorOutOfHostMemory}
		var log queueLog
		dev := openFake(t, engine.Options{Validate: true}, driver.over(log.fake))
		rec, y := increments(t, dev, 4, 100*dev.WorkLimit())
		require.ErrorIs(t, rec.Start(t.Context(), engine.Sync{}), engine.ErrOutOfMemory)
		assert.Equal(t, "SSS", log.String(), "two submissions, and a fence")
		require.NoError(t, rec.Submit(t.Context()))
		assert.Equal(t, []float32{2 + 4}, enginetest.Floats(t, y))
	}
}
