package family

import "github.com/vkattn/vkattn/internal/hfconfig"

// Generation is what a model says about producing its text.
type Generation struct {
	EndTokens         []int32
	StartToken        int32 // of the decoder, if there is an encoder
	RepetitionPenalty float32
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

	g.Refuse([]string{"0", "[]"}, "no_repeat_ngram_size", "encoder_no_repeat_ngram_size", "min_length", "min_new_tokens",
		"bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "sequence_bias", "stop_strings")
	g.Refuse([]string{"1", "1.0"}, "encoder_repetition_penalty", "guidance_scale")
	g.Refuse(nil, "forced_bos_token_id", "forced_eos_token_id", "exponential_decay_length_penalty", "watermarking_config")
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
