package hub_test

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/model/hub"
)

// pauses resolves the model, and returns the seconds of each pause between tries.
func pauses(t *testing.T) (seconds []float64, err error) {
	_, err = hub.Resolve(t.Context(), modelID, hub.Options{Retrying: func(cause error, pause time.Duration) {
		assert.ErrorIs(t, cause, hub.ErrNetwork)
		seconds = append(seconds, pause.Seconds())
	}})
	return seconds, err
}

// failWeights refuses the first requests of one method for the weights.
func (h *fakeHub) failWeights(method string, times int32, status int, header http.Header) {
	var count atomic.Int32
	h.setIntercept(func(w http.ResponseWriter, r request) bool {
		if r.file != weights || r.Method != method || count.Add(1) > times {
			return false
		}
		for key := range header {
			w.Header().Set(key, header[key][0])
		}
		return refuse(w, status, "")
	})
}

func TestABusyHubGetsFiveMoreTries(t *testing.T) {
	for _, method := range []string{http.MethodHead, http.MethodGet} {
		for _, status := range []int{408, 429, 500, 502, 503, 504} {
			h := newHub(t)
			h.failWeights(method, 6, status, nil)
			seconds, err := pauses(t)
			require.ErrorIs(t, err, hub.ErrNetwork)
			assert.Contains(t, err.Error(), http.StatusText(status))
			assert.NotContains(t, err.Error(), "no network")
			assert.Equal(t, []float64{1, 2, 4, 8, 8}, seconds)

			h.failWeights(method, 5, status, nil)
			h.resolve(t, modelID, hub.Options{})
		}
		for _, status := range []int{400, 401, 403, 404, 501} {
			newHub(t).failWeights(method, 1, status, nil)
			seconds, err := pauses(t)
			require.Error(t, err)
			assert.Empty(t, seconds, status)
		}
	}
}

func TestTheHubSaysHowLongToWait(t *testing.T) {
	for _, c := range []struct {
		status  int
		header  http.Header
		seconds float64
	}{
		{503, http.Header{"Retry-After": {"30"}}, 31},
		{429, http.Header{"Retry-After": {"0"}}, 1},
		{429, http.Header{"Retry-After": {"-7"}}, 1},
		{429, http.Header{"Retry-After": {"30"}, "Ratelimit": {`"resolvers";r=0;t=55`}}, 56},
		{429, http.Header{"Retry-After": {"30"}, "Ratelimit": {`"resolvers";r=10;t=55`}}, 31},
		{503, http.Header{"Ratelimit": {`"resolvers";r=0;t=55`}}, 1},
	} {
		newHub(t).failWeights(http.MethodHead, 1, c.status, c.header)
		seconds, err := pauses(t)
		require.NoError(t, err)
		assert.Equal(t, []float64{c.seconds}, seconds, c.header)
	}

	newHub(t).failWeights(http.MethodGet, 1, 503, http.Header{"Retry-After": {time.Now().Add(5 * time.Minute).UTC().Format(http.TimeFormat)}})
	seconds, err := pauses(t)
	require.NoError(t, err)
	assert.InDeltaSlice(t, []float64{300}, seconds, 60)

	newHub(t).failWeights(http.MethodGet, 1, 429, http.Header{"Retry-After": {"3599"}})
	seconds, err = pauses(t)
	require.ErrorContains(t, err, "a wait of 1h0m0s")
	assert.Empty(t, seconds)
}

func TestNoNetworkFailsSoon(t *testing.T) {
	newHub(t).api.Close()
	seconds, err := pauses(t)
	require.ErrorIs(t, err, hub.ErrNetwork)
	assert.Equal(t, []float64{0.125, 0.25, 0.5, 1, 1}, seconds)
}

func TestProgressRenewsTheTries(t *testing.T) {
	h := newHub(t)
	h.setIntercept(func(w http.ResponseWriter, r request) bool {
		if !r.storage {
			return false
		}
		from, _ := strconv.Atoi(strings.Trim(r.Header.Get("Range"), "bytes=-"))
		rest := h.files[weights][from:]
		w.Header().Set("Content-Length", strconv.Itoa(len(rest)))
		w.WriteHeader(http.StatusPartialContent)
		return sendPart(w, rest, 1000)
	})
	h.resolve(t, modelID, hub.Options{})
	assert.Len(t, h.takeRanges(), 10)
}

func TestCancelingEndsAPause(t *testing.T) {
	newHub(t).failWeights(http.MethodHead, 1, 429, nil)
	hub.SetPause(t, time.Hour)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := hub.Resolve(ctx, modelID, hub.Options{Retrying: func(error, time.Duration) { cancel() }})
	require.ErrorIs(t, err, context.Canceled)
}
