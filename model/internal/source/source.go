// Package source is where a model's configs and weights come from.
package source

import (
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/gguf"
	"github.com/vkattn/vkattn/internal/hfconfig"
)

// A Source presents a model under the keys and tensor names of transformers,
// whatever its files call them.
type Source interface {
	// Configs returns the model's config, and its generation config or nil.
	Configs() (model, generation *hfconfig.Config, err error)
	// Weights opens the tensors. The caller closes them.
	Weights() (Weights, error)
}

// At returns the source at a path.
func At(path string) Source {
	if gguf.Is(path) {
		return GGUF(path)
	}
	return Folder(path)
}

// Weights are tensors by name.
type Weights interface {
	// Names lists every tensor, in any order.
	Names() []string
	// Tensor returns one of Names. A type that no kernel reads is [hfconfig.ErrUnsupported].
	Tensor(name string) (Tensor, error)
	// Spelling returns what the files call a tensor, or would if they had it. It is for messages.
	Spelling(name string) string
	Close() error
}

// A Tensor is stored weights, which are read only when asked for.
type Tensor interface {
	Codec() codec.Codec
	// Shape lists the slowest dimension first.
	Shape() []int
	// ReadRows fills data with whole rows of a matrix as they are stored, starting at row first.
	// Goroutines may call it at once.
	ReadRows(first int, data []byte) error
	// Floats reads all of a small tensor as f32.
	Floats() ([]float32, error)
}
