package engine_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/engine/internal/vk"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/profile"
)

const localHeap, hostHeap = 256 << 20, 15 << 30

// twoHeaps fakes a small device-local heap beside the host's memory.
type twoHeaps struct {
	refusesAt uint64    // the most that the driver gives of the local heap
	budget    [2]uint64 // zero without VK_EXT_memory_budget
	used      [2]uint64
}

func (h *twoHeaps) fake(c vk.Command, args []uintptr, next func() vk.Result) vk.Result {
	const host = vk.MemoryPropertyHostVisibleBit | vk.MemoryPropertyHostCoherentBit
	switch c {
	case vk.EnumerateDeviceExtensionProperties:
		var extension vk.ExtensionProperties
		if h.budget[0] > 0 {
			copy(extension.ExtensionName[:], "VK_EXT_memory_budget")
		}
		return answer(args, extension)
	case vk.GetPhysicalDeviceMemoryProperties:
		*vk.Pointer[vk.PhysicalDeviceMemoryProperties](args[1]) = vk.PhysicalDeviceMemoryProperties{
			MemoryTypeCount: 3, MemoryHeapCount: 2,
			MemoryTypes: [32]vk.MemoryType{
				{PropertyFlags: vk.MemoryPropertyDeviceLocalBit},
				{PropertyFlags: host, HeapIndex: 1}, {PropertyFlags: host | vk.MemoryPropertyHostCachedBit, HeapIndex: 1},
			},
			MemoryHeaps: [16]vk.MemoryHeap{{Size: localHeap, Flags: vk.MemoryHeapDeviceLocalBit}, {Size: hostHeap}},
		}
		return vk.Success
	case vk.GetPhysicalDeviceMemoryProperties2:
		b := chained[vk.PhysicalDeviceMemoryBudgetPropertiesEXT](args[1], vk.StructureTypePhysicalDeviceMemoryBudgetPropertiesEXT)
		copy(b.HeapBudget[:], h.budget[:])
		copy(b.HeapUsage[:], h.used[:])
		return vk.Success
	case vk.GetBufferMemoryRequirements:
		defer func() { vk.Pointer[vk.MemoryRequirements](args[2]).MemoryTypeBits = 0b111 }()
	case vk.AllocateMemory:
		info := vk.Pointer[vk.MemoryAllocateInfo](args[1])
		heap := min(info.MemoryTypeIndex, 1)
		if heap == 0 && h.used[0]+info.AllocationSize > h.refusesAt {
			return vk.ErrorOutOfDeviceMemory
		}
		h.used[heap] += info.AllocationSize
		info.MemoryTypeIndex = 0
	default:
	}
	return next()
}

var apu = asGPU(integrated, profile.AMD, driverAMD)

func TestAnAPUGoesOnInTheHostsHeap(t *testing.T) {
	const size = 64 << 20
	for name, c := range map[string]struct {
		heaps twoHeaps
		local uint64
	}{
		"a full heap":              {twoHeaps{refusesAt: localHeap}, 4},
		"a driver that overfills":  {twoHeaps{refusesAt: hostHeap}, 4},
		"a driver that refuses":    {twoHeaps{refusesAt: 3 * size}, 3},
		"a budget below the limit": {twoHeaps{refusesAt: localHeap, budget: [2]uint64{2 * size, hostHeap}}, 2},
	} {
		dev := openFake(t, engine.Options{}, stack(apu, c.heaps.fake))
		assert.EqualValues(t, localHeap+hostHeap, dev.Info().Memory)
		for range 5 {
			require.NoError(t, second(dev.NewTensor(engine.U8, size)), name)
		}
		assert.Equal(t, [2]uint64{c.local * size, (5 - c.local) * size}, c.heaps.used, name)
		require.NoError(t, count(t.Context(), dev, axpyPipeline(t, dev, nil), 2, func() {}), name)
		require.NoError(t, dev.Close())
	}
}

func TestACardKeepsTensorsInItsOwnMemory(t *testing.T) {
	heaps := twoHeaps{refusesAt: 1 << 20}
	dev := openFake(t, engine.Options{}, stack(discreteCard, heaps.fake))
	assert.EqualValues(t, localHeap, dev.Info().Memory)
	require.ErrorIs(t, second(dev.NewTensor(engine.U8, 2<<20)), engine.ErrOutOfMemory)
}

func TestFreeMemoryFollowsTheBudget(t *testing.T) {
	free := func(dev *engine.Device) int64 {
		bytes, err := dev.FreeMemory()
		require.NoError(t, err)
		return bytes
	}
	for want, c := range map[int64]struct {
		device fake
		budget [2]uint64
	}{
		localHeap:            {device: discreteCard},
		localHeap + hostHeap: {device: apu},
		100 << 20:            {discreteCard, [2]uint64{100 << 20, 8 << 30}},
		100<<20 + 8<<30:      {apu, [2]uint64{100 << 20, 8 << 30}},
	} {
		heaps := twoHeaps{refusesAt: localHeap, budget: c.budget}
		dev := openFake(t, engine.Options{}, stack(c.device, heaps.fake))
		assert.Equal(t, want, free(dev))
		tensor := enginetest.Tensor(t, dev, engine.U8, nil, 1<<20)
		assert.Equal(t, want-1<<20, free(dev))
		require.NoError(t, tensor.Close())
		assert.Equal(t, want, free(dev))
		if c.budget[0] > 0 {
			heaps.used = heaps.budget // other programs took the rest
			assert.Equal(t, dev.Stats().ReservedBytes, free(dev))
		}
		require.NoError(t, dev.Close())
		require.ErrorIs(t, second(dev.FreeMemory()), engine.ErrClosed)
	}
	native := enginetest.Device(t)
	assert.Positive(t, free(native))
	assert.LessOrEqual(t, free(native), native.Info().Memory)
}

func TestAMappingOfNothingIsOutOfMemory(t *testing.T) {
	for _, address := range []uintptr{0, ^uintptr(0)} {
		for _, baseline := range []bool{false, true} {
			dev := openFake(t, engine.Options{Baseline: baseline}, after(vk.MapMemory, func(args []uintptr) { *vk.Pointer[uintptr](args[5]) = address }))
			require.ErrorIs(t, second(dev.NewTensor(engine.U8, 1)), engine.ErrOutOfMemory)
			assert.Zero(t, dev.Stats().ReservedBytes)
		}
	}
}
