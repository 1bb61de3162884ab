//go:build slow

package model_test

import (
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/model"
)

// No activation, norm or softmax may turn damage back into a number.
func TestOneBadWeightAnywhereIsAnError(t *testing.T) {
	laterLayer := regexp.MustCompile(`(layers|block)\.[1-9]`)
	for _, name := range []string{"llama3", "t5"} {
		var tensors []string
		changeWeights(t, variant(t, name, nil), func(all map[string]stored) { tensors = slices.Sorted(maps.Keys(all)) })
		require.NotEmpty(t, tensors)
		for i, tensor := range slices.DeleteFunc(tensors, laterLayer.MatchString) {
			for _, value := range []float64{math.NaN(), math.Inf(1 - i%2*2)} {
				dir := damaged(t, name, tensor, 0, value)
				if strings.Contains(tensor, "bias") {
					checkRefused(t, dir, model.ErrFormat, fmt.Sprintf("tensor %s holds %v", tensor, value))
					continue
				}
				request := model.Request{Prompt: []int32{0, 9, 27, 5, 11, 8}, MaxTokens: 1}
				_, err := collect(smallGenerator(t, dir).Generate(t.Context(), request))
				assertDamageReported(t, err, name, tensor, value)
			}
		}
	}
}

// Matrices round to f16, which must not make a number of an infinity.
func TestAnInfiniteWeightShowsInHalfPrecision(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{As: "rtx4090"})
	m, err := model.Load(t.Context(), dev, damaged(t, "qwen3", "lm_head.weight", 40*24, math.Inf(1)), model.Options{Precision: attention.Half})
	require.NoError(t, err)
	_, err = newGenerator(t, m, model.GeneratorConfig{BlockSize: 4, Blocks: 32}).Score(t.Context(), slices.Repeat([]int32{3, 9}, 10))
	assertDamageReported(t, err)
}
