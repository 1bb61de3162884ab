package spirv

import (
	"bytes"
	"encoding/binary"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCompactKeepsTheSpecializedModule(t *testing.T) {
	m, err := Builtin("prefill")
	require.NoError(t, err)
	given := map[string]uint32{"WIDTH": 128, "ROWS": 3, "TILE_KEYS": 8, "KEY_DIM": 20, "MASK": 1}
	value := func(id uint32) (uint32, bool) {
		for _, c := range m.Constants() {
			if bits, ok := given[c.Name]; ok && c.ID == id {
				return bits, true
			}
		}
		return 0, false
	}
	code, err := binary.Append(nil, binary.LittleEndian, m.Compact(value))
	require.NoError(t, err)

	compact, err := Parse(code)
	require.NoError(t, err)
	assert.Empty(t, compact.Constants())
	assert.Equal(t, [3]int{128, 1, 1}, compact.WorkgroupSize(nil))
	assert.Equal(t, m.SharedBytes(value), compact.SharedBytes(nil))
	assert.Equal(t, m.Bindings(), compact.Bindings())

	for _, tool := range []string{"spirv-val", "spirv-dis"} {
		cmd := exec.CommandContext(t.Context(), tool, "-")
		cmd.Stdin = bytes.NewReader(code)
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s: %.500s", tool, output)
		assert.False(t, bytes.Contains(output, []byte(" Unroll")), "a loop still asks to be unrolled")
	}
}
