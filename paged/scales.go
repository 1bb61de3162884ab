package paged

import (
	"cmp"
	"context"
	"math"
	"slices"
)

// Scales are static FP8 scales, in the convention of checkpoints' k_scale and
// v_scale: the cache stores x / scale. Each list has one scale for the whole
// cache, one for each layer, or one for each layer and KV head, layer after
// layer. It is plain data.
type Scales struct {
	Keys, Values []float32
}

func (s Scales) static() bool { return len(s.Keys)+len(s.Values) > 0 }

func (s Scales) clone() Scales { return Scales{slices.Clone(s.Keys), slices.Clone(s.Values)} }

// check takes the KV heads of each layer.
func (s Scales) check(heads []int) error {
	return cmp.Or(checkScales("key", s.Keys, heads), checkScales("value", s.Values, heads))
}

func checkScales(name string, scales []float32, heads []int) error {
	const smallestNormal = 0x1p-126 // devices may flush anything smaller to zero
	allHeads := 0
	for _, n := range heads {
		allHeads += n
	}
	if n := len(scales); n != 1 && n != len(heads) && n != allHeads {
		return invalid("%d %s scales, want 1, %d (one a layer) or %d (one a layer and head)", n, name, len(heads), allHeads)
	}
	for i, scale := range scales {
		if usable := scale >= smallestNormal && scale <= math.MaxFloat32; !usable {
			return invalid("%s scale %d is %v, want a finite number of at least 2^-126", name, i, scale)
		}
	}
	return nil
}

// perHead returns the same scales with one for each layer and head.
func (s Scales) perHead(heads []int) Scales {
	if !s.static() {
		return s
	}
	spread := func(scales []float32) (all []float32) {
		if len(scales) > len(heads) {
			return scales
		}
		for layer, n := range heads {
			all = append(all, slices.Repeat(scales[layer%len(scales):][:1], n)...)
		}
		return all
	}
	return Scales{spread(s.Keys), spread(s.Values)}
}

// SetScales replaces the scales of a cache that was made with static ones.
// Stored bytes would change their meaning, so every sequence must be empty or
// freed, and cached prefixes dropped with [Cache.Evict].
func (c *Cache) SetScales(ctx context.Context, scales Scales) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := cmp.Or(c.usable(), ctx.Err()); err != nil {
		return err
	}
	if !c.scales.static() {
		return invalid("this %v cache has no static scales to replace: set Config.Scales", c.config.Type)
	}
	if err := scales.check(c.config.heads()); err != nil {
		return err
	}
	if s := c.manager.Stats(); s.Used+s.Cached+s.Host.Blocks > 0 {
		return invalid("the scales cannot change under stored tokens: %d blocks are in use (free their sequences) and %d are cached (call Evict)",
			s.Used, s.Cached+s.Host.Blocks)
	}
	// Stopping half way would leave the layers with a mix of scales.
	return c.uploadScales(context.WithoutCancel(ctx), scales)
}

func (c *Cache) uploadScales(ctx context.Context, scales Scales) error {
	heads := c.config.heads()
	rest := scales.perHead(heads)
	for layer, store := range c.stores {
		if !c.config.layer(layer).Reads {
			if err := store.SetStaticScales(ctx, rest.Keys, rest.Values); err != nil {
				return err
			}
		}
		rest = Scales{rest.Keys[heads[layer]:], rest.Values[heads[layer]:]}
	}
	c.scales = scales.clone()
	return nil
}
