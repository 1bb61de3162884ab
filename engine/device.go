package engine

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/vkattn/vkattn/engine/internal/vk"
	"github.com/vkattn/vkattn/internal/profile"
)

// Options configure a device. The zero value picks the best device. It is plain data.
type Options struct {
	// Device is an index into [Devices] or part of a name, in either case. If it is empty, the
	// environment variable VKATTN_DEVICE is used, and then the order of [Kind].
	Device string
	// Validate turns on the Khronos validation layer, with synchronization checks.
	// [Device.Validation] and [Device.Close] return its messages.
	Validate bool
	// Baseline makes the device act as the weakest supported one: Vulkan 1.1 with no optional
	// feature, the minimum limits, and memory that the host reaches only through staging.
	Baseline bool
	// CacheDir keeps compiled pipelines between runs; they are written at Close. Empty means
	// vkattn under [os.UserCacheDir], and [NoCache] means none. A bad folder costs only time.
	CacheDir string
	// WorkBudget is how long one queue submission should take at most. The default is 100 ms,
	// well under GPU watchdogs. Submissions are cut to half of it, by the device's measured speed.
	WorkBudget time.Duration
	// As names one of [Cards], such as "rtx4090". The whole library then decides as that card
	// would, as far as the device can run it: it gives that card's results, not its speed.
	// If it is empty, the environment variable VKATTN_AS is used.
	As string
}

// NoCache as [Options.CacheDir] keeps pipelines off the disk.
const NoCache = "off"

func (o Options) check() error {
	if o.WorkBudget < 0 {
		return fmt.Errorf("%w: WorkBudget %v is negative", ErrInvalid, o.WorkBudget)
	}
	_, err := o.card()
	return err
}

// Device is a Vulkan device with one queue. Goroutines may share it.
type Device struct {
	adapter   *adapter
	vk        *vk.Table
	handle    vk.Handle
	info      Info
	profile   profile.Profile
	enabled   Enabled
	baseline  bool
	timelines bool // the application may have made timeline semaphores
	workLimit int64
	pace      pace

	queue     vk.Handle
	family    int
	queueLock sync.Locker

	memory    allocator
	pipelines pipelineStore
	pool      recordingPool

	// Every call that reaches Vulkan or mapped memory runs between enter and leave.
	gate      sync.Mutex
	calls     sync.WaitGroup
	closed    atomic.Bool
	lost      atomic.Pointer[error]
	destroyed chan struct{} // closed when Close has finished

	sharedMu sync.RWMutex
	shared   map[any]*sharedValue

	live, created, alive, submissions, dispatches, barriers atomic.Int64
}

// Open creates a device of its own. See [Borrow] for using an application's.
func Open(o Options) (*Device, error) { return nativeSystem().open(o) }

func (s system) open(o Options) (_ *Device, err error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	in, err := newInstance(s, o)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			in.close()
		}
	}()
	adapters, err := in.adapters()
	if err != nil {
		return nil, err
	}
	a, err := choose(adapters, strings.TrimSpace(cmp.Or(o.Device, os.Getenv("VKATTN_DEVICE"))))
	if err != nil {
		if o.Device == "" && os.Getenv("VKATTN_DEVICE") != "" {
			err = fmt.Errorf("VKATTN_DEVICE: %w", err)
		}
		return nil, err
	}
	enabled, family := a.worthwhile(o.Baseline), a.computeFamily()
	handle, err := a.createDevice(enabled, family)
	if err != nil {
		return nil, err
	}
	d, err := newDevice(a, handle, enabled, family, o)
	if err != nil {
		in.vk.Call(vk.DestroyDevice, handle, 0)
		return nil, err
	}
	d.queueLock = new(sync.Mutex)
	d.vk.Call(vk.GetDeviceQueue, handle, uintptr(family), 0, uintptr(unsafe.Pointer(&d.queue)))
	return d, nil
}

// newDevice sets up all but the queue. It takes no device memory, so that it works on drivers
// that can only compile.
func newDevice(a *adapter, handle vk.Handle, e Enabled, family int, o Options) (*Device, error) {
	a.in.vk.LoadDevice(handle, a.version)
	e.BufferDeviceAddress = e.BufferDeviceAddress && a.in.vk.Has(vk.GetBufferDeviceAddress)
	d := &Device{
		adapter: a, vk: a.in.vk, handle: handle, info: a.info(e), enabled: e, baseline: o.Baseline, family: family,
		destroyed: make(chan struct{}), shared: map[any]*sharedValue{},
	}
	d.timelines = a.version >= vk.Version12 || slices.Contains(e.Extensions, "VK_KHR_timeline_semaphore")
	if o.Baseline {
		d.info.Limits, d.info.Features.Texels = d.info.Limits.baseline(), false
	}
	d.info.As, _ = o.card() // check has passed
	d.profile = profile.New(d.info.hardware(), d.info.As)
	d.Shared(profile.Key{}, func() any { return &d.profile })
	budget := cmp.Or(o.WorkBudget, 100*time.Millisecond)
	d.workLimit = workIn(budget.Seconds(), d.profile.WorkRate)
	d.pace.init(d.profile.Rates, budget)
	d.memory.init(d)
	return d, d.pipelines.init(d, o.CacheDir)
}

// Info describes the device as it is enabled, so [Options.Baseline] shows in it.
func (d *Device) Info() Info { return d.info }

// WorkLimit returns the [Grid.Work] that fits [Options.WorkBudget], by a cautious rate for the
// kind of device. A dispatch is never cut, so keep each one under it. It is not measured and
// never changes, so that results do not depend on timing.
func (d *Device) WorkLimit() int64 { return d.workLimit }

// Stats returns the device's counters. It works after Close.
func (d *Device) Stats() Stats {
	return Stats{
		LiveBytes: d.live.Load(), ReservedBytes: d.memory.reserved.Load(),
		ObjectsCreated: d.created.Load(), ObjectsAlive: d.alive.Load(),
		Submissions: d.submissions.Load(), Dispatches: d.dispatches.Load(), Barriers: d.barriers.Load(),
	}
}

// Validation returns the validation layer's messages since the last call as an
// [ErrValidation], or nil if there were none.
func (d *Device) Validation() error { return d.adapter.in.validation() }

// Err returns nil while the device works, then [ErrClosed] or [ErrDeviceLost].
func (d *Device) Err() error {
	if d == nil || d.adapter == nil {
		return fmt.Errorf("%w: no device; get one from Open or Borrow", ErrInvalid)
	}
	if d.closed.Load() {
		return errDeviceClosed
	}
	if lost := d.lost.Load(); lost != nil {
		return *lost
	}
	return nil
}

type sharedValue struct {
	once  sync.Once
	value any
}

// Shared returns the device's one value for key, which create makes on first use. create may
// use the device, and Shared with other keys. A key that is not comparable is not remembered.
// A hit allocates nothing, though converting a key other than a pointer or an empty struct to
// any does.
func (d *Device) Shared(key any, create func() any) any {
	if !isKey(key) {
		return create()
	}
	d.sharedMu.RLock()
	v := d.shared[key]
	d.sharedMu.RUnlock()
	if v == nil {
		d.sharedMu.Lock()
		if v = d.shared[key]; v == nil {
			v = new(sharedValue)
			d.shared[key] = v
		}
		d.sharedMu.Unlock()
	}
	v.once.Do(func() { v.value = create() })
	return v.value
}

// isKey reports whether v can key a map. Its type does not tell, since a field of an interface
// type may hold a slice, and asking package reflect about the value allocates.
func isKey(v any) (ok bool) {
	defer func() { ok = recover() == nil }()
	_ = map[any]bool(nil)[v]
	return true
}

// enter keeps Close from freeing anything until leave. Calls may nest.
func (d *Device) enter() error {
	if err := d.Err(); err != nil {
		return err
	}
	if !d.enterToFree() {
		return errDeviceClosed
	}
	return nil
}

// enterToFree is enter for calls that free things, which a lost device still allows.
func (d *Device) enterToFree() bool {
	d.gate.Lock()
	defer d.gate.Unlock()
	if d.closed.Load() {
		return false
	}
	d.calls.Add(1)
	return true
}

func (d *Device) leave() { d.calls.Done() }

// check translates a result, and makes the loss of the device stick.
func (d *Device) check(c vk.Command, r vk.Result) error {
	if r >= 0 {
		return nil
	}
	err := resultError(c, r)
	if r == vk.ErrorDeviceLost {
		d.lose(err)
	}
	return err
}

func (d *Device) lose(err error) { d.lost.CompareAndSwap(nil, &err) }

// create calls a command of the form vkCreateX(device, info, allocator, &handle).
func (d *Device) create(c vk.Command, info unsafe.Pointer) (vk.Handle, error) {
	var h vk.Handle
	if err := d.check(c, d.vk.Call(c, d.handle, uintptr(info), 0, uintptr(unsafe.Pointer(&h)))); err != nil {
		return 0, err
	}
	d.count(1)
	return h, nil
}

func (d *Device) count(objects int) {
	d.created.Add(int64(objects))
	d.alive.Add(int64(objects))
}

// destroy calls a command of the form vkDestroyX(device, handle, allocator), unless h is 0.
func (d *Device) destroy(c vk.Command, h vk.Handle) {
	if h != 0 {
		d.vk.Call(c, d.handle, h, 0)
		d.alive.Add(-1)
	}
}

// Close waits for the work in flight, saves the pipeline cache, and frees every tensor,
// pipeline and recording. It works on a lost device. It returns the validation layer's
// messages, if any; later calls return nil.
func (d *Device) Close() error {
	if errors.Is(d.Err(), ErrInvalid) {
		return nil
	}
	d.gate.Lock()
	again := d.closed.Swap(true)
	d.gate.Unlock()
	if again {
		<-d.destroyed
		return nil
	}
	defer close(d.destroyed)
	d.calls.Wait()
	d.pool.destroy()
	d.pipelines.destroy()
	d.memory.destroy()
	d.live.Store(0)
	if !d.adapter.in.borrowed {
		d.vk.Call(vk.DestroyDevice, d.handle, 0)
	}
	d.adapter.in.close()
	return d.Validation()
}
