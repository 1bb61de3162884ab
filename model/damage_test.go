package model_test

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/safetensors"
	"github.com/vkattn/vkattn/model"
)

var notFinite = []float64{math.NaN(), math.Inf(1), math.Inf(-1)}

// damaged copies a tiny model, in f32 or bf16, with one weight replaced.
func damaged(t *testing.T, name, tensor string, index int, value float64) string {
	dir := variant(t, name, nil)
	changeWeights(t, dir, func(tensors map[string]stored) {
		s, bits := tensors[tensor], math.Float32bits(float32(value))
		if s.dtype == safetensors.F32 {
			binary.LittleEndian.PutUint32(s.data[4*index:], bits)
		} else {
			binary.LittleEndian.PutUint16(s.data[2*index:], uint16(bits>>16))
		}
	})
	return dir
}

func smallGenerator(t *testing.T, dir string) *model.Generator {
	return newGenerator(t, load(t, enginetest.Device(t), dir), model.GeneratorConfig{CacheType: engine.F32, BlockSize: 4, Blocks: 32})
}

func assertDamageReported(t *testing.T, err error, what ...any) {
	t.Helper()
	assert.ErrorIs(t, err, model.ErrFormat, fmt.Sprintln(what...))
	assert.ErrorContains(t, err, "logits are not numbers", fmt.Sprintln(what...))
}

func TestOneBadLogitFailsEverySearch(t *testing.T) {
	prompt := []int32{3, 9, 27, 5, 11, 8}
	for _, name := range []string{"qwen3", "qwen2"} { // the second has a repetition penalty
		for _, value := range notFinite {
			g := smallGenerator(t, damaged(t, name, "lm_head.weight", 40*24, value))
			for _, request := range []model.Request{{}, {Temperature: 1}, {Temperature: 1, TopP: 0.5}, {Beams: 4}} {
				request.Prompt, request.MaxTokens = prompt, 4
				ids, err := collect(g.Generate(t.Context(), request))
				assert.Empty(t, ids)
				assertDamageReported(t, err, name, value, request)
			}
			_, err := g.Score(t.Context(), prompt)
			assertDamageReported(t, err, name, value, "Score")
			assert.Zero(t, g.Stats().Cache.Used)
		}
	}
}

func TestWeightsThatAreNotNumbers(t *testing.T) {
	dir := variant(t, "llama", nil)
	replaceTensor(t, dir, "model.norm.weight", stored{safetensors.F32, []int{24}, slices.Repeat([]byte{0xff}, 4*24)})
	_, err := collect(smallGenerator(t, dir).Generate(t.Context(), model.Request{Prompt: []int32{1}}))
	assertDamageReported(t, err)
}
