package attention_test

import (
	"testing"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/harness/trial"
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
