package paged_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/paged"
)

func TestBlocksAndTablesShowWhoHoldsWhat(t *testing.T) {
	f := newFixture(t, small(3))
	cache, a := f.Cache, f.sequence(1, 2, 3, 4, 5)
	b, err := a.Fork()
	require.NoError(t, err)
	require.NoError(t, b.Truncate(4))

	assert.Equal(t, []paged.Block{{Holders: 2}, {Holders: 1}, {}}, cache.Blocks(1))
	_, table := a.Table(1)
	assert.Equal(t, []int32{0, 1}, table)
	table[0] = 2
	_, table = a.Table(1)
	assert.Equal(t, []int32{0, 1}, table, "the caller gets a copy")

	require.NoError(t, a.Free())
	require.NoError(t, b.Free())
	assert.Equal(t, []paged.Block{{Cached: true}, {}, {}}, cache.Blocks(0))
	for _, layer := range []int{-1, 0, 2} {
		_, table = a.Table(layer)
		assert.Empty(t, table)
	}
	assert.Nil(t, cache.Blocks(2))
}
