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
	if err := r.use(src, reading); err != nil {
		r.Fail(fmt.Errorf("source of a copy: %w", err))
	} else if err := r.use(dst, writing); err != nil {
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
		r.Fail(r.use(words, writing))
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
	copy   int // index of the command that fills staged
}

// Download reads src at this point of the recording. dst is filled when a run completes.
func (r *Recording) Download(dst []byte, src Range) {
	if !r.fits("Download", src, len(dst)) || len(dst) == 0 {
		return
	}
	staged := r.reserve(forReadback, src.size)
	if r.Copy(staged, src); r.err == nil {
		r.downloads = append(r.downloads, download{dst, staged, len(r.commands) - 1})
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
