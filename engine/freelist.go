package engine

import (
	"cmp"
	"slices"
)

// extent is the bytes from offset up to offset+size.
type extent struct{ offset, size int64 }

// freeList holds the unused extents of a block, sorted, with no two adjacent.
type freeList []extent

// take removes size bytes from the first extent that has them.
func (f *freeList) take(size int64) (offset int64, ok bool) {
	for i, e := range *f {
		switch {
		case e.size > size:
			(*f)[i] = extent{e.offset + size, e.size - size}
			return e.offset, true
		case e.size == size:
			*f = slices.Delete(*f, i, i+1)
			return e.offset, true
		}
	}
	return 0, false
}

// give returns an extent that take removed.
func (f *freeList) give(e extent) {
	list := *f
	to, _ := slices.BinarySearchFunc(list, e.offset, func(x extent, offset int64) int { return cmp.Compare(x.offset, offset) })
	from := to
	if to < len(list) && e.offset+e.size == list[to].offset {
		e.size += list[to].size
		to++
	}
	if from > 0 && list[from-1].offset+list[from-1].size == e.offset {
		from--
		e = extent{list[from].offset, list[from].size + e.size}
	}
	*f = slices.Replace(list, from, to, e)
}

// roundUp rounds n up to a multiple of a power of two.
func roundUp(n, multiple int64) int64 { return (n + multiple - 1) &^ (multiple - 1) }
