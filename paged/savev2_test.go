package paged_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/paged"
)

// droppedPath has layers that differ, an identity, an offset, and turned keys on both sides of its gaps.
const droppedPath = "testdata/dropped-v2.kv"

var droppedTags = slices.Concat(count(0, 2), count(5, 9), count(10, 16))

func droppedConfig() paged.Config {
	config := mixed(8)
	config.Type, config.Identity = engine.F32, "first"
	return config
}

func droppedFile(t testing.TB) []byte {
	data, err := os.ReadFile(droppedPath)
	require.NoError(t, err)
	return data
}

func TestVersion2GoldenFile(t *testing.T) {
	r := newRotor(t, droppedConfig(), true)
	if *update {
		seq := r.add(r.Match("tenant", nil), count(0, 16)...)
		r.drop(seq, 9, 10)
		r.drop(seq, 2, 5)
		require.NoError(t, seq.SaveFile(t.Context(), droppedPath))
	}
	config := droppedConfig()
	config.BlockSize = 3
	for _, r := range []rotor{r, newRotor(t, config, true)} {
		seq, err := r.RestoreFile(t.Context(), droppedPath)
		require.NoError(t, err)
		assert.EqualValues(t, 3, seq.Offset())
		assert.Less(t, r.miss(seq, droppedTags), 1e-6)
		if r.config.BlockSize == 4 { // other blocks hold another part of the window
			assert.True(t, bytes.Equal(droppedFile(t), r.saved(seq)), "saving it again loses nothing")
		}
		r.drop(seq, 6, 7)
		assert.Less(t, r.miss(seq, slices.Concat(droppedTags[:6], droppedTags[7:])), 1e-6)
	}
}

func TestDamagedVersion2ChangesNothing(t *testing.T) {
	f := newFixture(t, droppedConfig())
	f.free(f.sequence(count(50, 82)...)) // a restore would have to evict these
	good, before := droppedFile(t), f.Stats()
	for at := range good {
		_, err := f.Restore(t.Context(), bytes.NewReader(good[:at]))
		require.ErrorIs(t, err, paged.ErrDamaged, "cut at %d", at)
		if at/4 != 2 { // the version
			altered := slices.Clone(good)
			altered[at] ^= 0x10
			_, err = f.Restore(t.Context(), bytes.NewReader(altered))
			require.ErrorIs(t, err, paged.ErrDamaged, "altered at %d", at)
		}
	}
	assert.Equal(t, before, f.Stats())
}

func TestIdentity(t *testing.T) {
	cacheOf := func(identity string) *fixture {
		config := small(2)
		config.Identity = identity
		return newFixture(t, config)
	}
	for _, saver := range []string{"", "first"} {
		f := cacheOf(saver)
		file := f.saved(f.sequence(1, 2))
		assert.Equal(t, saver == "", binary.LittleEndian.Uint32(file[8:]) == 1, "version 1 is written where it says everything")
		for _, reader := range []string{"", "first", "second"} {
			f := cacheOf(reader)
			seq, err := f.Restore(t.Context(), bytes.NewReader(file))
			if saver == "first" && reader == "second" {
				require.ErrorIs(t, err, paged.ErrMismatch)
				assert.ErrorContains(t, err, `computed by the weights "first"; the cache is for "second"`)
				assert.Zero(t, f.Stats().Used)
				continue
			}
			require.NoError(t, err)
			f.expect(seq, 1, 2)
		}
	}
}

func TestRestoreIntoOtherLayers(t *testing.T) {
	for cause, layer := range map[string]paged.LayerConfig{
		"the cache's has 2 KV heads":                     {},
		"the cache's has the keys and values of layer 0": {Reads: true},
	} {
		config := droppedConfig()
		config.PerLayer[3], config.Windows[3] = layer, 6
		_, err := newFixture(t, config).RestoreFile(t.Context(), droppedPath)
		require.ErrorIs(t, err, paged.ErrMismatch)
		assert.ErrorContains(t, err, "its layer 3 has the keys and values of layer 1; "+cause)
	}
}

// Whatever opens must also drop and save.
func FuzzRestoreVersion2(f *testing.F) {
	good := droppedFile(f)
	seals := checksumsOf(good)
	require.Len(f, seals, 4)
	f.Add(uint16(0), []byte{})
	for at := 12; at < seals[2]; at += 4 {
		f.Add(uint16(at), []byte{3})
	}
	fix := newFixture(f, droppedConfig())
	f.Fuzz(func(t *testing.T, at uint16, patch []byte) {
		data := slices.Clone(good)
		copy(data[int(at)%len(data):], patch)
		seq, err := fix.Restore(t.Context(), bytes.NewBuffer(resealAt(data, seals...)))
		if err == nil {
			err = seq.Drop(t.Context(), 0, min(seq.Len(), 1), paged.Rotation{Freqs: []float64{1}})
			require.NoError(t, seq.Save(t.Context(), io.Discard))
			require.NoError(t, seq.Free())
		}
		known := []error{nil, paged.ErrDamaged, paged.ErrVersion, paged.ErrMismatch, paged.ErrOutOfBlocks}
		require.True(t, slices.ContainsFunc(known, func(kind error) bool { return errors.Is(err, kind) }), err)
		require.Zero(t, fix.Stats().Used)
	})
}

// checksumsOf finds the places of a sound file's checksums.
func checksumsOf(data []byte) (places []int) {
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	for at := 0; at+4 <= len(data); at++ {
		if binary.LittleEndian.Uint32(data[at:]) == sum.Sum32() {
			places, at = append(places, at), at+3
		} else {
			sum.Write(data[at : at+1])
		}
	}
	return places
}
