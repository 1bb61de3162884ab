// Package model generates text with Llama, Mistral, Qwen2, Qwen3, T5 and Flan-T5
// models on a Vulkan device.
//
// [Load] puts a model's weights on a device. A [Generator] adds a paged cache,
// and runs any number of requests in shared batches. Both work on token ids:
// package tokenizer converts text, and package hub fetches models.
package model

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/model/internal/ops"
)

// Errors of a model's files. Weights that are absent, or Git LFS pointers, match
// the errors of package hub. A bad request matches [engine.ErrInvalid].
var (
	// ErrFormat means that a config or a tensor is missing or malformed.
	ErrFormat = errors.New("model: invalid file")
	// ErrUnsupported means that the model needs an architecture, an option or a type that the package lacks.
	ErrUnsupported = errors.New("model: unsupported")
)

// A Model is a network's weights on a device. Goroutines and generators may share it.
type Model struct {
	*config
	dev       *engine.Device
	tiling    ops.Tiling
	precision attention.Precision
	tensors   []*engine.Tensor

	embeddings       ops.Matrix
	encoder, decoder stack
	cross            *attention.Attention // nil without an encoder
	head             *ops.Linear
}

// A stack is a run of transformer layers.
type stack struct {
	layers       []layer
	relativeBias *engine.Tensor // T5 only
}

// A layer adds attention, cross-attention and a feed-forward network to the
// hidden state. Each starts with a linear that normalizes, and ends with one that adds.
type layer struct {
	attention *attention.Attention
	qkv, out  *ops.Linear
	headGains *engine.Tensor // Qwen3 only

	crossQ, crossK, crossV, crossOut *ops.Linear // T5's decoder only

	up, down *ops.Linear
}

// Info describes a model. It is plain data.
type Info struct {
	Architecture string // "llama", "mistral", "qwen2", "qwen3" or "t5"
	// EncoderDecoder means that the output answers the prompt, rather than continuing it.
	EncoderDecoder bool
	Vocabulary     int   // token ids are below it
	Context        int   // the most tokens of a sequence
	WeightBytes    int64 // on the device
}

// Options adjust [Load]. The zero value is ready to use. It is plain data.
type Options struct {
	// Precision says when prompts may be multiplied in f16, on a GPU's cooperative
	// matrices. Activations are f32, so only [attention.Half] allows it.
	Precision attention.Precision
}

// Load reads a folder with a config.json and safetensors weights, as transformers
// saves it. Matrices keep their stored type, and stream through a few megabytes
// of host memory.
func Load(ctx context.Context, dev *engine.Device, dir string, o Options) (*Model, error) {
	if err := dev.Err(); err != nil {
		return nil, err
	}
	c, err := readConfig(dir)
	if err != nil {
		return nil, err
	}
	m := &Model{config: c, dev: dev, precision: o.Precision}
	if m.tiling, err = ops.ChooseTiling(ctx, dev, m.precision); err != nil {
		return nil, err
	}
	l := &loader{ctx: ctx, dev: dev, uploader: ops.Uploader{Device: dev}}
	defer l.close()
	if l.open(dir); c.encoderLayers > 0 {
		m.loadT5(l)
	} else {
		m.loadDecoder(l)
	}
	if m.tensors = l.tensors; l.err != nil {
		return nil, errors.Join(l.err, m.Close())
	}
	return m, nil
}

// Info describes the model.
func (m *Model) Info() Info {
	info := Info{Architecture: m.architecture, EncoderDecoder: m.cross != nil, Vocabulary: m.vocabulary, Context: m.context}
	for _, t := range m.tensors {
		info.WeightBytes += t.Bytes()
	}
	return info
}

// Close frees the weights. Requests then fail with [engine.ErrClosed].
func (m *Model) Close() error { return ops.CloseAll(m.tensors) }

// newAttention gives config the model's heads.
func (m *Model) newAttention(l *loader, config attention.Config) (a *attention.Attention) {
	config.QHeads, config.KVHeads, config.HeadDim, config.Precision = m.heads, m.kvHeads, m.headDim, m.precision
	if l.err == nil {
		a, l.err = attention.New(m.dev, config)
	}
	return a
}

// loadHead loads the output layer, which may share the embeddings' memory.
func (m *Model) loadHead(l *loader, gains *engine.Tensor, tied bool) {
	m.head = &ops.Linear{Matrix: m.embeddings, Gains: gains}
	if !tied {
		m.head.Matrix = l.matrix(m.hidden, false, piece{"lm_head", m.vocabulary})
	}
}

func (m *Model) loadDecoder(l *loader) {
	embeddings := "model.embed_tokens"
	if m.tied && !l.has(embeddings+".weight") && l.has("lm_head.weight") {
		embeddings = "lm_head" // either name of a tied pair may be the one saved
	}
	m.embeddings = l.matrix(m.hidden, false, piece{embeddings, m.vocabulary})
	m.loadHead(l, l.vector("model.norm.weight", m.hidden), m.tied)

	queries, keys := m.heads*m.headDim, m.kvHeads*m.headDim
	byWindow := map[int]*attention.Attention{}
	for i, window := range m.windows {
		if byWindow[window] == nil {
			byWindow[window] = m.newAttention(l, attention.Config{Window: window, Position: attention.RotateHalf})
		}
		at := fmt.Sprintf("model.layers.%d.", i)
		attn, mlp := at+"self_attn.", at+"mlp."
		layer := layer{
			attention: byWindow[window],
			qkv: l.fuse(ops.Linear{Gains: l.vector(at+"input_layernorm.weight", m.hidden)}, m.hidden, m.qkvBias,
				piece{attn + "q_proj", queries}, piece{attn + "k_proj", keys}, piece{attn + "v_proj", keys}),
			out: l.fuse(ops.Linear{Residual: true}, queries, m.outBias, piece{attn + "o_proj", m.hidden}),
			up: l.fuse(ops.Linear{Gains: l.vector(at+"post_attention_layernorm.weight", m.hidden), Activation: m.activation, Gated: true},
				m.hidden, m.mlpBias, piece{mlp + "gate_proj", m.inner}, piece{mlp + "up_proj", m.inner}),
			down: l.fuse(ops.Linear{Residual: true}, m.inner, m.mlpBias, piece{mlp + "down_proj", m.hidden}),
		}
		if m.normsQK {
			gains := append(l.floats(attn+"q_norm.weight", m.headDim), l.floats(attn+"k_norm.weight", m.headDim)...)
			layer.headGains = l.upload(gains, 2*m.headDim)
		}
		m.decoder.layers = append(m.decoder.layers, layer)
	}
}

func (m *Model) loadT5(l *loader) {
	m.embeddings = l.matrix(m.hidden, false, piece{"shared", m.vocabulary})
	gains := l.floats("decoder.final_layer_norm.weight", m.hidden)
	if m.scalesOutput {
		for i := range gains {
			gains[i] /= float32(math.Sqrt(float64(m.hidden)))
		}
	}
	m.loadHead(l, l.upload(gains, m.hidden), m.tied && !l.has("lm_head.weight"))

	m.encoder = m.loadT5Stack(l, "encoder", m.encoderLayers, attention.NoMasking, 1)
	m.decoder = m.loadT5Stack(l, "decoder", m.layers, attention.Causal, 2)
	m.cross = m.newAttention(l, attention.Config{Scale: 1, Masking: attention.NoMasking})

	// Only the cross-attention keys and values read the encoder's output, so they take its last norm.
	encoded, width := ops.Linear{Gains: l.vector("encoder.final_layer_norm.weight", m.hidden)}, m.heads*m.headDim
	for i := range m.decoder.layers {
		at, layer := fmt.Sprintf("decoder.block.%d.layer.1.", i), &m.decoder.layers[i]
		attn := at + "EncDecAttention."
		layer.crossQ = l.fuse(ops.Linear{Gains: l.vector(at+"layer_norm.weight", m.hidden)}, m.hidden, false, piece{attn + "q", width})
		layer.crossK = l.fuse(encoded, m.hidden, false, piece{attn + "k", width})
		layer.crossV = l.fuse(encoded, m.hidden, false, piece{attn + "v", width})
		layer.crossOut = l.fuse(ops.Linear{Residual: true}, width, false, piece{attn + "o", m.hidden})
	}
}

// loadT5Stack loads each block's self-attention, and its feed-forward network from sublayer mlpIndex.
func (m *Model) loadT5Stack(l *loader, name string, layers int, masking attention.Masking, mlpIndex int) stack {
	table := l.floats(name+".block.0.layer.0.SelfAttention.relative_attention_bias.weight", m.buckets, m.heads)
	s := stack{relativeBias: l.upload(table, m.buckets, m.heads)}
	relative := attention.RelativeBias{Buckets: m.buckets, MaxDistance: m.maxDistance, Bidirectional: masking != attention.Causal}
	self := m.newAttention(l, attention.Config{Scale: 1, Masking: masking, Relative: relative})
	width := m.heads * m.headDim
	for i := range layers {
		first, last := fmt.Sprintf("%s.block.%d.layer.0.", name, i), fmt.Sprintf("%s.block.%d.layer.%d.", name, i, mlpIndex)
		attn, mlp := first+"SelfAttention.", last+"DenseReluDense."
		up := []piece{{mlp + "wi", m.inner}}
		if m.gated {
			up = []piece{{mlp + "wi_0", m.inner}, {mlp + "wi_1", m.inner}}
		}
		s.layers = append(s.layers, layer{
			attention: self,
			qkv: l.fuse(ops.Linear{Gains: l.vector(first+"layer_norm.weight", m.hidden)}, m.hidden, false,
				piece{attn + "q", width}, piece{attn + "k", width}, piece{attn + "v", width}),
			out: l.fuse(ops.Linear{Residual: true}, width, false, piece{attn + "o", m.hidden}),
			up: l.fuse(ops.Linear{Gains: l.vector(last+"layer_norm.weight", m.hidden), Activation: m.activation, Gated: m.gated},
				m.hidden, false, up...),
			down: l.fuse(ops.Linear{Residual: true}, m.inner, false, piece{mlp + "wo", m.hidden}),
		})
	}
	return s
}
