package profile

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// holding returns what 32 lanes hold of a 16 x 16 matrix, where place gives each one's rows and columns.
func holding(place func(lane int) (rows, columns []int)) Holding {
	h := make(Holding, 32)
	for lane := range h {
		rows, columns := place(lane)
		for i, row := range rows {
			h[lane] = append(h[lane], 16*row+columns[i])
		}
	}
	return h
}

func TestFragments(t *testing.T) {
	shape := Matrix{16, 16, 16}
	// NVIDIA documents these for two of its 16 x 8 x 16 instructions.
	left := holding(func(lane int) ([]int, []int) {
		g, c := lane/4, lane%4*2
		return []int{g, g, g + 8, g + 8, g, g, g + 8, g + 8}, []int{c, c + 1, c, c + 1, c + 8, c + 9, c + 8, c + 9}
	})
	right := holding(func(lane int) ([]int, []int) {
		g, k := lane/4, lane%4*2
		return []int{k, k + 1, k + 8, k + 9, k, k + 1, k + 8, k + 9}, []int{g, g, g, g, g + 8, g + 8, g + 8, g + 8}
	})
	assert.Equal(t, Named("rtx4090").Matrices.Fragments, FragmentsOf(shape, left, right, left))
	assert.True(t, FragmentsOf(shape, left, right, left).Known())

	// On RDNA 3, a lane holds every other row of one column of a sum.
	byColumn := holding(func(lane int) (rows, columns []int) {
		for i := range 8 {
			rows, columns = append(rows, 2*i+lane/16), append(columns, lane%16)
		}
		return rows, columns
	})
	assert.False(t, FragmentsOf(shape, left, right, byColumn).Known(), "a sum could not become an operand")
	assert.False(t, FragmentsOf(shape, left, left, left).Known())
	assert.False(t, FragmentsOf(shape, left, make(Holding, 32), left).Known())
	assert.False(t, FragmentsOf(Matrix{16, 16, 8}, left, right, left).Known())
}
