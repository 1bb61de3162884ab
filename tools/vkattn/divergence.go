package main

import (
	"context"
	"math"

	"github.com/vkattn/vkattn/internal/reference"
	"github.com/vkattn/vkattn/model"
)

// rowsAhead bounds the rows of log-probabilities that wait for the other generator's.
const rowsAhead = 16

// scoreAgainst is g.Score. It also returns the sum over the tokens of the KL divergence of
// g's predictions from base's. The two run side by side, so only a few rows are held at a time.
func scoreAgainst(ctx context.Context, g, base *model.Generator, ids []int32) (scores []float64, divergence float64, err error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	rows := make(chan []float64, rowsAhead)
	go func() {
		_, err := base.ScoreEach(ctx, ids, func(logits []float32) error {
			select {
			case rows <- reference.LogSoftmax(logits):
			case <-ctx.Done():
			}
			return nil
		})
		if err != nil {
			stop(err)
		}
	}()
	scores, err = g.ScoreEach(ctx, ids, func(logits []float32) error {
		select {
		case want := <-rows:
			for id, got := range reference.LogSoftmax(logits) {
				divergence += math.Exp(want[id]) * (want[id] - got)
			}
		case <-ctx.Done():
		}
		return nil
	})
	if ctx.Err() != nil {
		return nil, 0, context.Cause(ctx)
	}
	return scores, divergence, err
}
