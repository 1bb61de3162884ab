package main

import (
	"flag"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/bench"
)

func TestBenchOneShape(t *testing.T) {
	r := callJSON[map[string]any](t, strings.Fields("bench --batch 2 --q-heads 2 --head-dim 8 --kv-len 70 --shared-prefix 64 --time 0 --option fast_unpack=false")...)
	for _, name := range []string{"median_ms", "min_ms", "first_ms", "floor_ms", "arithmetic_ms", "max_error", "gb_per_s", "gflop_per_s"} {
		require.Greater(t, r[name], 0.0, name)
	}
	require.Equal(t, []any{5.0, 2.0, 64.0, "f16"}, []any{r["runs"], r["kv_heads"], r["shared_prefix"], r["kv"]})
	require.NotEmpty(t, r["device"])
}

func TestBenchTable(t *testing.T) {
	results := callJSON[[]bench.Result](t, "bench", "--shapes", "decode-small", "--time", "0")
	require.Len(t, results, 1)
	require.Equal(t, bench.Table()[1], results[0].Shape)
}

func TestBenchRefusesWhatCannotRun(t *testing.T) {
	call(t, "bench", "--batch", "1000000", "--kv-len", "200000000").fails(t, exitFailed, "GiB, and the device has")
	call(t, "bench", "--kv-len", "1", "--option", "speed=11").fails(t, exitFailed, `unknown option "speed"`)
}

// The library's tests cover the kernels; this one is about what check makes of their results.
func TestCheckReportsEveryOutcome(t *testing.T) {
	good := checkCases()[6]
	good.Config.HeadDim = 8
	bad := checkCase{"impossible", good.Case}
	bad.Type = engine.I32
	tiny := bench.Shape{Name: "tiny", QHeads: 2, KVHeads: 2, HeadDim: 8, Type: engine.F16, Groups: []bench.Group{{Batch: 1, KVLen: 9, QLen: 1}}}
	run := func(c checker) (string, error) {
		var report strings.Builder
		err := command{setup: func(*flag.FlagSet) action { return c.run }}.run(t.Context(), nil, &report, io.Discard)
		return report.String(), err
	}

	report, err := run(checker{path: "portable", cases: []checkCase{good}, shapes: []bench.Shape{tiny}})
	require.NoError(t, err)
	require.Contains(t, report, "ok: 5 checks")
	require.Contains(t, report, "GFLOP/s")
	require.Contains(t, report, "rounding of a 16-bit output is discounted")

	report, err = run(checker{path: "portable", cases: []checkCase{bad, good}})
	require.ErrorContains(t, err, "1 of 5 checks failed")
	require.Regexp(t, `FAILED .* impossible\nok .* f32 decode`, report)
	require.Contains(t, report, "portable: impossible: invalid argument")
}
