package hub_test

import (
	"context"
	"net/http"
	"os"
	"os/exec"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/model/hub"
)

// TestMain lets the test binary stand in for a second process that wants the same model.
func TestMain(m *testing.M) {
	model := os.Getenv("HUB_TEST_RESOLVE")
	if model == "" {
		os.Exit(m.Run())
	}
	if _, err := hub.Resolve(context.Background(), model, hub.Options{}); err != nil {
		_, _ = os.Stderr.WriteString(err.Error())
		os.Exit(1)
	}
}

func TestProcessesShareOneDownload(t *testing.T) {
	const processes = 3
	h := newHub(t)
	// No weights flow until every process has found them missing.
	var asked sync.WaitGroup
	asked.Add(processes)
	h.setIntercept(func(_ http.ResponseWriter, r request) bool {
		if r.file == weights && r.Method == http.MethodHead {
			asked.Done()
		} else if r.storage {
			asked.Wait()
		}
		return false
	})
	self, err := os.Executable()
	require.NoError(t, err)
	t.Setenv("HUB_TEST_RESOLVE", modelID)
	var running sync.WaitGroup
	for range processes {
		running.Go(func() {
			output, err := exec.CommandContext(t.Context(), self).CombinedOutput()
			assert.NoError(t, err, "%s", output)
		})
	}
	running.Wait()
	h.resolve(t, modelID, hub.Options{})
	assert.Equal(t, []string{""}, h.takeRanges())
}

func TestBrokenConnectionResumes(t *testing.T) {
	h := newHub(t)
	h.setIntercept(func(w http.ResponseWriter, r request) bool {
		return r.storage && r.Header.Get("Range") == "" && sendPart(w, h.files[weights], 4000)
	})
	h.resolve(t, modelID, hub.Options{})
	assert.Equal(t, []string{"", "bytes=4000-"}, h.takeRanges())
}

func TestCanceledDownloadResumes(t *testing.T) {
	h := newHub(t)
	h.setIntercept(func(w http.ResponseWriter, r request) bool {
		if r.storage {
			sendPart(w, h.files[weights], 4000)
			<-r.Context().Done()
		}
		return r.storage
	})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := hub.Resolve(ctx, modelID, hub.Options{Progress: func(_ string, done, _ int64) {
		if done == 4000 {
			cancel()
		}
	}})
	require.ErrorIs(t, err, context.Canceled)

	h.setIntercept(nil)
	var progress [][2]int64
	h.resolve(t, modelID, hub.Options{Progress: func(file string, done, total int64) {
		assert.Equal(t, weights, file)
		progress = append(progress, [2]int64{done, total})
	}})
	assert.Equal(t, []string{"", "bytes=4000-"}, h.takeRanges())
	assert.Equal(t, [2]int64{4000, 10000}, progress[0])
	assert.Equal(t, [2]int64{10000, 10000}, progress[len(progress)-1])
}

func TestLeftoverParts(t *testing.T) {
	for name, c := range map[string]struct {
		part        func(content string) string
		ignoreRange bool
		ranges      []string
	}{
		"whole":         {func(s string) string { return s }, false, nil},
		"damaged":       {func(string) string { return "junk" }, false, []string{"bytes=4-", ""}},
		"too long":      {func(s string) string { return s + "x" }, false, []string{""}},
		"range ignored": {func(s string) string { return s[:7] }, true, []string{"bytes=7-"}},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHub(t)
			write(t, c.part(h.files[weights]), h.part())
			h.setIntercept(func(w http.ResponseWriter, r request) bool {
				return c.ignoreRange && r.storage && sendPart(w, h.files[weights], len(h.files[weights]))
			})
			h.resolve(t, modelID, hub.Options{})
			assert.Equal(t, c.ranges, h.takeRanges())
			assert.NoFileExists(t, h.part())
		})
	}
}

func TestWrongContentIsRefused(t *testing.T) {
	for _, file := range []string{"config.json", weights} {
		h := newHub(t)
		right := h.files[file]
		for wrong, message := range map[string]string{"x" + right[1:]: "has hash", right[1:]: "bytes announced", right + "x": "bytes announced"} {
			h.setIntercept(func(w http.ResponseWriter, r request) bool {
				return r.file == file && r.Method == http.MethodGet && sendPart(w, wrong, len(wrong))
			})
			requireFailure(t, modelID, hub.ErrCorrupt, message)
			assert.NoFileExists(t, h.part())
		}
		h.setIntercept(nil)
		h.resolve(t, modelID, hub.Options{})
	}
}

func TestSilentServer(t *testing.T) {
	for method, variable := range map[string]string{http.MethodHead: "HF_HUB_ETAG_TIMEOUT", http.MethodGet: "HF_HUB_DOWNLOAD_TIMEOUT"} {
		h := newHub(t)
		t.Setenv(variable, "0.02")
		h.setIntercept(func(_ http.ResponseWriter, r request) bool {
			if r.Method == method {
				<-r.Context().Done()
			}
			return r.Method == method
		})
		requireFailure(t, modelID, hub.ErrNetwork, variable)
	}
}
