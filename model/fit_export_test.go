package model

import (
	"testing"

	"github.com/vkattn/vkattn/engine"
)

// SetMemory is SetBudget for a driver that gives nothing beyond it.
func SetMemory(t *testing.T, dev *engine.Device, bytes int64) {
	SetBudget(t, dev, bytes)
	t.Cleanup(func() { obtainable = driverGives })
	obtainable = func(*engine.Device, int64) bool { return false }
}

// DriverGives is driverGives.
var DriverGives = driverGives

// SetBudget makes a device seem to have that much free now, and less as it fills.
func SetBudget(t *testing.T, dev *engine.Device, bytes int64) {
	usual, before := freeMemory, dev.Stats().LiveBytes
	t.Cleanup(func() { freeMemory = usual })
	freeMemory = func(dev *engine.Device) (int64, error) { return bytes + before - dev.Stats().LiveBytes, nil }
}
