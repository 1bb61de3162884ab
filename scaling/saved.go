package scaling

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"strings"

	"github.com/vkattn/vkattn/engine"
)

var (
	// ErrDamaged means that data is not a saved meta, or has been cut or changed.
	ErrDamaged = errors.New("scaling: not an intact saved meta")
	// ErrVersion means a meta was saved in a form that this release cannot read.
	ErrVersion = errors.New("scaling: unknown version of the saved meta")
)

const (
	savedMagic   = "VKATMETA"
	savedVersion = 1
)

// A saved meta is savedMagic, a 32-bit version, a savedHeader, the history as
// f32 values, and the IEEE CRC-32 of all those. Numbers are little-endian.
type savedHeader struct {
	Type           [7]byte // its name, padded with zeros
	Locked         uint8
	Margin         int32
	Scale, Inverse float32
	Counter        uint32
	Window         uint32
}

// Save writes the meta's [State] and lock in a versioned form with a checksum.
// Its place and group are not saved.
func (m *Meta) Save(ctx context.Context, w io.Writer) error {
	state, err := m.State(ctx)
	if err != nil {
		return err
	}
	header := savedHeader{
		Margin: int32(state.Margin), Scale: state.Scale, Inverse: state.Inverse,
		Counter: state.Counter, Window: uint32(len(state.Amax)),
	}
	copy(header.Type[:], state.Type.String())
	if m.locked {
		header.Locked = 1
	}
	data := []byte(savedMagic)
	for _, part := range []any{uint32(savedVersion), header, state.Amax} {
		if data, err = binary.Append(data, binary.LittleEndian, part); err != nil {
			return err
		}
	}
	if _, err := w.Write(binary.LittleEndian.AppendUint32(data, crc32.ChecksumIEEE(data))); err != nil {
		return fmt.Errorf("scaling: saving a meta: %w", err)
	}
	return nil
}

// Load reads what [Meta.Save] wrote and returns a meta on the host, in the
// given group or nil. It reads no further, so metas can follow each other in
// one file; at its very end the error also matches [io.EOF].
func Load(r io.Reader, group Group) (*Meta, error) {
	checksum := crc32.NewIEEE()
	summed := io.TeeReader(r, checksum)
	if err := readVersion(summed); err != nil {
		return nil, err
	}
	var header savedHeader
	if err := readPart(summed, "header", &header); err != nil {
		return nil, err
	}
	if header.Window < 1 || header.Window > MaxWindow {
		return nil, fmt.Errorf("%w: its window is %d, want 1 to %d", ErrDamaged, header.Window, MaxWindow)
	}
	amax := make([]float32, header.Window)
	if err := readPart(summed, "window", amax); err != nil {
		return nil, err
	}
	var savedSum uint32
	if err := readPart(r, "checksum", &savedSum); err != nil {
		return nil, err
	}
	if savedSum != checksum.Sum32() {
		return nil, fmt.Errorf("%w: its checksum does not match its contents", ErrDamaged)
	}
	state, err := header.state(amax)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return &Meta{state: state, group: group, locked: header.Locked != 0}, nil
}

func readVersion(r io.Reader) error {
	var magic [len(savedMagic)]byte
	n, err := io.ReadFull(r, magic[:])
	switch {
	case errors.Is(err, io.EOF):
		return fmt.Errorf("%w: there is no data (%w)", ErrDamaged, io.EOF)
	case !strings.HasPrefix(savedMagic, string(magic[:n])):
		return fmt.Errorf("%w: it starts with %q, not %q", ErrDamaged, magic[:n], savedMagic)
	case err != nil:
		return readError("signature", err)
	}
	var version uint32
	if err := readPart(r, "version", &version); err != nil {
		return err
	}
	if version != savedVersion {
		return fmt.Errorf("%w: it is version %d, and this release reads version %d", ErrVersion, version, savedVersion)
	}
	return nil
}

func readPart(r io.Reader, name string, into any) error {
	if err := binary.Read(r, binary.LittleEndian, into); err != nil {
		return readError(name, err)
	}
	return nil
}

func readError(part string, err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%w: it is cut short in its %s", ErrDamaged, part)
	}
	return fmt.Errorf("scaling: loading a meta: %w", err)
}

func (h savedHeader) state(amax []float32) (State, error) {
	t, err := engine.ParseDType(strings.TrimRight(string(h.Type[:]), "\x00"))
	if err != nil {
		return State{}, err
	}
	state := State{Type: t, Margin: int(h.Margin), Scale: h.Scale, Inverse: h.Inverse, Amax: amax, Counter: h.Counter}
	return state, state.check()
}
