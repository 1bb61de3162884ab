// Package network puts the diagram of a model on a device, and runs steps of it.
// It hides from the generator what a model consists of.
package network

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/deltanet"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/family"
	"github.com/vkattn/vkattn/internal/ops"
	"github.com/vkattn/vkattn/model/internal/source"
)

// A Network is a model's weights on a device. Goroutines may share it.
type Network struct {
	*family.Diagram
	Device         *engine.Device
	WeightBytes    int64
	WeightElements int64 // of its matrices
	// Identity differs for any other weights, or settings that change their results.
	Identity string

	unused           error // describes the stored tensors that the diagram leaves out, if there are any
	kernels          *ops.Chooser
	attentions       []*attention.Attention
	deltaNets        map[deltanet.Config]*deltanet.Net
	encoder, decoder *stack // the encoder may be nil
	output           *ops.Linear
	shortContext     int  // as in [family.RoPE], or 0 if the frequencies never change
	recomputes       bool // as in [family.RoPE]
	tensors          []*engine.Tensor
	closed           atomic.Bool
}

// Options adjust [Load].
type Options struct {
	Precision attention.Precision
	Quantize  codec.Codec // for matrices of floats, unless it is zero
	// Admit may refuse the model before anything is allocated. Its network has only sizes.
	Admit    func(outline *Network) error
	Progress func(done, total int64) // may be nil
}

// Load reads a model from a source, once it has found every tensor. After an error the device holds nothing of it.
func Load(ctx context.Context, dev *engine.Device, src source.Source, o Options) (*Network, error) {
	config, generation, err := src.Configs()
	if err != nil {
		return nil, err
	}
	diagram, err := family.Read(config, generation)
	if err != nil {
		return nil, err
	}
	kernels, err := ops.NewChooser(dev, o.Precision == attention.Half)
	if err != nil {
		return nil, err
	}
	weights, err := src.Weights()
	if err != nil {
		return nil, err
	}
	defer func() { _ = weights.Close() }() // they were only read

	newLoader := func() *loader {
		return &loader{
			Options: o, ctx: ctx, checkpoint: newCheckpoint(weights, diagram, config.Name()), uploader: ops.Uploader{Device: dev},
			sums: tensorSums{}, relativeBiases: map[string]*engine.Tensor{}, attentions: map[attentionKind]*attention.Attention{},
			deltaNets: map[deltanet.Config]*deltanet.Net{},
		}
	}
	sizer, outline := newLoader(), &Network{Diagram: diagram, Device: dev}
	sizer.sizing = true
	outline.load(sizer)
	if sizer.err != nil {
		return nil, sizer.err
	}
	if err := o.Admit(outline); err != nil {
		return nil, err
	}

	l, n := newLoader(), &Network{Diagram: diagram, Device: dev, kernels: kernels}
	l.total = outline.WeightBytes
	n.load(l)
	if l.err != nil {
		return nil, errors.Join(l.err, n.Close())
	}
	l.report()
	n.unused, n.Identity = l.checkpoint.unused(), l.sums.identity(diagram)
	return n, nil
}

func (n *Network) load(l *loader) {
	var encodedGains *engine.Tensor
	if n.Encoder != nil {
		n.encoder = l.stack(n.Encoder, attention.NoMasking, nil)
		encodedGains = l.gains(n.Encoder.Norm)
	}
	n.decoder = l.stack(&n.Decoder, attention.Causal, encodedGains)

	gains := l.normGains(n.Decoder.Norm, n.Hidden)
	if n.OutputDivisor != 0 {
		for i := range gains {
			gains[i] /= n.OutputDivisor
		}
	}
	n.output = &ops.Linear{Matrix: l.table(n.Output), Gains: l.upload(gains, n.Hidden)}

	for _, layer := range n.Decoder.Layers {
		if a, ok := layer.(family.SelfAttention); ok && a.RoPE != nil {
			n.shortContext = max(n.shortContext, a.RoPE.ShortContext)
			n.recomputes = a.RoPE.Recomputes
		}
	}
	n.tensors, n.attentions = l.tensors, slices.Collect(maps.Values(l.attentions))
	n.deltaNets = l.deltaNets
	n.WeightBytes, n.WeightElements = l.bytes, l.elements
}

// Warning joins the warnings of the files and of the kernels so far, each once.
func (n *Network) Warning() error {
	warnings := []error{n.unused, n.Generation.Warning(), n.kernels.Warning()}
	for _, a := range n.attentions {
		warning := a.Warning()
		if !slices.ContainsFunc(warnings, func(other error) bool { return fmt.Sprint(other) == fmt.Sprint(warning) }) {
			warnings = append(warnings, warning)
		}
	}
	for _, net := range n.deltaNets {
		warnings = append(warnings, net.Warning())
	}
	return errors.Join(warnings...)
}

// Answers reports whether the output answers a prompt, rather than continuing it.
func (n *Network) Answers() bool { return n.encoder != nil }

// Opening returns the tokens that the output for a prompt follows.
func (n *Network) Opening(prompt []int32) []int32 {
	if n.Answers() {
		return []int32{n.StartToken}
	}
	return prompt
}

// Err returns [engine.ErrClosed] once the network is closed.
func (n *Network) Err() error {
	if n.closed.Load() {
		return fmt.Errorf("%w: the model", engine.ErrClosed)
	}
	return nil
}

// Close frees the weights.
func (n *Network) Close() error {
	n.closed.Store(true)
	return ops.CloseAll(n.tensors)
}

func (n *Network) newPass() *ops.Pass { return ops.NewPass(n.kernels, n.Epsilon) }
