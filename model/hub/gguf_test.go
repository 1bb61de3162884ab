package hub_test

import (
	"encoding/json"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/model/hub"
)

// newGGUFHub serves files whose content is their name, and lists them three to a page.
func newGGUFHub(t *testing.T, names ...string) *fakeHub {
	h := newHub(t)
	clear(h.files)
	for _, name := range names {
		h.files[name] = name
	}
	h.setIntercept(func(w http.ResponseWriter, r request) bool {
		if r.URL.Path != "/api/models/"+modelID+"/tree/main" || r.URL.Query().Get("recursive") != "true" {
			return false
		}
		first, _ := strconv.Atoi(r.URL.Query().Get("cursor"))
		rest := slices.Sorted(maps.Keys(h.files))[first:]
		if len(rest) > 3 {
			w.Header().Set("Link", "<"+h.api.URL+r.URL.Path+"?recursive=true&cursor="+strconv.Itoa(first+3)+`>; rel="next"`)
		}
		var page []map[string]string
		for _, name := range rest[:min(3, len(rest))] {
			page = append(page, map[string]string{"type": "file", "path": name})
		}
		return json.NewEncoder(w).Encode(page) == nil
	})
	return h
}

var published = []string{
	"README.md", "mmproj-tiny-F16.gguf", "tiny-BF16.gguf", "tiny-f16.gguf", "tiny-Q4_K_M.gguf", "tiny-UD-Q4_K_M.gguf",
	"tiny-Q6_K.gguf", "tiny-Q6_K_L.gguf", "tiny.IQ4_XS-imat.gguf", "a-Q2_K.gguf", "b-Q2_K.gguf", "../up-Q5_0.gguf",
	"Q8_0/tiny-Q8_0-00001-of-00002.gguf", "Q8_0/tiny-Q8_0-00002-of-00002.gguf", "tiny-Q5_1-00002-of-00002.gguf",
}

func TestATypeFetchesOnlyItsFile(t *testing.T) {
	for suffix, want := range map[string][]string{
		":Q4_K_M": {"tiny-Q4_K_M.gguf"}, ":ud-q4_k_m": {"tiny-UD-Q4_K_M.gguf"}, ":F16": {"tiny-f16.gguf"},
		":Q6_K@main": {"tiny-Q6_K.gguf"}, "@main:IQ4_XS": {"tiny.IQ4_XS-imat.gguf"}, ":b-Q2_K.gguf": {"b-Q2_K.gguf"},
		":Q8_0": {"Q8_0/tiny-Q8_0-00001-of-00002.gguf", "Q8_0/tiny-Q8_0-00002-of-00002.gguf"},
	} {
		t.Run(suffix, func(t *testing.T) {
			h := newGGUFHub(t, published...)
			path, err := hub.Resolve(t.Context(), modelID+suffix, hub.Options{})
			require.NoError(t, err)
			assert.Equal(t, filepath.Join(h.cache, "snapshots", commit, want[0]), path)
			for _, name := range want {
				assert.Equal(t, name, read(t, h.cache, "snapshots", commit, name))
			}
			for _, r := range h.takeRequests() {
				assert.Contains(t, append(want, "api/models/"+modelID+"/tree/main"), r.file)
			}

			again, err := hub.Resolve(t.Context(), modelID+suffix, hub.Options{})
			require.NoError(t, err)
			assert.Equal(t, path, again)
			assert.Empty(t, h.takeRequests(), "a cached file needs no hub")
		})
	}
}

func TestASecondTypeAndALostPartAreFetched(t *testing.T) {
	h := newGGUFHub(t, published...)
	second := filepath.Join(h.cache, "snapshots", commit, "Q8_0/tiny-Q8_0-00002-of-00002.gguf")
	for _, tag := range []string{"Q6_K", "Q8_0"} {
		_, err := hub.Resolve(t.Context(), modelID+":"+tag, hub.Options{})
		require.NoError(t, err)
	}
	require.NoError(t, os.Remove(second))
	_, err := hub.Resolve(t.Context(), modelID+":Q8_0", hub.Options{})
	require.NoError(t, err)
	assert.FileExists(t, second)
}

func TestACachedNearMatchStandsInOnlyWithoutTheHub(t *testing.T) {
	newGGUFHub(t, published...)
	for _, c := range []struct{ offline, tag, want string }{
		{"0", "UD-Q4_K_M", "tiny-UD-Q4_K_M.gguf"}, {"1", "Q4_K_M", "tiny-UD-Q4_K_M.gguf"}, {"0", "Q4_K_M", "tiny-Q4_K_M.gguf"},
	} {
		t.Setenv("HF_HUB_OFFLINE", c.offline)
		path, err := hub.Resolve(t.Context(), modelID+":"+c.tag, hub.Options{})
		require.NoError(t, err)
		assert.Equal(t, c.want, filepath.Base(path), c)
	}
}

func TestATypeThatNamesNoOneFile(t *testing.T) {
	newGGUFHub(t, published...)
	for tag, message := range map[string]string{
		"Q3_K_S":    "none of the type Q3_K_S; name one of its GGUF files as owner/tiny:TYPE, where TYPE is one of BF16, Q2_K, Q4_K_M,",
		"Q2_K":      "several of the type Q2_K; put one's name after the colon: a-Q2_K.gguf, b-Q2_K.gguf",
		"Q5_0":      "none of the type Q5_0",
		"Q5_1":      "has no file tiny-Q5_1-00001-of-00002.gguf",
		"../x.gguf": "is neither a type nor a file",
		"":          "is neither a type nor a file",
	} {
		_, err := hub.Resolve(t.Context(), modelID+":"+tag, hub.Options{})
		assert.ErrorIs(t, err, hub.ErrNoFile)
		assert.ErrorContains(t, err, message)
	}
	_, err := hub.Resolve(t.Context(), modelID, hub.Options{})
	assert.ErrorContains(t, err, "as owner/tiny:TYPE")
}

func TestALocalGGUFFileIsItsOwnAnswer(t *testing.T) {
	h := newHub(t)
	t.Chdir(t.TempDir())
	write(t, "GGUF and more", "sha256-0123")
	path, err := hub.Resolve(t.Context(), "sha256-0123", hub.Options{})
	require.NoError(t, err)
	assert.Equal(t, "sha256-0123", path)

	_, err = hub.Resolve(t.Context(), "models/absent.gguf", hub.Options{})
	assert.ErrorIs(t, err, hub.ErrNoFile)
	assert.ErrorIs(t, err, os.ErrNotExist)
	assert.Empty(t, h.takeRequests())
}
