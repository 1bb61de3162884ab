package model

import (
	"context"
	"time"
)

// HostTimes takes over from the generator's goroutine for good, and runs requests. It lets
// the device finish before each step, so the time that the step then takes is the host's.
// It fails to time steps that do not overlap, and leaves those out.
func (g *Generator) HostTimes(ctx context.Context, requests ...Request) (times []time.Duration, err error) {
	g.stop(errClosed)
	<-g.stopped
	streams, err := g.Submit(ctx, requests...)
	for err == nil && (g.inFlight != nil || !g.idle()) {
		overlaps := g.inFlight != nil
		if overlaps {
			err = g.inFlight.step.Wait(ctx)
		}
		began := time.Now()
		g.runStep(ctx)
		if overlaps && g.inFlight != nil {
			times = append(times, time.Since(began))
		}
	}
	for i := 0; err == nil && i < len(streams); i++ {
		_, _, err = streams[i].Poll()
	}
	return times, err
}
