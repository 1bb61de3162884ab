package hub_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/model/hub"
)

func requireFailure(t *testing.T, model string, want error, message string) {
	t.Helper()
	_, err := hub.Resolve(t.Context(), model, hub.Options{})
	require.ErrorIs(t, err, want, model)
	require.ErrorContains(t, err, message)
}

func TestCacheLayout(t *testing.T) {
	h := newHub(t)
	dir := h.resolve(t, modelID, hub.Options{})
	assert.Equal(t, filepath.Join(h.cache, "snapshots", commit), dir)
	assert.Equal(t, commit, read(t, h.cache, "refs", "main"))
	assert.FileExists(t, filepath.Join(h.cache, ".no_exist", commit, "chat_template.jinja"))
	if os.Symlink(dir, filepath.Join(t.TempDir(), "probe")) == nil {
		target, err := os.Readlink(filepath.Join(dir, weights))
		require.NoError(t, err)
		assert.Equal(t, filepath.Join("..", "..", "blobs", largeHash(h.files[weights])), target)
		assert.Equal(t, "{}", read(t, h.cache, "blobs", "9e26dfeeb6e641a33dae4961196235bdb965b21b")) // from git hash-object
	}

	h.takeRequests()
	assert.Equal(t, dir, h.resolve(t, modelID, hub.Options{}))
	assert.Equal(t, dir, h.resolve(t, modelID+"@"+commit, hub.Options{}))
	assert.Empty(t, h.takeRequests(), "a cached model needs no network")

	assert.Equal(t, dir, h.resolve(t, modelID+"@refs/pr/1", hub.Options{}))
	assert.Equal(t, commit, read(t, h.cache, "refs", "refs", "pr", "1"))
}

func TestCacheLocation(t *testing.T) {
	h, root := newHub(t), t.TempDir()
	t.Setenv("HOME", root)
	t.Setenv("USERPROFILE", root)
	t.Setenv("HF_HOME", "")
	t.Setenv("LEAF", "leaf")
	for _, step := range [][3]string{ // each overrides those before it
		{"XDG_CACHE_HOME", "", ".cache/huggingface/hub"},
		{"XDG_CACHE_HOME", filepath.Join(root, "x"), "x/huggingface/hub"},
		{"HF_HOME", "~/home", "home/hub"},
		{"HF_HOME", "$HOME/${LEAF}/$VKATTN_UNSET", "leaf/$VKATTN_UNSET/hub"},
		{"HUGGINGFACE_HUB_CACHE", "~/$LEAF-old", "leaf-old"},
		{"HF_HUB_CACHE", filepath.Join(root, "c"), "c"},
	} {
		t.Setenv(step[0], step[1])
		assert.Equal(t, filepath.Join(root, step[2], "models--owner--tiny", "snapshots", commit), h.resolve(t, modelID, hub.Options{}))
	}
}

func TestWithoutSymlinks(t *testing.T) {
	h := newHub(t)
	t.Setenv("HF_HUB_DISABLE_SYMLINKS", "1")
	write(t, "{}", h.cache, "blobs", gitHash("{}"))
	dir := h.resolve(t, modelID, hub.Options{})
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, entry := range entries {
		assert.True(t, entry.Type().IsRegular(), entry.Name())
	}
	assert.FileExists(t, filepath.Join(h.cache, "blobs", gitHash("{}")), "another snapshot may need it")
	assert.NoFileExists(t, filepath.Join(h.cache, "blobs", largeHash(h.files[weights])), "weights are stored once")
}

func TestSnapshotFromAnotherClient(t *testing.T) {
	h := newHub(t)
	write(t, commit, h.cache, "refs", "main")
	for _, name := range []string{"config.json", "tokenizer.json", weights} {
		write(t, h.files[name], h.cache, "snapshots", commit, name)
	}
	h.setIntercept(func(w http.ResponseWriter, _ request) bool { return refuse(w, http.StatusBadGateway, "") })
	dir, err := hub.Resolve(t.Context(), modelID, hub.Options{})
	require.NoError(t, err, "the model works without its optional files")
	assert.Len(t, h.takeRequests(), 1, "nor does it wait for them")

	h.setIntercept(nil)
	assert.Equal(t, dir, h.resolve(t, modelID, hub.Options{}))
	assert.Empty(t, h.takeRanges())
}

func TestDeletedBlobsComeBack(t *testing.T) {
	h := newHub(t)
	h.resolve(t, modelID, hub.Options{})
	require.NoError(t, os.RemoveAll(filepath.Join(h.cache, "blobs")))
	h.resolve(t, modelID, hub.Options{})
}

func TestRefresh(t *testing.T) {
	h := newHub(t)
	old := h.resolve(t, modelID, hub.Options{})
	h.commit, h.files[weights] = strings.Repeat("2", 40), "retrained"
	h.setIntercept(func(w http.ResponseWriter, r request) bool {
		return r.file == weights && refuse(w, http.StatusBadGateway, "")
	})
	_, err := hub.Resolve(t.Context(), modelID, hub.Options{Refresh: true})
	require.ErrorIs(t, err, hub.ErrNetwork)
	dir, err := hub.Resolve(t.Context(), modelID, hub.Options{})
	require.NoError(t, err)
	assert.Equal(t, old, dir, "a failed refresh keeps the old commit")

	h.setIntercept(nil)
	assert.Equal(t, h.commit, filepath.Base(h.resolve(t, modelID, hub.Options{Refresh: true})))
}

func TestShards(t *testing.T) {
	h := newHub(t)
	delete(h.files, weights)
	requireFailure(t, modelID, hub.ErrNoWeights, "neither model.safetensors nor")

	h.files[index] = `{"weight_map": {"a": "1.safetensors", "b": "part/2.safetensors", "c": "1.safetensors"}}`
	h.files["1.safetensors"] = "first"
	requireFailure(t, modelID, hub.ErrNoWeights, "lacks part/2.safetensors")

	h.files["part/2.safetensors"] = "second"
	dir := h.resolve(t, modelID, hub.Options{})
	files, err := hub.WeightFiles(dir)
	require.NoError(t, err)
	assert.Equal(t, []string{filepath.Join(dir, "1.safetensors"), filepath.Join(dir, "part", "2.safetensors")}, files)
}

func TestDownloadedIndexStaysInside(t *testing.T) {
	h := newHub(t)
	delete(h.files, weights)
	h.files[index] = `{"weight_map": {"a": "../out.safetensors"}}`
	requireFailure(t, modelID, hub.ErrCorrupt, "../out.safetensors")
	for _, r := range h.takeRequests() {
		assert.NotContains(t, r.URL.Path, "out.safetensors")
	}
}

func TestTokenStaysWithTheEndpoint(t *testing.T) {
	root := t.TempDir()
	write(t, "from-path", root, "saved")
	t.Setenv("KEYS", root)
	steps := [][3]string{ // each overrides those before it
		{"HF_TOKEN", "", "Bearer from-file"},
		{"HF_TOKEN_PATH", "$KEYS/saved", "Bearer from-path"},
		{"HUGGING_FACE_HUB_TOKEN", "from-old-variable", "Bearer from-old-variable"},
		{"HF_TOKEN", " from-\r\nvariable\n", "Bearer from-variable"},
		{"HF_HUB_DISABLE_IMPLICIT_TOKEN", "1", ""},
	}
	for i := range steps {
		h, want := newHub(t), steps[i][2]
		write(t, "from-file\r\n", os.Getenv("HF_HOME"), "token")
		for _, step := range steps[:i+1] {
			t.Setenv(step[0], step[1])
		}
		h.resolve(t, modelID, hub.Options{})
		seen := map[bool]bool{}
		for _, r := range h.takeRequests() {
			seen[r.storage] = true
			assert.Equal(t, map[bool]string{false: want}[r.storage], r.Header.Get("Authorization"))
		}
		assert.Len(t, seen, 2)
	}
}

func TestFolders(t *testing.T) {
	h := newHub(t)
	t.Chdir(t.TempDir())
	write(t, "{}", modelID, "config.json")
	dir, err := hub.Resolve(t.Context(), modelID, hub.Options{})
	require.NoError(t, err)
	assert.Equal(t, modelID, dir)

	requireFailure(t, modelID+"/config.json", hub.ErrNoFolder, "is a file")
	for _, path := range []string{"", "./tiny", "../tiny", "/no/such/tiny", "a/b/c", "owner/tny/", `C:\models\tiny`, "~/no such folder"} {
		requireFailure(t, path, hub.ErrNoFolder, "not a Hugging Face id")
	}
	assert.Empty(t, h.takeRequests())
	requireFailure(t, "owner/tny", hub.ErrUnknownModel, `no folder "owner/tny" either`)
}

func TestRefusals(t *testing.T) {
	h := newHub(t)
	requireFailure(t, "owner/other", hub.ErrUnknownModel, "if the model is private, set HF_TOKEN")
	requireFailure(t, modelID+"@v9", hub.ErrUnknownModel, `no revision "v9"`)
	requireFailure(t, modelID+"@../main", hub.ErrUnknownModel, "not a branch")

	h.setIntercept(func(w http.ResponseWriter, _ request) bool { return refuse(w, http.StatusForbidden, "GatedRepo") })
	requireFailure(t, modelID, hub.ErrGated, "accept the terms at "+h.api.URL+"/"+modelID)
	h.setIntercept(func(w http.ResponseWriter, _ request) bool { return refuse(w, http.StatusNotFound, "") })
	requireFailure(t, modelID, hub.ErrUnknownModel, "no config.json")
	h.setIntercept(func(w http.ResponseWriter, _ request) bool {
		w.Header().Set("X-Repo-Commit", commit)
		w.Header().Set("Etag", "../name")
		return sendPart(w, "", 0)
	})
	requireFailure(t, modelID, hub.ErrNetwork, "no valid commit, hash and size")

	h.api.Close()
	requireFailure(t, modelID, hub.ErrNetwork, h.api.Listener.Addr().String())
	assert.NoDirExists(t, h.cache)
}

func TestOffline(t *testing.T) {
	for _, variable := range []string{"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"} {
		h := newHub(t)
		t.Setenv(variable, "true")
		requireFailure(t, modelID, hub.ErrNetwork, variable+" is set")
		assert.Empty(t, h.takeRequests())
	}
	h := newHub(t)
	t.Setenv("TRANSFORMERS_OFFLINE", "1")
	t.Setenv("HF_HUB_OFFLINE", "0")
	h.resolve(t, modelID, hub.Options{})
}

func TestOnlyTheHubsOwnWordMarksAFileAbsent(t *testing.T) {
	const file = "tokenizer.json"
	for _, c := range []struct {
		code, commit string
		marked       bool
	}{{"EntryNotFound", commit, true}, {"EntryNotFound", "", false}, {"EntryNotFound", "..", false}, {"", commit, false}, {"", "", false}} {
		h := newHub(t)
		h.setIntercept(func(w http.ResponseWriter, r request) bool {
			if r.file != file {
				return false
			}
			w.Header().Set("X-Repo-Commit", c.commit)
			return refuse(w, http.StatusNotFound, c.code)
		})
		dir, err := hub.Resolve(t.Context(), modelID, hub.Options{})
		require.NoError(t, err)
		note := filepath.Join(h.cache, ".no_exist", commit, file)
		_, err = os.Stat(note)
		assert.Equal(t, c.marked, err == nil, c)
		assert.NoFileExists(t, filepath.Join(h.cache, file))

		t.Setenv("HF_HUB_OFFLINE", "1")
		offline, err := hub.Resolve(t.Context(), modelID, hub.Options{})
		require.NoError(t, err, "what worked online works offline")
		assert.Equal(t, dir, offline)

		t.Setenv("HF_HUB_OFFLINE", "")
		h.setIntercept(nil)
		h.resolve(t, modelID, hub.Options{Refresh: c.marked})
		assert.NoFileExists(t, note)
	}
}

func TestAFileThatWasDescribedIsNotAbsent(t *testing.T) {
	for _, file := range []string{"generation_config.json", weights} {
		h := newHub(t)
		h.files[file] = "{ }"
		h.setIntercept(func(w http.ResponseWriter, r request) bool {
			return r.file == file && r.Method == http.MethodGet && refuse(w, http.StatusNotFound, "")
		})
		requireFailure(t, modelID, hub.ErrNetwork, "404 Not Found for "+file)
	}
}
