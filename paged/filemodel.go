package paged

import (
	"fmt"
	"slices"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kvstore"
)

// fileModel is what must agree between the cache that saves and the one that restores.
type fileModel struct {
	layers   []fileLayer
	states   []uint32 // the sizes of the recurrent layers
	identity string
}

// fileLayer describes a layer in a file of version 2.
type fileLayer struct {
	Reads                                  uint32 // 0, or 1 plus the layer that it reads
	Codec, Scales, Heads, KeyDim, ValueDim uint32
	Centres                                uint32 // their checksum, or 0
}

// shapeV1 describes all layers in a file of version 1.
type shapeV1 struct {
	Codec, Scales, Layers, Heads, KeyDim, ValueDim uint32
}

func (s shapeV1) layer() fileLayer {
	return fileLayer{Codec: s.Codec, Scales: s.Scales, Heads: s.Heads, KeyDim: s.KeyDim, ValueDim: s.ValueDim}
}

func (c *Cache) fileModel() fileModel {
	m := fileModel{identity: c.config.Identity}
	for layer, store := range c.stores {
		f := store.Format()
		l := fileLayer{Codec: uint32(f.Type()), Scales: uint32(f.Scales), Heads: uint32(f.Heads), KeyDim: uint32(f.KeyDim), ValueDim: uint32(f.ValueDim)}
		l.Centres = c.centreSum(layer)
		if source := c.config.source(layer); source != layer {
			l.Reads = 1 + uint32(source)
		}
		m.layers = append(m.layers, l)
	}
	for _, size := range c.config.StateSizes {
		m.states = append(m.states, uint32(size))
	}
	return m
}

// shapeV1 returns the model as version 1 describes it, and whether that says it all.
func (m fileModel) shapeV1() (s shapeV1, complete bool) {
	l := m.layers[0]
	s = shapeV1{l.Codec, l.Scales, uint32(len(m.layers)), l.Heads, l.KeyDim, l.ValueDim}
	differ := slices.ContainsFunc(m.layers, func(other fileLayer) bool { return other != s.layer() })
	return s, !differ && len(m.states) == 0 && m.identity == "" && l.Codec <= uint32(engine.E5M2)
}

// staticScales returns how many static scales the keys have, and as many the values.
func (m fileModel) staticScales() (n int) {
	for _, l := range m.layers {
		if kvstore.ScaleMode(l.Scales) == kvstore.StaticScales {
			n += int(l.Heads)
		}
	}
	return n
}

// difference says what keeps a sequence that was saved from m out of a cache. It is empty if nothing does.
func (m fileModel) difference(cache fileModel) string {
	if len(m.layers) != len(cache.layers) {
		return fmt.Sprintf("it has %d layers; the cache has %d layers", len(m.layers), len(cache.layers))
	}
	for i, l := range m.layers {
		if l != cache.layers[i] {
			return fmt.Sprintf("its layer %d has %v; the cache's has %v", i, l, cache.layers[i])
		}
	}
	if len(m.states) != len(cache.states) {
		return fmt.Sprintf("it has %d recurrent layers; the cache has %d", len(m.states), len(cache.states))
	}
	for i, size := range m.states {
		if size != cache.states[i] {
			return fmt.Sprintf("its recurrent layer %d has a state of %d values; the cache's has %d", i, size, cache.states[i])
		}
	}
	if m.identity != "" && cache.identity != "" && m.identity != cache.identity {
		return fmt.Sprintf("it was computed by the weights %q; the cache is for %q", m.identity, cache.identity)
	}
	return ""
}

func (l fileLayer) String() string {
	if l.Reads > 0 {
		return fmt.Sprintf("the keys and values of layer %d", l.Reads-1)
	}
	scales := map[kvstore.ScaleMode]string{kvstore.DynamicScales: " with dynamic scales", kvstore.StaticScales: " with static scales"}
	centres := ""
	if l.Centres != 0 {
		centres = fmt.Sprintf(" and key centres of checksum %08x", l.Centres)
	}
	return fmt.Sprintf("%d KV heads, head sizes %d and %d, in %v%s%s",
		l.Heads, l.KeyDim, l.ValueDim, engine.DType(l.Codec), scales[kvstore.ScaleMode(l.Scales)], centres)
}
