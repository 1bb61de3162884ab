// Package enginetest gives tests a Vulkan device under validation.
//
// VKATTN_TEST_VALIDATE=1 requires the validation layer and =0 turns it off; otherwise it is used
// if it is installed. VKATTN_TEST_BASELINE=1 sets [engine.Options.Baseline].
// A missing driver fails the test.
package enginetest

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/tuning"
)

// shared is the device of the test binary, opened on first use.
var shared struct {
	once sync.Once
	dev  *engine.Device
	err  error
}

func open(o engine.Options) (*engine.Device, error) {
	o.Baseline = o.Baseline || os.Getenv("VKATTN_TEST_BASELINE") == "1"
	if o.CacheDir == "" {
		o.CacheDir = engine.NoCache
	}
	setting := os.Getenv("VKATTN_TEST_VALIDATE")
	required := o.Validate || setting == "1"
	o.Validate = required || setting != "0"
	dev, err := engine.Open(o)
	if errors.Is(err, engine.ErrUnsupported) && o.Validate && !required {
		o.Validate = false
		return engine.Open(o)
	}
	return dev, err
}

func closeAndCheck(dev *engine.Device) error {
	err := dev.Close()
	if alive := dev.Stats().ObjectsAlive; alive != 0 {
		err = errors.Join(err, fmt.Errorf("%d Vulkan objects outlived the device", alive))
	}
	return err
}

// Device returns the device that the test binary shares. A validation message or a
// failed self-check fails the test.
func Device(t testing.TB) *engine.Device {
	t.Helper()
	shared.once.Do(func() { shared.dev, shared.err = open(engine.Options{}) })
	require.NoError(t, shared.err)
	t.Cleanup(func() {
		assert.NoError(t, shared.dev.Validation())
		assert.Empty(t, tuning.Failures(shared.dev), "kernels failed their self-checks, and others stood in")
	})
	return shared.dev
}

// Open returns a device of the test's own, which is closed and checked when the test ends.
func Open(t testing.TB, o engine.Options) *engine.Device {
	t.Helper()
	dev, err := open(o)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, closeAndCheck(dev)) })
	return dev
}

// Main runs the tests and closes the shared device. A validation message or a leaked object
// fails the run. Call it from TestMain.
func Main(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // if the package has property tests; the command line overrides it
	// Tests see the default kernels, whatever the user has tuned.
	if err := os.Setenv(tuning.Variable, tuning.Off); err != nil {
		panic(err)
	}
	code := m.Run()
	if shared.dev != nil {
		if err := closeAndCheck(shared.dev); err != nil {
			fmt.Fprintln(os.Stderr, "FAIL: closing the shared device:", err)
			code = 1
		}
	}
	os.Exit(code)
}

// Tensor returns a tensor that is closed when the test ends. Nil values leave it undefined.
func Tensor(t testing.TB, dev *engine.Device, dtype engine.DType, values []float32, shape ...int) *engine.Tensor {
	t.Helper()
	tensor, err := dev.NewTensor(dtype, shape...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, tensor.Close()) })
	switch {
	case values == nil:
	case dtype.IsFloat():
		require.NoError(t, tensor.SetFloats(context.Background(), values))
	default:
		ints := make([]int32, len(values))
		for i, v := range values {
			ints[i] = int32(v)
		}
		require.NoError(t, tensor.SetInts(context.Background(), ints))
	}
	return tensor
}

// Floats downloads a floating-point tensor.
func Floats(t testing.TB, tensor *engine.Tensor) []float32 {
	t.Helper()
	values, err := tensor.Floats(context.Background())
	require.NoError(t, err)
	return values
}

// Run submits what record records, and waits for it.
func Run(t testing.TB, dev *engine.Device, record func(*engine.Recording)) {
	t.Helper()
	rec := dev.Record()
	defer func() { assert.NoError(t, rec.Close()) }()
	record(rec)
	require.NoError(t, rec.Submit(context.Background()))
}
