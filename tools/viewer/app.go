//go:build viewer

package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/go-gl/glfw/v3.3/glfw"

	"github.com/vkattn/vkattn/tools/viewer/internal/paint"
	"github.com/vkattn/vkattn/tools/viewer/internal/scene"
)

const (
	title         = "vkattn viewer"
	firstRequests = 4
)

// app is the frame loop and its keys.
type app struct {
	window *glfw.Window
	source source
	screen *screen

	view     paint.View
	newestID int
	title    string

	frames                 int
	frameMeter, tokenMeter meter
	prefill                prefillWatch
}

func (a *app) run(ctx context.Context, period time.Duration) error {
	a.window.SetKeyCallback(a.onKey)
	a.window.Show()
	for range firstRequests {
		a.source.Add(false)
	}
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for ; ctx.Err() == nil && !a.window.ShouldClose(); <-ticker.C {
		glfw.PollEvents()
		// A frame that has begun is finished, so that an interrupt is no error.
		if err := a.frame(context.WithoutCancel(ctx)); err != nil {
			return err
		}
	}
	fmt.Printf("%d frames, %d tokens\n%v\n", a.frames, a.view.Generated, a.prefill)
	return nil
}

// frame queues the picture before vkattn's next submission, so that the picture does not wait for it.
func (a *app) frame(ctx context.Context) error {
	a.refresh()
	if a.window.GetAttrib(glfw.Iconified) == glfw.False {
		drawn, err := a.screen.draw(ctx, &a.view)
		if err != nil {
			return err
		}
		if drawn {
			a.frames++
			a.prefill.frame(time.Now(), a.view.Prefilling())
		}
	}
	if t := fmt.Sprintf("%s: %d requests, %d running", title, len(a.view.Requests), a.view.Running()); t != a.title {
		a.title = t
		a.window.SetTitle(t)
	}
	return a.source.Tick(ctx)
}

// refresh takes a new scene. The selection moves to the last request if that is new, or if its own is gone.
func (a *app) refresh() {
	v, now := &a.view, time.Now()
	v.Scene = a.source.Scene()
	v.TokenRate, v.FrameRate = a.tokenMeter.rate(now, v.Generated), a.frameMeter.rate(now, a.frames)
	if len(v.Requests) == 0 {
		return
	}
	if last := v.Requests[len(v.Requests)-1].ID; last > a.newestID || a.selection() < 0 {
		v.Selected, a.newestID = last, max(last, a.newestID)
	}
}

func (a *app) selection() int {
	return slices.IndexFunc(a.view.Requests, func(r scene.Request) bool { return r.ID == a.view.Selected })
}

func (a *app) moveSelection(by int) {
	if n := len(a.view.Requests); n > 0 {
		a.view.Selected = a.view.Requests[(a.selection()+by+n)%n].ID
	}
}

func (a *app) onKey(_ *glfw.Window, key glfw.Key, scancode int, action glfw.Action, _ glfw.ModifierKey) {
	if action != glfw.Press {
		return
	}
	switch key {
	case glfw.KeyUp:
		a.moveSelection(-1)
	case glfw.KeyDown:
		a.moveSelection(1)
	case glfw.KeyEscape:
		a.window.SetShouldClose(true)
	case glfw.KeyUnknown:
	default:
		a.onLetter(glfw.GetKeyName(key, scancode))
	}
}

// onLetter goes by the letter on the key, wherever the keyboard's layout puts it.
func (a *app) onLetter(letter string) {
	switch letter {
	case "a":
		a.source.Add(false)
	case "l":
		a.source.Add(true)
	case "f":
		a.source.Fork(a.view.Selected)
	case "d":
		a.source.Drop(a.view.Selected)
	}
}
