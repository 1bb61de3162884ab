package engine

import (
	"encoding/binary"
	"fmt"
	"math/bits"

	"github.com/vkattn/vkattn/internal/profile"
)

// Copy copies between ranges of one size that do not overlap. They may have any alignment.
func (r *Recording) Copy(dst, src Range) {
	if !r.open() {
		return
	}
	if err := r.use(src, false); err != nil {
		r.Fail(fmt.Errorf("source of a copy: %w", err))
	} else if err := r.use(dst, true); err != nil {
		r.Fail(fmt.Errorf("destination of a copy: %w", err))
	} else if dst.size != src.size {
		r.Fail(fmt.Errorf("%w: copy of %d bytes into %d", ErrInvalid, src.size, dst.size))
	} else if dst.Overlaps(src) {
		r.Fail(fmt.Errorf("%w: the source and destination of a copy overlap", ErrInvalid))
	} else if dst.size > 0 {
		r.add(command{op: opCopy, dst: dst.span(), src: src.span()}, profile.WorkPerByte*dst.size)
	}
}

// Fill repeats the four bytes of word, low byte first, over dst, which may have any alignment.
func (r *Recording) Fill(dst Range, word uint32) {
	if !r.open() || !r.usable("Fill", dst) {
		return
	}
	// Vulkan fills only whole words, so ragged ends are uploaded.
	head := min(-dst.start()&3, dst.size)
	body := (dst.size - head) &^ 3
	var pattern [4]byte
	binary.LittleEndian.PutUint32(pattern[:], word)
	r.Upload(dst.Sub(0, head), pattern[:head])

	word = bits.RotateLeft32(word, -8*int(head))
	if words := dst.Sub(head, body); body > 0 {
		r.Fail(r.use(words, true))
		r.add(command{op: opFill, dst: words.span(), word: word}, profile.WorkPerByte*body)
	}
	binary.LittleEndian.PutUint32(pattern[:], word)
	tail := dst.size - head - body
	r.Upload(dst.Sub(head+body, tail), pattern[:tail])
}

func (r *Recording) usable(method string, memory Range) bool {
	err := memory.usableOn(r.dev)
	if err != nil {
		r.Fail(fmt.Errorf("%s: %w", method, err))
	}
	return err == nil
}

// fits reports whether the recording is open and memory has exactly size bytes.
func (r *Recording) fits(method string, memory Range, size int) bool {
	if !r.open() || !r.usable(method, memory) {
		return false
	}
	if int64(size) != memory.size {
		r.Fail(fmt.Errorf("%w: %s of %d bytes with a range of %d", ErrInvalid, method, size, memory.size))
	}
	return r.err == nil
}

// Upload writes data, as it is now, to dst. The recording holds a copy in staging memory, so
// use [Tensor.Upload] for large data.
func (r *Recording) Upload(dst Range, data []byte) {
	if !r.fits("Upload", dst, len(data)) || len(data) == 0 {
		return
	}
	staged := r.reserve(forUpload, dst.size)
	if r.err != nil {
		return
	}
	if r.err = r.dev.enter(); r.err != nil {
		return
	}
	copy(staged.mapped(), data)
	r.dev.leave()
	r.Copy(dst, staged)
}

type download struct {
	dst    []byte
	staged Range
}

// Download reads src at this point of the recording. dst is filled when a run completes.
func (r *Recording) Download(dst []byte, src Range) {
	if !r.fits("Download", src, len(dst)) || len(dst) == 0 {
		return
	}
	staged := r.reserve(forReadback, src.size)
	if r.Copy(staged, src); r.err == nil {
		r.downloads = append(r.downloads, download{dst, staged})
		r.lastSubmission().downloads = len(r.downloads)
	}
}

// Source is host data that may change between the runs of a recording. Its methods are
// called by the goroutine that uses the recording.
type Source interface {
	// Size returns the number of bytes. It is called while recording.
	Size() int
	// Fill writes them to dst, which is 16-byte aligned and may be slow to read. It is called at
	// every run before anything is queued, and its error fails that run only.
	Fill(dst []byte) error
}

type feed struct {
	source Source
	staged Range
}

// Input returns device memory, owned as by Scratch, that holds the bytes of src at each
// run. Calls with an equal src share one range and one upload.
func (r *Recording) Input(src Source) Range {
	if !r.open() {
		return Range{}
	}
	if src == nil || !isKey(src) {
		r.Fail(fmt.Errorf("%w: Input needs a comparable source, such as a pointer, and got %T", ErrInvalid, src))
		return Range{}
	}
	if memory, ok := r.inputs[src]; ok {
		return memory
	}
	memory := r.Scratch(int64(src.Size()))
	if r.err != nil {
		return Range{}
	}
	r.inputs[src] = memory
	if memory.storage.mapped() != nil { // no other run uses it, so the host writes in place
		r.Fail(r.use(memory.Sub(0, 0), false))
		r.feeds = append(r.feeds, feed{src, memory})
	} else {
		r.stage(memory, src)
	}
	return memory
}

// Feed writes the bytes that src has at each run to dst, at this point of the recording.
func (r *Recording) Feed(dst Range, src Source) {
	if src == nil {
		r.Fail(fmt.Errorf("%w: Feed got a nil source", ErrInvalid))
	} else if r.fits("Feed", dst, src.Size()) {
		r.stage(dst, src)
	}
}

func (r *Recording) stage(dst Range, src Source) {
	staged := r.reserve(forUpload, dst.size)
	if r.Copy(dst, staged); r.err == nil {
		r.feeds = append(r.feeds, feed{src, staged})
	}
}

// Scratch returns device memory with undefined contents, which the recording owns until Reset
// or Close. It is aligned for binding and padded to 16 bytes.
func (r *Recording) Scratch(bytes int64) Range {
	if !r.open() {
		return Range{}
	}
	before := r.arenas[forShaders].used
	memory := r.reserve(forShaders, bytes)
	r.dev.live.Add(r.arenas[forShaders].used - before)
	return memory
}

// reserve takes memory from an arena, or fails the recording.
func (r *Recording) reserve(p purpose, size int64) Range {
	if size < 0 {
		r.Fail(fmt.Errorf("%w: a recording cannot own %d bytes", ErrInvalid, size))
		return Range{}
	}
	if limit := r.dev.info.Limits.AllocationBytes; size > limit {
		r.Fail(fmt.Errorf("%w: a recording needs %d bytes in one allocation and AllocationBytes is %d", ErrLimit, size, limit))
		return Range{}
	}
	if err := r.dev.enter(); err != nil {
		r.Fail(err)
		return Range{}
	}
	defer r.dev.leave()
	memory, err := r.arenas[p].take(r.dev, p, size)
	r.Fail(err)
	return memory
}
