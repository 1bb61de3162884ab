package network

import (
	"cmp"
	"iter"
	"runtime"
	"sync"

	"github.com/vkattn/vkattn/internal/family"
	"github.com/vkattn/vkattn/internal/panics"
	"github.com/vkattn/vkattn/model/internal/source"
)

// A projection is a linear of the diagram, and the number of its rows.
type projection struct {
	family.Linear
	rows int
}

// A fusion stacks the rows of projections that read the same input.
type fusion struct {
	projections []projection
	alternate   bool // they give a row each in turn
}

func (f fusion) rows() (total int) {
	for _, p := range f.projections {
		total += p.rows
	}
	return total
}

// locate returns the projection and the row in it that make a row of the fusion,
// and how many rows follow on from there.
func (f fusion) locate(row int) (index, at, following int) {
	if f.alternate {
		return row % len(f.projections), row / len(f.projections), 1
	}
	for row >= f.projections[index].rows {
		row -= f.projections[index].rows
		index++
	}
	return index, row, f.projections[index].rows - row
}

// A stretch is consecutive rows of one projection.
type stretch struct {
	index, first int // of the projection, and of the row in it
	data         []byte
}

// stretches cuts data, which holds the fusion's rows from row on.
func (f fusion) stretches(row, rowBytes int, data []byte) iter.Seq[stretch] {
	return func(yield func(stretch) bool) {
		for len(data) > 0 {
			index, at, following := f.locate(row)
			rows := min(following, len(data)/rowBytes)
			if !yield(stretch{index, at, data[:rows*rowBytes]}) {
				return
			}
			row, data = row+rows, data[rows*rowBytes:]
		}
	}
}

// read fills data with the fusion's rows from row on. The cores share them out, since
// a source may have to quantize them.
func (f fusion) read(stored []source.Tensor, row, rowBytes int, data []byte) error {
	const leastShare = 64 << 10
	rows := len(data) / rowBytes
	errs := make([]error, min(runtime.GOMAXPROCS(0), len(data)/leastShare+1))
	var readers sync.WaitGroup
	for i := range errs {
		start, end := i*rows/len(errs), (i+1)*rows/len(errs)
		readers.Go(func() {
			panicked := panics.Catch(func() {
				for s := range f.stretches(row+start, rowBytes, data[start*rowBytes:end*rowBytes]) {
					errs[i] = cmp.Or(errs[i], stored[s.index].ReadRows(s.first, s.data))
				}
			})
			errs[i] = cmp.Or(panicked, errs[i])
		})
	}
	readers.Wait()
	return cmp.Or(errs...)
}
