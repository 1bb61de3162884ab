package engine

import (
	"cmp"
	"fmt"
	"os"

	"github.com/vkattn/vkattn/internal/profile"
)

// Cards returns the names that [Options.As] takes, sorted.
func Cards() []string { return profile.Cards() }

// card returns the card that the options or the environment name, or "" for none.
func (o Options) card() (string, error) {
	card, err := profile.ParseCard(cmp.Or(o.As, os.Getenv("VKATTN_AS")))
	switch {
	case err == nil:
		return card, nil
	case o.As == "":
		return "", fmt.Errorf("VKATTN_AS: %w: %w", ErrInvalid, err)
	default:
		return "", fmt.Errorf("%w: %w", ErrInvalid, err)
	}
}

func (a *adapter) findQuirks() {
	p := &a.properties
	a.quirks = profile.QuirksOf(profile.Hardware{Kind: profile.Kind(a.kind()), Vendor: p.VendorID, Driver: a.driver.DriverID, DriverVersion: p.DriverVersion})
}

// hardware returns the facts that a profile is made from.
func (i *Info) hardware() profile.Hardware {
	f, l := &i.Features, &i.Limits
	h := profile.Hardware{
		Kind: profile.Kind(i.Kind), Vendor: i.VendorID, Driver: i.DriverID, DriverVersion: i.DriverVersion, ComputeUnits: i.ComputeUnits,
		Addresses: f.Addresses, Texels: f.Texels, Dots: f.IntegerDots, FastDots: f.FastIntegerDots,
		Limits: profile.Limits{SharedBytes: l.SharedBytes, WorkgroupSize: l.WorkgroupSize, BindingBytes: l.BindingBytes, Groups: l.Groups},
	}
	if f.Shuffle {
		h.Subgroups = profile.LaneRange{Min: f.MinSubgroupSize, Max: f.MaxSubgroupSize}
	}
	for _, m := range f.Matrices {
		h.Matrices = append(h.Matrices, profile.Matrix(m))
	}
	return h
}

func init() {
	profile.ForInfo = func(info any) profile.Profile {
		i := info.(Info)
		return profile.New(i.hardware(), i.As)
	}
}
