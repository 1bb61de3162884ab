// Package gguf reads and writes GGUF files, single or split: a header of metadata and
// tensor descriptions, and then the tensors. It knows no model and no device.
package gguf

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Extension ends the name of a GGUF file.
const Extension = ".gguf"

// A File is an open model, with the tensors of all its parts. Goroutines may share it.
type File struct {
	Path     string // of the first part
	Metadata Metadata

	tensors map[string]*Tensor
	parts   []io.Closer
}

// Is reports whether path is meant for [Open]: by its name or, since some programs
// name a file by its hash, by its first bytes.
func Is(path string) bool {
	info, err := os.Stat(path)
	if err == nil && !info.Mode().IsRegular() {
		return false
	}
	if strings.EqualFold(filepath.Ext(path), Extension) {
		return true
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }() // it was only read
	start := make([]byte, len(magic))
	_, err = io.ReadFull(file, start)
	return err == nil && string(start) == magic
}

// FolderHint returns words to add to the error about a folder that was named in place of a
// GGUF file within it, or else nothing.
func FolderHint(dir string) string {
	entries, _ := os.ReadDir(dir) // the hint is optional
	for _, entry := range entries {
		if path := filepath.Join(dir, entry.Name()); strings.EqualFold(filepath.Ext(path), Extension) {
			return "; for a GGUF model name the file, as in " + path
		}
	}
	return ""
}

// Open reads the header of a file, or of every part of a split file given any of them, and
// checks that the tensors lie within. An error names the file. It matches
// [errors.ErrUnsupported] if the file is sound but of a kind that is not read.
func Open(path string) (*File, error) {
	f := &File{Path: path, tensors: map[string]*Tensor{}}
	if err := f.openParts(); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (f *File) openParts() error {
	named, err := f.openPart(f.Path)
	if err != nil {
		return err
	}
	count, _ := named.metadata.Int("split.count")
	if count <= 1 {
		f.Metadata = named.metadata
		return f.add(f.Path, named)
	}
	paths := Parts(f.Path)
	if int64(len(paths)) != count {
		return fmt.Errorf("%s is one of %d parts, whose names must end as in -00001-of-%05d%s", f.Path, count, count, Extension)
	}

	for i, path := range paths {
		part, err := f.openPart(path)
		if errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("part %d of %d is missing: %w", i+1, count, err)
		}
		if err != nil {
			return err
		}
		number, numbered := part.metadata.Int("split.no")
		ownCount, _ := part.metadata.Int("split.count")
		if !numbered || number != int64(i) || ownCount != count {
			return fmt.Errorf("%s is not part %d of %d, by its split.no and split.count", path, i+1, count)
		}
		if i == 0 {
			f.Path, f.Metadata = path, part.metadata
		}
		if err := f.add(path, part); err != nil {
			return err
		}
	}
	want, given := f.Metadata.Int("split.tensors.count")
	if given && want != int64(len(f.tensors)) {
		return fmt.Errorf("%s: the parts have %d tensors, and split.tensors.count is %d: are they of one model?", f.Path, len(f.tensors), want)
	}
	return nil
}

func (f *File) openPart(path string) (*header, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() { // opening a pipe would wait for a writer
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	f.parts = append(f.parts, file)
	h, err := readHeader(file, info.Size())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return h, nil
}

func (f *File) add(path string, part *header) error {
	for _, t := range part.tensors {
		if f.tensors[t.Name] != nil {
			return fmt.Errorf("%s: there are two tensors named %.80q", path, t.Name)
		}
		f.tensors[t.Name] = t
	}
	return nil
}

var partEnding = regexp.MustCompile(`^(.*)-\d{5}-of-(\d{5})((?i)\.gguf)$`)

// Parts returns the names of all the parts of a split file, given one of them, or else only the name itself.
func Parts(name string) []string {
	match := partEnding.FindStringSubmatch(name)
	if match == nil || match[2] == "00000" {
		return []string{name}
	}
	count, _ := strconv.Atoi(match[2]) // five digits
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprintf("%s-%05d-of-%s%s", match[1], i+1, match[2], match[3])
	}
	return names
}

// Names lists the tensors in order.
func (f *File) Names() []string { return slices.Sorted(maps.Keys(f.tensors)) }

// Tensor returns the tensor of that name, or nil.
func (f *File) Tensor(name string) *Tensor { return f.tensors[name] }

// Close closes every part. The metadata stays usable.
func (f *File) Close() (err error) {
	for _, part := range f.parts {
		err = errors.Join(err, part.Close())
	}
	f.parts = nil
	return err
}

// unsupportedError matches [errors.ErrUnsupported] without repeating its words.
type unsupportedError string

func (e unsupportedError) Error() string { return string(e) }
func (unsupportedError) Unwrap() error   { return errors.ErrUnsupported }

func unsupported(format string, args ...any) error {
	return unsupportedError(fmt.Sprintf(format, args...))
}
