package reference

import "slices"

// A Layout is the shape [Batch, Heads, rows, Dim], without its number of rows.
type Layout struct{ Batch, Heads, Dim int }

// SplitQKV turns [Batch, rows, 3*Heads*Dim] into three [Batch, Heads, rows, Dim].
func SplitQKV[T any](l Layout, qkv []T) (q, k, v []T) {
	rows := len(qkv) / (l.Batch * 3 * l.Heads * l.Dim)
	part := func(c int) []T {
		out := make([]T, 0, len(qkv)/3)
		for b := range l.Batch {
			for h := range l.Heads {
				for s := range rows {
					out = append(out, qkv[(((b*rows+s)*3+c)*l.Heads+h)*l.Dim:][:l.Dim]...)
				}
			}
		}
		return out
	}
	return part(0), part(1), part(2)
}

// ConcatHeads returns the rows of past, then those of fresh, for each head.
func ConcatHeads[T any](l Layout, past, fresh []T) []T {
	heads := l.Batch * l.Heads
	p, s := len(past)/heads, len(fresh)/heads
	out := make([]T, 0, len(past)+len(fresh))
	for h := range heads {
		out = append(out, past[h*p:][:p]...)
		out = append(out, fresh[h*s:][:s]...)
	}
	return out
}

// PlaceHeads returns cache with each head's rows from position on replaced by those of fresh.
func PlaceHeads[T any](l Layout, cache, fresh []T, position int) []T {
	heads := l.Batch * l.Heads
	capacity, s := len(cache)/heads, len(fresh)/heads
	out := slices.Clone(cache)
	for h := range heads {
		copy(out[h*capacity+position*l.Dim:], fresh[h*s:][:s])
	}
	return out
}
