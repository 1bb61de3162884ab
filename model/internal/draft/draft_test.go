package draft_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/vkattn/vkattn/model/internal/draft"
)

func propose(size int, text ...int32) draft.Tree {
	var n draft.NGrams
	n.Append(text...)
	return n.Propose(size)
}

func TestNGramsGuess(t *testing.T) {
	assert.Zero(t, propose(4, 1, 2, 3, 4, 2, 3), "two tokens are no repeat")
	assert.Equal(t, []int32{3, 4, 5, 6}, propose(4, 1, 2, 3, 4, 5, 6, 7, 1, 2, 3).Tokens)
	assert.Equal(t, []int32{1, 2, 1, 2, 1, 2, 1, 2}, propose(8, 1, 2, 1, 2, 1).Tokens, "a loop goes on")
	assert.Equal(t, []int32{6, 7, 8, 4}, propose(4, 1, 2, 3, 4, 5, 6, 7, 8, 4, 5, 6, 9, 1, 2, 3, 4, 5, 6).Tokens, "the longest match wins")

	tree := propose(4, 1, 2, 3, 4, 5, 1, 2, 3, 6, 7, 1, 2, 3)
	assert.Equal(t, draft.Tree{Tokens: []int32{3, 6, 7, 4}, Parents: []int{-1, 0, 1, 0}}, tree)
	assert.True(t, tree.Branches())
}

func TestEveryNodeIsFoundByItsGuesses(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.SliceOfN(rapid.Int32Range(0, 2), 0, 200).Draw(t, "text")
		size := rapid.SampledFrom([]int{2, 4, 8, draft.Largest}).Draw(t, "size")
		repeats := false
		for end := 3; end < len(text); end++ {
			repeats = repeats || slices.Equal(text[end-3:end], text[len(text)-3:])
		}
		tree := propose(size, text...)
		if !repeats {
			require.Zero(t, tree)
			return
		}
		require.Len(t, tree.Tokens, size)
		for node := range tree.Tokens {
			at := 0
			for _, token := range tree.Guessed(node) {
				at = tree.Child(at, token)
			}
			require.Equal(t, node, at)
		}
	})
}

func TestPaceGrowsWithSuccessAndRestsAfterFailure(t *testing.T) {
	var p draft.Pace
	var sizes []int
	for range 4 {
		sizes = append(sizes, p.Size(0))
		p.Note(0, p.Size(0)-1, true)
	}
	assert.Equal(t, []int{4, 8, 16, 16}, sizes)

	var tries []int
	for length := range 200 {
		if p.Size(length) > 0 {
			tries = append(tries, length)
			p.Note(length+1, 0, false)
		}
	}
	assert.Equal(t, []int{0, 1, 2, 7, 16, 33, 66, 131, 196}, tries)
}
