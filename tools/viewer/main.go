//go:build viewer

// Viewer shows vkattn at work inside a Vulkan application: requests being generated, and the
// blocks that hold them. It makes its own window, device and swapchain, and lends the device.
//
//	make viewer
//	make viewer ARGS='--model HuggingFaceTB/SmolLM2-135M-Instruct'
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"github.com/go-gl/glfw/v3.3/glfw"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/tools/viewer/internal/host"
	"github.com/vkattn/vkattn/tools/viewer/internal/paint"
)

type options struct {
	model, capture string
	fps            int
	pace           time.Duration
	validate       bool
}

func (o options) framePeriod() time.Duration { return time.Second / time.Duration(o.fps) }

// GLFW works only on the main thread.
func init() { runtime.LockOSThread() }

func main() {
	var o options
	flag.StringVar(&o.model, "model", "", "generate with this Hugging Face `model` or folder, instead of replaying")
	flag.StringVar(&o.capture, "capture", "testdata/smollm2_layer.safetensors", "the `file` to replay")
	flag.DurationVar(&o.pace, "pace", 100*time.Millisecond, "the least time between the steps of a replay")
	flag.IntVar(&o.fps, "fps", 60, "the most frames a second, 1 to 1000")
	flag.BoolVar(&o.validate, "validate", false, "turn on the validation layer, and fail if it reports anything")
	flag.Parse()
	if flag.NArg() > 0 || o.fps < 1 || o.fps > 1000 {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(o); err != nil {
		fmt.Fprintln(os.Stderr, "viewer:", err)
		os.Exit(1)
	}
}

// run opens each layer on the one before, and closes them in the opposite order.
func run(o options) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	closing := func(f func() error) { err = errors.Join(err, f()) }

	window, err := openWindow()
	if err != nil {
		return err
	}
	defer glfw.Terminate()

	gpu, err := host.Open(window, o.validate)
	if err != nil {
		return err
	}
	defer closing(gpu.Close)

	// Half of each frame is vkattn's.
	dev, err := engine.Borrow(gpu.Handles(), engine.Options{WorkBudget: o.framePeriod() / 2})
	if err != nil {
		return err
	}
	defer closing(dev.Close)

	source, err := openSource(ctx, gpu, dev, o)
	if err != nil {
		return err
	}
	defer closing(source.Close)

	screen, err := newScreen(ctx, gpu, dev)
	if err != nil {
		return err
	}
	defer closing(screen.close)

	a := &app{window: window, source: source, screen: screen, view: paint.View{Device: dev.Info().Name}}
	return a.run(ctx, o.framePeriod())
}

func openWindow() (window *glfw.Window, err error) {
	// The binding logs a failure to reach the display, and panics at the next call.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("cannot open a window; is there a display? (%v)", cause)
		}
	}()
	if err := glfw.Init(); err != nil {
		return nil, err
	}
	glfw.WindowHint(glfw.ClientAPI, glfw.NoAPI)
	glfw.WindowHint(glfw.ScaleToMonitor, glfw.True)
	glfw.WindowHint(glfw.Visible, glfw.False) // until there is something to show
	if window, err = glfw.CreateWindow(paint.Width, paint.Height, title, nil, nil); err != nil {
		return nil, err
	}
	if !glfw.VulkanSupported() {
		return nil, engine.ErrNoLoader
	}
	window.SetSizeLimits(720, 480, glfw.DontCare, glfw.DontCare)
	return window, nil
}
