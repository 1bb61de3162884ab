package main

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/internal/tuning"
)

func TestTuneSavesItsWinnersAndADamagedFileOnlyWarns(t *testing.T) {
	t.Setenv(tuning.Variable, t.TempDir())
	shape := []string{"--q-heads", "2", "--kv-heads", "1", "--head-dim", "8", "--kv-len", "64"}
	reports := callJSON[[]tuneReport](t, append([]string{"tune", "--hidden", "16"}, shape...)...)
	require.Len(t, reports, 1)
	saved, err := os.ReadFile(reports[0].File)
	require.NoError(t, err)
	assert.Contains(t, string(saved), `"2x8x8"`)
	assert.LessOrEqual(t, reports[0].DecodeMS, reports[0].DecodeDefaultMS)
	require.NotEmpty(t, reports[0].Linear)
	for _, tile := range reports[0].Linear {
		assert.Contains(t, string(saved), fmt.Sprintf("%q: %q", tile.Step, tile.Winner))
		assert.LessOrEqual(t, tile.MS, tile.DefaultMS)
	}

	bench := append([]string{"bench", "--time", "0"}, shape...)
	assert.Empty(t, call(t, bench...).stderr)
	require.NoError(t, os.WriteFile(reports[0].File, saved[:len(saved)/2], 0o600))
	e := call(t, bench...)
	assert.Equal(t, exitOK, e.code)
	assert.Contains(t, e.stderr, "warning: ignoring the damaged tuning file")
}

func TestTuneRefusesBadShapes(t *testing.T) {
	call(t, "tune", "--q-heads", "3", "--kv-heads", "2").fails(t, exitUsage, "not a multiple")
	call(t, "tune", "--hidden", "12").fails(t, exitUsage, "want a multiple of 8")
	call(t, "tune", "--kv", "i32").fails(t, exitUsage, "want f32")
}
