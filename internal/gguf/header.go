package gguf

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"slices"
	"strings"
)

const (
	magic            = "GGUF"
	version          = 3 // version 2 has the same layout
	defaultAlignment = 32
)

// Limits far above any model's, so that a damaged count costs little even in a large file.
const (
	maxHeaderBytes = 64 << 20
	maxKeys        = 1 << 16
	maxTensors     = 1 << 17
	maxItems       = 1 << 22 // of all arrays together
	maxNesting     = 4
	maxDimensions  = 4
	maxElements    = 1 << 48
)

// The least that an entry of each kind takes in a header.
const (
	leastText   = 8
	leastArray  = 4 + 8
	leastKey    = leastText + 4 + 1
	leastTensor = leastText + 4 + 4 + 8
)

// A header is the start of one part.
type header struct {
	metadata Metadata
	tensors  []*Tensor
}

// A parser reads a header. Its first error sticks, and later reads give zeros.
type parser struct {
	in       *bufio.Reader
	at, size int64
	items    uint64
	place    string // what is being read, for messages
	err      error
}

func readHeader(file io.ReaderAt, size int64) (*header, error) {
	p := &parser{in: bufio.NewReaderSize(io.NewSectionReader(file, 0, size), 1<<16), size: size, place: "the header"}
	if err := p.opening(); err != nil {
		return nil, err
	}
	tensors := p.count("tensors", leastTensor, maxTensors)
	keys := p.count("keys", leastKey, maxKeys)

	h := &header{metadata: Metadata{}}
	for i := 0; i < keys && p.err == nil; i++ {
		p.place = fmt.Sprintf("key %d", i+1)
		key := p.text()
		p.place = fmt.Sprintf("%.80q", key)
		if h.metadata[key] != nil {
			p.fail("the key is there twice")
		}
		h.metadata[key] = p.value(scalar[valueKind](p), 0)
	}
	for i := 0; i < tensors && p.err == nil; i++ {
		p.place = fmt.Sprintf("tensor %d", i+1)
		h.tensors = append(h.tensors, p.tensor())
	}
	if p.err != nil {
		return nil, p.err
	}

	alignment, err := h.metadata.alignment()
	if err != nil {
		return nil, err
	}
	for _, t := range h.tensors {
		if err := t.locate(file, size, padded(p.at, alignment), alignment); err != nil {
			return nil, err
		}
	}
	if err := checkApart(h.tensors); err != nil {
		return nil, err
	}
	return h, nil
}

// checkApart refuses tensors that share bytes, by which a small file could claim any amount of memory.
func checkApart(tensors []*Tensor) error {
	filled := slices.DeleteFunc(slices.Clone(tensors), func(t *Tensor) bool { return t.data.Size() == 0 })
	slices.SortStableFunc(filled, func(a, b *Tensor) int { return cmp.Compare(a.offset, b.offset) })
	for i := 1; i < len(filled); i++ {
		before, t := filled[i-1], filled[i]
		if before.offset+uint64(before.data.Size()) > t.offset {
			return fmt.Errorf("tensors %.80q and %.80q overlap: the file is damaged", before.Name, t.Name)
		}
	}
	return nil
}

func padded(size, alignment int64) int64 { return (size + alignment - 1) / alignment * alignment }

// opening reads the magic and the version, and names what else the file may be.
func (p *parser) opening() error {
	peeked, _ := p.in.Peek(32) // a shorter file fails below
	start := string(peeked)
	switch {
	case start == "":
		return errors.New("the file is empty; download it again")
	case strings.HasPrefix(start, "version https://git-lfs"):
		return errors.New(`it is a Git LFS pointer; run "git lfs pull" in its folder`)
	case slices.Contains([]string{"lmgg", "fmgg", "tjgg"}, start[:min(4, len(start))]):
		return unsupported("it has the format GGML, which came before GGUF; get a newer file of the model")
	case !strings.HasPrefix(start, magic):
		return fmt.Errorf("it is not a GGUF file: it starts with %.16q", start)
	}
	p.bytes(len(magic))
	switch v := scalar[uint32](p); {
	case p.err != nil || v == 2 || v == version:
		return p.err
	case v != 0 && bits.ReverseBytes32(v) <= version:
		return unsupported("it is big-endian; get the little-endian file of the model")
	default:
		return unsupported("it is GGUF version %d, want 2 or 3; get another file of the model, or convert it again", v)
	}
}

func (p *parser) fail(format string, args ...any) {
	if p.err == nil {
		p.err = fmt.Errorf("in %s, %w", p.place, fmt.Errorf(format, args...))
	}
}

// count reads how many things follow, and checks that there is room for them.
func (p *parser) count(things string, leastBytes int, most uint64) int {
	n := scalar[uint64](p)
	switch {
	case n > uint64((p.size-p.at)/int64(leastBytes)):
		p.fail("%d %s reach beyond the file's %d bytes: it is cut short or damaged", n, things, p.size)
	case n > most || n > uint64((maxHeaderBytes-p.at)/int64(leastBytes)):
		p.fail("%d %s are more than a header may have: the file is damaged", n, things)
	default:
		return int(n)
	}
	return 0
}

// bytes returns the next n bytes. Only [parser.count] may give a large n.
func (p *parser) bytes(n int) []byte {
	data := make([]byte, n)
	if p.at+int64(n) > maxHeaderBytes {
		p.fail("the header grows beyond %d MiB: the file is damaged", maxHeaderBytes>>20)
	}
	if p.err != nil {
		return data
	}
	_, err := io.ReadFull(p.in, data)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		p.fail("the file ends after %d bytes: it is cut short", p.size)
	} else if err != nil {
		p.fail("%w", err)
	}
	if err != nil {
		return make([]byte, n)
	}
	p.at += int64(n)
	return data
}

func (p *parser) text() string { return string(p.bytes(p.count("bytes of text", 1, maxHeaderBytes))) }

func scalar[T any](p *parser) (value T) {
	_, _ = binary.Decode(p.bytes(binary.Size(value)), binary.LittleEndian, &value) // the size is its own
	return value
}

func (p *parser) itemCount(leastBytes int) int {
	n := p.count("items", leastBytes, maxItems-p.items)
	p.items += uint64(n)
	return n
}

// numbers reads one T, or the rest of an array of them.
func numbers[T any](p *parser, array bool) any {
	if !array {
		return scalar[T](p)
	}
	size := binary.Size(*new(T))
	values := make([]T, p.itemCount(size))
	_, _ = binary.Decode(p.bytes(size*len(values)), binary.LittleEndian, values) // the size is their own
	return values
}

// items reads the rest of an array whose items differ in size. It grows only as they prove sound.
func items[T any](p *parser, leastBytes int, item func() T) []T {
	values := []T{}
	for n := p.itemCount(leastBytes); n > 0 && p.err == nil; n-- {
		values = append(values, item())
	}
	return values
}

func (p *parser) value(kind valueKind, depth int) any {
	array := kind == arrayKind
	if array {
		kind = scalar[valueKind](p)
	}
	switch {
	case kind == arrayKind && depth == maxNesting:
		p.fail("arrays lie more than %d deep: the file is damaged", maxNesting)
	case kind == arrayKind:
		return items(p, leastArray, func() any { return p.value(arrayKind, depth+1) })
	case kind == textKind && array:
		return items(p, leastText, p.text)
	case kind == textKind:
		return p.text()
	case numberKinds[kind].read != nil:
		return numberKinds[kind].read(p, array)
	default:
		p.fail("a value has the unknown type %d: the file is damaged", kind)
	}
	return nil
}

func (p *parser) tensor() *Tensor {
	t := &Tensor{Name: p.text()}
	p.place = fmt.Sprintf("tensor %.80q", t.Name)
	rank := scalar[uint32](p)
	if rank > maxDimensions {
		p.fail("there are %d dimensions, want at most %d: the file is damaged", rank, maxDimensions)
		return t
	}
	elements := uint64(1)
	for range rank {
		n := scalar[uint64](p)
		if n > maxElements/elements {
			p.fail("a dimension of %d reaches beyond any file: it is damaged", n)
			return t
		}
		elements *= max(n, 1)
		t.Shape = append(t.Shape, int(n))
	}
	slices.Reverse(t.Shape)
	t.Type = scalar[Type](p)
	t.offset = scalar[uint64](p)
	return t
}
