//go:build viewer

package main

import (
	"fmt"
	"time"
)

const meterWindow = 2 * time.Second

// A meter turns a growing count into its recent rate.
type meter struct{ samples []sample }

type sample struct {
	at    time.Time
	count int
}

func (m *meter) rate(now time.Time, count int) float64 {
	m.samples = append(m.samples, sample{now, count})
	for len(m.samples) > 2 && now.Sub(m.samples[1].at) >= meterWindow {
		m.samples = m.samples[1:]
	}
	oldest := m.samples[0]
	if count == oldest.count {
		return 0
	}
	return float64(count-oldest.count) / now.Sub(oldest.at).Seconds()
}

// prefillWatch keeps the longest run of frames that were drawn during a prefill.
type prefillWatch struct {
	start          time.Time
	frames, record int
	recordTime     time.Duration
}

func (w *prefillWatch) frame(now time.Time, prefilling bool) {
	if !prefilling || w.start.IsZero() {
		w.start, w.frames = now, 0
		return
	}
	if w.frames++; w.frames > w.record {
		w.record, w.recordTime = w.frames, now.Sub(w.start)
	}
}

func (w prefillWatch) String() string {
	return fmt.Sprintf("longest prefill: %d frames in %.1f s", w.record, w.recordTime.Seconds())
}
