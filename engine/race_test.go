//go:build race

package engine_test

// The race detector makes sync.Pool drop items, so calls into the driver allocate.
const raceDetector = true
