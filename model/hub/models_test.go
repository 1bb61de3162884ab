//go:build models

package hub_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/model/hub"
)

func TestRealModels(t *testing.T) {
	for _, id := range []string{"HuggingFaceTB/SmolLM2-135M-Instruct", "google-t5/t5-small", "google/flan-t5-small"} {
		t.Run(id, func(t *testing.T) {
			dir, err := hub.Resolve(t.Context(), id, hub.Options{})
			require.NoError(t, err)
			require.FileExists(t, filepath.Join(dir, "tokenizer.json"))
			weights, err := hub.WeightFiles(dir)
			require.NoError(t, err)
			require.Equal(t, []string{filepath.Join(dir, "model.safetensors")}, weights)

			t.Setenv("HF_HUB_OFFLINE", "1")
			again, err := hub.Resolve(t.Context(), id, hub.Options{})
			require.NoError(t, err)
			require.Equal(t, dir, again)
		})
	}
}
