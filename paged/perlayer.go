package paged

import (
	"cmp"
	"fmt"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/kvstore"
)

// LayerConfig sets one layer apart from the others of its cache. A field that
// is zero has the value of the [Config]. It is plain data.
type LayerConfig struct {
	KVHeads  int
	HeadDim  int
	ValueDim int // this HeadDim by default, if that is set
	Type     engine.DType

	// Reads makes the layer read the keys and values of Source, an earlier layer
	// that stores its own. It then takes no memory, and has that layer's shape.
	Reads  bool
	Source int
}

// layer returns a layer's settings. Config.resolve has filled them in.
func (c Config) layer(layer int) LayerConfig {
	if len(c.PerLayer) == 0 {
		return c.completeLayer(LayerConfig{})
	}
	return c.PerLayer[layer]
}

func (c Config) completeLayer(l LayerConfig) LayerConfig {
	l.Type = cmp.Or(l.Type, c.Type)
	l.KVHeads = cmp.Or(l.KVHeads, c.KVHeads)
	l.ValueDim = cmp.Or(l.ValueDim, l.HeadDim, c.ValueDim)
	l.HeadDim = cmp.Or(l.HeadDim, c.HeadDim)
	return l
}

// source returns the layer that stores a layer's keys and values: itself, unless it reads.
func (c Config) source(layer int) int {
	if l := c.layer(layer); l.Reads {
		return l.Source
	}
	return layer
}

// storing lists the layers that have memory of their own.
func (c Config) storing() (layers []int) {
	for layer := range c.Layers {
		if !c.layer(layer).Reads {
			layers = append(layers, layer)
		}
	}
	return layers
}

// heads lists each layer's KV heads.
func (c Config) heads() []int {
	heads := make([]int, c.Layers)
	for layer := range heads {
		heads[layer] = c.layer(layer).KVHeads
	}
	return heads
}

func (c Config) format(layer int) kvstore.Format {
	l := c.layer(layer)
	f := kvstore.Format{
		Codecs: codec.PairOf(l.Type), Layout: kvstore.Layout(c.Layout),
		BlockSize: c.BlockSize, Heads: l.KVHeads, KeyDim: l.HeadDim, ValueDim: l.ValueDim,
	}
	f.Centred = f.Codecs.Keys.IsInteger() && len(c.centres(layer)) > 0
	if c.Scales.static() {
		f.Scales = kvstore.StaticScales
	} else if f.Codecs.Any(codec.Codec.Scaled) {
		f.Scales = kvstore.DynamicScales
	}
	return f
}

// resolveLayers fills in and checks every layer's settings.
func (c *Config) resolveLayers() error {
	if len(c.PerLayer) == 0 {
		return c.format(0).Check()
	}
	if len(c.PerLayer) != c.Layers {
		return invalid("PerLayer has %d entries for %d layers, want one for each or none", len(c.PerLayer), c.Layers)
	}
	for layer, l := range c.PerLayer {
		var err error
		switch {
		case l.Reads:
			err = c.resolveReader(layer)
		case l.Source != 0:
			err = invalid("Source is %d, but Reads is not set", l.Source)
		default:
			c.PerLayer[layer] = c.completeLayer(l)
			err = c.format(layer).Check()
		}
		if err != nil {
			return fmt.Errorf("%w (layer %d)", err, layer)
		}
	}
	return nil
}

// resolveReader gives a layer the settings of its source, which is resolved.
func (c *Config) resolveReader(layer int) error {
	l := c.PerLayer[layer]
	if l.Source < 0 || l.Source >= layer {
		return invalid("it reads layer %d, want an earlier one", l.Source)
	}
	settings := c.PerLayer[l.Source]
	if settings.Reads {
		return invalid("it reads layer %d, which stores nothing: read layer %d", l.Source, settings.Source)
	}
	settings.Reads, settings.Source = true, l.Source
	if l != (LayerConfig{Reads: true, Source: l.Source}) && c.completeLayer(l) != settings {
		return invalid("its settings differ from those of layer %d, which it reads: leave them out", l.Source)
	}
	if kept := c.window(layer); kept > 0 && (c.Windows[layer] == 0 || c.Windows[layer] > kept) {
		return invalid("it reads layer %d, which keeps a window of %d tokens, so its own window must be 1 to %d, not %d",
			l.Source, kept, kept, c.Windows[layer])
	}
	c.PerLayer[layer] = settings
	return nil
}
