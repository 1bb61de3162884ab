package source

import "github.com/vkattn/vkattn/internal/family"

// Rows returns the count rows that have a place in a matrix.
func Rows(t Tensor, place family.Place, count int) Tensor { return rows{t, place, count} }

type rows struct {
	Tensor
	place family.Place
	count int
}

func (r rows) Shape() []int { return []int{r.count, r.Tensor.Shape()[1]} }

func (r rows) ReadRows(first int, data []byte) error {
	rowBytes := int(r.Codec().Bytes(r.Shape()[1]))
	for len(data) > 0 {
		together := len(data) / rowBytes
		if r.place.Run != 0 {
			together = min(together, r.place.Run-first%r.place.Run)
		}
		if err := r.Tensor.ReadRows(r.place.Row(first), data[:together*rowBytes]); err != nil {
			return err
		}
		first, data = first+together, data[together*rowBytes:]
	}
	return nil
}

func (r rows) Floats() (values []float32, err error) {
	all, err := r.Tensor.Floats()
	if err != nil {
		return nil, err
	}
	columns := r.Shape()[1]
	for row := range r.count {
		values = append(values, all[r.place.Row(row)*columns:][:columns]...)
	}
	return values, nil
}
