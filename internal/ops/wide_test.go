//go:build wide

package ops

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/kernel"
)

// TestWideMatvec runs a GPU's decode tile at its true width: see .ci/wide. Rows
// this long get the widest teams.
func TestWideMatvec(t *testing.T) {
	dev := enginetest.Device(t)
	profile := kernel.Profile(dev)
	require.NotEmpty(t, profile.Card, "set VKATTN_AS")
	tiling := tilingFor(profile)
	require.Contains(t, []int{32, 64}, tiling.subgroup(), "the device lacks the card's subgroups")
	if tiling.lanes == 64 { // the default tile, which has a barrier, takes minutes to compile that wide
		tiling = tiling.with(OneToken, Size{Rows: 2, Tokens: 1, Passes: 8})
	}
	checkLinear(t, newTestPass(t, dev, tiling), Linear{Matrix: Matrix{Columns: 2056}}, engine.BF16, true, 1)
}
