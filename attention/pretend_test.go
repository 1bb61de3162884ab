package attention

import (
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
)

// These implementations take the device for a vendor's GPU.
const (
	AsIntel        = "as Intel"
	AsNVIDIA       = "as NVIDIA"
	asMiscompiling = "as a GPU that gets shuffles wrong"
	asMispairing   = "as a GPU that gets paired loads wrong"
)

const nvidia = 0x10de

type pretender struct {
	tunedFactory
	name   string
	vendor uint32
}

func init() {
	for name, vendor := range map[string]uint32{AsIntel: kernel.Intel, AsNVIDIA: nvidia, asMiscompiling: kernel.Intel, asMispairing: kernel.Intel} {
		registry.factories[name] = pretender{name: name, vendor: vendor}
	}
}

func (p pretender) Name() string { return p.name }

func (p pretender) New(dev *engine.Device, config Config, options Options) (Implementation, error) {
	info := dev.Info()
	info.Kind, info.VendorID = engine.Discrete, p.vendor
	t, err := newTuned(p, dev, info, config, options)
	if p.name == asMiscompiling && t.geometry.lanes > 0 {
		t.geometry.decode.Rows = 1 // leaves heads unwritten
	}
	if p.name == asMispairing && t.geometry.lanes > 0 {
		t.geometry.pairedTeam = 3 // FP8 decode then misses lanes in its sums
	}
	return t, err
}
