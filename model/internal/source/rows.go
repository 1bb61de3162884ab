package source

// Rows returns count rows of a matrix, from first on.
func Rows(t Tensor, first, count int) Tensor { return rows{t, first, count} }

type rows struct {
	Tensor
	first, count int
}

func (r rows) Shape() []int { return []int{r.count, r.Tensor.Shape()[1]} }

func (r rows) ReadRows(first int, data []byte) error { return r.Tensor.ReadRows(r.first+first, data) }

func (r rows) Floats() ([]float32, error) {
	values, err := r.Tensor.Floats()
	if err != nil {
		return nil, err
	}
	columns := r.Shape()[1]
	return values[r.first*columns:][:r.count*columns], nil
}
