// Package profile takes every decision that depends on the kind or the maker of
// a device. Other packages read the resulting Profile and ask nothing else, so
// any device can take the decisions of a named card.
package profile

import (
	"cmp"
	"runtime"
)

// A Profile is how vkattn fits itself to one device. It is plain data.
type Profile struct {
	// Card is the named card that it stands for, or empty for the device's own.
	Card string
	// Limits are the card's, lowered to the device's.
	Limits Limits

	// CPUThreads is above zero for kernels shaped for a CPU driver, where a
	// workgroup is one SIMD vector, and barriers and loads cost more than
	// arithmetic. The driver deals workgroups to this many threads, in contiguous runs.
	CPUThreads int
	// ComputeUnits is how many multiprocessors a GPU has, or is assumed to have.
	ComputeUnits int
	// LastCacheBytes bounds the data that a GPU can read again without going to
	// its memory. It is 0 on a CPU driver.
	LastCacheBytes int64

	// Lanes is the subgroup size that kernels are shaped for, or 0 without shuffles.
	Lanes int
	// Subgroups are all the sizes that they may be shaped for.
	Subgroups LaneRange
	// DeviceSubgroups are the sizes that the device really has. See Shuffles.
	DeviceSubgroups LaneRange
	// Registers is how many 32-bit registers a lane may use, at Lanes or fewer lanes.
	Registers int

	Matrices Matrices
	// Addresses means that kernels may reach buffers by address.
	Addresses bool
	// IntegerDots means that kernels should multiply bytes by signed packed dot products,
	// dotPacked4x8EXT(int, int), where the precision allows.
	IntegerDots bool
	// Texels means that kernels read keys, values and weights as texels.
	Texels bool

	// ScatterLanes is the most lanes that store one vector together. On a GPU their
	// loads coalesce; a CPU driver would only pay for the barriers between them.
	ScatterLanes int
	// Stream is the workgroup of kernels that only read or convert memory.
	Stream Stream

	// WorkRate is the engine.Grid.Work a second by which single dispatches are sized. It is
	// cautious and never measured, since results depend on it.
	WorkRate float64
	// Rates decide only how dispatches are grouped into submissions.
	Rates Rates
	// Quirks are always those of the real driver.
	Quirks Quirks
}

// A Stream is a workgroup of Width lanes that each take Passes loads.
type Stream struct {
	Width, Passes int
	// Barriers means that merging within the workgroup is cheaper than atomics.
	Barriers bool
}

// Key is the key of a device's *Profile among its shared values.
type Key struct{}

// Named returns the profile of one of Cards, as the card itself would have it.
func Named(card string) Profile { return New(cards[card], card) }

// New returns the profile of a device. With one of Cards, it takes that card's
// decisions as far as the device can run them.
func New(device Hardware, card string) Profile {
	target := device
	if card != "" {
		target = cards[card]
	}
	p := Profile{
		Card: card, Limits: target.Limits.within(device.Limits),
		Lanes: bestLanes(target), Subgroups: target.Subgroups, DeviceSubgroups: device.Subgroups,
		Matrices:    matricesOf(target, device),
		Addresses:   target.Addresses && device.Addresses,
		IntegerDots: target.FastDots && device.Dots,
		WorkRate:    workRate(target.Kind), Quirks: QuirksOf(device),
	}
	p.LastCacheBytes = lastCache(target.Kind, card)
	p.Rates = ownRates(device.Kind)
	if card != "" {
		p.Rates = cardRates(target, device)
	}
	if device.Kind != CPU { // its watchdog is real
		p.WorkRate = min(p.WorkRate, workRate(device.Kind))
	}
	if target.Kind == CPU {
		p.fitCPU(target)
	} else {
		p.fitGPU(target)
	}
	return p
}

func (p *Profile) fitCPU(h Hardware) {
	p.CPUThreads = runtime.NumCPU()
	p.Registers = 255                    // they are memory anyway
	p.Texels = h.Texels && p.Lanes <= 16 // for more, Lavapipe overruns its stack while it compiles a texel load
	p.ScatterLanes = 1
	// Starting a workgroup is dear too, so each has a long run of consecutive memory.
	p.Stream = Stream{Width: min(max(p.Lanes, 8), 16), Passes: 512}
}

func (p *Profile) fitGPU(h Hardware) {
	assumedUnits := 16
	if h.Kind == Discrete {
		assumedUnits = 64
	}
	p.ComputeUnits = cmp.Or(h.ComputeUnits, assumedUnits)
	p.Registers = registersOf(h)
	p.ScatterLanes = 16
	p.Stream = Stream{Width: min(256, p.Limits.WorkgroupSize), Passes: 4, Barriers: true}
}

// ForCPU reports whether kernels are shaped for a CPU driver.
func (p *Profile) ForCPU() bool { return p.CPUThreads > 0 }

// Shuffles returns the subgroup size to require for a kernel shaped for that many
// lanes. It is 0 where the device has no such subgroups: the kernel keeps its
// shape, and its lanes exchange values through shared memory.
func (p *Profile) Shuffles(lanes int) int {
	if p.DeviceSubgroups.Has(lanes) {
		return lanes
	}
	return 0
}

func registersOf(h Hardware) int {
	const mesa23 = 23 << 22
	switch {
	case h.Vendor == Intel, h.Driver == driverRADV && h.DriverVersion < mesa23: // which spills past 144 on RDNA 3
		return 128
	case h.Vendor == AMD: // RDNA keeps eight subgroups in flight with this many
		return 168
	default:
		return 255
	}
}

func bestLanes(h Hardware) int {
	if h.Vendor == Intel { // its lanes share a fixed set of registers, and kernels spill at 32
		return h.Subgroups.Min
	}
	return h.Subgroups.Nearest(32)
}

// ForInfo returns the profile of the device that an engine.Info describes.
// Package engine, which imports this one, sets it; call it through kernel.ProfileFor.
var ForInfo func(info any) Profile
