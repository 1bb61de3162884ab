package model_test

import (
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/internal/harness/enginetest"
	"github.com/vkattn/vkattn/internal/panics"
	"github.com/vkattn/vkattn/model"
	"github.com/vkattn/vkattn/model/internal/network"
	"github.com/vkattn/vkattn/model/internal/source"
)

const planted = "a planted bug"

func assertPanicError(t *testing.T, err error, value string) {
	t.Helper()
	assert.ErrorIs(t, err, panics.Err)
	assert.ErrorContains(t, err, value)
}

func TestABackgroundPanicFailsEveryRequest(t *testing.T) {
	for _, place := range []string{"scheduler", "reply", "task"} {
		t.Run(place, func(t *testing.T) {
			ctx, value := t.Context(), planted
			g := chatGenerator(t, "testdata/tiny/llama", 0)
			talker, idler := converse(t, g, model.ConversationConfig{}), converse(t, g, model.ConversationConfig{System: innkeeper})
			require.NoError(t, idler.Prefill(ctx))

			// The scheduler is held within a step, so one request is running and the others wait.
			request := model.Request{Prompt: []int32{5, 6, 7}, MaxTokens: 20}
			held, release := context.WithCancel(ctx)
			defer release()
			arrived := make(chan struct{})
			running, err := model.SubmitTrap(ctx, g, request, sync.OnceFunc(func() {
				close(arrived)
				<-held.Done()
				if place == "scheduler" {
					panic(planted)
				}
			}))
			require.NoError(t, err)
			<-arrived
			waiting, err := g.Submit(ctx, request, request)
			require.NoError(t, err)
			reply, err := talker.Say(ctx, "hi", talkative(20))
			require.NoError(t, err)

			broken := converse(t, g, model.ConversationConfig{})
			switch place {
			case "reply":
				value = "nil pointer dereference"
				model.LoseKeeper(broken)
				s, err := broken.Say(ctx, "hi", talkative(1))
				require.NoError(t, err)
				assertPanicError(t, hear(s).err, value)
			case "task":
				model.PanicInTask(broken, planted)
			}
			release()

			for _, s := range append(waiting, running, reply) {
				assertPanicError(t, hear(s).err, value)
			}
			_, err = g.Submit(ctx, request)
			assertPanicError(t, err, value)
			_, err = g.NewConversation(model.ConversationConfig{})
			assertPanicError(t, err, value)
			_, err = talker.Say(ctx, "hi", talkative(1))
			assertPanicError(t, err, value)
			assertPanicError(t, idler.Prefill(ctx), value)
			assert.Len(t, idler.Messages(), 1)

			require.NoError(t, idler.Close())
			require.NoError(t, g.Close())
			assert.Zero(t, g.Stats().Running+g.Stats().Waiting)
		})
	}
}

// These wrap a source, so that reading a matrix panics.
type (
	buggySource  struct{ source.Source }
	buggyWeights struct{ source.Weights }
	buggyTensor  struct{ source.Tensor }
)

func (s buggySource) Weights() (source.Weights, error) {
	weights, err := s.Source.Weights()
	return buggyWeights{weights}, err
}

func (w buggyWeights) Tensor(name string) (source.Tensor, error) {
	tensor, err := w.Weights.Tensor(name)
	return buggyTensor{tensor}, err
}

func (buggyTensor) ReadRows(int, []byte) error { panic(planted) }

func TestABackgroundPanicFailsALoad(t *testing.T) {
	options := network.Options{Admit: func(*network.Network) error { return nil }}
	_, err := network.Load(t.Context(), enginetest.Device(t), buggySource{source.At("testdata/tiny/llama")}, options)
	assertPanicError(t, err, planted)
}
