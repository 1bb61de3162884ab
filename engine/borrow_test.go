package engine_test

import (
	"context"
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/engine/internal/vk"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
)

// application owns a device, under validation, and lends it to guest.
type application struct {
	engine.Host
	t          *testing.T
	own, guest *engine.Device
	table      *vk.Table
}

func newApplication(t *testing.T, hostOptions, guestOptions engine.Options) *application {
	t.Helper()
	app := &application{t: t, own: enginetest.Open(t, hostOptions)}
	app.Host, app.table = app.own.AsHost()
	guestOptions.CacheDir = engine.NoCache
	var err error
	app.guest, err = engine.BorrowWith(fake(func(c vk.Command, _ []uintptr, next func() vk.Result) vk.Result {
		assert.NotContains(t, []vk.Command{vk.DestroyDevice, vk.DestroyInstance}, c)
		if c == vk.QueueSubmit {
			assert.False(t, app.QueueLock.(*sync.Mutex).TryLock(), "the queue is used without its lock")
		}
		return next()
	}).invoke, app.Host, guestOptions)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, app.guest.Close()) })
	return app
}

func (app *application) create(create, destroy vk.Command, info unsafe.Pointer) (h vk.Handle) {
	require.Equal(app.t, vk.Success, app.table.Call(create, app.Device, uintptr(info), 0, uintptr(unsafe.Pointer(&h))))
	app.t.Cleanup(func() { app.table.Call(destroy, app.Device, h, 0) })
	return h
}

// frame runs a command buffer of the application's.
func (app *application) frame(record func(call *vk.Caller, commands vk.Handle)) {
	pool := app.create(vk.CreateCommandPool, vk.DestroyCommandPool,
		unsafe.Pointer(&vk.CommandPoolCreateInfo{SType: vk.StructureTypeCommandPoolCreateInfo, QueueFamilyIndex: uint32(app.QueueFamily)}))
	fence := app.create(vk.CreateFence, vk.DestroyFence, unsafe.Pointer(&vk.FenceCreateInfo{SType: vk.StructureTypeFenceCreateInfo}))
	info := vk.CommandBufferAllocateInfo{SType: vk.StructureTypeCommandBufferAllocateInfo, CommandPool: pool, CommandBufferCount: 1}
	var commands vk.Handle
	app.table.Call(vk.AllocateCommandBuffers, app.Device, uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&commands)))
	call := vk.NewCaller(app.table, app.Device)
	call.Begin(commands)
	record(call, commands)
	require.Equal(app.t, vk.Success, call.Call(vk.EndCommandBuffer, commands))
	require.Equal(app.t, vk.Success, call.Submit(app.Queue, []vk.Handle{commands}, fence, vk.Semaphores{}, vk.Semaphores{}))
	require.Equal(app.t, vk.Success, call.Wait(fence, int64(time.Minute)))
}

func TestBorrowAssumesUndeclaredFeaturesOff(t *testing.T) {
	app := newApplication(t, engine.Options{Baseline: true}, engine.Options{})
	f := app.guest.Info().Features
	assert.False(t, f.Addresses || f.Int64 || f.Float16 || f.Shuffle || f.Statistics || len(f.Matrices) > 0)
	var workers sync.WaitGroup
	require.NoError(t, count(t.Context(), app.guest, axpyPipeline(t, app.guest, nil), 3, func() {}))
	for range 2 {
		workers.Go(func() { assert.NoError(t, workload(t.Context(), app.guest)) })
	}
	workers.Wait()
	require.NoError(t, app.guest.Close())
	require.NoError(t, workload(t.Context(), app.own), "the application's device outlives its guest")
}

func TestAdviseIsWhatOpenEnables(t *testing.T) {
	dev, err := engine.Open(engine.Options{CacheDir: engine.NoCache})
	require.NoError(t, err)
	host, _ := dev.AsHost()
	advice, err := engine.Advise(engine.Host{APIVersion: host.APIVersion, Instance: host.Instance, PhysicalDevice: host.PhysicalDevice})
	require.NoError(t, err)
	assert.Equal(t, host.Enabled, advice)
	guest, err := engine.Borrow(host, engine.Options{CacheDir: engine.NoCache})
	require.NoError(t, err)
	assert.Equal(t, dev.Info().Features, guest.Info().Features)
	require.NoError(t, guest.Close())
	require.NoError(t, dev.Close())
}

func TestEncodeBetweenTheApplicationsCommands(t *testing.T) {
	app := newApplication(t, engine.Options{}, engine.Options{WorkBudget: time.Nanosecond})
	theirs := enginetest.Tensor(t, app.own, engine.F32, make([]float32, 4), 4)
	buffer, err := theirs.Buffer()
	require.NoError(t, err)
	x, err := app.guest.Wrap(buffer, engine.F32, 1)
	require.NoError(t, err)
	y := enginetest.Tensor(t, app.guest, engine.F32, []float32{100}, 1)
	ours, err := y.Buffer()
	require.NoError(t, err)

	p, in, out := axpyPipeline(t, app.guest, nil), &scalar{}, make([]byte, 4)
	rec := app.guest.Record()
	axpy(rec, p, 5, x.Range(), y.Range())
	axpy(rec, p, 1, rec.Input(in), y.Range())
	rec.Download(out, y.Range())
	require.ErrorIs(t, rec.Encode(t.Context(), 0), engine.ErrInvalid)
	require.ErrorIs(t, rec.Complete(t.Context()), engine.ErrInvalid)
	for _, want := range []float32{111, 123} {
		in.value++
		app.frame(func(call *vk.Caller, commands vk.Handle) {
			call.Call(vk.CmdFillBuffer, commands, vk.Handle(buffer.Handle), uintptr(buffer.Offset), 4, 0x40000000) // 2.0
			require.NoError(t, rec.Encode(t.Context(), commands))
			call.Copy(commands, vk.Handle(ours.Handle), vk.Handle(buffer.Handle),
				vk.BufferCopy{SrcOffset: uint64(ours.Offset), DstOffset: uint64(buffer.Offset + 4), Size: 4})
		})
		require.ErrorIs(t, rec.Submit(t.Context()), engine.ErrInvalid)
		require.NoError(t, rec.Complete(t.Context()))
		assert.InDelta(t, want, floatAt(t, out), 0)
		enginetest.Run(t, app.own, func(r *engine.Recording) { r.Download(out, theirs.Range().Sub(4, 4)) })
		assert.InDelta(t, want, floatAt(t, out), 0)
	}
	require.NoError(t, rec.Submit(t.Context()))
	assert.InDelta(t, 135, floatAt(t, out), 0)

	rec.Host(func(context.Context) error { return nil })
	app.frame(func(_ *vk.Caller, commands vk.Handle) {
		require.ErrorIs(t, rec.Encode(t.Context(), commands), engine.ErrUnsupported)
	})
	require.NoError(t, rec.Close())
}

func TestSemaphoresChainRecordings(t *testing.T) {
	app := newApplication(t, engine.Options{}, engine.Options{WorkBudget: time.Nanosecond})
	semaphore := []engine.Semaphore{{Handle: uint64(app.create(vk.CreateSemaphore, vk.DestroySemaphore,
		unsafe.Pointer(&vk.SemaphoreCreateInfo{SType: vk.StructureTypeSemaphoreCreateInfo})))}}
	rec, y := doublings(t, app.guest, 4)
	require.ErrorIs(t, rec.Start(t.Context(), engine.Sync{Wait: []engine.Semaphore{{}}}), engine.ErrInvalid)
	require.ErrorIs(t, rec.Wait(t.Context()), engine.ErrInvalid)

	// The validation layer reports a binary semaphore that is signalled or waited for twice.
	before, after := app.own.Record(), app.own.Record()
	require.NoError(t, before.Start(t.Context(), engine.Sync{Signal: semaphore}))
	require.NoError(t, rec.Start(t.Context(), engine.Sync{Wait: semaphore, Signal: semaphore}))
	require.NoError(t, after.Start(t.Context(), engine.Sync{Wait: semaphore}))
	require.NoError(t, after.Wait(t.Context()))

	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, rec.Wait(cancelled), context.Canceled)
	for done := false; !done; {
		var err error
		done, err = rec.Poll(t.Context())
		require.NoError(t, err)
	}
	require.NoError(t, before.Wait(t.Context()))
	assert.Equal(t, []float32{15}, enginetest.Floats(t, y))
}

func TestTimelineValuesReachTheQueue(t *testing.T) {
	var got []uint64
	queue := fake(func(c vk.Command, args []uintptr, next func() vk.Result) vk.Result {
		if c == vk.QueueSubmit {
			info := vk.Pointer[vk.SubmitInfo](args[2])
			if values := (*vk.TimelineSemaphoreSubmitInfo)(info.PNext); values != nil {
				got = []uint64{*values.PWaitSemaphoreValues, *values.PSignalSemaphoreValues}
			}
			info.PNext, info.WaitSemaphoreCount, info.SignalSemaphoreCount = nil, 0, 0
		}
		return next()
	})
	host, _ := openFake(t, engine.Options{}, stack()).AsHost()
	passed := func(wait, signal uint64, version uint32, extensions ...string) []uint64 {
		host.APIVersion, host.Enabled, got = version, engine.Enabled{Extensions: extensions}, nil
		dev, err := engine.BorrowWith(queue.invoke, host, engine.Options{CacheDir: engine.NoCache, Baseline: true})
		require.NoError(t, err)
		require.NoError(t, dev.Record().Start(t.Context(), engine.Sync{Wait: []engine.Semaphore{{1, wait}}, Signal: []engine.Semaphore{{1, signal}}}))
		require.NoError(t, dev.Close())
		return got
	}
	assert.Equal(t, []uint64{7, 8}, passed(7, 8, vk.Version11))
	assert.Equal(t, []uint64{0, 0}, passed(0, 0, vk.Version12), "a first frame waits for 0")
	assert.Equal(t, []uint64{0, 0}, passed(0, 0, vk.Version11, "VK_KHR_timeline_semaphore"))
	assert.Nil(t, passed(0, 0, vk.Version11), "the device does not know the structure")
}

func TestBadHosts(t *testing.T) {
	good, _ := enginetest.Device(t).AsHost()
	graphicsOnly := fake(func(c vk.Command, args []uintptr, next func() vk.Result) vk.Result {
		if c != vk.GetPhysicalDeviceQueueFamilyProperties {
			return next()
		}
		if *vk.Pointer[uint32](args[1]) = 2; args[2] != 0 {
			*vk.Pointer[[2]vk.QueueFamilyProperties](args[2]) = [2]vk.QueueFamilyProperties{{QueueFlags: vk.QueueComputeBit}, {QueueFlags: vk.QueueGraphicsBit}}
		}
		return vk.Success
	})
	good.QueueFamily = 0
	for text, spoil := range map[string]func(*engine.Host){
		"Instance is null":       func(h *engine.Host) { h.Instance = 0 },
		"PhysicalDevice is null": func(h *engine.Host) { h.PhysicalDevice = 0 },
		"Host.Device is null":    func(h *engine.Host) { h.Device = 0 },
		"Queue is null":          func(h *engine.Host) { h.Queue = 0 },
		"QueueLock is nil":       func(h *engine.Host) { h.QueueLock = nil },
		"APIVersion":             func(h *engine.Host) { h.APIVersion = 0 },
		"has 2 families":         func(h *engine.Host) { h.QueueFamily = 2 },
		"cannot compute":         func(h *engine.Host) { h.QueueFamily = 1 },
		"CooperativeMatrix":      func(h *engine.Host) { h.Enabled = engine.Enabled{CooperativeMatrix: true} },
	} {
		h := good
		spoil(&h)
		_, err := engine.BorrowWith(graphicsOnly.invoke, h, engine.Options{})
		require.ErrorIs(t, err, engine.ErrInvalid, text)
		require.ErrorContains(t, err, text)
	}
}

func TestBadBuffers(t *testing.T) {
	dev := enginetest.Open(t, engine.Options{Baseline: true})
	for text, b := range map[string]engine.Buffer{
		"null":                       {Size: 32},
		"not a multiple of 256":      {Handle: 1, Offset: 128, Size: 32},
		"offset -256":                {Handle: 1, Offset: -256, Size: 32},
		"address 0x4":                {Handle: 1, Size: 32, Address: 4},
		"needs 20, rounded up to 32": {Handle: 1, Size: 20},
	} {
		_, err := dev.Wrap(b, engine.F32, 5)
		require.ErrorIs(t, err, engine.ErrInvalid, text)
		require.ErrorContains(t, err, text)
	}
	require.NoError(t, dev.Close())
	require.ErrorIs(t, second(dev.Wrap(engine.Buffer{Handle: 1, Size: 32}, engine.F32, 5)), engine.ErrClosed)
}
