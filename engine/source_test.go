package engine_test

import (
	"cmp"
	"slices"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/engine/internal/vk"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
)

type table struct {
	bytes []byte
	err   error
}

func (s *table) Size() int { return len(s.bytes) }

func (s *table) Fill(dst []byte) error {
	copy(dst, s.bytes)
	return s.err
}

// uploadedBytes counts the bytes of the copies, as they are encoded, out of the first buffer copied from.
func uploadedBytes(count *uint64) fake {
	var staging uintptr
	return after(vk.CmdCopyBuffer, func(args []uintptr) {
		staging = cmp.Or(staging, args[1])
		for _, region := range unsafe.Slice(vk.Pointer[vk.BufferCopy](args[4]), args[3]) {
			if args[1] == staging {
				*count += region.Size
			}
		}
	})
}

func TestOnlyChangesAreUploaded(t *testing.T) {
	const size = 1 << 20
	for name, record := range map[string]func(*engine.Recording, *table) engine.Range{
		"Input": func(rec *engine.Recording, src *table) engine.Range { return rec.Input(src) },
		"Feed": func(rec *engine.Recording, src *table) engine.Range {
			dst := rec.Scratch(size)
			rec.Fill(dst, 0xffffffff)
			rec.Feed(dst, src)
			return dst
		},
	} {
		var uploaded uint64
		dev := openFake(t, engine.Options{}, stack(uploadedBytes(&uploaded), discreteMemory(t, map[uint32]bool{})))
		src, got, rec := &table{bytes: make([]byte, size)}, make([]byte, size), dev.Record()
		rec.Download(got, record(rec, src))
		run := func() uint64 {
			uploaded = 0
			require.NoError(t, rec.Submit(t.Context()))
			require.True(t, slices.Equal(src.bytes, got), name)
			return uploaded
		}
		assert.EqualValues(t, size, run(), name)
		assert.Zero(t, run(), name)
		src.bytes[70_000], src.bytes[size-1] = 1, 2
		assert.EqualValues(t, 2*256, run(), name)
	}
}

func TestInputsHoldTheirSourcesWhateverCameBetween(t *testing.T) {
	app := newApplication(t, engine.Options{}, engine.Options{Baseline: true})
	rapid.Check(t, func(rt *rapid.T) {
		rec := app.guest.Record()
		defer func() { assert.NoError(rt, rec.Close()) }()
		var sources []*table
		var got [][]byte
		add := func() {
			size := rapid.IntRange(1, 20_000).Draw(rt, "size")
			sources, got = append(sources, &table{bytes: make([]byte, size)}), append(got, make([]byte, size))
			rec.Download(got[len(got)-1], rec.Input(sources[len(got)-1]))
		}
		add()
		for range 8 {
			for _, src := range sources {
				src.bytes[rapid.IntRange(0, len(src.bytes)-1).Draw(rt, "at")]++
			}
			last := sources[len(sources)-1]
			switch rapid.SampledFrom([]string{"nothing", "nothing", "add", "fail", "overwrite", "encode"}).Draw(rt, "event") {
			case "add":
				add()
			case "fail":
				last.err = engine.ErrStale
				require.ErrorIs(rt, rec.Submit(t.Context()), engine.ErrStale)
				last.err = nil
			case "overwrite":
				rec.Fill(rec.Input(last), 0xffffffff)
			case "encode":
				app.frame(func(_ *vk.Caller, commands vk.Handle) { require.NoError(rt, rec.Encode(t.Context(), commands)) })
				require.NoError(rt, rec.Complete(t.Context()))
				require.Equal(rt, last.bytes, got[len(got)-1])
			}
			require.NoError(rt, rec.Submit(t.Context()))
			for i, src := range sources {
				require.Equal(rt, src.bytes, got[i])
			}
		}
	})
}

func TestAReplayWithChangesAllocatesNothing(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{Baseline: true})
	src, got, rec := &table{bytes: make([]byte, 1<<16)}, make([]byte, 1<<16), dev.Record()
	rec.Download(got, rec.Input(src))
	var failure error
	allocations := testing.AllocsPerRun(20, func() {
		src.bytes[0]++
		src.bytes[50_000]++
		failure = cmp.Or(failure, rec.Submit(t.Context()))
	})
	require.NoError(t, failure)
	assert.Equal(t, src.bytes, got)
	assert.True(t, raceDetector || allocations == 0, "%v allocations", allocations)
}
