// Package safetensors reads and writes safetensors files: an 8-byte header
// length, a JSON header, then each tensor's little-endian, row-major bytes.
//
// Neither direction holds a file in memory. Opening reads the header alone,
// which may be up to 100 MB, and tensors are read on demand.
package safetensors

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
)

var (
	// ErrForeign means the file is something else. The message says what.
	ErrForeign = errors.New("not a safetensors file")
	// ErrTruncated means the file ends before its header says it should.
	ErrTruncated = errors.New("safetensors file is cut short")
	// ErrDamaged means the header breaks the format's rules.
	ErrDamaged = errors.New("safetensors header is damaged")
	// ErrNotFound means the file has no tensor of the name asked for.
	ErrNotFound = errors.New("no such tensor")
	// ErrType means a tensor's values cannot be given as the kind asked for.
	ErrType = errors.New("wrong tensor type")
	// ErrInvalid means the tensors given to Write cannot form a file.
	ErrInvalid = errors.New("cannot write safetensors")
)

// File is an open safetensors file. Goroutines may share it and its tensors.
type File struct {
	tensors  map[string]*Tensor
	metadata map[string]string
	closer   io.Closer
}

// Open reads and checks the header of the file at path. Errors name the path.
func Open(path string) (*File, error) {
	// Opening a pipe would block, so look first.
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", path, errors.Unwrap(err))
	case info.IsDir():
		return nil, fmt.Errorf("%s: %w: it is a folder; name a .safetensors file", path, ErrForeign)
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s: %w: it is a pipe or a device; save the data to a file first", path, ErrForeign)
	}
	source, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, errors.Unwrap(err))
	}
	file, err := Read(source, info.Size())
	if err != nil {
		_ = source.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	file.closer = source
	return file, nil
}

// Read reads and checks the header of a file of size bytes. The tensors keep
// reading from source.
func Read(source io.ReaderAt, size int64) (*File, error) {
	header, err := readHeader(source, size)
	if err != nil {
		return nil, err
	}
	file, err := parseHeader(header)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	if err := file.placeTensors(source, lengthBytes+int64(len(header)), size); err != nil {
		return nil, err
	}
	return file, nil
}

// Names lists the tensors in alphabetical order.
func (f *File) Names() []string { return slices.Sorted(maps.Keys(f.tensors)) }

// Has reports whether the file has a tensor of that name.
func (f *File) Has(name string) bool { return f.tensors[name] != nil }

// Tensor finds a tensor without reading its data.
func (f *File) Tensor(name string) (*Tensor, error) {
	if tensor := f.tensors[name]; tensor != nil {
		return tensor, nil
	}
	const listed = 8
	names := f.Names()
	if len(names) > listed {
		return nil, fmt.Errorf("%w: %q; the file has %q and %d more", ErrNotFound, name, names[:listed], len(names)-listed)
	}
	return nil, fmt.Errorf("%w: %q; the file has %q", ErrNotFound, name, names)
}

// Metadata returns a copy of the header's free-form text entries.
func (f *File) Metadata() map[string]string { return maps.Clone(f.metadata) }

// Close closes the file that Open opened. After Read it does nothing.
func (f *File) Close() error {
	if f.closer == nil {
		return nil
	}
	return f.closer.Close()
}
