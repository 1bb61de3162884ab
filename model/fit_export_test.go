package model

import (
	"testing"

	"github.com/vkattn/vkattn/engine"
)

// SetMemory makes a device seem to have that much free now, and less as it fills.
func SetMemory(t *testing.T, dev *engine.Device, bytes int64) {
	usual, before := freeMemory, dev.Stats().LiveBytes
	t.Cleanup(func() { freeMemory = usual })
	freeMemory = func(dev *engine.Device) (int64, error) { return bytes + before - dev.Stats().LiveBytes, nil }
}
