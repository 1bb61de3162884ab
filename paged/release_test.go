package paged_test

import (
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/paged"
)

var renew = flag.Bool("renew", false, "save the released sequences that have no file yet")

// The scales differ by layer and head. They are powers of two that keep the fixture's values exact.
var releasedScales = paged.Scales{Keys: []float32{0.25, 0.5, 1, 2}, Values: []float32{2, 0.125, 0.5, 1}}

// releasedSequences has a row for each cache type and scale mode. A release saved each
// row's file, as it saved the files that users hold, so no file is ever rewritten.
var releasedSequences = []struct {
	name      string
	cacheType engine.DType
	scales    paged.Scales
	centred   bool
}{
	{name: "f32", cacheType: engine.F32},
	{name: "f16", cacheType: engine.F16},
	{name: "bf16", cacheType: engine.BF16},
	{name: "e4m3-dynamic", cacheType: engine.E4M3},
	{name: "e5m2-dynamic", cacheType: engine.E5M2},
	{name: "e4m3-static", cacheType: engine.E4M3, scales: releasedScales},
	{name: "e5m2-static", cacheType: engine.E5M2, scales: releasedScales},
	{name: "int8", cacheType: engine.Int8},
	{name: "int4", cacheType: engine.Int4},
	{name: "int8-int4-centred", cacheType: int8Int4, centred: true},
}

func TestReleasedSequencesOpenWhole(t *testing.T) {
	for _, released := range releasedSequences {
		t.Run(released.name, func(t *testing.T) {
			config := small(8)
			config.Type, config.Scales, config.Windows = released.cacheType, released.scales, []int{0, 4}
			if released.centred {
				config = centred(config)
			}
			path := filepath.Join("testdata", "released", released.name+".kv")
			tags := count(0, 10)

			saved, err := os.ReadFile(path)
			if *renew && os.IsNotExist(err) {
				f := newFixture(t, config)
				saved = f.saved(f.add(f.Match("tenant", nil), tags...))
				err = os.WriteFile(path, saved, 0o644)
			}
			require.NoError(t, err)

			f := newFixture(t, config)
			seq, err := f.RestoreFile(t.Context(), path)
			require.NoError(t, err)
			f.expect(seq, tags...)
			assert.Equal(t, saved, f.saved(seq), "saving it again loses nothing")

			// The ids and the namespace came back too, and the sequence can grow.
			assert.Zero(t, f.Match("other", tags).Len())
			f.expect(f.Match("tenant", tags), tags[:8]...) // its full blocks
			f.expect(f.add(seq, 10), count(0, 11)...)
		})
	}
}
