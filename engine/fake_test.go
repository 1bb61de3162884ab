package engine_test

import (
	"context"
	"encoding/json"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/engine/internal/vk"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
)

// fake stands between the engine and the driver. next makes the real call.
type fake func(c vk.Command, args []uintptr, next func() vk.Result) vk.Result

func (f fake) invoke(c vk.Command, fn uintptr, args []uintptr) uintptr {
	var whole uintptr
	result := f(c, args, func() vk.Result {
		whole = vk.Native(c, fn, args)
		return vk.Result(int32(whole))
	})
	if result == vk.Result(int32(whole)) { // addresses are wider than a Result
		return whole
	}
	return uintptr(result)
}

func openFake(t *testing.T, o engine.Options, f fake) *engine.Device {
	t.Helper()
	if o.CacheDir == "" {
		o.CacheDir = engine.NoCache
	}
	t.Setenv("VKATTN_AS", "") // a fake says itself what the device is
	dev, err := engine.OpenWith(f.invoke, o)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dev.Close()) })
	return dev
}

// withProperties changes what the physical device reports.
func withProperties(change func(*vk.PhysicalDeviceProperties)) fake {
	return func(c vk.Command, args []uintptr, next func() vk.Result) vk.Result {
		result := next()
		if c == vk.GetPhysicalDeviceProperties {
			change(vk.Pointer[vk.PhysicalDeviceProperties](args[1]))
		}
		return result
	}
}

// stack puts fakes in front of the driver, the first nearest to the engine.
func stack(fakes ...fake) fake {
	return func(c vk.Command, args []uintptr, next func() vk.Result) vk.Result {
		if len(fakes) == 0 {
			return next()
		}
		return fakes[0](c, args, func() vk.Result { return stack(fakes[1:]...)(c, args, next) })
	}
}

// after calls f when the driver has answered a command.
func after(command vk.Command, f func(args []uintptr)) fake {
	return func(c vk.Command, args []uintptr, next func() vk.Result) vk.Result {
		result := next()
		if c == command {
			f(args)
		}
		return result
	}
}

// chained returns the structure of a type in the pNext chain at head, or nil.
func chained[T any](head uintptr, sType uint32) *T {
	type base struct {
		sType uint32
		next  unsafe.Pointer
	}
	for s := vk.Pointer[base](head); s != nil; s = (*base)(s.next) {
		if s.sType == sType {
			return (*T)(unsafe.Pointer(s))
		}
	}
	return nil
}

// withChained changes one of the structures that extend the device's properties.
func withChained[T any](sType uint32, change func(*T)) fake {
	return after(vk.GetPhysicalDeviceProperties2, func(args []uintptr) {
		if s := chained[T](args[1], sType); s != nil {
			change(s)
		}
	})
}

// asGPU makes the device one of a VkPhysicalDeviceType, a vendor and a VkDriverId.
func asGPU(kind, vendor, driver uint32) fake {
	return stack(
		withProperties(func(p *vk.PhysicalDeviceProperties) { p.DeviceType, p.VendorID = kind, vendor }),
		withChained(vk.StructureTypePhysicalDeviceDriverProperties, func(p *vk.PhysicalDeviceDriverProperties) { p.DriverID = driver }))
}

func withTimestampBits(bits uint32) fake {
	return after(vk.GetPhysicalDeviceQueueFamilyProperties, func(args []uintptr) {
		for i := 0; args[2] != 0 && i < int(*vk.Pointer[uint32](args[1])); i++ {
			unsafe.Slice(vk.Pointer[vk.QueueFamilyProperties](args[2]), i+1)[i].TimestampValidBits = bits
		}
	})
}

func TestNoLoaderAndNoDriverSayWhatToInstall(t *testing.T) {
	_, err := engine.OpenFrom("no-such-vulkan-loader")
	require.ErrorIs(t, err, engine.ErrNoLoader)
	require.ErrorContains(t, err, "install")

	_, err = engine.OpenWith(fake(func(c vk.Command, _ []uintptr, next func() vk.Result) vk.Result {
		if c == vk.CreateInstance {
			return vk.ErrorIncompatibleDriver
		}
		return next()
	}).invoke, engine.Options{})
	require.ErrorIs(t, err, engine.ErrNoDevice)
	require.ErrorContains(t, err, "install")
}

func TestDeviceByEnvironment(t *testing.T) {
	devices, err := engine.Devices()
	require.NoError(t, err)
	t.Setenv("VKATTN_DEVICE", "no such chip")
	_, err = engine.Open(engine.Options{})
	require.ErrorIs(t, err, engine.ErrNoDevice)
	require.ErrorContains(t, err, "VKATTN_DEVICE")
	assert.Equal(t, devices[0].Name, enginetest.Open(t, engine.Options{Device: devices[0].Name}).Info().Name)
}

func TestMinimumLimits(t *testing.T) {
	limited := func(bindings uint32) fake {
		return withProperties(func(p *vk.PhysicalDeviceProperties) {
			p.ApiVersion = vk.Version11
			l := &p.Limits
			l.MaxPerStageDescriptorStorageBuffers, l.MaxComputeSharedMemorySize, l.MinStorageBufferOffsetAlignment = bindings, 16<<10, 256
			l.MaxComputeWorkGroupInvocations, l.MaxPushConstantsSize = 128, 128
		})
	}
	_, err := engine.OpenWith(limited(4).invoke, engine.Options{})
	require.ErrorIs(t, err, engine.ErrUnsupported)
	require.ErrorContains(t, err, "maxPerStageDescriptorStorageBuffers")

	dev := openFake(t, engine.Options{}, limited(16))
	m, err := axpyModule()
	require.NoError(t, err)
	require.ErrorIs(t, second(dev.Pipeline(m, engine.PipelineOptions{Constants: map[string]any{"WIDTH": 129}})), engine.ErrLimit)
	require.NoError(t, count(t.Context(), dev, axpyPipeline(t, dev, nil), 2, func() {}))
}

// discreteMemory fakes a card with unmappable memory, a small mappable window, and host memory
// that is not coherent: a mapping is a shadow that only flushes and invalidations update.
func discreteMemory(t *testing.T, typesUsed map[uint32]bool) fake {
	const local, visible, cached = vk.MemoryPropertyDeviceLocalBit, vk.MemoryPropertyHostVisibleBit, vk.MemoryPropertyHostCachedBit
	type mapping struct{ real, shadow []byte }
	mappings := map[vk.Handle]mapping{}
	var realType uint32
	discrete := withProperties(func(p *vk.PhysicalDeviceProperties) { p.DeviceType = vk.PhysicalDeviceTypeDiscreteGPU })
	return func(c vk.Command, args []uintptr, next func() vk.Result) vk.Result {
		if c == vk.AllocateMemory {
			info := vk.Pointer[vk.MemoryAllocateInfo](args[1])
			typesUsed[info.MemoryTypeIndex], info.MemoryTypeIndex = true, realType
		}
		result := discrete(c, args, next)
		switch c {
		case vk.GetPhysicalDeviceMemoryProperties:
			p := vk.Pointer[vk.PhysicalDeviceMemoryProperties](args[1])
			for p.MemoryTypes[realType].PropertyFlags&vk.MemoryPropertyHostCoherentBit == 0 {
				realType++
			}
			*p = vk.PhysicalDeviceMemoryProperties{
				MemoryTypeCount: 4, MemoryHeapCount: 3,
				MemoryTypes: [32]vk.MemoryType{
					{PropertyFlags: local | visible | vk.MemoryPropertyHostCoherentBit, HeapIndex: 2},
					{PropertyFlags: local}, {PropertyFlags: visible, HeapIndex: 1}, {PropertyFlags: visible | cached, HeapIndex: 1},
				},
				MemoryHeaps: [16]vk.MemoryHeap{{Size: 64 << 20, Flags: 1}, {Size: 1 << 30}, {Size: 1 << 20, Flags: 1}},
			}
		case vk.GetBufferMemoryRequirements:
			vk.Pointer[vk.MemoryRequirements](args[2]).MemoryTypeBits = 0b1111
		case vk.MapMemory:
			start := vk.Pointer[*byte](args[5])
			mappings[args[1]] = mapping{unsafe.Slice(*start, args[3]), make([]byte, args[3])}
			*start = &mappings[args[1]].shadow[0]
		case vk.FlushMappedMemoryRanges, vk.InvalidateMappedMemoryRanges:
			r := vk.Pointer[vk.MappedMemoryRange](args[2])
			assert.Zero(t, (r.Offset|r.Size)%256, "whole atoms")
			from, to := mappings[r.Memory].shadow, mappings[r.Memory].real
			if c == vk.InvalidateMappedMemoryRanges {
				from, to = to, from
			}
			copy(to[r.Offset:], from[r.Offset:][:r.Size])
		default:
		}
		return result
	}
}

func TestDiscreteHeapsAndNonCoherentMemory(t *testing.T) {
	typesUsed := map[uint32]bool{}
	dev := openFake(t, engine.Options{}, discreteMemory(t, typesUsed))
	assert.Equal(t, int64(64<<20), dev.Info().Memory)
	require.NoError(t, count(t.Context(), dev, axpyPipeline(t, dev, nil), 3, func() {}))
	assert.Equal(t, map[uint32]bool{1: true, 2: true, 3: true}, typesUsed)
	require.ErrorIs(t, second(dev.NewTensor(engine.U8, 65<<20)), engine.ErrOutOfMemory)
}

// appendExtension answers an enumeration of extensions with one more.
func appendExtension(args []uintptr, name string, next func() vk.Result) vk.Result {
	n, list := vk.Pointer[uint32](args[len(args)-2]), vk.Pointer[vk.ExtensionProperties](args[len(args)-1])
	result := next()
	if *n++; list != nil {
		copy(unsafe.Slice(list, *n)[*n-1].ExtensionName[:], name)
	}
	return result
}

func TestPortabilityRules(t *testing.T) {
	const enumeration, subset = "VK_KHR_portability_enumeration", "VK_KHR_portability_subset"
	last := func(names **byte, n uint32) string { return vk.GoString(unsafe.Slice(names, n+1)[max(n, 1)-1]) }
	created := 0
	dev := openFake(t, engine.Options{Baseline: true}, func(c vk.Command, args []uintptr, next func() vk.Result) vk.Result {
		switch c {
		case vk.EnumerateInstanceExtensionProperties:
			return appendExtension(args, enumeration, next)
		case vk.EnumerateDeviceExtensionProperties:
			return appendExtension(args, subset, next)
		case vk.CreateInstance:
			info := vk.Pointer[vk.InstanceCreateInfo](args[0])
			require.Equal(t, enumeration, last(info.PpEnabledExtensionNames, info.EnabledExtensionCount))
			require.Equal(t, uint32(vk.InstanceCreateEnumeratePortabilityBitKHR), info.Flags)
			info.EnabledExtensionCount, info.Flags = 0, 0
			created++
		case vk.CreateDevice:
			info := vk.Pointer[vk.DeviceCreateInfo](args[1])
			require.Equal(t, subset, last(info.PpEnabledExtensionNames, info.EnabledExtensionCount))
			info.EnabledExtensionCount = 0
			created++
		default:
		}
		return next()
	})
	require.NoError(t, dev.Err())
	assert.Equal(t, 2, created)
}

func TestTimestamps(t *testing.T) {
	timings := func(dev *engine.Device) ([]engine.Timing, error) {
		rec, y := doublings(t, dev, 1)
		rec.Mark("fill")
		rec.Fill(y.Range(), 0)
		rec.Mark("rest")
		require.Error(t, second(rec.Timings()))
		require.NoError(t, rec.Submit(t.Context()))
		require.NoError(t, rec.Submit(t.Context()))
		return rec.Timings()
	}
	withBits := func(bits uint32) *engine.Device {
		period := withProperties(func(p *vk.PhysicalDeviceProperties) { p.Limits.TimestampPeriod = 52.25 })
		ticks := after(vk.GetQueryPoolResults, func(args []uintptr) { *vk.Pointer[[3]uint64](args[5]) = [3]uint64{1<<36 - 30, 70, 74} })
		return openFake(t, engine.Options{}, stack(period, withTimestampBits(bits), ticks))
	}
	got, err := timings(enginetest.Device(t))
	require.NoError(t, err)
	assert.Len(t, got, 2)
	got, err = timings(withBits(36))
	require.NoError(t, err)
	assert.Equal(t, []engine.Timing{{"fill", 5225}, {"rest", 209}}, got)
	require.ErrorIs(t, second(timings(withBits(0))), engine.ErrUnsupported)
}

// exclusiveQueue fails the test if two calls are on the queue at once.
func exclusiveQueue(t *testing.T) fake {
	var inside atomic.Int32
	return func(c vk.Command, _ []uintptr, next func() vk.Result) vk.Result {
		if c == vk.QueueSubmit {
			assert.Equal(t, int32(1), inside.Add(1), "overlapping queue calls")
			defer inside.Add(-1)
			runtime.Gosched()
		}
		return next()
	}
}

func TestGoroutinesShareADevice(t *testing.T) {
	for _, dev := range []*engine.Device{enginetest.Device(t), openFake(t, engine.Options{Baseline: true}, exclusiveQueue(t))} {
		var workers sync.WaitGroup
		for range 8 {
			workers.Go(func() { assert.NoError(t, count(t.Context(), dev, axpyPipeline(t, dev, nil), 10, func() {})) })
		}
		workers.Wait()
	}
}

func TestCancelledSubmitKeepsMemoryUntilTheWorkEnds(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	stalled := false
	dev := openFake(t, engine.Options{WorkBudget: time.Nanosecond}, func(c vk.Command, _ []uintptr, next func() vk.Result) vk.Result {
		if c == vk.WaitForFences && stalled {
			cancel()
			return vk.Timeout
		}
		return next()
	})
	rec, y := doublings(t, dev, 5)
	held, out := &lease{}, []byte{9, 9, 9, 9}
	rec.Hold("key", held)
	rec.Download(out, y.Range())
	place, err := y.Buffer()
	require.NoError(t, err)
	reused := func() bool {
		b, err := enginetest.Tensor(t, dev, engine.F32, nil, 1).Buffer()
		require.NoError(t, err)
		return b == place
	}

	stalled = true
	before := dev.Stats().Submissions
	require.ErrorIs(t, rec.Submit(ctx), context.Canceled)
	assert.Equal(t, int64(2), dev.Stats().Submissions-before, "one that runs, and one behind it")
	require.NoError(t, y.Close())
	assert.False(t, reused())
	assert.Same(t, held, rec.Held("key"))

	stalled = false
	require.NoError(t, rec.Close())
	assert.True(t, reused())
	assert.Equal(t, 1, held.released)
	assert.Equal(t, []byte{9, 9, 9, 9}, out)
}

func TestInfoSurvivesJSON(t *testing.T) {
	want := enginetest.Device(t).Info()
	text, err := json.Marshal(want)
	require.NoError(t, err)
	var got engine.Info
	require.NoError(t, json.Unmarshal(text, &got))
	assert.Equal(t, want, got)
	assert.ErrorIs(t, json.Unmarshal([]byte(`{"Kind": "abacus"}`), &got), engine.ErrInvalid)
}
