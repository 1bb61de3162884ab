package attention

import (
	"cmp"
	"fmt"

	"github.com/vkattn/vkattn/attention/internal/forward"
	"github.com/vkattn/vkattn/attention/internal/headcopy"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kvstore"
)

// SplitQKV records T5's split of qkv, [batch, S, 3*H*D], into q, k and v, each
// [batch, H, S, D]. H and D are read from q.
//
// The tensors have one type, f32, f16 or bf16, and values are copied bit for bit.
// No output may share memory with another tensor. An error fails the recording.
func SplitQKV(rec *engine.Recording, qkv, q, k, v *engine.Tensor) {
	s := qkvSplit{rec.Device(), qkv, q, k, v}
	if err := s.check(q.Dim(2)); err != nil {
		rec.Fail(fmt.Errorf("attention: SplitQKV: %w", err))
		return
	}
	headcopy.Split(rec, qkv, q, k, v, 0)
}

// SplitQKVConcat is [SplitQKV] that puts the new keys and values after those of
// the past. pastK and pastV are [batch, H, P, D], where P may be 0, and k and v
// are [batch, H, P+S, D]. It copies the whole past; [SplitQKVInto] does not.
func SplitQKVConcat(rec *engine.Recording, qkv, pastK, pastV, q, k, v *engine.Tensor) {
	s, past := qkvSplit{rec.Device(), qkv, q, k, v}, pastK.Dim(2)
	if err := cmp.Or(s.checkSource(), s.checkPast("pastK", pastK, past), s.checkPast("pastV", pastV, past), s.check(past+q.Dim(2))); err != nil {
		rec.Fail(fmt.Errorf("attention: SplitQKVConcat: %w", err))
		return
	}
	headcopy.Past(rec, k, pastK)
	headcopy.Past(rec, v, pastV)
	headcopy.Split(rec, qkv, q, k, v, past)
}

// SplitQKVInto is [SplitQKV] that appends in place. k and v are [batch, H,
// capacity, D], and only their S rows from position on are written.
func SplitQKVInto(rec *engine.Recording, qkv, q, k, v *engine.Tensor, position int) {
	s, capacity := qkvSplit{rec.Device(), qkv, q, k, v}, k.Dim(2)
	err := s.check(capacity)
	if err == nil && (position < 0 || position > capacity-q.Dim(2)) {
		err = invalid("%d rows at position %d do not fit k and v, which have rows 0 to %d", q.Dim(2), position, capacity-1)
	}
	if err != nil {
		rec.Fail(fmt.Errorf("attention: SplitQKVInto: %w", err))
		return
	}
	headcopy.Split(rec, qkv, q, k, v, position)
}

// A qkvSplit is the tensors that the three forms of the split share.
type qkvSplit struct {
	dev          *engine.Device
	qkv, q, k, v *engine.Tensor
}

// check checks all four tensors, given the rows that k and v must have.
func (s qkvSplit) check(keyRows int) error {
	if err := cmp.Or(s.checkSource(), s.checkHeads("k", s.k, keyRows), s.checkHeads("v", s.v, keyRows)); err != nil {
		return err
	}
	q, k, v := s.q.Range(), s.k.Range(), s.v.Range()
	if s.overwrites(s.qkv) || q.Overlaps(k) || q.Overlaps(v) || k.Overlaps(v) {
		return invalid("q, k and v must not share memory with each other or with qkv")
	}
	return nil
}

// checkSource checks q, which sets the sizes and the type, and qkv against it.
func (s qkvSplit) checkSource() error {
	if err := cmp.Or(kvstore.CheckFloats(s.dev, "qkv", s.qkv), kvstore.CheckFloats(s.dev, "q", s.q)); err != nil {
		return err
	}
	if s.q.Rank() != 4 {
		return invalid("q is %v, want shape [batch, heads, tokens, dim]", s.q)
	}
	batch, tokens, width := s.q.Dim(0), s.q.Dim(2), 3*s.q.Dim(1)*s.q.Dim(3)
	if s.qkv.Type() != s.q.Type() || !hasShape(s.qkv, batch, tokens, width) {
		return invalid("qkv is %v, want %v[%d %d %d] since q is %v", s.qkv, s.q.Type(), batch, tokens, width, s.q)
	}
	return nil
}

// checkHeads checks that t is like q but for its number of rows.
func (s qkvSplit) checkHeads(name string, t *engine.Tensor, rows int) error {
	if err := kvstore.CheckTensor(s.dev, name, t); err != nil {
		return err
	}
	batch, heads, dim := s.q.Dim(0), s.q.Dim(1), s.q.Dim(3)
	if t.Type() != s.q.Type() || !hasShape(t, batch, heads, rows, dim) {
		return invalid("%s is %v, want %v[%d %d %d %d]", name, t, s.q.Type(), batch, heads, rows, dim)
	}
	return nil
}

func (s qkvSplit) checkPast(name string, t *engine.Tensor, rows int) error {
	if err := s.checkHeads(name, t, rows); err != nil {
		return err
	}
	if s.overwrites(t) {
		return invalid("%s shares memory with q, k or v; SplitQKVInto appends in place", name)
	}
	return nil
}

func (s qkvSplit) overwrites(input *engine.Tensor) bool {
	r := input.Range()
	return r.Overlaps(forward.RangeOf(s.q)) || r.Overlaps(forward.RangeOf(s.k)) || r.Overlaps(forward.RangeOf(s.v))
}
