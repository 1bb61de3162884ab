//go:build !race

// The race detector makes sync.Pool drop items, so calls into the driver allocate.

package paged_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWarmStepAllocatesNothing(t *testing.T) {
	f := newFixture(t, small(8))
	seq, ids, rec := f.NewSequence(), count(0, 3), f.dev.Record()
	defer func() { require.NoError(t, rec.Close()) }()
	batch := f.begin(ids, seq.IDs(ids))
	k, v := f.dense(0, ids)
	ctx, err := t.Context(), batch.Commit()
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		rec.Reset()
		err = errors.Join(err, seq.Truncate(0), batch.Append(seq.IDs(ids)))
		f.Layer(0).Write(rec, batch, k, v)
		f.Layer(1).Write(rec, batch, k, v)
		err = errors.Join(err, rec.Submit(ctx), batch.Commit())
	}))
	require.NoError(t, err)
}
