package attention

import (
	"cmp"
	"fmt"

	"github.com/vkattn/vkattn/attention/internal/forward"
	"github.com/vkattn/vkattn/attention/internal/merge"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kvstore"
)

// A State is attention over some of the keys, as Forward leaves it in Args.Out
// and Args.LSE. It is plain data.
type State struct {
	// Out is f32, f16 or bf16. Its shape is that of LSE, then the head size; the
	// last two dimensions may be merged.
	Out *engine.Tensor
	// LSE is f32: each row's natural log-sum-exp. Minus infinity marks a row that
	// saw no key, whose part of Out may hold anything.
	LSE *engine.Tensor
}

// Merge records dst = attention over the keys of a and b together, which must be
// disjoint. A row that is empty in both gets zeros and minus infinity. Sinks
// count as keys, so give them to one of the two calls only.
//
// The three Outs may differ in type. dst may be a or b, and dst.LSE may be nil.
// An error fails the recording.
func Merge(rec *engine.Recording, dst, a, b State) {
	if rec.Err() != nil {
		return
	}
	dim, err := checkMerge(rec.Device(), dst, a, b)
	if err == nil && a.LSE.Len() > 0 {
		err = merge.Record(rec, merge.State(dst), merge.State(a), merge.State(b), dim)
	}
	if err != nil {
		rec.Fail(fmt.Errorf("attention: Merge: %w", err))
	}
}

// checkMerge returns the head size.
func checkMerge(dev *engine.Device, dst, a, b State) (dim int, err error) {
	if err := cmp.Or(kvstore.CheckFloats(dev, "a.Out", a.Out), kvstore.CheckTensor(dev, "a.LSE", a.LSE)); err != nil {
		return 0, err
	}
	if a.LSE.Type() != engine.F32 || a.LSE.Rank() == 0 {
		return 0, invalid("a.LSE is %v, want f32[tokens heads]", a.LSE)
	}
	if dim = a.Out.Dim(a.Out.Rank() - 1); a.Out.Rank() == a.LSE.Rank() {
		dim /= max(a.LSE.Dim(a.LSE.Rank()-1), 1)
	}
	if err := cmp.Or(
		checkMergeOut(dev, "a.Out", a.Out, a.LSE, dim), checkMergeOut(dev, "b.Out", b.Out, a.LSE, dim),
		checkMergeOut(dev, "dst.Out", dst.Out, a.LSE, dim), checkMergeLSE(dev, "b.LSE", b.LSE, a.LSE),
	); err != nil {
		return 0, err
	}
	if dst.LSE != nil {
		if err := checkMergeLSE(dev, "dst.LSE", dst.LSE, a.LSE); err != nil {
			return 0, err
		}
	}
	if a.LSE.Len() == 0 {
		return dim, nil
	}
	return dim, cmp.Or(kvstore.CheckSize("the head size", dim, kvstore.MaxDim), checkMergeMemory(dst, a, b))
}

// sameAxes reports whether the first n axes of t and like have the same sizes.
func sameAxes(t, like *engine.Tensor, n int) bool {
	for axis := range n {
		if t.Dim(axis) != like.Dim(axis) {
			return false
		}
	}
	return true
}

func checkMergeOut(dev *engine.Device, name string, out, lse *engine.Tensor, dim int) error {
	if err := kvstore.CheckFloats(dev, name, out); err != nil {
		return err
	}
	rank := lse.Rank()
	apart := out.Rank() == rank+1 && sameAxes(out, lse, rank) && out.Dim(rank) == dim
	merged := out.Rank() == rank && sameAxes(out, lse, rank-1) && out.Dim(rank-1) == lse.Dim(rank-1)*dim
	if !apart && !merged {
		return invalid("%s is %v, want shape %v since a.LSE is %v", name, out, append(lse.Shape(), dim), lse)
	}
	return nil
}

func checkMergeLSE(dev *engine.Device, name string, lse, like *engine.Tensor) error {
	if err := kvstore.CheckTensor(dev, name, lse); err != nil {
		return err
	}
	if lse.Type() != engine.F32 || lse.Rank() != like.Rank() || !sameAxes(lse, like, like.Rank()) {
		return invalid("%s is %v, want %v like a.LSE", name, lse, like)
	}
	return nil
}

// checkMergeMemory lets each of dst's tensors be exactly that of a or of b, and
// overlap nothing else.
func checkMergeMemory(dst, a, b State) error {
	out, lse := dst.Out.Range(), forward.RangeOf(dst.LSE)
	clash := out.Overlaps(lse) || out.Overlaps(a.Out.Range()) && out.Overlaps(b.Out.Range())
	for _, s := range [...]State{a, b} {
		clash = clash || out.Overlaps(s.LSE.Range()) || lse.Overlaps(s.Out.Range()) ||
			out.Overlaps(s.Out.Range()) && (out != s.Out.Range() || dst.Out.Type() != s.Out.Type()) ||
			lse.Overlaps(s.LSE.Range()) && lse != s.LSE.Range()
	}
	if clash {
		return invalid("dst may be a or b, but must not share memory with them otherwise")
	}
	return nil
}
