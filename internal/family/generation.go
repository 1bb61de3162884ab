package family

import (
	"fmt"
	"slices"
	"strings"

	"github.com/vkattn/vkattn/internal/hfconfig"
)

// Generation is what a model says about producing its text.
type Generation struct {
	EndTokens         []int32
	StartToken        int32 // of the decoder, if there is an encoder
	RepetitionPenalty float32
	ignored           []string // options that would ban, force or end tokens
}

// Warning names the options that would change transformers' text and not ours, if there are any.
func (g Generation) Warning() error {
	if len(g.ignored) == 0 {
		return nil
	}
	return fmt.Errorf("the model's generation options %s are not applied, so its text may differ from transformers'; a request's stops, bias or hook can stand in for them",
		strings.Join(g.ignored, ", "))
}

// readGeneration reads g, and falls back on the model's config c for tokens.
func readGeneration(c, g *hfconfig.Config, d *Diagram) Generation {
	result := Generation{EndTokens: c.Tokens("eos_token_id")}
	if g.Written("eos_token_id") {
		result.EndTokens = g.Tokens("eos_token_id")
	}
	if d.Encoder != nil {
		result.StartToken = readStartToken(c, g)
		if result.StartToken < 0 || int(result.StartToken) >= d.Vocabulary {
			g.Malformed("decoder_start_token_id is %d, outside the vocabulary of %d", result.StartToken, d.Vocabulary)
		}
	}

	// Beyond these bounds a penalty could turn a logit into an infinity.
	penalty := g.Positive("repetition_penalty", 1)
	if penalty < 1e-6 || penalty > 1e6 {
		g.Malformed("repetition_penalty is %v, want 1e-6 to 1e6", penalty)
	}
	result.RepetitionPenalty = float32(penalty)

	result.ignored = slices.Concat(
		g.InEffect([]string{"0", "[]"}, "no_repeat_ngram_size", "encoder_no_repeat_ngram_size", "min_length", "min_new_tokens",
			"bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "sequence_bias", "stop_strings"),
		g.InEffect([]string{"1", "1.0"}, "encoder_repetition_penalty", "guidance_scale"),
		g.InEffect(nil, "forced_bos_token_id", "forced_eos_token_id", "exponential_decay_length_penalty", "watermarking_config"))
	return result
}

func readStartToken(c, g *hfconfig.Config) int32 {
	for _, key := range []string{"decoder_start_token_id", "bos_token_id"} {
		if g.Has(key) || c.Has(key) {
			return hfconfig.Get(g, key, hfconfig.Get[int32](c, key, 0))
		}
	}
	return hfconfig.Get[int32](c, "pad_token_id", 0)
}
