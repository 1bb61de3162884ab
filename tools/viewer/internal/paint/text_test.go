package paint

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestWrapKeepsEveryLetterWithinTheWidth(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.SliceOf(rapid.SampledFrom([]rune("abcé  \n"))).Draw(t, "text")
		columns := rapid.IntRange(1, 9).Draw(t, "columns")
		var shown string
		for _, line := range wrap(text, columns) {
			require.LessOrEqual(t, line.to-line.from, columns)
			shown += string(text[line.from:line.to])
		}
		require.NotContains(t, shown, "\n")
		require.Equal(t, strings.Join(strings.Fields(string(text)), ""), strings.ReplaceAll(shown, " ", ""))
	})
}
