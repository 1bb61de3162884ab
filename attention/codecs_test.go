package attention_test

import (
	"testing"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/harness/trial"
	"github.com/vkattn/vkattn/paged"
)

func TestEveryCodec(t *testing.T) {
	cases := map[string]trial.Case{}
	for _, c := range codec.Where(codec.Codec.HoldsCache) {
		if c.Definition().Include == "floats" && c != codec.E4M3 {
			continue // other tests cover these, and each would compile kernels of its own
		}
		cases[c.String()] = trial.Case{Config: small, Sequences: mixed, Type: engine.DType(c)}
	}
	runCases(t, cases)
}

func TestIntegerCodecs(t *testing.T) {
	cases := map[string]trial.Case{
		"float keys": {Config: small, Sequences: mixed, Type: engine.KeysAndValues(engine.F16, engine.Int4)},
	}
	if !testing.Short() { // Lavapipe 22.3 takes most of a minute to compile each
		cases["a model's layer"] = trial.Case{
			Config:    attention.Config{QHeads: 4, KVHeads: 2, HeadDim: 64, Position: attention.RotateHalf},
			Sequences: mixed, Type: engine.KeysAndValues(engine.Int8, engine.Int4), Centred: true, LSE: true, Splits: 2,
		}
		cases["odd sizes, element by element"] = trial.Case{
			Config:    attention.Config{QHeads: 2, KVHeads: 2, HeadDim: 11, ValueDim: 21, Softcap: 3},
			Sequences: mixed, Type: engine.Int4, Layout: paged.HDN, BlockSize: 5, Centred: true, LSE: true, Sinks: true,
		}
	}
	runCases(t, cases)
}
