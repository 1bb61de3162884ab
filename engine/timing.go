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
	mask := ^uint64(0) >> (64 - min(d.timestampBits(), 64))
	period := float64(d.adapter.properties.Limits.TimestampPeriod)
	timings := make([]Timing, len(r.marks))
	for i, name := range r.marks {
		timings[i] = Timing{name, time.Duration(math.Round(float64((ticks[i+1]-ticks[i])&mask) * period))}
	}
	return timings, nil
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
	r.queryPool, err = r.device.create(vk.CreateQueryPool, unsafe.Pointer(&vk.QueryPoolCreateInfo{
		SType: vk.StructureTypeQueryPoolCreateInfo, QueryType: vk.QueryTypeTimestamp, QueryCount: uint32(count),
	}))
	if err == nil {
		r.queries = count
	}
	return err
}

func (r *recorder) encodeTimestamp(buffer vk.Handle, query int) {
	r.call.Call(vk.CmdResetQueryPool, buffer, r.queryPool, uintptr(query), 1)
	r.call.Call(vk.CmdWriteTimestamp, buffer, vk.PipelineStageBottomOfPipeBit, r.queryPool, uintptr(query))
}
