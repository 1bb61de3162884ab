package attention

import (
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kvstore"
)

// strides locate the entry of a mask or a bias for a query's first key. Zero
// broadcasts; a tensor goes either by row, or by sequence and query.
type strides struct {
	row, sequence, query, head int
	keys                       int // the length of the last axis
}

// stride returns the elements between entries of an axis, or 0 if it has one.
func stride(t *engine.Tensor, axis int) int {
	if t.Dim(axis) == 1 {
		return 0
	}
	elements := 1
	for later := axis + 1; later < t.Rank(); later++ {
		elements *= t.Dim(later)
	}
	return elements
}

// broadcasts reports whether an axis has one entry, or want.
func broadcasts(t *engine.Tensor, axis, want int) bool {
	return t.Dim(axis) == 1 || t.Dim(axis) == want
}

// covers reports whether an axis has one entry, or at least want.
func covers(t *engine.Tensor, axis, want int) bool { return t.Dim(axis) == 1 || t.Dim(axis) >= want }

func (c *call) checkMask() error {
	t, masking := c.Mask, c.config.Masking
	if t == nil && masking != Symmetric && masking != Asymmetric {
		return nil
	}
	if err := kvstore.CheckTensor(c.plan.attn.dev, "Mask", t); err != nil {
		return err
	}
	sequences := c.plan.Len()
	switch {
	case masking == Symmetric:
		if t.Rank() == 2 && broadcasts(t, 0, sequences) {
			c.mask = strides{sequence: stride(t, 0), keys: t.Dim(1)}
		}
	case t.Rank() == 2 && t.Dim(0) == c.queries.rows():
		c.mask = strides{row: stride(t, 0), keys: t.Dim(1)}
	case t.Rank() == 3 && broadcasts(t, 0, sequences) && covers(t, 1, c.plan.mostQueries):
		c.mask = strides{sequence: stride(t, 0), query: stride(t, 1), keys: t.Dim(2)}
	}
	switch keys, _ := c.plan.longest(); {
	case t.Type() == engine.U8 && c.mask.keys >= keys:
		return nil
	case masking == Symmetric:
		return invalid("Mask is %v, want u8[%d %d] (sequences or 1, keys)", t, sequences, keys)
	default:
		return invalid("Mask is %v, want u8[%d %d] (rows, keys) or u8[%d %d %d] (sequences or 1, queries or 1, keys)",
			t, c.queries.rows(), keys, sequences, c.plan.mostQueries, keys)
	}
}

func (c *call) checkBias() error {
	t, heads, sequences := c.Bias, c.config.QHeads, c.plan.Len()
	if t == nil {
		return nil
	}
	if err := kvstore.CheckFloats(c.plan.attn.dev, "Bias", t); err != nil {
		return err
	}
	switch {
	case t.Rank() == 3 && broadcasts(t, 0, heads) && broadcasts(t, 1, c.queries.rows()):
		c.bias = strides{head: stride(t, 0), row: stride(t, 1), keys: t.Dim(2)}
	case t.Rank() == 4 && broadcasts(t, 0, sequences) && broadcasts(t, 1, heads) && covers(t, 2, c.plan.mostQueries):
		c.bias = strides{sequence: stride(t, 0), head: stride(t, 1), query: stride(t, 2), keys: t.Dim(3)}
	}
	if keys, _ := c.plan.longest(); c.bias.keys < keys {
		return invalid("Bias is %v, want shape [%d %d %d] (heads, rows, keys) or [%d %d %d %d] (sequences, heads, queries, keys); any but the last may be 1",
			t, heads, c.queries.rows(), keys, sequences, heads, c.plan.mostQueries, keys)
	}
	return nil
}

// keyLimit returns the most keys that the mask and the bias have entries for.
func (c *call) keyLimit() int {
	limit := maxTokens
	if c.Mask != nil {
		limit = c.mask.keys
	}
	if c.Bias != nil {
		limit = min(limit, c.bias.keys)
	}
	return limit
}

func (c *call) checkHeadTensors() error {
	dev, heads, buckets := c.plan.attn.dev, c.config.QHeads, c.config.Relative.Buckets
	if c.Sinks != nil {
		if err := kvstore.CheckFloats(dev, "Sinks", c.Sinks); err != nil {
			return err
		}
		if !hasShape(c.Sinks, heads) {
			return invalid("Sinks is %v, want shape [%d]", c.Sinks, heads)
		}
	}
	if buckets == 0 {
		if c.RelativeBias != nil {
			return invalid("RelativeBias is set, but Config.Relative is not")
		}
		return nil
	}
	if err := kvstore.CheckFloats(dev, "RelativeBias", c.RelativeBias); err != nil {
		return err
	}
	if !hasShape(c.RelativeBias, buckets, heads) {
		return invalid("RelativeBias is %v, want shape [%d %d] (buckets, heads)", c.RelativeBias, buckets, heads)
	}
	return nil
}
