package engine

import (
	"bytes"
	"fmt"
	"iter"

	"github.com/vkattn/vkattn/engine/internal/vk"
)

// Source is host data that may change between the runs of a recording. Its methods are
// called by the goroutine that uses the recording.
type Source interface {
	// Size returns the number of bytes. It is called while recording.
	Size() int
	// Fill writes them to dst, which is 16-byte aligned and may be slow to read. It is called at
	// every run before anything is queued, and its error fails that run only.
	Fill(dst []byte) error
}

const (
	// compareBytes is the unit in which a source is compared with its last run.
	compareBytes = 256
	// regionBytes is taken to cost as much to upload as one more region of a copy does.
	// Changes that are closer than this go as one region.
	regionBytes = 4 << 10
	// maxMirror bounds the sources that are compared, since each is kept twice on the host.
	maxMirror = 16 << 20
)

// sources are the host data of a recorder.
type sources struct {
	feeds  []feed
	inputs map[Source]Range

	mirrored       spanSet // the mirrors' device memory
	mirrorsWritten bool    // by a command, so that no run leaves them as they were sent
	mirrorsSent    bool    // the device has what shadow says was sent
	shadow         []byte  // for each mirror, what its source last filled and what was last sent
	changes        []vk.BufferCopy
}

// A feed is a source that fills mapped memory at every run.
type feed struct {
	source Source
	staged Range
	// A mirror is device memory that keeps the source's bytes between runs, so that only changes
	// are staged and uploaded. They go ahead of the run's first command.
	mirror  Range
	changes int // index past the mirror's last in sources.changes
}

// Input returns device memory, owned as by Scratch, that holds the bytes of src at each run.
// Calls with an equal src share one range and one upload. Of a source of up to 16 MiB, a run
// uploads only the parts that differ from the run before, so keep each entry in its place.
func (r *Recording) Input(src Source) Range {
	if !r.open() {
		return Range{}
	}
	if src == nil || !isKey(src) {
		r.Fail(fmt.Errorf("%w: Input needs a comparable source, such as a pointer, and got %T", ErrInvalid, src))
		return Range{}
	}
	memory, ok := r.inputs[src]
	if !ok {
		memory = r.input(src, int64(src.Size()))
	}
	if r.err != nil {
		return Range{}
	}
	r.inputs[src] = memory
	return memory
}

func (r *Recording) input(src Source, size int64) Range {
	memory := r.Scratch(size)
	switch {
	case r.err != nil:
	case memory.storage.mapped() != nil: // no other run uses it, so the host writes in place
		r.Fail(r.name(memory))
		r.feeds = append(r.feeds, feed{source: src, staged: memory})
	case size == 0 || size > maxMirror:
		r.stage(memory, src)
	default:
		staged := r.reserve(forUpload, size)
		if r.Fail(r.name(memory)); r.err == nil {
			r.feeds = append(r.feeds, feed{source: src, staged: staged, mirror: memory})
			r.mirrored.add(memory.span())
			r.mirrorsSent = false
		}
	}
	return memory
}

// Feed writes the bytes that src has at each run to dst, at this point of the recording.
// As with Input, only their changes cross to the device.
func (r *Recording) Feed(dst Range, src Source) {
	switch {
	case src == nil:
		r.Fail(fmt.Errorf("%w: Feed got a nil source", ErrInvalid))
	case !r.fits("Feed", dst, src.Size()):
	case r.dev.memory.unified || dst.size <= regionBytes || dst.size > maxMirror:
		r.stage(dst, src)
	default: // anything may have written dst since the last run, so it cannot be the mirror
		r.Copy(dst, r.input(src, dst.size))
	}
}

func (r *Recording) stage(dst Range, src Source) {
	staged := r.reserve(forUpload, dst.size)
	if r.Copy(dst, staged); r.err == nil {
		r.feeds = append(r.feeds, feed{source: src, staged: staged})
	}
}

// fill has the sources write their bytes, in the order they were recorded, and stages the
// mirrors' changes. With whole, all of each mirror counts as changed.
func (s *sources) fill(whole bool) error {
	whole = whole || !s.mirrorsSent || s.mirrorsWritten
	s.mirrorsSent, s.changes = false, s.changes[:0]
	var need int64
	for i := range s.feeds {
		need += s.feeds[i].shadowBytes()
	}
	if need > int64(len(s.shadow)) {
		s.shadow = make([]byte, need+need/4) // with room for a context to grow
	}
	shadow := s.shadow
	for i := range s.feeds {
		f := &s.feeds[i]
		var err error
		if f.mirror.size == 0 {
			err = f.source.Fill(f.staged.mapped())
		} else {
			err = s.fillMirror(f, shadow, whole)
		}
		if err != nil {
			return err
		}
		shadow, f.changes = shadow[f.shadowBytes():], len(s.changes)
	}
	return nil
}

func (f *feed) shadowBytes() int64 { return 2 * roundUp(f.mirror.size, compareBytes) }

// fillMirror compares in shadow, because staging memory may be slow to read.
func (s *sources) fillMirror(f *feed, shadow []byte, whole bool) error {
	size := f.mirror.size
	filled, sent := shadow[:size:size], shadow[f.shadowBytes()/2:][:size]
	if err := f.source.Fill(filled); err != nil {
		return err
	}
	for start, end := range changedParts(filled, sent, whole) {
		copy(sent[start:end], filled[start:end])
		copy(f.staged.mapped()[start:end], filled[start:end])
		s.changes = append(s.changes, vk.BufferCopy{
			SrcOffset: uint64(f.staged.start() + int64(start)), DstOffset: uint64(f.mirror.start() + int64(start)), Size: uint64(end - start),
		})
	}
	return nil
}

// changedParts yields, in order, the bounds of parts that cover every byte at which now and
// before differ, or with whole every byte.
func changedParts(now, before []byte, whole bool) iter.Seq2[int, int] {
	return func(yield func(start, end int) bool) {
		start, end := 0, 0
		for at := 0; at < len(now); at += compareBytes {
			next := min(at+compareBytes, len(now))
			if !whole && bytes.Equal(now[at:next], before[at:next]) {
				continue
			}
			if start == end || at-end >= regionBytes {
				if start < end && !yield(start, end) {
					return
				}
				start = at
			}
			end = next
		}
		if start < end {
			yield(start, end)
		}
	}
}

// encodeChanges writes the copies that bring the mirrors up to date.
func (r *recorder) encodeChanges(buffer vk.Handle) {
	r.call.Barrier(buffer, earlierWork, transfer.scope(true))
	first := 0
	for i := range r.feeds {
		f := &r.feeds[i]
		if first < f.changes {
			r.call.CopyRegions(buffer, f.staged.storage.buffer, f.mirror.storage.buffer, r.changes[first:f.changes])
		}
		first = f.changes
	}
	r.call.Barrier(buffer, transfer.scope(false), laterWork)
}

func (s *sources) forgetSources() {
	s.feeds, s.mirrored = emptied(s.feeds), s.mirrored[:0]
	s.mirrorsWritten, s.mirrorsSent = false, false
	clear(s.inputs)
}
