package paged

import (
	"context"
	"encoding/binary"
	"math"
	"slices"
)

// centres returns what a layer takes out of its keys, or nil.
func (c Config) centres(layer int) []float32 {
	if len(c.KeyCentres) == 0 {
		return nil
	}
	return c.KeyCentres[c.source(layer)]
}

func cloneCentres(centres [][]float32) [][]float32 {
	centres = slices.Clone(centres)
	for layer := range centres {
		centres[layer] = slices.Clone(centres[layer])
	}
	return centres
}

func (c Config) checkCentreCount() error {
	if len(c.KeyCentres) != 0 && len(c.KeyCentres) != c.Layers {
		return invalid("KeyCentres has %d entries for %d layers, want one for each or none", len(c.KeyCentres), c.Layers)
	}
	return nil
}

// checkCentres needs the layers resolved.
func (c Config) checkCentres() error {
	for layer, centres := range c.KeyCentres {
		l := c.layer(layer)
		damaged := slices.IndexFunc(centres, func(x float32) bool { return !(math.Abs(float64(x)) <= math.MaxFloat32) })
		switch {
		case len(centres) == 0:
		case l.Reads:
			return invalid("layer %d has KeyCentres, but reads the keys of layer %d: leave them out", layer, l.Source)
		case len(centres) != l.KVHeads*l.HeadDim:
			return invalid("layer %d has %d numbers in KeyCentres, want %d for %d KV heads of size %d",
				layer, len(centres), l.KVHeads*l.HeadDim, l.KVHeads, l.HeadDim)
		case damaged >= 0:
			return invalid("KeyCentres[%d][%d] is %v, want a finite number", layer, damaged, centres[damaged])
		}
	}
	return nil
}

func (c *Cache) uploadCentres(ctx context.Context) error {
	for _, layer := range c.storing {
		if store := c.stores[layer]; store.Format().Centred {
			if err := store.SetCentres(ctx, c.config.centres(layer)); err != nil {
				return err
			}
		}
	}
	return nil
}

// centreSum is what a saved sequence knows a layer's centres by. It is 0 only without any.
func (c *Cache) centreSum(layer int) uint32 {
	if !c.stores[layer].Format().Centred {
		return 0
	}
	var data []byte
	for _, x := range c.config.centres(layer) {
		data = binary.LittleEndian.AppendUint32(data, math.Float32bits(x))
	}
	var sum checksum
	sum.add(data)
	return max(uint32(sum), 1)
}
