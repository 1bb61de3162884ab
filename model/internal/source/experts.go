package source

import (
	"slices"
	"sync"
)

// A view is a matrix whose rows are found in other tensors.
type view struct {
	Tensor        // gives the codec
	rows, columns int
	// locate returns where a row is, and how many follow on from there.
	locate func(row int) (t Tensor, at, following int)
}

func (v view) Shape() []int { return []int{v.rows, v.columns} }

func (v view) ReadRows(first int, data []byte) error {
	rowBytes := int(v.Codec().Bytes(v.columns))
	for len(data) > 0 {
		t, at, following := v.locate(first)
		size := min(following*rowBytes, len(data))
		if err := t.ReadRows(at, data[:size]); err != nil {
			return err
		}
		first, data = first+following, data[size:]
	}
	return nil
}

func (v view) Floats() ([]float32, error) { return widened(v) }

// widened is [Tensor.Floats] by way of its rows.
func widened(t Tensor) ([]float32, error) {
	values := make([]float32, rowsOf(t)*columnsOf(t))
	data := make([]byte, t.Codec().Bytes(len(values)))
	err := t.ReadRows(0, data)
	t.Codec().Definition().Weights.Widen(values, data)
	return values, err
}

// A tensor of any rank has rows along its last axis.
func columnsOf(t Tensor) int { return t.Shape()[len(t.Shape())-1] }

func rowsOf(t Tensor) int {
	rows := 1
	for _, size := range t.Shape()[:len(t.Shape())-1] {
		rows *= size
	}
	return rows
}

// Join returns the rows of tensors that have one shape and one codec, as a matrix.
func Join(tensors ...Tensor) Tensor {
	each := rowsOf(tensors[0])
	return view{tensors[0], each * len(tensors), columnsOf(tensors[0]), func(row int) (Tensor, int, int) {
		return tensors[row/each], row % each, each - row%each
	}}
}

// Unzip parts a tensor whose rows belong to two matrices in turn, that many at a time.
func Unzip(t Tensor, run int) (first, second Tensor) {
	half := func(side int) Tensor {
		return view{t, rowsOf(t) / 2, columnsOf(t), func(row int) (Tensor, int, int) {
			return t, (row/run*2+side)*run + row%run, run - row%run
		}}
	}
	return half(0), half(1)
}

// Transpose swaps the last two of a tensor's three axes. Its codec is one of floats.
func Transpose(t Tensor) Tensor {
	shape := slices.Clone(t.Shape())
	shape[1], shape[2] = shape[2], shape[1]
	return &transposed{Tensor: t, shape: shape}
}

// transposed keeps a few matrices, since its rows are read nearly in order.
type transposed struct {
	Tensor
	shape []int
	kept  [2]keptMatrix
}

type keptMatrix struct {
	sync.Mutex
	index int
	data  []byte // nil before the first
}

func (t *transposed) Shape() []int               { return t.shape }
func (t *transposed) Floats() ([]float32, error) { return widened(t) }

func (t *transposed) ReadRows(first int, data []byte) error {
	rows, rowBytes := t.shape[1], int(t.Codec().Bytes(t.shape[2]))
	for len(data) > 0 {
		n, err := t.copyOut(data, first/rows, first%rows*rowBytes)
		if err != nil {
			return err
		}
		first, data = first+n/rowBytes, data[n:]
	}
	return nil
}

// copyOut copies as much as it can of one matrix, from an offset on.
func (t *transposed) copyOut(data []byte, index, offset int) (n int, err error) {
	kept := &t.kept[index%len(t.kept)]
	kept.Lock()
	defer kept.Unlock()
	if kept.data == nil || kept.index != index {
		kept.index = index
		kept.data, err = t.matrix(index)
	}
	if err != nil {
		return 0, err
	}
	return copy(data, kept.data[offset:]), nil
}

func (t *transposed) matrix(index int) ([]byte, error) {
	const band = 32 // stored rows, which stay in the processor's cache while their columns are read
	rows, columns, size := t.shape[1], t.shape[2], int(t.Codec().Bytes(1))
	stored, turned := make([]byte, band*rows*size), make([]byte, rows*columns*size)
	for first := 0; first < columns; first += band {
		count := min(band, columns-first)
		if err := t.Tensor.ReadRows(index*columns+first, stored[:count*rows*size]); err != nil {
			return nil, err
		}
		for row := range rows {
			to := turned[(row*columns+first)*size:]
			for i := range count {
				copy(to[i*size:][:size], stored[(i*rows+row)*size:])
			}
		}
	}
	return turned, nil
}
