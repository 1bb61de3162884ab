package attention_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/spirv"
)

// BenchmarkSplitQKV times the three forms at T5-base's 12 heads of 64, against a
// kernel that only copies as many bytes. The two alternate, and their least
// times are reported. Run it with VKATTN_TEST_VALIDATE=0.
func BenchmarkSplitQKV(b *testing.B) {
	const heads, dim, copyGroupBytes = 12, 64, 192 * 16
	dev := enginetest.Device(b)
	source, err := os.ReadFile("testdata/copy.comp")
	require.NoError(b, err)
	module, err := spirv.Compile(b.Context(), "copy", source, spirv.CompileOptions{})
	require.NoError(b, err)
	plainCopy, err := dev.Pipeline(module, engine.PipelineOptions{})
	require.NoError(b, err)

	for _, c := range []struct {
		name                string
		form                splitForm
		batch, tokens, past int
	}{{"split", plainSplit, 8, 512, 0}, {"concat", concatSplit, 8, 1, 511}, {"into", inPlaceSplit, 64, 1, 127}} {
		for _, dtype := range []engine.DType{engine.F16, engine.F32} {
			b.Run(c.name+"/"+dtype.String(), func(b *testing.B) {
				zeros := func(shape ...int) *engine.Tensor {
					t := enginetest.Tensor(b, dev, dtype, nil, shape...)
					enginetest.Run(b, dev, func(rec *engine.Recording) { rec.Fill(t.Range(), 0) })
					return t
				}
				rows := func(n int) *engine.Tensor { return zeros(c.batch, heads, n, dim) }
				qkv, q, k, v := zeros(c.batch, c.tokens, 3*heads*dim), rows(c.tokens), rows(c.past+c.tokens), rows(c.past+c.tokens)
				work, floor, moved := dev.Record(), dev.Record(), qkv.Len()
				defer func() { assert.NoError(b, work.Close()) }()
				defer func() { assert.NoError(b, floor.Close()) }()
				switch c.form {
				case plainSplit:
					attention.SplitQKV(work, qkv, q, k, v)
				case concatSplit:
					pastK, pastV := rows(c.past), rows(c.past)
					attention.SplitQKVConcat(work, qkv, pastK, pastV, q, k, v)
					moved += pastK.Len() + pastV.Len()
				case inPlaceSplit:
					attention.SplitQKVInto(work, qkv, q, k, v, c.past)
				}
				from, to := zeros(moved), zeros(moved)
				require.Zero(b, from.Bytes()%copyGroupBytes)
				floor.Dispatch(plainCopy, engine.Grid{X: int(from.Bytes() / copyGroupBytes), Work: 2 * from.Bytes() * kernel.WorkPerByte},
					engine.Bind("Source", from.Range()), engine.Bind("Target", to.Range()))

				enginetest.AgainstFloor(b, work, floor)
			})
		}
	}
}
