package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/model"
)

// resident returns a size of /proc/self/status in bytes: VmRSS is the present one, and VmHWM the peak.
func resident(b *testing.B, name string) float64 {
	status, err := os.ReadFile("/proc/self/status")
	require.NoError(b, err)
	kibibytes, err := strconv.ParseFloat(string(regexp.MustCompile(name + `:\s*(\d+)`).FindSubmatch(status)[1]), 64)
	require.NoError(b, err)
	return 1024 * kibibytes
}

// It needs 5 GB in $TMPDIR and 6 GB on the device. Run it once, alone: -run '^$' -bench Memory -benchtime 1x.
func BenchmarkMemoryOfLlama8B(b *testing.B) {
	const mebibyte = 1 << 20
	dev, path := enginetest.Device(b), filepath.Join(b.TempDir(), "model.gguf")
	require.NoError(b, newLlama(mixQ4, false).write(b.Context(), path))
	file, err := os.Stat(path)
	require.NoError(b, err)

	before := resident(b, "VmRSS")
	m, err := model.Load(b.Context(), dev, path, model.Options{})
	require.NoError(b, err)
	defer func() { require.NoError(b, m.Close()) }()
	grown, loaded := resident(b, "VmHWM")-before, dev.Stats()
	if grown > float64(loaded.LiveBytes) { // a CPU driver's memory is the process's own
		grown -= float64(loaded.LiveBytes)
	}

	g, err := m.NewGenerator(model.GeneratorConfig{})
	require.NoError(b, err)
	defer func() { require.NoError(b, g.Close()) }()
	_, err = generate(b.Context(), g, [][]int32{{1}}, 3, 3)
	require.NoError(b, err)

	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(file.Size())/mebibyte, "file-MiB")
	b.ReportMetric(float64(loaded.ReservedBytes)/float64(file.Size()), "loaded/file")
	b.ReportMetric(grown/mebibyte, "host-MiB")
	b.ReportMetric(float64(g.Stats().Cache.TotalBytes)/mebibyte, "cache-MiB")
	b.ReportMetric(float64(dev.Stats().ReservedBytes)/mebibyte, "device-MiB")
}
