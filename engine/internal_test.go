package engine

import (
	"crypto/sha256"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/vkattn/vkattn/engine/internal/vk"
)

func TestFreeListNeverHandsOutAByteTwice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const size = 64
		free, taken := freeList{{0, size}}, []extent{}
		var busy [size]bool
		set := func(e extent, to bool) {
			for i := e.offset; i < e.offset+e.size; i++ {
				require.NotEqual(t, to, busy[i])
				busy[i] = to
			}
		}
		for range 60 {
			if i := rapid.IntRange(-2, len(taken)-1).Draw(t, "give"); i >= 0 {
				free.give(taken[i])
				set(taken[i], false)
				taken = slices.Delete(taken, i, i+1)
				continue
			}
			n := rapid.Int64Range(1, 24).Draw(t, "take")
			var run, longest int64
			for _, b := range busy {
				if run++; b {
					run = 0
				}
				longest = max(longest, run)
			}
			offset, ok := free.take(n)
			require.Equal(t, longest >= n, ok)
			if ok {
				taken = append(taken, extent{offset, n})
				set(extent{offset, n}, true)
			}
		}
	})
}

func TestHazardsAskForExactlyTheBarriersNeeded(t *testing.T) {
	type use struct {
		access
		stage   stages
		ordered stages // the stages that a barrier has put after it
	}
	rapid.Check(t, func(t *rapid.T) {
		var h hazards
		var uses []use
		for range 40 {
			start := rapid.Int64Range(0, 60).Draw(t, "start")
			a := access{
				span{vk.Handle(rapid.IntRange(1, 3).Draw(t, "buffer")), start, start + rapid.Int64Range(1, 9).Draw(t, "size")},
				rapid.SampledFrom([]mode{reading, reading, reading, writing}).Draw(t, "mode"),
			}
			stage := rapid.SampledFrom(eachStage[:]).Draw(t, "stage")
			var want stages
			for _, b := range uses {
				if b.ordered&stage == 0 && (a.mode == writing || b.mode == writing) && a.buffer == b.buffer && max(a.start, b.start) < min(a.end, b.end) {
					want |= b.stage
				}
			}
			require.Equal(t, want, h.admit(stage, []access{a}))
			for i := range uses {
				if uses[i].stage&want != 0 {
					uses[i].ordered |= stage
				}
			}
			uses = append(uses, use{access: a, stage: stage})
		}
	})
}

func TestHazardsPastTheirCapacityMissNothing(t *testing.T) {
	var h hazards
	var many []access
	for i := range int64(2 * maxSpans) {
		many = append(many, access{span{1, 8 * i, 8*i + 4}, writing})
	}
	require.Zero(t, h.admit(compute, many))
	for _, stage := range eachStage {
		assert.Equal(t, compute, h.admit(stage, many[len(many)-1:]))
	}
}

func TestChangedPartsCoverEveryChange(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.IntRange(1, 8*regionBytes).Draw(t, "size")
		now, before := make([]byte, size), make([]byte, size)
		changes := rapid.SliceOfN(rapid.IntRange(0, size-1), 0, 6).Draw(t, "changes")
		for _, at := range changes {
			now[at] = 1
		}
		last := -regionBytes
		for start, end := range changedParts(now, before, false) {
			require.GreaterOrEqual(t, start-last, regionBytes)
			require.Contains(t, now[start:min(start+compareBytes, end)], byte(1))
			require.Contains(t, now[max(end-compareBytes, start):end], byte(1))
			copy(before[start:end], now[start:end])
			last = end
		}
		require.Equal(t, now, before)
	})
}

func TestChoose(t *testing.T) {
	device := func(name string, kind, bindings uint32) *adapter {
		a := &adapter{name: name, version: vk.Version11, families: []vk.QueueFamilyProperties{{QueueFlags: vk.QueueComputeBit}}}
		a.properties.DeviceType = kind
		a.properties.Limits.MaxPerStageDescriptorStorageBuffers, a.properties.Limits.MaxDescriptorSetStorageBuffers = bindings, 96
		return a
	}
	all := []*adapter{
		device("llvmpipe", vk.PhysicalDeviceTypeCPU, 32), device("Intel Xe", vk.PhysicalDeviceTypeIntegratedGPU, 64),
		device("Antique 7", vk.PhysicalDeviceTypeDiscreteGPU, 4), device("RTX 4090", vk.PhysicalDeviceTypeDiscreteGPU, 64),
	}
	for want, name := range map[string]string{"": "RTX 4090", "0": "llvmpipe", "intel": "Intel Xe", "4090": "RTX 4090"} {
		a, err := choose(all, want)
		require.NoError(t, err)
		assert.Equal(t, name, a.name)
	}
	a, err := choose(all[:3], "")
	require.NoError(t, err)
	assert.Equal(t, "Intel Xe", a.name)

	_, err = choose(all, "2")
	require.ErrorIs(t, err, ErrUnsupported)
	assert.ErrorContains(t, err, "Antique 7 binds 4 storage buffers")
	for _, want := range []string{"7", "-1", "radeon"} {
		_, err = choose(all, want)
		require.ErrorIs(t, err, ErrNoDevice)
		assert.ErrorContains(t, err, "3: RTX 4090")
	}
}

func FuzzCacheFile(f *testing.F) {
	c := pipelineCache{identity: "driver"}
	sum := c.checksum([]byte("data"))
	f.Add(append(sum[:], "data"...))
	f.Add(append(sum[:], "dat"...))
	f.Add([]byte{})
	f.Fuzz(func(t *testing.T, file []byte) {
		if data := c.unwrap(file); data != nil {
			want := sha256.Sum256(append([]byte("driver"), data...))
			assert.Equal(t, append(want[:], data...), file)
		}
		assert.Nil(t, (&pipelineCache{identity: "another"}).unwrap(file))
	})
}
