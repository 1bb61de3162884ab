package model

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSamplerDrawsInProportion(t *testing.T) {
	var logits []float32
	for _, p := range []float64{0.1, 0.4, 0.2, 0.3} {
		logits = append(logits, float32(math.Log(p)+50))
	}
	for _, c := range []struct {
		temperature, topP float64
		want              []float64
	}{
		{1, 0, []float64{0.1, 0.4, 0.2, 0.3}},
		{0.5, 1, []float64{1.0 / 30, 16.0 / 30, 4.0 / 30, 9.0 / 30}},
		{1, 0.65, []float64{0, 4.0 / 7, 0, 3.0 / 7}},
		{1, 0.75, []float64{0, 4.0 / 9, 2.0 / 9, 3.0 / 9}},
		{0.5, 0.5, []float64{0, 1, 0, 0}}, // the temperature comes first
		{1e-30, 1, []float64{0, 1, 0, 0}},
	} {
		const draws = 20000
		s, shares := newSampler(Request{Temperature: c.temperature, TopP: c.topP, Seed: 1}), make([]float64, len(logits))
		for range draws {
			shares[s.draw(logits)] += 1.0 / draws
		}
		assert.InDeltaSlice(t, c.want, shares, 0.012, "%+v", c)
	}
}
