//go:build viewer

package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/model/hub"
	"github.com/vkattn/vkattn/tools/viewer/internal/host"
	"github.com/vkattn/vkattn/tools/viewer/internal/live"
	"github.com/vkattn/vkattn/tools/viewer/internal/replay"
	"github.com/vkattn/vkattn/tools/viewer/internal/scene"
)

// A source runs the requests. No method but Close waits for the device.
type source interface {
	Add(long bool)
	Fork(id int)
	Drop(id int)
	Tick(ctx context.Context) error // once a frame
	Scene() scene.Scene
	Close() error
}

func openSource(ctx context.Context, gpu *host.Host, dev *engine.Device, o options) (source, error) {
	if o.model == "" {
		return openReplay(ctx, gpu, dev, o)
	}
	dir, err := hub.Resolve(ctx, o.model, hub.Options{Progress: showDownload})
	if err != nil {
		return nil, err
	}
	return live.New(ctx, dev, filepath.Base(o.model), dir)
}

func showDownload(file string, done, total int64) {
	fmt.Fprintf(os.Stderr, "\r%s: %d of %d MB", file, done/1e6, total/1e6)
	if done == total {
		fmt.Fprintln(os.Stderr)
	}
}

func openReplay(ctx context.Context, gpu *host.Host, dev *engine.Device, o options) (source, error) {
	outputs, err := gpu.NewBuffer(replay.OutputRows * replay.RowFloats)
	if err != nil {
		return nil, err
	}
	r, err := replay.New(ctx, dev, o.capture, outputs.Range(), outputs.Floats(), o.pace)
	if err != nil {
		outputs.Close()
		return nil, err
	}
	return hostedReplay{r, outputs}, nil
}

// hostedReplay is a replay with the host's buffer that its attention writes to.
type hostedReplay struct {
	*replay.Replay
	outputs *host.Buffer
}

func (h hostedReplay) Close() error {
	defer h.outputs.Close()
	return h.Replay.Close()
}
