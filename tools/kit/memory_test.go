package main

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/model"
)

// It needs 5 GB in $TMPDIR and 6 GB on the device. Run it once, alone: -run '^$' -bench Memory -benchtime 1x.
func BenchmarkMemoryOfLlama8B(b *testing.B) {
	const mebibyte = 1 << 20
	dev, path := enginetest.Device(b), filepath.Join(b.TempDir(), "model.gguf")
	require.NoError(b, newLlama(mixQ4, false).write(b.Context(), path))
	file, err := os.Stat(path)
	require.NoError(b, err)

	m, err := model.Load(b.Context(), dev, path, model.Options{})
	require.NoError(b, err)
	defer func() { require.NoError(b, m.Close()) }()
	loaded := dev.Stats()
	var host runtime.MemStats // Sys never shrinks, so it bounds the peak of all but the driver's memory
	runtime.ReadMemStats(&host)

	g, err := m.NewGenerator(model.GeneratorConfig{})
	require.NoError(b, err)
	defer func() { require.NoError(b, g.Close()) }()
	_, err = generate(b.Context(), g, [][]int32{{1}}, 3, 3)
	require.NoError(b, err)

	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(file.Size())/mebibyte, "file-MiB")
	b.ReportMetric(float64(loaded.ReservedBytes)/float64(file.Size()), "loaded/file")
	b.ReportMetric(float64(host.Sys)/mebibyte, "host-MiB")
	b.ReportMetric(float64(g.Stats().Cache.TotalBytes)/mebibyte, "cache-MiB")
	b.ReportMetric(float64(dev.Stats().ReservedBytes)/mebibyte, "device-MiB")
}
