package enginetest

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/internal/profile"
)

// The statistics of Mesa's compilers, by vendor: those that must be zero, and
// those to report.
var (
	waste = map[uint32][]string{
		profile.AMD:    {"Spilled SGPRs", "Spilled VGPRs", "Scratch size"},
		profile.Intel:  {"Spill Count", "Fill Count", "Scratch Memory Size"},
		profile.NVIDIA: {"SLM Size"},
	}
	figures = map[uint32][]string{
		profile.AMD:    {"VGPRs", "Subgroups per SIMD", "Instructions"},
		profile.Intel:  {"Max live registers", "Instruction Count"},
		profile.NVIDIA: {"Number of GPRs", "Code Size"},
	}
)

// Compiler opens a Mesa driver for an AMD, Intel or NVIDIA chip, which need not be there:
// see tools/setup/with-driver.
func Compiler(t testing.TB) *engine.Device {
	t.Helper()
	dev, err := engine.Open(engine.Options{CacheDir: engine.NoCache})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dev.Close()) })
	require.Contains(t, waste, dev.Info().VendorID, "%s is not an AMD, Intel or NVIDIA chip", dev.Info().Name)
	return dev
}

// FitsRegisters compiles a kernel, and fails the test if it spills or needs
// scratch memory. It logs the main statistics, and returns all.
func FitsRegisters[S kernel.Spec](t testing.TB, dev *engine.Device, spec S) map[string]int64 {
	t.Helper()
	pipeline, err := kernel.Pipeline(dev, spec)
	require.NoError(t, err)
	return PipelineFits(t, dev, spec.Module().Name, pipeline)
}

// PipelineFits is FitsRegisters for a kernel that is already compiled.
func PipelineFits(t testing.TB, dev *engine.Device, name string, pipeline *engine.Pipeline) map[string]int64 {
	t.Helper()
	statistics, err := pipeline.Statistics()
	require.NoError(t, err)
	folded := map[string]int64{} // releases of Mesa differ in case
	for key, value := range statistics {
		folded[strings.ToLower(key)] = value
	}
	for _, key := range waste[dev.Info().VendorID] {
		require.Contains(t, folded, strings.ToLower(key))
		assert.Zero(t, folded[strings.ToLower(key)], "%s: %s", name, key)
	}
	_, known := profile.SpilledBytes(statistics)
	assert.True(t, known, "a spill would go unseen at run time: %v", statistics)
	main := map[string]int64{}
	for _, key := range figures[dev.Info().VendorID] {
		main[key] = folded[strings.ToLower(key)]
	}
	t.Log(name, main)
	return statistics
}
