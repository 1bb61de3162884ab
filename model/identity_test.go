package model_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/vkattn/vkattn/internal/harness/enginetest"
)

func identityOf(t *testing.T, dir string) string {
	return load(t, enginetest.Device(t), dir).Info().Identity
}

// Saved conversations hold identities, so a change here would lock users out of them.
func TestIdentitiesNeverChange(t *testing.T) {
	for name, want := range map[string]string{
		"llama3": "28765ceae083c6efdb1b6770b304f820",
		"qwen2":  "313498640e3d0010d169eedfe3dfab00",
		"t5":     "58d6d9415430b767227f7ea57e14f97f",
	} {
		assert.Equal(t, want, identityOf(t, "testdata/tiny/"+name), name)
	}
}

func TestIdentityIgnoresHowWeightsAreStored(t *testing.T) {
	dir := variant(t, "qwen3", object{"transformers_version": "9", "eos_token_id": 7})
	changeWeights(t, dir, func(map[string]stored) {}) // three shards become one file
	assert.Equal(t, identityOf(t, "testdata/tiny/qwen3"), identityOf(t, dir))
}

func TestIdentityCoversEveryTensorAndSetting(t *testing.T) {
	seen := map[string]string{identityOf(t, "testdata/tiny/qwen2"): "the original"}
	note := func(change, dir string) {
		identity := identityOf(t, dir)
		assert.Empty(t, seen[identity], change)
		seen[identity] = change
	}
	var names []string
	changeWeights(t, variant(t, "qwen2", nil), func(tensors map[string]stored) {
		for name := range tensors {
			names = append(names, name)
		}
	})
	for _, name := range names {
		dir := variant(t, "qwen2", nil)
		changeWeights(t, dir, func(tensors map[string]stored) { tensors[name].data[len(tensors[name].data)-4] ^= 1 })
		note("a bit of "+name, dir)
	}

	dir := variant(t, "qwen2", nil)
	changeWeights(t, dir, func(tensors map[string]stored) {
		s := tensors["model.embed_tokens.weight"]
		row := len(s.data) / s.shape[0]
		copy(s.data, slices.Concat(s.data[row:2*row], s.data[:row]))
	})
	note("two rows swapped", dir)
	note("epsilon", variant(t, "qwen2", object{"rms_norm_eps": 0.001}))
	note("theta", variant(t, "qwen2", object{"rope_parameters": object{"rope_type": "default", "rope_theta": 123}}))
	note("activation", variant(t, "qwen2", object{"hidden_act": "relu"}))
}
