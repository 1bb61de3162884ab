package hub_test

import (
	"encoding/json"
	"errors"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/vkattn/vkattn/model/hub"
)

func TestWeightFilesNamesTheCause(t *testing.T) {
	for _, c := range []struct {
		file, content string
		want          error
		message       string
	}{
		{"pytorch_model.bin", "", hub.ErrNoWeights, "pytorch_model.bin cannot take their place"},
		{weights, "version https://git-lfs.github.com/spec/v1\n", hub.ErrNoWeights, "Git LFS pointer"},
		{index, "\uFEFF{\"weight_map\":\r\n{\"a\": \"1.safetensors\"}}\r\n", hub.ErrNoWeights, "lacks 1.safetensors"},
		{index, `{"weight_map"`, hub.ErrCorrupt, "JSON"},
		{index, `{"metadata": {"loss": NaN}, "weight_map": {"a": "1.safetensors"}}`, hub.ErrNoWeights, "lacks 1.safetensors"},
		{index, `{}`, hub.ErrCorrupt, "no tensors"},
		{index, `{"weight_map": {"a": "config.json"}}`, hub.ErrCorrupt, "not a .safetensors file"},
		{index, `{"weight_map": {"a": "x/../../1.safetensors"}}`, hub.ErrCorrupt, "inside the model's folder"},
		{index, `{"weight_map": {"a": "/1.safetensors"}}`, hub.ErrCorrupt, "inside the model's folder"},
		{index, `{"weight_map": {"a": "..\\1.safetensors"}}`, hub.ErrCorrupt, "inside the model's folder"},
		{index, `{"weight_map": {"a": "C:1.safetensors"}}`, hub.ErrCorrupt, "inside the model's folder"},
	} {
		dir := t.TempDir()
		write(t, c.content, dir, c.file)
		_, err := hub.WeightFiles(dir)
		require.ErrorIs(t, err, c.want, c.content)
		require.ErrorContains(t, err, c.message)
	}
	_, err := hub.WeightFiles(filepath.Join(t.TempDir(), "missing"))
	require.ErrorIs(t, err, hub.ErrNoFolder)
}

func FuzzIndexName(f *testing.F) {
	for _, name := range []string{"in.safetensors", "../out.safetensors", "./../model/in.safetensors", "\x00.safetensors"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		root := t.TempDir()
		listing, err := json.Marshal(map[string]any{"weight_map": map[string]string{"a": name}})
		require.NoError(t, err)
		write(t, "", root, "out.safetensors")
		write(t, "", root, "model", "in.safetensors")
		write(t, string(listing), root, "model", index)
		files, err := hub.WeightFiles(filepath.Join(root, "model"))
		if err != nil {
			require.True(t, errors.Is(err, hub.ErrCorrupt) || errors.Is(err, hub.ErrNoWeights), err)
			return
		}
		require.Equal(t, []string{filepath.Join(root, "model", "in.safetensors")}, files)
	})
}
