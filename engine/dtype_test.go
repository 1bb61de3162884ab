package engine_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
)

func TestKeysAndValues(t *testing.T) {
	types := []engine.DType{engine.F32, engine.F16, engine.BF16, engine.E4M3, engine.E5M2, engine.Int8, engine.Int4}
	for _, keys := range types {
		for _, values := range types {
			both, err := engine.ParseDType(keys.String() + "/" + values.String())
			require.NoError(t, err)
			assert.Equal(t, engine.KeysAndValues(keys, values), both)
			assert.Equal(t, []engine.DType{keys, values}, []engine.DType{both.Keys(), both.Values()})
			assert.Equal(t, keys == values, both == keys)
			if keys != values {
				assert.Equal(t, keys.String()+"/"+values.String(), both.String())
				assert.Zero(t, both.Size(), "no tensor can have it")
			}
		}
	}
	for _, name := range []string{"int8/", "/int4", "int8/i32", "int8/q4_0", "int8/int4/int4"} {
		_, err := engine.ParseDType(name)
		require.ErrorIs(t, err, engine.ErrInvalid)
		assert.ErrorContains(t, err, "is not KEYS/VALUES, with each f32")
	}
}
