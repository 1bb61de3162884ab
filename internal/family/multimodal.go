package family

import "github.com/vkattn/vkattn/internal/hfconfig"

// familyOf returns the family of a model_type. Wrapped means that the type is that of a
// multimodal model, whose text_config describes the family's.
func familyOf(name string) (f family, wrapped, known bool) {
	for _, f := range families {
		if f.multimodal != "" && f.multimodal == name {
			return f, true, true
		}
	}
	f, known = families[name]
	return f, false, known
}

// textConfig returns the config of a multimodal model's text model. A few keys of the outer one win over its own.
func textConfig(outer *hfconfig.Config) *hfconfig.Config {
	text := outer.Object("text_config")
	text.Inherit(outer, "eos_token_id", "tie_word_embeddings", "quantization_config", "quantization")
	return text
}
