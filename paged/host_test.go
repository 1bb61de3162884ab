package paged_test

import (
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/paged"
)

// smallBlockBytes is one block in both layers of small.
const smallBlockBytes = 4 * 2 * 2 * (16 + 8 + 8)

func tiered(t *testing.T, blocks, hostBlocks int) *fixture {
	config := small(blocks)
	config.HostBytes = int64(hostBlocks) * smallBlockBytes
	return newFixture(t, config)
}

func TestEvictedPrefixesComeBack(t *testing.T) {
	f := tiered(t, 3, 6)
	f.free(f.sequence(count(0, 12)...))
	f.free(f.sequence(count(20, 32)...))
	assert.Equal(t, 3, f.Stats().HostBlocks)
	assert.Zero(t, f.Match("other", count(0, 12)).Len())

	// Each takes the other's place in the pool.
	for _, first := range []int32{0, 20, 0} {
		seq := f.Match("", count(first, first+12))
		f.expect(seq, count(first, first+12)...)
		f.free(seq)
	}
	stats := f.Stats()
	assert.EqualValues(t, 9, stats.Reloaded)
	assert.EqualValues(t, 6*smallBlockBytes, stats.HostBytes)

	f.Evict()
	assert.Zero(t, f.Stats().HostBytes)
	assert.Zero(t, f.Match("", count(20, 32)).Len())
}

func TestEveryTypeComesBackBitForBit(t *testing.T) {
	for _, cacheType := range everyType() {
		config := mixed(2)
		config.Type, config.HostBytes = cacheType, 1<<20
		config.PerLayer[1] = paged.LayerConfig{Type: engine.E4M3}
		r := newRotor(t, config, false)
		seq := r.add(r.NewSequence(), count(0, 8)...)
		want := r.saved(seq)
		r.free(seq)
		r.free(r.add(r.NewSequence(), count(20, 28)...))
		assert.Equal(t, want, r.saved(r.Match("", count(0, 8))), cacheType)
		assert.EqualValues(t, 4, r.Stats().Reloaded)
	}
}

func TestAFullHostTierKeepsTheStartOfAPrefix(t *testing.T) {
	f := tiered(t, 3, 2)
	f.free(f.sequence(count(0, 12)...))
	other := f.sequence(count(20, 32)...)
	assert.EqualValues(t, 2*smallBlockBytes, f.Stats().HostBytes)
	require.NoError(t, other.Truncate(0))
	f.expect(f.Match("", count(0, 12)), count(0, 8)...)
}

func TestMatchReloadsWhatThePoolHasRoomFor(t *testing.T) {
	f := tiered(t, 3, 6)
	f.free(f.sequence(count(0, 12)...))
	other := f.sequence(count(20, 32)...)
	assert.Zero(t, f.Match("", count(0, 12)).Len())
	require.NoError(t, other.Truncate(8))
	f.expect(f.Match("", count(0, 12)), count(0, 4)...)
	f.expect(other, count(20, 28)...)
}

func TestOffload(t *testing.T) {
	f := tiered(t, 4, 2)
	seq := f.sequence(count(0, 12)...)
	require.NoError(t, seq.Truncate(4))
	require.NoError(t, f.Offload(t.Context()))
	assert.Equal(t, 3, f.Stats().Free)
	f.free(seq)
	seq = f.Match("", count(0, 12))
	f.expect(seq, count(0, 12)...)

	f.free(seq)
	before := f.Stats()
	err := f.Offload(t.Context())
	require.ErrorIs(t, err, paged.ErrHostFull)
	assert.ErrorContains(t, err, "take 1536 bytes, and it holds 1024")
	assert.Equal(t, before, f.Stats())

	require.ErrorIs(t, newFixture(t, small(1)).Offload(t.Context()), engine.ErrInvalid)
	require.NoError(t, f.Close())
	require.ErrorIs(t, f.Offload(t.Context()), engine.ErrClosed)
}

func TestAHostTierHoldsAtLeastABlock(t *testing.T) {
	for _, bytes := range []int64{-1, smallBlockBytes - 1} {
		config := small(1)
		config.HostBytes = bytes
		_, err := paged.New(enginetest.Device(t), config)
		require.ErrorIs(t, err, engine.ErrInvalid)
		assert.ErrorContains(t, err, "one block of all layers takes 512")
		_, _, err = config.Size()
		assert.ErrorContains(t, err, "one block of all layers takes 512")
	}
}

func TestScalesCannotChangeUnderTheHostTier(t *testing.T) {
	config := small(1)
	config.Scales, config.HostBytes = releasedScales, 1<<20
	f := newFixture(t, config)
	f.free(f.sequence(count(0, 4)...))
	require.NoError(t, f.Offload(t.Context()))
	require.ErrorContains(t, f.SetScales(t.Context(), releasedScales), "1 are cached")
	f.Evict()
	require.NoError(t, f.SetScales(t.Context(), releasedScales))
}

// Each goroutine evicts the others' prefixes, and overwrites their blocks at once.
func TestGoroutinesShareTheHostTier(t *testing.T) {
	const goroutines, prompts = 3, 3
	f := tiered(t, 2*goroutines, 2*goroutines*prompts)
	var group sync.WaitGroup
	for g := range int32(goroutines) {
		group.Go(func() {
			for round := range int32(5 * prompts) {
				first := 100*g + 10*(round%prompts)
				tags := count(first, first+8)
				seq := f.Match("", tags)
				f.add(seq, slices.Clone(tags[seq.Len():])...)
				f.expect(seq, tags...)
				f.free(seq)
			}
		})
	}
	group.Wait()
	assert.Positive(t, f.Stats().Reloaded)
}
