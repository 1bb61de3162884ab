package paged_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
)

func TestIDsThatComeLateAreMatched(t *testing.T) {
	f := newFixture(t, small(8))
	seq, unknown := f.sequence(count(0, 3)...), f.NewSequence()
	require.NoError(t, f.begin([]int32{20}, unknown.Tokens(1)).Commit())

	batch := f.begin([]int32{3, 21, 22, 23}, seq.Tokens(1), unknown.Tokens(3))
	require.ErrorIs(t, batch.SetIDs(0, []int32{3, 4}), engine.ErrInvalid)
	require.ErrorIs(t, batch.SetIDs(2, []int32{3}), engine.ErrInvalid)
	require.NoError(t, batch.SetIDs(0, []int32{3}))
	require.NoError(t, batch.SetIDs(1, count(21, 24)))
	require.NoError(t, batch.Commit())
	require.ErrorIs(t, batch.SetIDs(0, []int32{3}), engine.ErrInvalid)

	f.expect(f.Match("", count(0, 4)), count(0, 4)...)
	assert.Zero(t, f.Match("", count(20, 24)).Len(), "an earlier id is still unknown")
}
