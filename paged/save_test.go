package paged_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/paged"
)

const goldenPath = "testdata/sequence-v1.kv"

// The golden file is a promise to users: rewrite it only for a new version.
var update = flag.Bool("update", false, "rewrite the golden files")

func goldenConfig() paged.Config {
	config := small(8)
	config.Windows = []int{0, 4}
	return config
}

func golden(t testing.TB) []byte {
	data, err := os.ReadFile(goldenPath)
	require.NoError(t, err)
	return data
}

func (f *fixture) saved(seq *paged.Sequence) []byte {
	var file bytes.Buffer
	require.NoError(f.t, seq.Save(f.t.Context(), &file))
	return file.Bytes()
}

// Where the golden file's checksums are.
const headerEnd, indexEnd = 48, 52 + 2*4 + len("tenant") + 10*4

// reseal returns data with the checksums of a file of the golden one's sizes.
func reseal(data []byte) []byte { return resealAt(data, headerEnd, indexEnd, len(data)-4) }

func resealAt(data []byte, places ...int) []byte {
	data = slices.Clone(data)
	sum, from := crc32.New(crc32.MakeTable(crc32.Castagnoli)), 0
	for _, at := range places {
		if at >= from && at+4 <= len(data) {
			sum.Write(data[from:at])
			binary.LittleEndian.PutUint32(data[at:], sum.Sum32())
			from = at + 4
		}
	}
	return data
}

func TestSaveMatchesGoldenFile(t *testing.T) {
	f := newFixture(t, goldenConfig())
	seq := f.add(f.Match("tenant", nil), count(0, 10)...)
	if *update {
		require.NoError(t, seq.SaveFile(t.Context(), goldenPath))
	}
	assert.Equal(t, golden(t), f.saved(seq))
	assert.Equal(t, golden(t), reseal(golden(t)), "the checksums are as documented")
	assert.Zero(t, f.Stats().Shared)
}

func TestRestoreUnderAnotherGeometry(t *testing.T) {
	for _, layout := range []paged.Layout{paged.HND, paged.NHD, paged.HDN} {
		for _, window := range []int{2, 4, 7} {
			config := goldenConfig()
			config.Layout, config.BlockSize, config.Windows[1] = layout, 3, window
			f := newFixture(t, config)
			seq, err := f.RestoreFile(t.Context(), goldenPath)
			require.NoError(t, err)
			f.expect(seq, count(0, 10)...)
			f.expect(f.add(seq, count(10, 15)...), count(0, 15)...)
			f.expect(f.Match("tenant", count(0, 15)), count(0, 15)...)
		}
	}
}

func TestRestoreInAnotherProcess(t *testing.T) {
	const variable = "VKATTN_TEST_SAVED_SEQUENCE"
	f := newFixture(t, small(4))
	if path := os.Getenv(variable); path != "" {
		require.NoError(t, f.sequence(count(20, 29)...).SaveFile(t.Context(), path))
		return
	}
	path := filepath.Join(t.TempDir(), "prompt.kv")
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), variable+"="+path)
	output, err := child.CombinedOutput()
	require.NoError(t, err, "%s", output)
	seq, err := f.RestoreFile(t.Context(), path)
	require.NoError(t, err)
	f.expect(seq, count(20, 29)...)
}

func TestSavedSequencesFollowEachOtherInAStream(t *testing.T) {
	f := newFixture(t, small(4))
	stream := iotest.OneByteReader(bytes.NewReader(slices.Concat(f.saved(f.NewSequence()), f.saved(f.sequence(1, 2)))))
	for _, want := range [][]int32{nil, {1, 2}} {
		seq, err := f.Restore(t.Context(), stream)
		require.NoError(t, err)
		f.expect(seq, want...)
	}
}

func TestDamageChangesNothing(t *testing.T) {
	config := goldenConfig()
	config.Blocks = 3
	f := newFixture(t, config)
	f.free(f.sequence(count(50, 62)...)) // a restore would have to evict these
	good, before := golden(t), f.Stats()
	for at := range good {
		_, err := f.Restore(t.Context(), bytes.NewReader(good[:at]))
		require.ErrorIs(t, err, paged.ErrDamaged, "cut at %d", at)

		altered, want := slices.Clone(good), paged.ErrDamaged
		if altered[at] ^= 0x10; at/4 == 2 {
			want = paged.ErrVersion
		}
		_, err = f.Restore(t.Context(), bytes.NewReader(altered))
		require.ErrorIs(t, err, want, "altered at %d", at)
	}
	path := filepath.Join(t.TempDir(), "prompt.kv")
	_, err := f.RestoreFile(t.Context(), path)
	require.ErrorIs(t, err, fs.ErrNotExist)
	for cause, data := range map[string][]byte{"more bytes": append(good, 0), "other kind of file": []byte(llamaConfig)} {
		require.NoError(t, os.WriteFile(path, data, 0o600))
		_, err = f.RestoreFile(t.Context(), path)
		require.ErrorContains(t, err, cause)
	}
	assert.Equal(t, before, f.Stats())

	// A stream is found damaged only at its end, and must leave no false hit.
	good[len(good)-10] ^= 1
	_, err = f.Restore(t.Context(), bytes.NewBuffer(good))
	require.ErrorIs(t, err, paged.ErrDamaged)
	assert.Zero(t, f.Stats().Used)
	f.expect(f.Match("tenant", count(0, 10)))
}

func TestRestoreIntoAnUnfitCache(t *testing.T) {
	for cause, change := range map[string]func(*paged.Config){
		"cache has 3 layers": func(c *paged.Config) { c.Layers, c.Windows = 3, nil },
		"head sizes 12":      func(c *paged.Config) { c.HeadDim = 12 },
		"in e5m2":            func(c *paged.Config) { c.Type = engine.E5M2 },
		"needs the last 10":  func(c *paged.Config) { c.Windows = nil },
		"needs the last 7":   func(c *paged.Config) { c.Windows[1] = 8 },
	} {
		config := goldenConfig()
		change(&config)
		_, err := newFixture(t, config).RestoreFile(t.Context(), goldenPath)
		require.ErrorIs(t, err, paged.ErrMismatch)
		assert.ErrorContains(t, err, cause)
	}

	scaled := func(keys ...float32) *fixture {
		config := small(1)
		config.Scales = paged.Scales{Keys: keys, Values: []float32{1}}
		return newFixture(t, config)
	}
	swapped, err := scaled(2).sequence(1).SwapOut(t.Context())
	require.NoError(t, err)
	_, err = scaled(2, 4).SwapIn(t.Context(), swapped)
	require.ErrorIs(t, err, paged.ErrMismatch)
	same := scaled(2, 2)
	seq, err := same.SwapIn(t.Context(), swapped)
	require.NoError(t, err)
	same.expect(seq, 1)
}

func TestSwap(t *testing.T) {
	f := newFixture(t, small(2))
	seq := f.sequence(count(0, 7)...)
	swapped, err := seq.SwapOut(t.Context())
	require.NoError(t, err)
	assert.Equal(t, 7, swapped.Len())
	assert.InDelta(t, 7*f.BytesPerToken(), swapped.Bytes(), 100)
	require.ErrorIs(t, seq.Free(), paged.ErrFreed)

	other := f.sequence(count(10, 15)...)
	_, err = f.SwapIn(t.Context(), swapped)
	require.ErrorIs(t, err, paged.ErrOutOfBlocks)
	f.free(other)
	seq, err = f.SwapIn(t.Context(), swapped)
	require.NoError(t, err)
	f.expect(seq, count(0, 7)...)
}

// fullDisk takes so many bytes, and then fails.
type fullDisk struct{ room int }

var errDiskFull = errors.New("no space left on device")

func (d *fullDisk) Write(data []byte) (int, error) {
	if d.room -= len(data); d.room < 0 {
		return 0, errDiskFull
	}
	return len(data), nil
}

func TestFailedSaveChangesNothing(t *testing.T) {
	f := newFixture(t, small(2))
	seq := f.sequence(1, 2, 3)
	before, whole := f.Stats(), f.saved(seq)
	for _, room := range []int{0, 60, 200, len(whole) - 1} {
		require.ErrorIs(t, seq.Save(t.Context(), &fullDisk{room}), errDiskFull)
	}
	_, err := f.Restore(t.Context(), io.MultiReader(bytes.NewReader(whole[:200]), iotest.ErrReader(fs.ErrPermission)))
	require.ErrorIs(t, err, fs.ErrPermission)

	dir := t.TempDir()
	path := filepath.Join(dir, "prompt.kv")
	require.NoError(t, os.WriteFile(path, []byte("earlier"), 0o600))
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, seq.SaveFile(cancelled, path), context.Canceled)
	_, err = seq.SwapOut(cancelled)
	require.ErrorIs(t, err, context.Canceled)

	files, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Len(t, files, 1)
	earlier, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, "earlier", string(earlier))
	assert.Equal(t, before, f.Stats())
	f.expect(seq, 1, 2, 3)
}

func FuzzRestore(f *testing.F) {
	f.Add(golden(f), false)
	f.Add(golden(f), true)
	f.Add(golden(f)[:indexEnd+4], true)
	cache, err := paged.New(enginetest.Device(f), goldenConfig())
	require.NoError(f, err)
	f.Cleanup(func() { assert.NoError(f, cache.Close()) })
	f.Fuzz(func(t *testing.T, data []byte, resealed bool) {
		if resealed { // lets the fuzzer past the checksums
			data = reseal(data)
		}
		seq, err := cache.Restore(t.Context(), bytes.NewBuffer(data))
		if err == nil {
			require.NoError(t, seq.Save(t.Context(), io.Discard))
			require.NoError(t, seq.Free())
		} else {
			known := []error{paged.ErrDamaged, paged.ErrVersion, paged.ErrMismatch, paged.ErrOutOfBlocks}
			require.True(t, slices.ContainsFunc(known, func(kind error) bool { return errors.Is(err, kind) }), err)
		}
		require.Zero(t, cache.Stats().Used)
	})
}
