package paged

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/blocks"
	"github.com/vkattn/vkattn/internal/kvstore"
)

// A saved sequence is a header, an index and the records of every layer, each
// followed by a checksum. docs/cache.md gives the layout.
const (
	fileMagic   = "VKATTNKV"
	fileVersion = 1
)

// fileModel is what must be equal in the cache that saves and the one that restores.
type fileModel struct {
	Codec, Scales, Layers, Heads, KeyDim, ValueDim uint32
}

func (c *Cache) fileModel() fileModel {
	f := c.format
	return fileModel{uint32(f.Codec), uint32(f.Scales), uint32(c.config.Layers), uint32(f.Heads), uint32(f.KeyDim), uint32(f.ValueDim)}
}

func (m fileModel) String() string {
	scales := map[kvstore.ScaleMode]string{kvstore.DynamicScales: " with dynamic scales", kvstore.StaticScales: " with static scales"}
	return fmt.Sprintf("%d layers of %d KV heads, head sizes %d and %d, in %v%s",
		m.Layers, m.Heads, m.KeyDim, m.ValueDim, engine.DType(m.Codec), scales[kvstore.ScaleMode(m.Scales)])
}

// fileHeader follows the magic and the version.
type fileHeader struct {
	Model                  fileModel
	Length, IDs, Namespace uint32
}

// fileIndex is all that a file says besides its records.
type fileIndex struct {
	length    int
	firsts    []int  // per layer, the position of the first record
	scales    Scales // one for each layer and head, if static
	namespace string
	ids       []int32
}

func (x *fileIndex) records() int64 {
	var n int64
	for _, first := range x.firsts {
		n += int64(x.length - first)
	}
	return n
}

// checksum is the CRC-32C of every byte of a file so far, earlier checksums excepted.
type checksum uint32

func (c *checksum) add(data []byte) {
	*c = checksum(crc32.Update(uint32(*c), crc32.MakeTable(crc32.Castagnoli), data))
}

// fileWriter keeps the first error, and writes nothing after it.
type fileWriter struct {
	w   io.Writer
	sum checksum
	err error
}

func (w *fileWriter) bytes(data []byte) {
	if w.err == nil {
		w.sum.add(data)
		_, w.err = w.w.Write(data)
	}
}

func (w *fileWriter) values(values ...any) {
	var data []byte
	for _, v := range values {
		if w.err == nil {
			data, w.err = binary.Append(data, binary.LittleEndian, v)
		}
	}
	w.bytes(data)
}

func (w *fileWriter) seal() {
	sum := w.sum
	w.values(uint32(sum))
	w.sum = sum
}

func (w *fileWriter) index(model fileModel, x *fileIndex) {
	w.values([]byte(fileMagic), uint32(fileVersion), fileHeader{model, uint32(x.length), uint32(len(x.ids)), uint32(len(x.namespace))})
	w.seal()
	firsts := make([]uint32, len(x.firsts))
	for layer, first := range x.firsts {
		firsts[layer] = uint32(first)
	}
	w.values(firsts, x.scales.Keys, x.scales.Values, []byte(x.namespace), x.ids)
	w.seal()
}

// fileReader keeps the first error, and reads nothing after it. It never reads
// past the end of the saved sequence.
type fileReader struct {
	r   io.Reader
	sum checksum
	err error
}

func (r *fileReader) fail(kind error, format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf("%w: %s", kind, fmt.Sprintf(format, args...))
	}
}

func (r *fileReader) bytes(part string, dst []byte) {
	if r.err != nil {
		return
	}
	switch _, err := io.ReadFull(r.r, dst); {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		r.fail(ErrDamaged, "it is cut short in its %s", part)
	case err != nil:
		r.err = fmt.Errorf("vkattn: reading a saved sequence: %w", err)
	}
	r.sum.add(dst)
}

func (r *fileReader) values(part string, values ...any) {
	for _, v := range values {
		data := make([]byte, binary.Size(v))
		if r.bytes(part, data); r.err == nil {
			_, r.err = binary.Decode(data, binary.LittleEndian, v)
		}
	}
}

// readList reads n values. Memory grows with the bytes that really come, whatever n claims.
func readList[T byte | int32](r *fileReader, n uint32) []T {
	var list []T
	for n > 0 && r.err == nil {
		chunk := make([]T, min(n, 1<<16))
		r.values("index", chunk)
		list, n = append(list, chunk...), n-uint32(len(chunk))
	}
	return list
}

func (r *fileReader) seal(part string) {
	var stored uint32
	sum := r.sum
	if r.values(part, &stored); stored != uint32(sum) {
		r.fail(ErrDamaged, "the checksum of its %s is wrong", part)
	}
	r.sum = sum
}

// end requires that nothing follows.
func (r *fileReader) end() {
	if n, _ := io.ReadFull(r.r, make([]byte, 1)); n > 0 {
		r.fail(ErrDamaged, "there are more bytes after its end")
	}
}

func (r *fileReader) header(want fileModel) fileHeader {
	magic := make([]byte, len(fileMagic))
	if r.bytes("header", magic); !bytes.Equal(magic, []byte(fileMagic)) {
		r.fail(ErrDamaged, "it starts with %q instead of %q, so it is some other kind of file", magic, fileMagic)
	}
	var version uint32
	if r.values("header", &version); version != fileVersion {
		r.fail(ErrVersion, "it has version %d, and this release of vkattn reads version %d", version, fileVersion)
	}
	var h fileHeader
	r.values("header", &h)
	r.seal("header")
	switch {
	case h.Model != want:
		r.fail(ErrMismatch, "it has %v; the cache has %v", h.Model, want)
	case h.Length > blocks.MaxTokens || h.IDs > h.Length:
		r.fail(ErrDamaged, "it claims %d tokens and %d ids", h.Length, h.IDs)
	}
	return h
}

// index reads up to the records. The result is nil on error.
func (r *fileReader) index(want fileModel) *fileIndex {
	h := r.header(want)
	if r.err != nil {
		return nil
	}
	x, firsts := &fileIndex{length: int(h.Length)}, make([]uint32, want.Layers)
	r.values("index", firsts)
	if kvstore.ScaleMode(want.Scales) == kvstore.StaticScales {
		x.scales = Scales{make([]float32, want.Layers*want.Heads), make([]float32, want.Layers*want.Heads)}
		r.values("index", x.scales.Keys, x.scales.Values)
	}
	x.namespace, x.ids = string(readList[byte](r, h.Namespace)), readList[int32](r, h.IDs)
	r.seal("index")
	if last := slices.Max(firsts); last > h.Length {
		r.fail(ErrDamaged, "a layer starts at position %d of %d", last, h.Length)
	}
	if r.err != nil {
		return nil
	}
	for _, first := range firsts {
		x.firsts = append(x.firsts, int(first))
	}
	return x
}
