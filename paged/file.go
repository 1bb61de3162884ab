package paged

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"github.com/vkattn/vkattn/internal/blocks"
)

// A saved sequence is a header, an index and the records of every layer, each
// followed by a checksum. docs/cache.md gives the layout.
const (
	fileMagic     = "VKATTNKV"
	newestVersion = 2
)

// counts ends the header of every version.
type counts struct{ Length, IDs, Namespace uint32 }

// shapeV2 starts the header of version 2, and sizes the description that follows the header.
type shapeV2 struct{ Layers, Identity uint32 }

// fileIndex is all that a file says besides its records.
type fileIndex struct {
	length    int
	firsts    []int  // per layer, the position of the first record
	scales    Scales // one for each layer and head, if static
	namespace string
	ids       []int32
}

// recordsBytes returns the size of the records that x describes.
func (c *Cache) recordsBytes(x *fileIndex) (bytes int64) {
	for _, layer := range c.storing {
		bytes += int64(x.length-x.firsts[layer]) * int64(c.recordBytes(layer))
	}
	return bytes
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

// header writes version 1, which older releases read, if that can say everything.
func (w *fileWriter) header(model fileModel, x *fileIndex) {
	n := counts{uint32(x.length), uint32(len(x.ids)), uint32(len(x.namespace))}
	if shape, complete := model.shapeV1(); complete {
		w.values([]byte(fileMagic), uint32(1), shape, n)
		w.seal()
		return
	}
	w.values([]byte(fileMagic), uint32(2), shapeV2{uint32(len(model.layers)), uint32(len(model.identity))}, n)
	w.seal()
	w.values(model.layers, []byte(model.identity))
	w.seal()
}

func (w *fileWriter) index(model fileModel, x *fileIndex) {
	w.header(model, x)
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
func readList[T any](r *fileReader, n uint32) []T {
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

func (r *fileReader) version() (version uint32) {
	magic := make([]byte, len(fileMagic))
	if r.bytes("header", magic); !bytes.Equal(magic, []byte(fileMagic)) {
		r.fail(ErrDamaged, "it starts with %q instead of %q, so it is some other kind of file", magic, fileMagic)
	}
	if r.values("header", &version); version < 1 || version > newestVersion {
		r.fail(ErrVersion, "it has version %d, and this release of vkattn reads versions 1 to %d", version, newestVersion)
	}
	return version
}

func (r *fileReader) headerV1() (model fileModel, n counts) {
	var shape shapeV1
	r.values("header", &shape, &n)
	r.seal("header")
	if shape.Layers > maxLayers {
		r.fail(ErrDamaged, "it claims %d layers", shape.Layers)
		return model, n
	}
	return fileModel{layers: slices.Repeat([]fileLayer{shape.layer()}, int(shape.Layers))}, n
}

func (r *fileReader) headerV2() (model fileModel, n counts) {
	var shape shapeV2
	r.values("header", &shape, &n)
	r.seal("header")
	if shape.Layers > maxLayers || shape.Identity > maxIdentityBytes {
		r.fail(ErrDamaged, "it claims %d layers and an identity of %d bytes", shape.Layers, shape.Identity)
	}
	model.layers = readList[fileLayer](r, shape.Layers)
	model.identity = string(readList[byte](r, shape.Identity))
	r.seal("layers")
	return model, n
}

func (r *fileReader) header(want fileModel) counts {
	read := r.headerV2
	if r.version() == 1 {
		read = r.headerV1
	}
	model, n := read()
	switch difference := model.difference(want); {
	case difference != "":
		r.fail(ErrMismatch, "%s", difference)
	case n.Length > blocks.MaxTokens || n.IDs > n.Length:
		r.fail(ErrDamaged, "it claims %d tokens and %d ids", n.Length, n.IDs)
	}
	return n
}

// index reads up to the records. The result is nil on error.
func (r *fileReader) index(want fileModel) *fileIndex {
	h := r.header(want)
	if r.err != nil {
		return nil
	}
	x, firsts := &fileIndex{length: int(h.Length)}, make([]uint32, len(want.layers))
	r.values("index", firsts)
	if n := want.staticScales(); n > 0 {
		x.scales = Scales{make([]float32, n), make([]float32, n)}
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
