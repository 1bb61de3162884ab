//go:build compileonly

package forward

import (
	"fmt"
	"testing"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/harness/roofline"
	"github.com/vkattn/vkattn/internal/kernel"
)

// TestRoofline holds a model's decode to half of what the chip can issue, or in 8 bits to all of it.
func TestRoofline(t *testing.T) {
	const dim, group = 128, 4
	dev := enginetest.Compiler(t)
	for _, c := range []struct {
		cache  codec.Codec
		target float64
	}{{codec.F16, 0.5}, {codec.E4M3, 1}, {codec.Int8, 1}} {
		kernels := kernelsFor(t, dev, dim, group, codec.Both(c.cache), true)
		s := kernels.decode()
		roofline.Hold(t, roofline.Kernel{
			Name:    fmt.Sprintf("decode, 32/8 heads of 128, %v", c.cache),
			Compile: func() (*engine.Pipeline, error) { return kernel.Pipeline(dev, s) },
			Bytes:   float64(c.cache.Bytes(2*dim*s.Burst)) / float64(s.Team),
			Readers: kernel.CeilDiv(group, s.Rows), Target: c.target,
		})
	}
}
