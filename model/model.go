// Package model generates text with Llama, Mistral, Qwen, SmolLM3, Gemma, Phi,
// gpt-oss and T5 models on a Vulkan device. docs/models.md says which files load.
//
// [Load] puts a model's weights on a device. A [Generator] adds a paged cache,
// and runs any number of requests in shared batches. Both work on token ids:
// package tokenizer converts text, and package hub fetches models. A
// [Conversation] works on text, and keeps its messages' keys and values between turns.
package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/hfconfig"
	"github.com/vkattn/vkattn/model/internal/network"
	"github.com/vkattn/vkattn/model/internal/source"
)

// Errors of a model's files. Weights that are absent, or Git LFS pointers, match
// the errors of package hub. A bad request matches [engine.ErrInvalid].
var (
	// ErrFormat means that a config or a tensor is missing or malformed, or
	// that the weights give logits that are not finite.
	ErrFormat = hfconfig.ErrFormat
	// ErrUnsupported means that the model needs an architecture, an option or a type that the package lacks.
	ErrUnsupported = hfconfig.ErrUnsupported
)

// A Model is a network's weights on a device. Goroutines and generators may share it.
type Model struct {
	network    *network.Network
	overcommit bool
	shortfall  atomic.Pointer[MemoryError] // the first that the driver put up with
}

// Info describes a model. It is plain data.
type Info struct {
	Architecture string // the config's model_type, such as "llama"; of a multimodal model, its text model's
	// EncoderDecoder means that the output answers the prompt, rather than continuing it.
	EncoderDecoder bool
	Vocabulary     int   // token ids are below it
	Context        int   // the most tokens of a sequence
	WeightBytes    int64 // on the device
	// Identity is the same wherever these weights and settings are loaded, and differs for
	// any other fine-tune. Generators refuse what was saved under another.
	Identity string
}

// Load reads a GGUF file, single or split, or a folder with a config.json and safetensors
// weights, as transformers saves it. Matrices keep their stored type unless they are to
// be quantized, and stream through a few megabytes of host memory.
//
// Before it loads any, it finds every tensor, and returns a [*MemoryError] if the device cannot hold the
// model. If the driver gives more memory than it reports as free, [Model.Warning] has the figures.
func Load(ctx context.Context, dev *engine.Device, path string, o Options) (*Model, error) {
	if err := dev.Err(); err != nil {
		return nil, err
	}
	if o.Quantize != 0 && !codec.Codec(o.Quantize).Quantizes() {
		return nil, fmt.Errorf("%w: Quantize is %d, want 0, Q8_0 or Q4_0", engine.ErrInvalid, o.Quantize)
	}
	if o.Generator.Blocks == 0 && o.Generator.Bytes == 0 {
		o.Generator.Blocks, o.Generator.States = 1, cmp.Or(o.Generator.States, 2)
	}
	m := &Model{overcommit: o.Overcommit}
	options := network.Options{Precision: o.Precision, Quantize: codec.Codec(o.Quantize)}
	options.Admit = func(outline *network.Network) error {
		return m.checkFit(outline, outline.WeightBytes, o.Generator)
	}
	if o.Progress != nil {
		options.Progress = o.Progress.Loaded
	}
	n, err := network.Load(ctx, dev, source.At(path), options)
	if err != nil {
		return nil, err
	}
	m.network = n
	return m, nil
}

// Info describes the model.
func (m *Model) Info() Info {
	n := m.network
	return Info{
		Architecture: n.Family, EncoderDecoder: n.Answers(), Vocabulary: n.Vocabulary, Context: n.Context,
		WeightBytes: n.WeightBytes, Identity: n.Identity,
	}
}

// Warning returns nil, or names what the model leaves out: tensors that its config does not
// describe, such as further layers, and options of generation_config.json that are not applied.
//
// It also says what has cost speed but not correctness: too little free memory, a damaged
// tuning file, or a kernel that failed its self-check. Kernels are checked on first use,
// so ask again after generating. Several warnings are joined, a line each.
func (m *Model) Warning() error { return errors.Join(m.network.Warning(), m.memoryWarning()) }

// Close frees the weights. Requests and [Model.NewGenerator] then fail with [engine.ErrClosed].
func (m *Model) Close() error { return m.network.Close() }
