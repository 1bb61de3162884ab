package attention

import (
	"github.com/vkattn/vkattn/attention/internal/forward"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kvstore"
)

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

func (c *checker) checkMask() error {
	t, masking := c.Mask, c.config.Masking
	if t == nil && masking != Symmetric && masking != Asymmetric {
		return nil
	}
	if err := kvstore.CheckTensor(c.dev, "Mask", t); err != nil {
		return err
	}
	sequences := c.plan.Len()
	switch {
	case masking == Symmetric:
		if t.Rank() == 2 && broadcasts(t, 0, sequences) {
			c.call.Mask = forward.Scores{Tensor: t, Sequence: stride(t, 0), Keys: t.Dim(1)}
		}
	case t.Rank() == 2 && t.Dim(0) == c.call.Queries.Rows():
		c.call.Mask = forward.Scores{Tensor: t, Row: stride(t, 0), Keys: t.Dim(1)}
	case t.Rank() == 3 && broadcasts(t, 0, sequences) && covers(t, 1, c.plan.MostQueries):
		c.call.Mask = forward.Scores{Tensor: t, Sequence: stride(t, 0), Query: stride(t, 1), Keys: t.Dim(2)}
	}
	switch keys, _ := c.plan.Longest(); {
	case t.Type() == engine.U8 && c.call.Mask.Keys >= keys:
		return nil
	case masking == Symmetric:
		return invalid("Mask is %v, want u8[%d %d] (sequences or 1, keys)", t, sequences, keys)
	default:
		return invalid("Mask is %v, want u8[%d %d] (rows, keys) or u8[%d %d %d] (sequences or 1, queries or 1, keys)",
			t, c.call.Queries.Rows(), keys, sequences, c.plan.MostQueries, keys)
	}
}

func (c *checker) checkBias() error {
	t, heads, sequences := c.Bias, c.config.QHeads, c.plan.Len()
	if t == nil {
		return nil
	}
	if err := kvstore.CheckFloats(c.dev, "Bias", t); err != nil {
		return err
	}
	switch {
	case t.Rank() == 3 && broadcasts(t, 0, heads) && broadcasts(t, 1, c.call.Queries.Rows()):
		c.call.Bias = forward.Scores{Tensor: t, Head: stride(t, 0), Row: stride(t, 1), Keys: t.Dim(2)}
	case t.Rank() == 4 && broadcasts(t, 0, sequences) && broadcasts(t, 1, heads) && covers(t, 2, c.plan.MostQueries):
		c.call.Bias = forward.Scores{Tensor: t, Sequence: stride(t, 0), Head: stride(t, 1), Query: stride(t, 2), Keys: t.Dim(3)}
	}
	if keys, _ := c.plan.Longest(); c.call.Bias.Keys < keys {
		return invalid("Bias is %v, want shape [%d %d %d] (heads, rows, keys) or [%d %d %d %d] (sequences, heads, queries, keys); any but the last may be 1",
			t, heads, c.call.Queries.Rows(), keys, sequences, heads, c.plan.MostQueries, keys)
	}
	return nil
}

func (c *checker) checkHeadTensors() error {
	dev, heads, buckets := c.dev, c.config.QHeads, c.config.Relative.Buckets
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

func (c *checker) checkSlopes() error {
	t, heads, sequences := c.Slopes, c.config.QHeads, c.plan.Len()
	if t == nil {
		return nil
	}
	if err := kvstore.CheckTensor(c.dev, "Slopes", t); err != nil {
		return err
	}
	switch {
	case t.Type() != engine.F32:
	case hasShape(t, heads), hasShape(t, 1, heads):
		c.call.Slopes = forward.Scores{Tensor: t}
	case hasShape(t, sequences, heads):
		c.call.Slopes = forward.Scores{Tensor: t, Sequence: heads}
	}
	if c.call.Slopes.Tensor == nil {
		return invalid("Slopes is %v, want f32[%d] or f32[%d %d] (sequences, heads)", t, heads, sequences, heads)
	}
	return nil
}
