package hub_test

import (
	"crypto/sha1" //nolint:gosec // Git names small files by SHA-1.
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/model/hub"
)

const (
	modelID = "owner/tiny"
	commit  = "1111111111111111111111111111111111111111"
	weights = "model.safetensors"
	index   = "model.safetensors.index.json"
)

// fakeHub answers as the real hub does: small files from its own host, weights from a second one.
type fakeHub struct {
	api, storage *httptest.Server
	cache        string

	mu       sync.Mutex
	commit   string
	files    map[string]string
	requests []request
	// intercept, if it returns true, has answered in the hub's place.
	intercept func(w http.ResponseWriter, r request) bool
}

type request struct {
	*http.Request
	file    string
	storage bool
}

// newHub starts a hub on loopback and points the environment at it and at an empty cache.
func newHub(t *testing.T) *fakeHub {
	t.Helper()
	h := &fakeHub{commit: commit, files: map[string]string{
		"config.json": `{"model_type": "llama"}`, "tokenizer.json": "{}", "generation_config.json": "",
		weights: strings.Repeat("0123456789", 1000), "pytorch_model.bin": "not wanted",
	}}
	h.api = httptest.NewServer(h.handler(false))
	h.storage = httptest.NewServer(h.handler(true))
	t.Cleanup(h.api.Close)
	t.Cleanup(h.storage.Close)
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "HF_") || strings.HasPrefix(name, "HUGGING") || name == "TRANSFORMERS_OFFLINE" {
			t.Setenv(name, "")
		}
	}
	hub.SetPause(t, 0)
	home := t.TempDir()
	t.Setenv("HF_HOME", home)
	t.Setenv("HF_ENDPOINT", h.api.URL)
	h.cache = filepath.Join(home, "hub", "models--owner--tiny")
	return h
}

func (h *fakeHub) handler(storage bool) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		rest, known := strings.CutPrefix(r.URL.EscapedPath(), "/"+modelID+"/resolve/")
		revision, file, _ := strings.Cut(rest, "/")
		h.mu.Lock()
		req := request{r, file, storage}
		h.requests = append(h.requests, req)
		content, exists := h.files[file]
		head, intercept := h.commit, h.intercept
		h.mu.Unlock()

		switch {
		case intercept != nil && intercept(w, req):
		case !known:
			refuse(w, http.StatusUnauthorized, "")
		case !slices.Contains([]string{"main", "refs%2Fpr%2F1", head}, revision):
			refuse(w, http.StatusNotFound, "RevisionNotFound")
		case !exists:
			w.Header().Set("X-Repo-Commit", head)
			refuse(w, http.StatusNotFound, "EntryNotFound")
		case storage || r.URL.RawQuery == "cached":
			w.Header().Set("Etag", `W/"`+gitHash(content)+`"`)
			http.ServeContent(w, r, file, time.Time{}, strings.NewReader(content))
		case strings.HasSuffix(file, ".safetensors"):
			w.Header().Set("X-Repo-Commit", head)
			w.Header().Set("X-Linked-Etag", `"`+largeHash(content)+`"`)
			w.Header().Set("X-Linked-Size", strconv.Itoa(len(content)))
			http.Redirect(w, r, h.storage.URL+r.URL.EscapedPath()+"?signature", http.StatusFound)
		default:
			w.Header().Set("X-Repo-Commit", head)
			http.Redirect(w, r, r.URL.EscapedPath()+"?cached", http.StatusTemporaryRedirect)
		}
	}
}

func refuse(w http.ResponseWriter, status int, code string) bool {
	w.Header().Set("X-Error-Code", code)
	w.WriteHeader(status)
	return true
}

// sendPart announces all of content but sends only its first n bytes.
func sendPart(w http.ResponseWriter, content string, n int) bool {
	w.Header().Set("Content-Length", strconv.Itoa(len(content)))
	_, _ = w.Write([]byte(content[:n]))
	_ = http.NewResponseController(w).Flush()
	return true
}

func gitHash(content string) string {
	return fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(content), content))) //nolint:gosec // As Git does.
}

func largeHash(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }

func (h *fakeHub) setIntercept(intercept func(http.ResponseWriter, request) bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.intercept = intercept
}

// takeRequests returns the requests since the last call.
func (h *fakeHub) takeRequests() []request {
	h.mu.Lock()
	defer h.mu.Unlock()
	requests := h.requests
	h.requests = nil
	return requests
}

// takeRanges returns the Range header of each request for weights since the last call.
func (h *fakeHub) takeRanges() (ranges []string) {
	for _, r := range h.takeRequests() {
		if r.storage {
			ranges = append(ranges, r.Header.Get("Range"))
		}
	}
	return ranges
}

func (h *fakeHub) part() string {
	return filepath.Join(h.cache, "blobs", largeHash(h.files[weights])+".incomplete")
}

// resolve resolves a model and checks that the folder holds exactly the files that inference needs.
func (h *fakeHub) resolve(t *testing.T, model string, opts hub.Options) string {
	t.Helper()
	dir, err := hub.Resolve(t.Context(), model, opts)
	require.NoError(t, err)
	for name, content := range h.files {
		if name == "pytorch_model.bin" {
			require.NoFileExists(t, filepath.Join(dir, name))
		} else {
			require.Equal(t, content, read(t, dir, name), name)
		}
	}
	return dir
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(data)
}

func write(t *testing.T, content string, path ...string) {
	t.Helper()
	name := filepath.Join(path...)
	require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o700))
	require.NoError(t, os.WriteFile(name, []byte(content), 0o600))
}
