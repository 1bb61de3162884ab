package scaling

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/enginetest"
)

func TestTwoDevicesAndTheHostEndWithOneScale(t *testing.T) {
	group, err := NewLocalGroup(3)
	require.NoError(t, err)
	sites := []site{{t, enginetest.Device(t)}, {t, enginetest.Open(t, engine.Options{})}, {t, nil}}
	steps := [][]float32{{1, 100, 2}, {nan(), 3, 5}, {6, 1, 0}} // each member's amax
	metas := make([]*Meta, len(sites))
	for i, s := range sites {
		metas[i] = s.meta(engine.E4M3, Window(2), InGroup(group))
	}
	for _, amax := range steps {
		for i, s := range sites {
			s.observe(metas[i], amax[i])
		}
		var members sync.WaitGroup
		members.Go(func() { assert.NoError(t, submit(sites[0].dev, metas[0].RecordRoll)) })
		members.Go(func() { assert.NoError(t, submit(sites[1].dev, metas[1].RecordRoll)) })
		members.Go(func() { assert.NoError(t, metas[2].Roll(t.Context())) })
		members.Wait()
	}
	for i, counter := range []uint32{1, 3, 3} {
		sites[i].expect(metas[i], 64, counter, 0, 6)
	}
}

type groupFunc func() (float32, error)

func (f groupFunc) Max(context.Context, float32) (float32, error) { return f() }

func TestFailedGroupChangesNothing(t *testing.T) {
	unreachable := errors.New("peer unreachable")
	onHostAndDevice(t, func(s site) {
		for _, test := range []struct {
			answer       float32
			failure, err error
		}{{0, unreachable, unreachable}, {nan(), nil, engine.ErrInvalid}, {2, nil, engine.ErrInvalid}} {
			m := s.meta(engine.E4M3, History(3, 1), InGroup(groupFunc(func() (float32, error) { return test.answer, test.failure })))
			if s.dev == nil {
				require.ErrorIs(s, m.Roll(s.Context()), test.err)
			} else {
				require.ErrorIs(s, submit(s.dev, m.RecordRoll), test.err)
			}
			s.expect(m, 1, 0, 3, 1)
		}
	})
}

func TestCancelledMemberTakesItsValueBack(t *testing.T) {
	_, err := NewLocalGroup(0)
	require.ErrorIs(t, err, engine.ErrInvalid)
	synctest.Test(t, func(t *testing.T) {
		group, err := NewLocalGroup(2)
		require.NoError(t, err)
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			synctest.Wait()
			cancel()
		}()
		_, err = group.Max(ctx, 100)
		require.ErrorIs(t, err, context.Canceled)
		require.ErrorContains(t, err, "1 of 2 participants")

		for _, value := range []float32{1, 2} {
			go func() {
				got, err := group.Max(t.Context(), value)
				assert.NoError(t, err)
				assert.Equal(t, bitsOf(2), bitsOf(got))
			}()
		}
		synctest.Wait()
	})
}
