//go:build miscounted

package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Stock Lavapipe with LP_NATIVE_VECTOR_WIDTH=1024 reports 32 lanes and runs 16, as
// some Intel drivers have. See .ci/run.
func TestGenerateOnADriverThatMiscountsItsLanes(t *testing.T) {
	c := tinyCases(t)[0]
	e := call(t, "generate", "--model", tinyLlama, "--kv", "f32", "--prompt-ids", commaList(c.Prompt), "--max-tokens", "12")
	require.Equal(t, exitOK, e.code, e.stderr)
	assert.Equal(t, commaList(c.Greedy)+"\n", e.stdout)
	assert.Contains(t, e.stderr, "warning: the model runs on slower kernels, because its matvec kernel is not used")
	assert.Regexp(t, "warning: decode on the path .* is not used|warning: prefill on the path .* is not used", e.stderr)
}
