package engine_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/ebitengine/purego"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/engine/internal/vk"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
)

var fallible = []vk.Command{
	vk.EnumerateInstanceVersion, vk.EnumerateInstanceExtensionProperties, vk.CreateInstance, vk.EnumeratePhysicalDevices,
	vk.EnumerateDeviceExtensionProperties, vk.CreateDevice, vk.CreatePipelineCache, vk.GetPipelineCacheData,
	vk.CreateBuffer, vk.AllocateMemory, vk.BindBufferMemory, vk.MapMemory, vk.FlushMappedMemoryRanges, vk.InvalidateMappedMemoryRanges,
	vk.CreateShaderModule, vk.CreateDescriptorSetLayout, vk.CreatePipelineLayout, vk.CreateComputePipelines,
	vk.CreateDescriptorPool, vk.AllocateDescriptorSets, vk.CreateCommandPool, vk.ResetCommandPool, vk.AllocateCommandBuffers,
	vk.BeginCommandBuffer, vk.EndCommandBuffer, vk.CreateFence, vk.ResetFences, vk.QueueSubmit, vk.WaitForFences,
	vk.CreateQueryPool, vk.GetQueryPoolResults,
}

// faultyDriver fails one call, and counts objects by itself.
type faultyDriver struct {
	command vk.Command
	nth     int
	result  vk.Result

	seen    int
	objects int
}

func (f *faultyDriver) over(driver fake) fake {
	return func(c vk.Command, args []uintptr, next func() vk.Result) vk.Result {
		if c == f.command {
			if f.seen++; f.seen == f.nth {
				if f.result == vk.ErrorDeviceLost && c == vk.WaitForFences {
					args[4] = uintptr(time.Minute) // a lost device has stopped, so let the real one finish
					next()
				}
				return f.result
			}
		}
		result := driver(c, args, next)
		switch name := c.String(); {
		case strings.HasPrefix(name, "vkDestroy") || c == vk.FreeMemory:
			f.objects--
		case (strings.HasPrefix(name, "vkCreate") || c == vk.AllocateMemory) && result >= 0:
			f.objects++
		}
		return result
	}
}

// workload allocates, compiles, submits several times and waits. It returns the first error.
func workload(ctx context.Context, dev *engine.Device) error {
	m, err := axpyModule()
	if err != nil {
		return err
	}
	p, err := dev.Pipeline(m, engine.PipelineOptions{})
	if err != nil {
		return err
	}
	y, err := dev.NewTensor(engine.F32, 1)
	if err != nil {
		return err
	}
	rec := dev.Record()
	defer func() { _, _ = rec.Close(), y.Close() }()
	rec.Mark("all")
	rec.Fill(y.Range(), 0)
	axpy(rec, p, 3, rec.Input(&scalar{value: 2}), y.Range())
	if err := rec.Start(ctx, engine.Sync{}); err != nil {
		return err
	}
	if err := rec.Wait(ctx); err != nil {
		return err
	}
	if _, err := rec.Timings(); err != nil {
		return err
	}
	got, err := y.Floats(ctx)
	if err == nil && !slices.Equal(got, []float32{6}) {
		return fmt.Errorf("wrong result %v", got)
	}
	return err
}

// eachFault fails each call of the command in turn, and hands check the device, or nil if it did
// not open, with the workload's error.
func eachFault(t *testing.T, c vk.Command, result vk.Result, check func(*engine.Device, error)) {
	t.Helper()
	for nth := 1; ; nth++ {
		driver := &faultyDriver{command: c, nth: nth, result: result}
		o := engine.Options{CacheDir: t.TempDir(), WorkBudget: time.Nanosecond}
		dev, err := engine.OpenWith(driver.over(discreteMemory(t, map[uint32]bool{})).invoke, o)
		if err == nil {
			err = workload(t.Context(), dev)
		}
		if driver.seen >= nth {
			check(dev, err)
		} else {
			require.NoError(t, err)
		}
		require.NoError(t, dev.Close())
		require.Zero(t, driver.objects, "leaked after call %d", nth)
		if driver.seen < nth {
			require.Greater(t, nth, 1, "the workload never makes the call")
			return
		}
	}
}

func TestEveryCallMayFail(t *testing.T) {
	// These failures can be absorbed, by asking for less memory or going without the cache.
	absorbed := []vk.Command{vk.CreateBuffer, vk.AllocateMemory, vk.BindBufferMemory, vk.MapMemory}
	for _, c := range fallible {
		t.Run(c.String(), func(t *testing.T) {
			eachFault(t, c, vk.ErrorOutOfDeviceMemory, func(dev *engine.Device, err error) {
				if err != nil || !slices.Contains(absorbed, c) {
					require.ErrorIs(t, err, engine.ErrOutOfMemory)
					require.ErrorContains(t, err, c.String())
				}
				if dev != nil {
					require.NoError(t, workload(t.Context(), dev), "the device still works")
				}
			})
		})
	}
	for _, c := range absorbed {
		eachFault(t, c, vk.ErrorUnknown, func(_ *engine.Device, err error) { require.ErrorIs(t, err, engine.ErrDriver) })
	}
}

func TestValidationSetUpMayFail(t *testing.T) {
	// The layer is faked, so that this runs where it is not installed.
	layer := func(c vk.Command, args []uintptr, next func() vk.Result) vk.Result {
		switch c {
		case vk.EnumerateInstanceLayerProperties:
			if *vk.Pointer[uint32](args[0]) = 1; args[1] != 0 {
				l := vk.Pointer[vk.LayerProperties](args[1])
				l.SpecVersion = vk.Version13
				copy(l.LayerName[:], "VK_LAYER_KHRONOS_validation")
			}
			return vk.Success
		case vk.CreateInstance:
			info := vk.Pointer[vk.InstanceCreateInfo](args[0])
			info.PNext, info.EnabledLayerCount = nil, 0
			info.EnabledExtensionCount-- // the layer's own
		default:
		}
		return next()
	}
	for _, c := range []vk.Command{vk.EnumerateInstanceLayerProperties, vk.CreateDebugUtilsMessengerEXT} {
		driver := &faultyDriver{command: c, nth: 1, result: vk.ErrorOutOfHostMemory}
		require.ErrorIs(t, second(engine.OpenWith(driver.over(layer).invoke, engine.Options{Validate: true})), engine.ErrOutOfMemory)
		assert.Zero(t, driver.objects)
	}

	var messenger vk.DebugUtilsMessengerCreateInfoEXT
	dev := openFake(t, engine.Options{Validate: true}, func(c vk.Command, args []uintptr, next func() vk.Result) vk.Result {
		if c == vk.CreateDebugUtilsMessengerEXT {
			messenger = *vk.Pointer[vk.DebugUtilsMessengerCreateInfoEXT](args[1])
		}
		return layer(c, args, next)
	})
	data := vk.DebugUtilsMessengerCallbackDataEXT{PMessage: vk.CString("a message")}
	purego.SyscallN(messenger.PfnUserCallback, 0, 0, uintptr(unsafe.Pointer(&data)), uintptr(messenger.PUserData))
	err := dev.Close()
	require.ErrorIs(t, err, engine.ErrValidation)
	require.ErrorContains(t, err, "a message")
}

func TestDeviceLossSticks(t *testing.T) {
	for _, c := range []vk.Command{vk.WaitForFences, vk.GetQueryPoolResults, vk.QueueSubmit} {
		eachFault(t, c, vk.ErrorDeviceLost, func(dev *engine.Device, err error) {
			require.ErrorIs(t, err, engine.ErrDeviceLost)
			require.ErrorIs(t, dev.Err(), engine.ErrDeviceLost)
			require.ErrorIs(t, second(dev.NewTensor(engine.F32, 1)), engine.ErrDeviceLost)
			require.ErrorIs(t, dev.Record().Submit(t.Context()), engine.ErrDeviceLost)
		})
	}
	require.NoError(t, workload(t.Context(), enginetest.Open(t, engine.Options{})))
}

func TestOutOfMemoryReclaimsIdleRecordings(t *testing.T) {
	allocations := 0
	dev := openFake(t, engine.Options{}, func(c vk.Command, _ []uintptr, next func() vk.Result) vk.Result {
		switch {
		case c == vk.AllocateMemory && allocations == 1:
			return vk.ErrorOutOfDeviceMemory
		case c == vk.AllocateMemory:
			allocations++
		case c == vk.FreeMemory:
			allocations--
		}
		return next()
	})
	rec := dev.Record()
	rec.Scratch(8 << 20)
	require.ErrorIs(t, second(dev.NewTensor(engine.U8, 16<<20)), engine.ErrOutOfMemory)
	require.NoError(t, errors.Join(rec.Err(), rec.Close()))
	require.NoError(t, second(dev.NewTensor(engine.U8, 16<<20)))
	assert.Equal(t, int64(16<<20), dev.Stats().ReservedBytes)
}
