package safetensors

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"unicode/utf8"

	"github.com/vkattn/vkattn/internal/atomicfile"
)

// Entry is a tensor to write. Goroutines may share it if they may share Data.
type Entry struct {
	Name  string
	Type  DType
	Shape []int
	// Data writes exactly the tensor's bytes, in pieces of any size.
	Data func(io.Writer) error
}

// Raw is an entry for bytes that are already in the file's encoding.
func Raw(name string, t DType, data []byte, shape ...int) Entry {
	return Entry{Name: name, Type: t, Shape: shape, Data: func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	}}
}

// Floats is an F32 entry.
func Floats(name string, values []float32, shape ...int) Entry {
	return Entry{Name: name, Type: F32, Shape: shape, Data: encode(values)}
}

// Ints is an I32 entry.
func Ints(name string, values []int32, shape ...int) Entry {
	return Entry{Name: name, Type: I32, Shape: shape, Data: encode(values)}
}

func encode[T float32 | int32](values []T) func(io.Writer) error {
	return func(w io.Writer) error {
		for part := range slices.Chunk(values, chunkBytes/4) {
			if err := binary.Write(w, binary.LittleEndian, part); err != nil {
				return err
			}
		}
		return nil
	}
}

// Save writes a file at path. If it fails, any earlier file stays as it was.
func Save(path string, metadata map[string]string, entries ...Entry) error {
	return atomicfile.Write(path, func(w io.Writer) error { return Write(w, metadata, entries...) })
}

// Write streams a file to w. Metadata may be nil. Wider types are stored
// first, so that every tensor is aligned for readers that map the file.
func Write(w io.Writer, metadata map[string]string, entries ...Entry) error {
	entries = slices.SortedStableFunc(slices.Values(entries), func(a, b Entry) int {
		return cmp.Compare(b.Type.bits(), a.Type.bits())
	})
	header, sizes, err := encodeHeader(metadata, entries)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	if _, err := w.Write(header); err != nil {
		return err
	}
	for i, entry := range entries {
		counter := countingWriter{w: w}
		if err := entry.Data(&counter); err != nil {
			return fmt.Errorf("tensor %q: %w", entry.Name, err)
		}
		if counter.written != sizes[i] {
			return fmt.Errorf("%w: tensor %q: %s%v takes %d bytes, but %d were given",
				ErrInvalid, entry.Name, entry.Type, entry.Shape, sizes[i], counter.written)
		}
	}
	return nil
}

// encodeHeader returns all that precedes the data, and each entry's size.
func encodeHeader(metadata map[string]string, entries []Entry) (header []byte, sizes []int64, err error) {
	object := map[string]any{}
	if len(metadata) > 0 {
		object[metadataKey] = metadata
	}
	var offset int64
	for _, entry := range entries {
		size, err := byteSize(entry.Type, entry.Shape)
		switch {
		case err != nil:
			return nil, nil, fmt.Errorf("tensor %q: %w", entry.Name, err)
		case entry.Name == metadataKey || !utf8.ValidString(entry.Name):
			return nil, nil, fmt.Errorf("a tensor cannot be named %q", entry.Name)
		case object[entry.Name] != nil:
			return nil, nil, fmt.Errorf("two tensors are named %q", entry.Name)
		case entry.Data == nil:
			return nil, nil, fmt.Errorf("tensor %q has no Data", entry.Name)
		}
		shape := append([]int{}, entry.Shape...) // a scalar's must be [], not null
		object[entry.Name] = headerEntry{Type: entry.Type, Shape: shape, Offsets: []int64{offset, offset + size}}
		sizes = append(sizes, size)
		offset += size
	}
	text, err := json.Marshal(object)
	if err != nil {
		return nil, nil, err
	}
	text = append(text, bytes.Repeat([]byte(" "), -len(text)&(lengthBytes-1))...)
	if len(text) > maxHeaderBytes {
		return nil, nil, fmt.Errorf("the header takes %d bytes, and the limit is %d", len(text), maxHeaderBytes)
	}
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...), sizes, nil
}

type countingWriter struct {
	w       io.Writer
	written int64
}

func (c *countingWriter) Write(data []byte) (int, error) {
	n, err := c.w.Write(data)
	c.written += int64(n)
	return n, err
}
