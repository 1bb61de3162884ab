package safetensors

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"unicode/utf8"
)

const (
	lengthBytes    = 8
	maxHeaderBytes = 100_000_000 // the format's own limit
	metadataKey    = "__metadata__"
)

// headerEntry describes a tensor. Offsets count from the end of the header.
type headerEntry struct {
	Type    DType   `json:"dtype"`
	Shape   []int   `json:"shape"`
	Offsets []int64 `json:"data_offsets"`
}

// readHeader returns the JSON text, or says what the file is instead.
func readHeader(source io.ReaderAt, size int64) ([]byte, error) {
	if size <= 0 {
		return nil, fmt.Errorf("%w: it is empty", ErrTruncated)
	}
	start := make([]byte, min(size, sniffBytes))
	if err := readAt(source, start, 0); err != nil {
		return nil, err
	}
	// A header length can look like another format's signature (640 begins as a
	// pickle does), so signatures are only consulted once this test has failed.
	if !startsLikeSafetensors(start) {
		if kind := foreignKind(start); kind != "" {
			return nil, fmt.Errorf("%w: it is %s", ErrForeign, kind)
		}
		if size <= lengthBytes {
			return nil, fmt.Errorf("%w: it has only %d bytes", ErrTruncated, size)
		}
		return nil, fmt.Errorf("%w: it starts with the bytes % x, not a length of at most %d and a JSON header",
			ErrForeign, start[:lengthBytes+1], maxHeaderBytes)
	}
	length := int64(binary.LittleEndian.Uint32(start))
	if length > size-lengthBytes {
		return nil, truncated("header", size-lengthBytes, length)
	}
	header := make([]byte, length)
	return header, readAt(source, header, lengthBytes)
}

func startsLikeSafetensors(start []byte) bool {
	return len(start) > lengthBytes && binary.LittleEndian.Uint64(start) <= maxHeaderBytes &&
		bytes.HasPrefix(bytes.TrimLeft(start[lengthBytes:], " \t\r\n"), []byte("{"))
}

func truncated(part string, held, needed int64) error {
	return fmt.Errorf("%w: it holds %d of %d bytes of %s; copy or download it again", ErrTruncated, held, needed, part)
}

// readAt fills data. It reports an early end as ErrTruncated.
func readAt(source io.ReaderAt, data []byte, offset int64) error {
	if len(data) == 0 {
		return nil
	}
	n, err := source.ReadAt(data, offset)
	switch {
	case n == len(data):
		return nil
	case errors.Is(err, io.EOF):
		return fmt.Errorf("%w: it ended while being read", ErrTruncated)
	}
	return err
}

// parseHeader walks the object key by key, since decoding it into a map would
// hide a repeated name.
func parseHeader(header []byte) (*File, error) {
	if !utf8.Valid(header) {
		return nil, errors.New("it is not UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(header))
	if _, err := decoder.Token(); err != nil {
		return nil, notJSON(err)
	}
	file := &File{tensors: map[string]*Tensor{}}
	for decoder.More() {
		key, err := decoder.Token()
		if err != nil {
			return nil, notJSON(err)
		}
		name, _ := key.(string)
		if err := file.parseEntry(decoder, name); err != nil {
			return nil, fmt.Errorf("entry %.200q: %w", name, err)
		}
	}
	if _, err := decoder.Token(); err != nil {
		return nil, notJSON(err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("something follows its JSON object")
	}
	return file, nil
}

func notJSON(err error) error { return fmt.Errorf("it is not valid JSON: %w", err) }

func (f *File) parseEntry(decoder *json.Decoder, name string) error {
	if name == metadataKey {
		return decoder.Decode(&f.metadata)
	}
	if f.Has(name) {
		return errors.New("the name appears twice")
	}
	var entry headerEntry
	if err := decoder.Decode(&entry); err != nil {
		return err
	}
	if entry.Shape == nil || len(entry.Offsets) != 2 {
		return errors.New("it needs a shape and two data_offsets")
	}
	size, err := byteSize(entry.Type, entry.Shape)
	if err != nil {
		return err
	}
	begin, end := entry.Offsets[0], entry.Offsets[1]
	if begin < 0 || end < begin || end-begin != size {
		return fmt.Errorf("%s%v takes %d bytes, but its data_offsets are %v", entry.Type, entry.Shape, size, entry.Offsets)
	}
	f.tensors[name] = &Tensor{name: name, dtype: entry.Type, shape: entry.Shape, offset: begin, size: size}
	return nil
}

// placeTensors checks that the tensors tile the bytes from start to size
// exactly, and points them there.
func (f *File) placeTensors(source io.ReaderAt, start, size int64) error {
	inOrder := slices.SortedFunc(maps.Values(f.tensors), func(a, b *Tensor) int {
		return cmp.Or(cmp.Compare(a.offset, b.offset), cmp.Compare(a.size, b.size), cmp.Compare(a.name, b.name))
	})
	var end int64
	for _, tensor := range inOrder {
		if tensor.offset != end {
			return fmt.Errorf("%w: tensor %.200q starts at data offset %d, but the one before it ends at %d",
				ErrDamaged, tensor.name, tensor.offset, end)
		}
		end += tensor.size
		tensor.source, tensor.offset = source, start+tensor.offset
	}
	switch held := size - start; {
	case end > held:
		return truncated("tensor data", held, end)
	case end < held:
		return fmt.Errorf("%w: %d bytes follow the last tensor", ErrDamaged, held-end)
	}
	return nil
}
