package kvstore

import (
	"context"
	"errors"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
)

// Download returns the plain keys and values that some slots hold. It waits for the
// device, and is meant for checks.
func (s *Store) Download(ctx context.Context, slots []int32) (keys, values []float32, err error) {
	if len(slots) == 0 {
		return nil, nil, nil
	}
	rec, f := s.dev.Record(), s.format
	list, listed := rec.Scratch(slotBytes*int64(len(slots))), make([]byte, slotBytes*len(slots))
	copy(kernel.As[int32](listed), slots)
	rec.Upload(list, listed)
	rows := func(dim int) (Rows, []byte) {
		host := make([]byte, 4*len(slots)*f.Heads*dim)
		return Rows{Range: rec.Scratch(int64(len(host))), Type: engine.F32, Stride: f.Heads * dim, Dim: dim}, host
	}
	k, keyBytes := rows(f.KeyDim)
	v, valueBytes := rows(f.ValueDim)
	s.Gather(rec, list, k, v)
	rec.Download(keyBytes, k.Range)
	rec.Download(valueBytes, v.Range)
	return kernel.As[float32](keyBytes), kernel.As[float32](valueBytes), errors.Join(rec.Submit(ctx), rec.Close())
}
