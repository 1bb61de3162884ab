package enginetest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
)

// AgainstFloor alternates two recordings, and reports their least times and the ratio.
func AgainstFloor(b *testing.B, work, floor *engine.Recording) {
	b.Helper()
	timed := func(rec *engine.Recording) float64 {
		start := time.Now()
		require.NoError(b, rec.Submit(b.Context()))
		return time.Since(start).Seconds() * 1e3
	}
	leastWork, leastFloor := timed(work), timed(floor)
	for b.Loop() {
		leastWork, leastFloor = min(leastWork, timed(work)), min(leastFloor, timed(floor))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(leastWork, "min-ms")
	b.ReportMetric(leastFloor, "floor-ms")
	b.ReportMetric(leastWork/leastFloor, "x-floor")
}
