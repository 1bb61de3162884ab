//go:build linux

package roofline

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const listing = `BB9:
	v_of_an_earlier_form
disasm:
BB0:
	buffer_load_b128 v[0:3], v4, s[0:3], 0 offen
BB1:
	buffer_load_b128 v[0:3], v4, s[0:3], 0 offen
	v_mov_b32_e32 v0, 0
BB2:
	buffer_load_b128 v[0:3], v4, s[0:3], 0 offen ; e05c0000
	buffer_load_dwordx2 v[0:1], v4, s[0:3], 0 offen
	global_load_dword v0, v4, s[0:1]
	s_buffer_load_b32 s6, s[16:19], s6
	v_fmac_f32_e32 v5, v0, v1
	v_dual_mul_f32 v0, v1, v2 :: v_dual_mov_b32 v3, v4
	s_cbranch_scc1 BB4
BB3:
	v_exp_f32_e32 v0, v0
	s_branch BB2
BB4:
	s_cbranch_scc0 BB1
BB5:
	buffer_load_dwordx4 v[0:3], v4, s[0:3], 0 offen
	s_cbranch_scc0 BB5
	s_endpgm
`

func TestMainLoopIsTheInnermostThatLoadsMost(t *testing.T) {
	l, err := mainLoop(listing)
	require.NoError(t, err)
	assert.Equal(t, loop{slots: 1 + 2 + 4, loadedBytes: 16 + 8 + 4}, l)
}

func TestAListingWithoutOneKernelOrALoopIsRefused(t *testing.T) {
	for _, text := range []string{"", listing + listing, "disasm:\nBB0:\n\tbuffer_load_b32 v0\n\ts_endpgm\n"} {
		_, err := mainLoop(text)
		require.Error(t, err)
	}
}
