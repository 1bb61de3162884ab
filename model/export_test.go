package model

import (
	"context"
	"errors"
	"time"

	"github.com/vkattn/vkattn/paged"
)

// HostTimes takes over from the generator's goroutine for good, and runs requests. It lets
// the device finish before each step, so the time that the step then takes is the host's.
// Steps that do not overlap wait for the device, and are left out.
func (g *Generator) HostTimes(ctx context.Context, requests ...Request) (times []time.Duration, err error) {
	g.stop(errClosed)
	<-g.stopped
	behind := g.network.Device.Record() // it ends after all that is queued
	defer func() { err = errors.Join(err, behind.Close()) }()
	behind.Fill(behind.Scratch(4), 0)
	streams, err := g.Submit(ctx, requests...)
	for err == nil && (g.inFlight != nil || !g.idle()) {
		overlaps := g.inFlight != nil
		if overlaps {
			err = behind.Submit(ctx)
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

// PoolOf returns the config of a generator's cache.
func PoolOf(g *Generator) paged.Config { return g.cache.Config() }
