package spirv

import (
	"encoding/binary"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

const emptyMain = "\nvoid main() {}\n"

// compile builds a shader from everything after its #version line.
func compile(t testing.TB, body string) *Module {
	t.Helper()
	m, err := Compile(t.Context(), "test", []byte("#version 450\n"+body), CompileOptions{})
	require.NoError(t, err)
	return m
}

func interfaceModule(t testing.TB) *Module {
	t.Helper()
	source, err := os.ReadFile("testdata/interface.comp")
	require.NoError(t, err)
	m, err := Compile(t.Context(), "interface", source, CompileOptions{})
	require.NoError(t, err)
	return m
}

func toBytes(order binary.AppendByteOrder, words []uint32) []byte {
	var code []byte
	for _, word := range words {
		code = order.AppendUint32(code, word)
	}
	return code
}

// given specializes the constants in the map and leaves the others alone.
func given(values map[uint32]uint32) func(uint32) (uint32, bool) {
	return func(id uint32) (uint32, bool) {
		v, ok := values[id]
		return v, ok
	}
}

// instructions returns views of the instructions with an opcode, in well-formed code.
func instructions(code []uint32, op uint32) [][]uint32 {
	var found [][]uint32
	for rest := code[5:]; len(rest) > 0; rest = rest[rest[0]>>16:] {
		if rest[0]&0xffff == op {
			found = append(found, rest[:rest[0]>>16])
		}
	}
	return found
}
