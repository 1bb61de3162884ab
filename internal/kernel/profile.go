package kernel

import (
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/profile"
)

// Profile returns the profile that the device was opened with. Do not change it.
func Profile(dev *engine.Device) *profile.Profile {
	return dev.Shared(profile.Key{}, nil).(*profile.Profile)
}

// ProfileFor returns the profile of a device that need not be open.
func ProfileFor(info engine.Info) profile.Profile { return profile.ForInfo(info) }
