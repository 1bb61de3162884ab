package paged

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/family"
	"github.com/vkattn/vkattn/internal/gguf"
	"github.com/vkattn/vkattn/internal/hfconfig"
)

// ReadModelConfig is [ParseModelConfig] for a config.json, or for a GGUF file of a family
// that package model runs.
func ReadModelConfig(path string) (Config, error) {
	if gguf.Is(path) {
		return readGGUFConfig(path)
	}
	data, err := hfconfig.ReadFile(path)
	if err != nil {
		return Config{}, fmt.Errorf("vkattn: model config: %w", err)
	}
	c, err := ParseModelConfig(data)
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

func readGGUFConfig(path string) (Config, error) {
	file, err := gguf.Open(path)
	if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
		return Config{}, fmt.Errorf("vkattn: model config: %w", err)
	}
	if err != nil {
		return Config{}, invalid("%v", err)
	}
	defer func() { _ = file.Close() }() // it was only read
	translation, err := family.Translate(file)
	if problem, ok := errors.AsType[*hfconfig.Error](err); ok {
		return Config{}, invalid("%s", problem.Text)
	}
	return cacheOf(translation.Config)
}

// ParseModelConfig reads Layers, KVHeads, HeadDim, ValueDim, Windows and PerLayer from a
// Hugging Face config.json of up to 16 MiB, in UTF-8 or UTF-16. For a
// multimodal model it reads text_config. An absent key has the value that
// transformers gives it. The caller sets the type and the size of the pool.
//
// A layer gets a window only if layer_types says so, or if the model's family
// is known to give it one. Other layers keep every token, which is always safe.
func ParseModelConfig(data []byte) (Config, error) {
	if len(data) > hfconfig.MaxBytes {
		return Config{}, fmt.Errorf("%w: the model config is over %d bytes: is it a config.json?", engine.ErrLimit, hfconfig.MaxBytes)
	}
	return cacheOf(hfconfig.Parse("the model config", data))
}

func cacheOf(config *hfconfig.Config) (Config, error) {
	shape, err := family.ReadShape(config)
	if problem, ok := errors.AsType[*hfconfig.Error](err); ok {
		return Config{}, invalid("%s", problem.Text)
	}
	c := Config{Layers: shape.Layers, KVHeads: shape.Heads.KV, HeadDim: shape.Heads.Dim, ValueDim: shape.ValueDim}
	if slices.Max(shape.Windows) > 0 {
		c.Windows = shape.Windows
	}
	for _, l := range shape.PerLayer {
		c.PerLayer = append(c.PerLayer, LayerConfig{KVHeads: l.KVHeads, HeadDim: l.HeadDim, Reads: l.Reads, Source: l.Source})
	}
	return c, nil
}
