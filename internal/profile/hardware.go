package profile

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A Kind is a class of device. The values are those of engine.Kind.
type Kind uint8

// The kinds of device.
const (
	Discrete Kind = iota
	Integrated
	Virtual
	CPU
)

// PCI vendor ids.
const (
	AMD    = 0x1002
	Apple  = 0x106b
	Intel  = 0x8086
	NVIDIA = 0x10de
)

// Values of VkDriverId.
const (
	driverAMD         = 1
	driverAMDOpen     = 2 // AMDVLK, not Mesa's RADV
	driverRADV        = 3
	driverSwiftShader = 10
	driverLavapipe    = 13
	driverMoltenVK    = 14
)

// Hardware is what a device reports of itself, before anything is decided.
type Hardware struct {
	Kind          Kind
	Vendor        uint32
	Driver        uint32 // a VkDriverId
	DriverVersion uint32 // in the driver's own packing
	ComputeUnits  int    // 0 where the driver does not say
	// Subgroups are the sizes at which shuffles can be used.
	Subgroups LaneRange
	Matrices  []Matrix
	Addresses bool // of buffers
	Texels    bool // are offered
	// Dots means that shaders may use integer dot products, and FastDots that those are one instruction.
	Dots, FastDots bool
	Limits         Limits

	bandwidth float64   // of a named card's memory, in bytes a second, as its maker gives it
	fragments Fragments // of a named card's largest matrices
}

// A LaneRange is the powers of two from Min to Max. The zero value is empty.
type LaneRange struct{ Min, Max int }

// Has reports whether lanes is in the range.
func (r LaneRange) Has(lanes int) bool { return lanes > 0 && r.Min <= lanes && lanes <= r.Max }

// Nearest returns the size in the range that is nearest to lanes, or 0 if it is empty.
func (r LaneRange) Nearest(lanes int) int { return min(max(lanes, r.Min), r.Max) }

// Limits are the sizes that shape kernels and schedules.
type Limits struct {
	SharedBytes   int
	WorkgroupSize int
	BindingBytes  int64
	Groups        [3]int // workgroups of a dispatch, by axis
}

// within lowers l to what a device with the other limits accepts.
func (l Limits) within(other Limits) Limits {
	l.SharedBytes = min(l.SharedBytes, other.SharedBytes)
	l.WorkgroupSize = min(l.WorkgroupSize, other.WorkgroupSize)
	l.BindingBytes = min(l.BindingBytes, other.BindingBytes)
	for axis, groups := range other.Groups {
		l.Groups[axis] = min(l.Groups[axis], groups)
	}
	return l
}

func cardLimits(sharedKiB int) Limits {
	return Limits{SharedBytes: sharedKiB << 10, WorkgroupSize: 1024, BindingBytes: 1 << 31, Groups: [3]int{65535, 65535, 65535}}
}

// cards are real GPUs, as their drivers report them. Intel's and Apple's give no count of compute units.
var cards = map[string]Hardware{
	"rtx4090": {
		Kind: Discrete, Vendor: NVIDIA, bandwidth: 1008e9,
		ComputeUnits: 128, Subgroups: LaneRange{32, 32}, Limits: cardLimits(48), Addresses: true, Dots: true, FastDots: true,
		Matrices: []Matrix{{16, 16, 16}, {16, 8, 16}, {16, 8, 8}}, fragments: Fragments{Team: 4, Run: 2},
	},
	"rx7900": {
		Kind: Discrete, Vendor: AMD, bandwidth: 960e9,
		ComputeUnits: 96, Subgroups: LaneRange{32, 64}, Limits: cardLimits(64), Addresses: true, Dots: true, FastDots: true,
		Matrices: []Matrix{{16, 16, 16}},
	},
	"rx580": {
		Kind: Discrete, Vendor: AMD, bandwidth: 256e9,
		ComputeUnits: 36, Subgroups: LaneRange{64, 64}, Limits: cardLimits(64), Addresses: true,
	},
	"radeon780m": {
		Kind: Integrated, Vendor: AMD, bandwidth: 90e9,
		ComputeUnits: 12, Subgroups: LaneRange{32, 64}, Limits: cardLimits(64), Addresses: true, Dots: true, FastDots: true,
		Matrices: []Matrix{{16, 16, 16}},
	},
	"a770": {
		Kind: Discrete, Vendor: Intel, bandwidth: 560e9,
		Subgroups: LaneRange{8, 32}, Limits: cardLimits(64), Addresses: true, Dots: true, FastDots: true,
		Matrices: []Matrix{{8, 8, 16}},
	},
	"m2": {
		Kind: Integrated, Vendor: Apple, bandwidth: 100e9,
		Subgroups: LaneRange{32, 32}, Limits: cardLimits(32), Addresses: true,
	},
}

// Cards returns the names of the cards that a device can act as, sorted.
func Cards() []string { return slices.Sorted(maps.Keys(cards)) }

// ParseCard returns a card's name as Cards spells it. An empty name stays empty.
func ParseCard(name string) (string, error) {
	card := strings.ToLower(strings.TrimSpace(name))
	if _, known := cards[card]; !known && card != "" {
		return "", fmt.Errorf("the card %q is not one of %s", name, strings.Join(Cards(), ", "))
	}
	return card, nil
}
