package engine

import (
	"fmt"
	"math"
	"time"
	"unsafe"

	"github.com/vkattn/vkattn/engine/internal/vk"
)

// Timing is the device's time from a mark to the next, or to the end of the recording.
// It is plain data.
type Timing struct {
	Name     string
	Duration time.Duration
}

// Mark starts a named section for [Recording.Timings], and ends the one before.
func (r *Recording) Mark(name string) {
	if r.open() && r.dev.timestampBits() > 0 {
		r.add(command{op: opMark, word: uint32(len(r.marks))}, 0)
		r.marks = append(r.marks, name)
	}
}

func (d *Device) timestampBits() uint32 { return d.adapter.families[d.family].TimestampValidBits }

// Timings returns a Timing for each mark, from the last run, which must have completed.
// A section that spans several submissions includes the pauses between them.
// A queue without timestamps gives [ErrUnsupported].
func (r *Recording) Timings() ([]Timing, error) {
	if err := r.enter(); err != nil {
		return nil, err
	}
	d := r.dev
	defer d.leave()
	switch {
	case d.timestampBits() == 0:
		return nil, fmt.Errorf("%w: the queue of %s has no timestamps", ErrUnsupported, d.info.Name)
	case r.state != completed || len(r.marks) != r.timed:
		return nil, fmt.Errorf("%w: Timings needs a completed run", ErrInvalid)
	case len(r.marks) == 0:
		return nil, nil
	}
	ticks := make([]uint64, len(r.marks)+1)
	result := d.vk.Call(vk.GetQueryPoolResults, d.handle, r.queryPool, 0, uintptr(len(ticks)),
		uintptr(8*len(ticks)), uintptr(unsafe.Pointer(&ticks[0])), 8, vk.QueryResult64Bit)
	if err := d.check(vk.GetQueryPoolResults, result); err != nil {
		return nil, err
	}
	if result == vk.NotReady {
		return nil, fmt.Errorf("%w: the timestamps were not written, so the commands have not run", ErrInvalid)
	}
	timings := make([]Timing, len(r.marks))
	for i, name := range r.marks {
		timings[i] = Timing{name, d.between(ticks[i], ticks[i+1])}
	}
	return timings, nil
}

// between returns the time from one timestamp to another, across which the counter may wrap.
func (d *Device) between(start, end uint64) time.Duration {
	mask := ^uint64(0) >> (64 - min(d.timestampBits(), 64))
	period := float64(d.adapter.properties.Limits.TimestampPeriod)
	return time.Duration(math.Round(min(float64((end-start)&mask)*period, 1<<62)))
}

// makeQueries makes room for a timestamp at each mark and one at the end.
func (r *recorder) makeQueries() (err error) {
	r.timed = len(r.marks)
	if len(r.marks) == 0 || len(r.marks) < r.queries {
		return nil
	}
	r.device.destroy(vk.DestroyQueryPool, r.queryPool)
	r.queries = 0
	count := 2 * len(r.marks)
	r.queryPool, err = r.device.newTimestamps(count)
	if err == nil {
		r.queries = count
	}
	return err
}

func (d *Device) newTimestamps(count int) (vk.Handle, error) {
	return d.create(vk.CreateQueryPool, unsafe.Pointer(&vk.QueryPoolCreateInfo{
		SType: vk.StructureTypeQueryPoolCreateInfo, QueryType: vk.QueryTypeTimestamp, QueryCount: uint32(count),
	}))
}

// encodeTimestamp has the device note when all earlier commands on the queue have finished.
func (r *recorder) encodeTimestamp(buffer, pool vk.Handle, query int) {
	r.call.Call(vk.CmdResetQueryPool, buffer, pool, uintptr(query), 1)
	r.call.Call(vk.CmdWriteTimestamp, buffer, vk.PipelineStageBottomOfPipeBit, pool, uintptr(query))
}

// pacesByTimestamps reports whether submissions are measured on the device. Otherwise Submit
// times them on the host, where the queue's other work counts against them.
func (d *Device) pacesByTimestamps() bool {
	return d.timestampBits() > 0 && !d.profile.Quirks.QueriesIdle
}

// stampedSubmissions is how many submissions of a run have timestamps of their own, before
// later ones reuse them.
const stampedSubmissions = 32

func paceQuery(submission int) int { return 2 * (submission % stampedSubmissions) }

// readPace tells the device's pace how long the finished submission i took.
func (r *recorder) readPace(i int) error {
	d, s := r.device, &r.submissions[i]
	if !s.measured || !d.pacesByTimestamps() || i+stampedSubmissions < r.queued {
		return nil
	}
	start, end, result := r.call.Timestamps(r.paceQueries, paceQuery(i))
	if result == vk.Success {
		d.pace.observe(s.work, d.between(start, end))
	}
	return d.check(vk.GetQueryPoolResults, result)
}
