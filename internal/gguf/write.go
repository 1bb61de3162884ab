package gguf

import (
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"

	"github.com/vkattn/vkattn/internal/codec"
)

// An Entry is a tensor to be written.
type Entry struct {
	Name  string
	Codec codec.Codec
	Shape []int // slowest dimension first
	// Data writes exactly the tensor's bytes.
	Data func(io.Writer) error
}

func (e Entry) bytes() int64 { return e.Codec.Bytes((&Tensor{Shape: e.Shape}).Len()) }

// Write writes a single file, with the tensors in the order given.
func Write(w io.Writer, m Metadata, entries ...Entry) error {
	alignment, err := m.alignment()
	if err != nil {
		return err
	}
	head, err := encodeHeader(m, entries, alignment)
	if err != nil {
		return err
	}
	_, err = w.Write(append(head, padding(int64(len(head)), alignment)...))
	for _, e := range entries {
		if err == nil {
			err = e.Data(w)
		}
		if err == nil {
			_, err = w.Write(padding(e.bytes(), alignment))
		}
	}
	return err
}

func padding(size, alignment int64) []byte { return make([]byte, padded(size, alignment)-size) }

func encodeHeader(m Metadata, entries []Entry, alignment int64) ([]byte, error) {
	head := appendAll([]byte(magic), uint32(version), uint64(len(entries)), uint64(len(m)))
	for _, key := range slices.Sorted(maps.Keys(m)) {
		v := reflect.ValueOf(m[key])
		head = appendAll(head, key)
		item := v.Type()
		if v.Kind() == reflect.Slice {
			head, item = appendAll(head, arrayKind), item.Elem()
		}
		kind, known := kindOf(item)
		if !known {
			return nil, fmt.Errorf("%s is a %T, which cannot be written", key, m[key])
		}
		head = appendAll(head, kind)
		if v.Kind() == reflect.Slice {
			head = appendAll(head, uint64(v.Len()))
		}
		head = appendAll(head, m[key])
	}

	offset := int64(0)
	for _, e := range entries {
		head = appendAll(head, e.Name, uint32(len(e.Shape)))
		for _, size := range slices.Backward(e.Shape) {
			head = appendAll(head, uint64(size))
		}
		t, known := typeOf(e.Codec)
		if !known {
			return nil, fmt.Errorf("tensor %s is %v, which cannot be written", e.Name, e.Codec)
		}
		head = appendAll(head, t, offset)
		offset += padded(e.bytes(), alignment)
	}
	return head, nil
}

// appendAll encodes strings, numbers, and the items of their slices.
func appendAll(data []byte, values ...any) []byte {
	for _, value := range values {
		switch value := value.(type) {
		case string:
			data = append(appendAll(data, uint64(len(value))), value...)
		case []string:
			for _, text := range value {
				data = appendAll(data, text)
			}
		default:
			data, _ = binary.Append(data, binary.LittleEndian, value) // its size is fixed
		}
	}
	return data
}

func kindOf(t reflect.Type) (valueKind, bool) {
	for kind, number := range numberKinds {
		if number.goKind == t.Kind() {
			return kind, true
		}
	}
	return textKind, t.Kind() == reflect.String
}

func typeOf(c codec.Codec) (Type, bool) {
	for t := range typeNames {
		if c != 0 && t.codec() == c {
			return t, true
		}
	}
	return 0, false
}
