package scaling

import (
	"context"
	"errors"
	"fmt"
	"math"
	"unsafe"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/abi"
	"github.com/vkattn/vkattn/internal/kernel"
)

// Where the words of a meta are in device memory.
const (
	wordBytes  = 4
	agreedWord = int(unsafe.Offsetof(abi.ScaleState{}.Agreed)) / wordBytes
	amaxWord   = int(unsafe.Sizeof(abi.ScaleState{})) / wordBytes // the history starts here
)

func encodeState(s State) []byte {
	data := make([]byte, wordBytes*(amaxWord+len(s.Amax)))
	kernel.As[abi.ScaleState](data)[0] = abi.ScaleState{
		Scale: math.Float32bits(s.Scale), Inverse: math.Float32bits(s.Inverse), Counter: s.Counter,
	}
	copy(kernel.As[float32](data)[amaxWord:], s.Amax)
	return data
}

func upload(ctx context.Context, dev *engine.Device, s State) (*engine.Tensor, error) {
	memory, err := dev.NewTensor(engine.F32, amaxWord+len(s.Amax))
	if err != nil {
		return nil, fmt.Errorf("scaling: placing a meta: %w", err)
	}
	if err := memory.Upload(ctx, encodeState(s)); err != nil {
		_ = memory.Close()
		return nil, fmt.Errorf("scaling: placing a meta: %w", err)
	}
	return memory, nil
}

// download overwrites the parts of s that kernels change.
func download(ctx context.Context, memory *engine.Tensor, s *State) error {
	data := make([]byte, memory.Bytes())
	if err := memory.Download(ctx, data); err != nil {
		return fmt.Errorf("scaling: reading a meta: %w", err)
	}
	state := kernel.As[abi.ScaleState](data)[0]
	s.Scale, s.Inverse, s.Counter = math.Float32frombits(state.Scale), math.Float32frombits(state.Inverse), state.Counter
	copy(s.Amax, kernel.As[float32](data)[amaxWord:])
	return nil
}

// RecordEncode records [Meta.Encode] from src, an f32, f16 or bf16 tensor, into
// dst, which has the meta's type and as many elements. They must not overlap.
// ctx only says, now, whether the cast may be in time.
//
// Tensors may have any size and be any view. The cast is fastest when both
// start at the same element count, modulo 8, from the start of their storage.
func (m *Meta) RecordEncode(ctx context.Context, rec *engine.Recording, dst, src *engine.Tensor) {
	if failed(rec, m.checkTensors(rec.Device(), operand{"dst", dst}, operand{"src", src})) {
		return
	}
	g := geometryOf(rec.Device())
	if !inTimeAllowed(ctx) {
		g.cast(rec, m, castMode{Gather: true}, dst, src)
		return
	}
	// Only the device knows whether a longer history is still warming up. If it
	// is, gathering finds the amax that was just measured and changes nothing.
	warmup, mode := m.historyLen(), castMode{Gather: true}
	if m.historyLen() == 1 {
		warmup, mode = alwaysRun, castMode{}
	}
	measured := rec.Scratch(wordBytes)
	rec.Fill(measured, 0)
	g.amax(rec, m, measured, src, warmup)
	update(rec, m, change{operation: abi.InTime, dtype: m.Type(), measured: measured, warmup: warmup})
	g.cast(rec, m, mode, dst, src)
}

// RecordDecode records [Meta.Decode] from src, which has the meta's type, into
// dst, an f32, f16 or bf16 tensor with as many elements. They must not overlap.
func (m *Meta) RecordDecode(rec *engine.Recording, dst, src *engine.Tensor) {
	if !failed(rec, m.checkTensors(rec.Device(), operand{"src", src}, operand{"dst", dst})) {
		geometryOf(rec.Device()).cast(rec, m, castMode{Decoding: true}, dst, src)
	}
}

// RecordObserve records [Meta.Observe] over an f32, f16 or bf16 tensor.
func (m *Meta) RecordObserve(rec *engine.Recording, values *engine.Tensor) {
	if !failed(rec, m.checkPlace(rec.Device())) && !failed(rec, operand{"values", values}.checkPlain(rec.Device())) {
		geometryOf(rec.Device()).amax(rec, m, m.newestAmax(), values, alwaysRun)
	}
}

// RecordReset records [Meta.Reset].
func (m *Meta) RecordReset(rec *engine.Recording) {
	if !failed(rec, m.checkOpen()) {
		m.RecordResetFor(rec, m.Type())
	}
}

// RecordResetFor records [Meta.ResetFor].
func (m *Meta) RecordResetFor(rec *engine.Recording, t engine.DType) {
	if !failed(rec, m.checkPlace(rec.Device())) && !failed(rec, checkType(t)) {
		update(rec, m, change{operation: abi.Reset, dtype: t})
	}
}

// RecordRoll records [Meta.Roll]. In a group, the submission pauses here until
// every member has reached its roll.
func (m *Meta) RecordRoll(rec *engine.Recording) {
	if failed(rec, m.checkPlace(rec.Device())) {
		return
	}
	operation := abi.Roll
	if m.group != nil {
		operation = abi.GroupRoll
		memory, group := m.memory, m.group
		rec.Host(func(ctx context.Context) error { return exchangeAmax(ctx, memory, group) })
	}
	update(rec, m, change{operation: operation, dtype: m.Type()})
}

// RecordCopyFrom records [Meta.CopyFrom] between metas of one device, type,
// margin and history size. It keeps the scale that data was encoded with.
func (m *Meta) RecordCopyFrom(rec *engine.Recording, src *Meta) {
	if failed(rec, m.checkCopy(src)) || failed(rec, m.checkPlace(rec.Device())) || failed(rec, src.checkPlace(rec.Device())) {
		return
	}
	if !m.sameSettings(src) {
		rec.Fail(invalid("a recorded copy cannot turn type %v and margin %d into %v and %d; use CopyFrom",
			m.Type(), m.state.Margin, src.Type(), src.state.Margin))
	} else if m != src {
		rec.Copy(m.memory.Range(), src.memory.Range())
	}
}

// exchangeAmax gives the group the newest amax and stores its answer for the roll.
func exchangeAmax(ctx context.Context, memory *engine.Tensor, group Group) error {
	newest, err := memory.Slice(amaxWord, amaxWord+1)
	if err != nil {
		return err
	}
	answer, err := memory.Slice(agreedWord, agreedWord+1)
	if err != nil {
		return err
	}
	values, err := newest.Floats(ctx)
	if err != nil {
		return err
	}
	if values[0], err = agree(ctx, group, values[0]); err != nil {
		return err
	}
	return answer.SetFloats(ctx, values)
}

func (m *Meta) newestAmax() engine.Range {
	return m.memory.Range().Sub(int64(amaxWord*wordBytes), wordBytes)
}

// failed gives rec the error, if there is one, and reports whether rec has any.
func failed(rec *engine.Recording, err error) bool {
	rec.Fail(err)
	return rec.Err() != nil
}

// operand is a tensor with the name that its caller knows it by.
type operand struct {
	name string
	*engine.Tensor
}

func (o operand) checkDevice(dev *engine.Device) error {
	switch {
	case o.Tensor == nil:
		return invalid("%s is nil", o.name)
	case o.Device() != dev:
		return fmt.Errorf("%w: scaling: %s is not on the recording's device", engine.ErrWrongDevice, o.name)
	}
	return nil
}

// checkPlain requires a tensor of unscaled values.
func (o operand) checkPlain(dev *engine.Device) error {
	if err := o.checkDevice(dev); err != nil {
		return err
	}
	if t := o.Type(); t != engine.F32 && t != engine.F16 && t != engine.BF16 {
		return invalid("%s is %v, want f32, f16 or bf16", o.name, o.Tensor)
	}
	return nil
}

func (m *Meta) checkTensors(dev *engine.Device, scaled, plain operand) error {
	if err := errors.Join(m.checkCast(dev), scaled.checkDevice(dev), plain.checkPlain(dev)); err != nil {
		return err
	}
	switch {
	case scaled.Type() != m.Type():
		return invalid("%s is %v, want the meta's type %v", scaled.name, scaled.Tensor, m.Type())
	case scaled.Len() != plain.Len():
		return invalid("%s is %v and %s is %v, want as many elements in each", scaled.name, scaled.Tensor, plain.name, plain.Tensor)
	case scaled.Range().Overlaps(plain.Range()):
		return invalid("dst and src overlap")
	}
	return nil
}
