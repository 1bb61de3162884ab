package scaling

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
)

// golden is a file of version 1, which every later release must load.
func golden(tb testing.TB) []byte {
	data, err := os.ReadFile("testdata/meta_v1.bin")
	require.NoError(tb, err)
	return data
}

func withChecksum(body []byte) []byte {
	return binary.LittleEndian.AppendUint32(slices.Clone(body), crc32.ChecksumIEEE(body))
}

func TestSavedForm(t *testing.T) {
	onHostAndDevice(t, func(s site) {
		m := s.meta(engine.E4M3, History(3, 0.5, 0), Margin(2))
		s.roll(m)
		m.SetLocked(true)
		var saved bytes.Buffer
		require.NoError(s, m.Save(s.Context(), &saved))
		require.Equal(s, golden(s.T), saved.Bytes())
	})

	group, file := &LocalGroup{size: 1}, bytes.NewReader(slices.Repeat(golden(t), 2))
	for range 2 {
		m, err := Load(iotest.OneByteReader(file), group)
		require.NoError(t, err)
		requireState(t, State{engine.E4M3, 2, 32, 1.0 / 32, []float32{0, 3, 0.5}, 1}, m)
		assert.True(t, m.Locked() && m.Group() == Group(group) && m.Device() == nil)
	}
	_, err := Load(file, nil)
	require.ErrorIs(t, err, io.EOF)
}

func TestEveryCutAndFlippedBitIsCaught(t *testing.T) {
	whole := golden(t)
	for at := range whole {
		_, err := Load(bytes.NewReader(whole[:at]), nil)
		require.ErrorIs(t, err, ErrDamaged, "cut at %d", at)
		require.Equal(t, at == 0, errors.Is(err, io.EOF), "cut at %d", at)

		want := ErrDamaged
		if at >= 8 && at < 12 {
			want = ErrVersion
		}
		for bit := range 8 {
			flipped := slices.Clone(whole)
			flipped[at] ^= 1 << bit
			_, err := Load(bytes.NewReader(flipped), nil)
			require.ErrorIs(t, err, want, "bit %d of byte %d", bit, at)
		}
	}
}

func TestLoadChecksValuesBehindAGoodChecksum(t *testing.T) {
	for want, edit := range map[string]struct {
		at   int
		word uint32
	}{
		"i32 is not a float": {12, binary.LittleEndian.Uint32([]byte("i32\x00"))},
		"margin is -1":       {20, math.MaxUint32},
		"scale is 0":         {24, 0},
		"not the inverse":    {28, math.Float32bits(2)},
		"window is 0":        {36, 0},
		"amax[1] is NaN":     {44, nanBits},
	} {
		data := golden(t)
		binary.LittleEndian.PutUint32(data[edit.at:], edit.word)
		_, err := Load(bytes.NewReader(withChecksum(data[:len(data)-4])), nil)
		require.ErrorIs(t, err, ErrDamaged)
		require.ErrorContains(t, err, want)
	}
	_, err := Load(strings.NewReader(`{"scale": 1}`), nil)
	require.ErrorContains(t, err, `it starts with "{\"scale\""`)
	_, err = Load(iotest.ErrReader(io.ErrClosedPipe), nil)
	require.ErrorIs(t, err, io.ErrClosedPipe)
	require.NotErrorIs(t, err, ErrDamaged)
}

// The checksum is added to each input, so that mutations reach the checks behind
// it. Whatever loads can be saved again, and stays valid when it is used.
func FuzzLoad(f *testing.F) {
	whole := golden(f)
	f.Add(whole[:len(whole)-4])
	f.Fuzz(func(t *testing.T, body []byte) {
		m, err := Load(bytes.NewReader(withChecksum(body)), nil)
		if err != nil {
			require.True(t, errors.Is(err, ErrDamaged) || errors.Is(err, ErrVersion), err)
			return
		}
		var saved bytes.Buffer
		require.NoError(t, m.Save(t.Context(), &saved))
		again, err := Load(&saved, nil)
		require.NoError(t, err)
		requireState(t, m.state, again)
		require.NoError(t, m.Roll(t.Context()))
		require.NoError(t, m.state.check())
	})
}
