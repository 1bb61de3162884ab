//go:build viewer

package main

import (
	"context"
	"errors"
	"image"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/tools/viewer/internal/heat"
	"github.com/vkattn/vkattn/tools/viewer/internal/host"
	"github.com/vkattn/vkattn/tools/viewer/internal/paint"
)

// screen makes frames. The CPU paints text and shapes into a buffer of the host's; a recording
// in the host's command buffer draws tensors over them; the host copies the result to the window.
type screen struct {
	gpu     *host.Host
	dev     *engine.Device
	painter paint.Painter
	heat    *heat.Painter

	buffer *host.Buffer
	pixels *engine.Tensor // wraps buffer

	rec     *engine.Recording
	encoded bool // rec is in the last frame's command buffer
}

func newScreen(ctx context.Context, gpu *host.Host, dev *engine.Device) (*screen, error) {
	painter, err := heat.New(ctx, dev)
	if err != nil {
		return nil, err
	}
	return &screen{gpu: gpu, dev: dev, heat: painter, rec: dev.Record()}, nil
}

// draw shows the view, and reports whether the window could take it.
func (s *screen) draw(ctx context.Context, view *paint.View) (bool, error) {
	if err := s.retire(ctx); err != nil {
		return false, err
	}
	frame, ok, err := s.gpu.BeginFrame()
	if !ok {
		return false, err
	}
	if err := s.resize(frame.Width, frame.Height); err != nil {
		return false, err
	}
	picture, maps, err := s.painter.Paint(image.Pt(frame.Width, frame.Height), view)
	if err != nil {
		return false, err
	}
	copy(s.buffer.Words(), picture)
	for _, m := range maps {
		s.heat.Record(s.rec, s.pixels, m)
	}
	if err := s.rec.Encode(ctx, frame.Commands); err != nil {
		return false, err
	}
	if err := s.gpu.Present(s.buffer); err != nil {
		return false, err
	}
	s.encoded = true
	return true, nil
}

// retire waits for the last frame, and only then lets go of what it used.
func (s *screen) retire(ctx context.Context) error {
	if !s.encoded {
		return nil
	}
	if err := s.gpu.WaitFrame(); err != nil {
		return err
	}
	s.encoded = false
	defer s.rec.Reset()
	return s.rec.Complete(ctx)
}

func (s *screen) resize(width, height int) (err error) {
	if s.pixels.Dim(0) == height && s.pixels.Dim(1) == width {
		return nil
	}
	if err := s.freePixels(); err != nil {
		return err
	}
	if s.buffer, err = s.gpu.NewBuffer(width * height); err != nil {
		return err
	}
	s.pixels, err = s.dev.Wrap(s.buffer.Range(), engine.U32, height, width)
	return err
}

func (s *screen) freePixels() error {
	err := s.pixels.Close()
	s.buffer.Close()
	s.pixels, s.buffer = nil, nil
	return err
}

func (s *screen) close() error {
	return errors.Join(s.gpu.WaitIdle(), s.rec.Close(), s.freePixels())
}
