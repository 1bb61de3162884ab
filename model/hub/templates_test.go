package hub_test

import (
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/model/hub"
)

const templateListing = "/api/models/" + modelID + "/tree/" + commit + "/additional_chat_templates"

func (h *fakeHub) listTemplates(status int, body string) {
	h.setIntercept(func(w http.ResponseWriter, r request) bool {
		if r.URL.Path != templateListing {
			return false
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
		return true
	})
}

func TestNamedTemplatesAreFetched(t *testing.T) {
	h := newHub(t)
	h.files["additional_chat_templates/tool_use.jinja"] = "{{ tools }}"
	h.listTemplates(http.StatusOK, `[
		{"type": "file", "path": "additional_chat_templates/tool_use.jinja"},
		{"type": "file", "path": "additional_chat_templates/unwanted.txt"},
		{"type": "directory", "path": "additional_chat_templates/unwanted.jinja"},
		{"type": "file", "path": "additional_chat_templates/../../unwanted.jinja"}]`)
	h.resolve(t, modelID, hub.Options{})
	for _, r := range h.takeRequests() {
		require.NotContains(t, r.URL.Path, "unwanted")
	}

	h.resolve(t, modelID, hub.Options{})
	require.Empty(t, h.takeRequests(), "a cached model needs no listing")
}

func TestAModelNeedsNoListing(t *testing.T) {
	for _, status := range []int{http.StatusOK, http.StatusNotFound, http.StatusServiceUnavailable} {
		h := newHub(t)
		h.listTemplates(status, "<html>")
		h.resolve(t, modelID, hub.Options{})
	}
}
