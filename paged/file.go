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
// followed by a checksum. docs/formats.md gives the layout.
const (
	fileMagic     = "VKATTNKV"
	newestVersion = 3
)

// counts ends the header of every version.
type counts struct{ Length, IDs, Namespace uint32 }

// sizesV2 starts the header of version 2. Version 3 adds the count of recurrent layers.
type sizesV2 struct {
	Layers, Identity, Turns uint32
	Offset                  int64
}

// fileHeader is what the header of any version says.
type fileHeader struct {
	counts
	model  fileModel
	turns  uint32
	offset int64
}

// fileTurn is a blocks.Turn.
type fileTurn struct {
	Position uint32
	By       int64
}

// fileIndex is all that a file says besides its records.
type fileIndex struct {
	length    int
	firsts    []int  // per layer, the position of the first record
	scales    Scales // one for each layer and head, if static
	namespace string
	ids       []int32
	history   blocks.History // its originals come after the records
}

// firstTurn returns the index of the first turned token that a layer has a record of.
func (x *fileIndex) firstTurn(layer int) int { return x.history.TurnsBefore(x.firsts[layer]) }

// recordsBytes returns the size of the records, the originals and the state that x describes.
func (c *Cache) recordsBytes(x *fileIndex) (bytes int64) {
	for _, layer := range c.storing {
		records := x.length - x.firsts[layer] + len(x.history.Turns) - x.firstTurn(layer)
		bytes += int64(records) * int64(c.recordBytes(layer))
	}
	if x.length > 0 {
		bytes += c.config.stateBytes()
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

// header writes the oldest version that can say everything, so that older releases read it.
func (w *fileWriter) header(model fileModel, x *fileIndex) {
	n := counts{uint32(x.length), uint32(len(x.ids)), uint32(len(x.namespace))}
	sizes := sizesV2{uint32(len(model.layers)), uint32(len(model.identity)), uint32(len(x.history.Turns)), x.history.Offset}
	shape, complete := model.shapeV1()
	if complete && sizes.Turns == 0 && sizes.Offset == 0 {
		w.values([]byte(fileMagic), uint32(1), shape, n)
		w.seal()
		return
	}
	if len(model.states) == 0 {
		w.values([]byte(fileMagic), uint32(2), sizes, n)
	} else {
		w.values([]byte(fileMagic), uint32(3), sizes, uint32(len(model.states)), n)
	}
	w.seal()
	w.values(model.layers, model.states, []byte(model.identity))
	w.seal()
}

func (w *fileWriter) index(model fileModel, x *fileIndex) {
	w.header(model, x)
	firsts := make([]uint32, len(x.firsts))
	for layer, first := range x.firsts {
		firsts[layer] = uint32(first)
	}
	turns := make([]fileTurn, len(x.history.Turns))
	for i, turn := range x.history.Turns {
		turns[i] = fileTurn{uint32(turn.Position), turn.By}
	}
	w.values(firsts, x.scales.Keys, x.scales.Values, []byte(x.namespace), x.ids, turns)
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

func (r *fileReader) headerV1() (h fileHeader) {
	var shape shapeV1
	r.values("header", &shape, &h.counts)
	r.seal("header")
	if shape.Layers > maxLayers {
		r.fail(ErrDamaged, "it claims %d layers", shape.Layers)
		return h
	}
	h.model.layers = slices.Repeat([]fileLayer{shape.layer()}, int(shape.Layers))
	return h
}

// laterHeader reads that of version 2 or 3.
func (r *fileReader) laterHeader(version uint32) (h fileHeader) {
	var sizes sizesV2
	var recurrent uint32
	r.values("header", &sizes)
	if version >= 3 {
		r.values("header", &recurrent)
	}
	r.values("header", &h.counts)
	r.seal("header")
	if max(sizes.Layers, recurrent) > maxLayers || sizes.Identity > maxIdentityBytes {
		r.fail(ErrDamaged, "it claims %d layers and an identity of %d bytes", max(sizes.Layers, recurrent), sizes.Identity)
	}
	h.turns, h.offset = sizes.Turns, sizes.Offset
	h.model.layers = readList[fileLayer](r, sizes.Layers)
	h.model.states = readList[uint32](r, recurrent)
	h.model.identity = string(readList[byte](r, sizes.Identity))
	r.seal("layers")
	return h
}

func (r *fileReader) header(want fileModel) (h fileHeader) {
	if version := r.version(); version == 1 {
		h = r.headerV1()
	} else {
		h = r.laterHeader(version)
	}
	switch difference := h.model.difference(want); {
	case difference != "":
		r.fail(ErrMismatch, "%s", difference)
	case h.Length > blocks.MaxTokens || h.IDs > h.Length:
		r.fail(ErrDamaged, "it claims %d tokens and %d ids", h.Length, h.IDs)
	}
	return h
}

// history checks that turns are in order within the sequence, and that no token with an id has moved.
func (r *fileReader) history(h fileHeader, turns []fileTurn) blocks.History {
	history, next := blocks.History{Offset: h.offset}, h.IDs
	if h.offset < 0 || h.offset > 0 && (h.IDs > 0 || h.Length == 0) {
		r.fail(ErrDamaged, "it claims an offset of %d with %d tokens and %d ids", h.offset, h.Length, h.IDs)
	}
	for _, turn := range turns {
		if turn.Position < next || turn.Position >= h.Length {
			r.fail(ErrDamaged, "it claims a turned key at position %d, want %d to %d", turn.Position, next, int(h.Length)-1)
		}
		history.Turns, next = append(history.Turns, blocks.Turn{Position: int(turn.Position), By: turn.By}), turn.Position+1
	}
	return history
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
	turns := readList[fileTurn](r, h.turns)
	r.seal("index")
	x.history = r.history(h, turns)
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
