package main

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBuildsTakeTurnsAndKeepTheirLeastTimes(t *testing.T) {
	var order string
	times := []float64{9, 8, 5, 2, 3, 6}
	r := row{measure: func(_ context.Context, b build) (float64, error) {
		order += b.name
		return times[len(order)-1], nil
	}}
	require.NoError(t, r.takeTurns(t.Context(), [2]build{{name: "a"}, {name: "b"}}, 3))
	assert.Equal(t, "abbaab", order)
	assert.Equal(t, [2]float64{2, 5}, r.leastMS)
}

func TestRatiosAreOfTheWorkingTreeToTheCommit(t *testing.T) {
	var text strings.Builder
	require.NoError(t, writeRatios(&text, "v1", []row{{name: "slower", leastMS: [2]float64{1, 8}}, {name: "faster", leastMS: [2]float64{4, 2}}}))
	assert.Regexp(t, `slower .* 8.000\nfaster .* 0.500\ngeometric mean +2.000\n`, text.String())
}

func TestGenerationTimeKeepsTheMostDigits(t *testing.T) {
	for messages, want := range map[string]float64{
		"warning: slow\n1 tokens in 2.87 s, with prompts and warm-up: 0.3 tokens/s\n": 2870,
		"1 tokens in 0.01 s, with prompts and warm-up: 80.0 tokens/s\n":               12.5,
	} {
		ms, err := generationMS(messages, 1)
		require.NoError(t, err)
		assert.InDelta(t, want, ms, 1e-9)
	}
	_, err := generationMS("", 1)
	assert.ErrorContains(t, err, "no time")
	_, err = generationMS("9 tokens in 1.00 s: 9.0 tokens/s", 64)
	assert.ErrorContains(t, err, "ended after 9")
}
