package model_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/model"
)

func throughJSON[T any](t *testing.T, value T) {
	data, err := json.Marshal(value)
	require.NoError(t, err)
	var back T
	require.NoError(t, json.Unmarshal(data, &back))
	assert.Equal(t, value, back)
}

func TestPlainDataSurvivesJSON(t *testing.T) {
	throughJSON(t, model.Request{Prompt: []int32{1, 2}, Temperature: 0.5, Seed: 3, LogitBias: map[int32]float32{4: -1}})
	throughJSON(t, model.GeneratorConfig{Blocks: 4})
	throughJSON(t, model.Options{Quantize: model.Q4_0})
}
