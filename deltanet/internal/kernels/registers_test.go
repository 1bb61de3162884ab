//go:build compileonly

package kernels

import (
	"testing"

	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/kernel"
)

// TestKernelsFitTheirRegisters compiles the kernels of each head size, and runs nothing.
func TestKernelsFitTheirRegisters(t *testing.T) {
	dev := enginetest.Compiler(t)
	for _, dim := range []int{64, 128, 256} {
		g := geometryFor(kernel.Profile(dev), Shape{KeyDim: dim, ValueDim: dim, Taps: 4}, false)
		enginetest.FitsRegisters(t, dev, g.convolve)
		enginetest.FitsRegisters(t, dev, g.convolveOne)
		enginetest.FitsRegisters(t, dev, g.step)
		enginetest.FitsRegisters(t, dev, g.chunk)
		enginetest.FitsRegisters(t, dev, g.gate)
	}
}
