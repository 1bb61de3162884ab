package paged

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/blocks"
	"github.com/vkattn/vkattn/internal/kvstore"
)

const (
	defaultBlockSize = 64
	maxLayers        = 4096
	maxIdentityBytes = 1024
)

// Layout is the order of head (H), token (N) and dimension (D) within a block.
type Layout uint8

// The layouts, with the shape of a layer's keys.
const (
	HND = Layout(kvstore.HND) // [blocks, heads, block size, head size], the default
	NHD = Layout(kvstore.NHD) // [blocks, block size, heads, head size]
	HDN = Layout(kvstore.HDN) // [blocks, heads, head size, block size]
)

// ParseLayout reads "hnd", "nhd" or "hdn", in either case.
func ParseLayout(name string) (Layout, error) {
	for l := HND; l <= HDN; l++ {
		if strings.EqualFold(name, l.String()) {
			return l, nil
		}
	}
	return 0, invalid("layout %q, want hnd, nhd or hdn", name)
}

// String returns the layout's name in lower case.
func (l Layout) String() string {
	if l > HDN {
		return fmt.Sprintf("layout(%d)", uint8(l))
	}
	return [...]string{HND: "hnd", NHD: "nhd", HDN: "hdn"}[l]
}

// MarshalText returns the layout's name.
func (l Layout) MarshalText() ([]byte, error) { return []byte(l.String()), nil }

// UnmarshalText is [ParseLayout].
func (l *Layout) UnmarshalText(text []byte) error {
	parsed, err := ParseLayout(string(text))
	if err == nil {
		*l = parsed
	}
	return err
}

// Config describes a cache. It is plain data.
type Config struct {
	Layers   int // 1 to 4,096
	KVHeads  int // 1 to 512
	HeadDim  int // of a key, 1 to 576
	ValueDim int // of a value; HeadDim by default
	// PerLayer is empty, or gives each layer a shape or a type of its own, or another layer to read.
	PerLayer []LayerConfig

	// Type is F32, F16 (the default), BF16, E4M3, E5M2, Int8 or Int4, or two of them from [engine.KeysAndValues].
	Type      engine.DType
	Layout    Layout
	BlockSize int // tokens in a block, 1 to 1,024; 64 by default

	// Blocks is the size of each layer's pool. Instead of it, Bytes gives a
	// budget for all layers, recurrent ones too, which is rounded down to whole blocks.
	// Exactly one of the two must be set.
	Blocks int
	Bytes  int64

	// HostBytes, if set, is a budget of host memory for the cached prefixes that the pools
	// evict, from which Match brings them back. When it is full, the oldest give way.
	HostBytes int64

	// Windows is empty, or gives for each layer how many keys a query sees, its
	// own among them. 0 is full attention. A windowed layer gives back the blocks
	// that no later query can see.
	Windows []int
	// WindowBlocks is the size of each windowed layer's pool; Blocks by default.
	// The pool must hold the windows and the new tokens of a step.
	WindowBlocks int

	// StateSizes is empty, or has for each recurrent layer the f32 values of one sequence's state.
	// Such layers have no keys, and are counted apart from Layers.
	StateSizes []int
	// States is how many states each recurrent layer holds. A sequence takes one, and two during a
	// step; the rest keep snapshots. By default it is 16, or as many of those as fit half of Bytes.
	States int

	// Scales, if set, are static scales for an FP8 cache. Otherwise each token's
	// key and value get a scale of their own for each head.
	Scales Scales

	// KeyCentres is empty, or has for each layer nil or KVHeads vectors of HeadDim. Int8 and
	// Int4 hold keys less their head's centre, so that a large constant in them costs no
	// precision. Attention and Export add it back. Other types do without.
	KeyCentres [][]float32

	// Identity, if set, names the weights that compute the keys and values, in up to
	// 1,024 bytes. A cache refuses a sequence that was saved under another identity.
	Identity string
}

func (c Config) clone() Config {
	c.PerLayer, c.Windows, c.Scales = slices.Clone(c.PerLayer), slices.Clone(c.Windows), c.Scales.clone()
	c.KeyCentres, c.StateSizes = cloneCentres(c.KeyCentres), slices.Clone(c.StateSizes)
	return c
}

// window returns how many tokens the memory that a layer reads keeps, or 0 for all.
func (c Config) window(layer int) int {
	if len(c.Windows) == 0 {
		return 0
	}
	return c.Windows[c.source(layer)]
}

// Size checks the config as [New] does, and returns the Blocks and the device memory of such a cache.
func (c Config) Size() (blocks int, bytes int64, err error) {
	c, err = c.resolve()
	if err != nil {
		return 0, 0, err
	}
	return c.Blocks, c.deviceBytes(), nil
}

// deviceBytes needs a resolved config.
func (c Config) deviceBytes() int64 {
	groups, groupOf := c.groups()
	total := float64(c.States) * float64(c.stateBytes()) // the largest shapes pass an int64
	for _, layer := range c.storing() {
		total += float64(groups[groupOf[layer]].Blocks) * float64(c.format(layer).BlockBytes())
	}
	return int64(min(total, 1<<62))
}

// resolve checks c and returns it with the defaults filled and Bytes turned into Blocks.
func (c Config) resolve() (Config, error) {
	c = c.clone()
	c.ValueDim = cmp.Or(c.ValueDim, c.HeadDim)
	c.Type = cmp.Or(c.Type, engine.F16)
	c.BlockSize = cmp.Or(c.BlockSize, defaultBlockSize)
	if err := cmp.Or(kvstore.CheckSize("layer count", c.Layers, maxLayers), c.checkWindows(), c.checkCentreCount()); err != nil {
		return c, err
	}
	if err := c.resolveLayers(); err != nil {
		return c, err
	}
	if err := c.checkCentres(); err != nil {
		return c, err
	}
	if c.Scales.static() {
		if err := c.Scales.check(c.heads()); err != nil {
			return c, err
		}
	}
	if len(c.Identity) > maxIdentityBytes {
		return c, fmt.Errorf("%w: an Identity of %d bytes, want at most %d", engine.ErrLimit, len(c.Identity), maxIdentityBytes)
	}
	if err := c.resolveStates(); err != nil {
		return c, err
	}
	if err := cmp.Or(c.sizePools(), c.checkHostBytes()); err != nil {
		return c, err
	}
	groups, _ := c.groups()
	return c, translate(blocks.Check(c.BlockSize, groups))
}

func (c *Config) checkWindows() error {
	if len(c.Windows) != 0 && len(c.Windows) != c.Layers {
		return invalid("%d windows for %d layers, want one for each or none", len(c.Windows), c.Layers)
	}
	for layer, window := range c.Windows {
		if window < 0 {
			return invalid("the window of layer %d is %d, want 0 (full attention) or more", layer, window)
		}
	}
	return nil
}

func (c *Config) sizePools() error {
	var full, windowed int64 // the bytes of one block in all layers of that kind
	for _, layer := range c.storing() {
		if c.window(layer) > 0 {
			windowed += c.format(layer).BlockBytes()
		} else {
			full += c.format(layer).BlockBytes()
		}
	}
	switch {
	case c.Blocks < 0 || c.Bytes < 0 || c.WindowBlocks < 0:
		return invalid("Blocks %d, Bytes %d and WindowBlocks %d: none may be negative", c.Blocks, c.Bytes, c.WindowBlocks)
	case c.Blocks > 0 && c.Bytes > 0:
		return invalid("both Blocks and Bytes are set, want one of them")
	case c.WindowBlocks > 0 && windowed == 0:
		return invalid("WindowBlocks is set, but no layer has a window")
	case c.Bytes > 0:
		if err := c.spendBudget(full, windowed); err != nil {
			return err
		}
	}
	if windowed > 0 {
		c.WindowBlocks = cmp.Or(c.WindowBlocks, c.Blocks)
	}
	if full == 0 {
		c.Blocks = c.WindowBlocks
	}
	if c.Blocks == 0 {
		return invalid("the pool has no size: set Blocks or Bytes")
	}
	return nil
}

// spendBudget pays for WindowBlocks, if set, and shares the rest among the other layers.
func (c *Config) spendBudget(full, windowed int64) error {
	sharing := full + windowed
	if c.WindowBlocks > 0 {
		sharing = full
	}
	if c.Bytes < sharing || c.WindowBlocks > 0 && (c.Bytes-sharing)/windowed < int64(c.WindowBlocks) {
		return invalid("a budget of %d bytes is too small: the layers need at least %.0f",
			c.Bytes, float64(sharing)+float64(windowed)*float64(c.WindowBlocks))
	}
	rest := c.Bytes - windowed*int64(c.WindowBlocks)
	c.Blocks, c.Bytes = int(min(rest/max(sharing, 1), int64(blocks.MaxSlots/c.BlockSize))), 0
	return nil
}

// groups returns a group for each distinct window, and each layer's group.
func (c Config) groups() (groups []blocks.Group, groupOf []int) {
	for layer := range c.Layers {
		g := blocks.Group{Blocks: c.Blocks, Window: c.window(layer)}
		if g.Window > 0 {
			g.Blocks = c.WindowBlocks
		}
		if !slices.Contains(groups, g) {
			groups = append(groups, g)
		}
		groupOf = append(groupOf, slices.Index(groups, g))
	}
	return groups, groupOf
}
