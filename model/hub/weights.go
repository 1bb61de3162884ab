package hub

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vkattn/vkattn/internal/gguf"
	"github.com/vkattn/vkattn/internal/pyjson"
)

const (
	singleWeights = "model.safetensors"
	weightIndex   = "model.safetensors.index.json"
	byteOrderMark = "\uFEFF"
)

// WeightFiles returns the sorted paths of a model folder's weights: model.safetensors, or else the
// shards that model.safetensors.index.json lists. Each exists and is not a Git LFS pointer.
// An index that names a file outside dir is refused with ErrCorrupt. Symbolic links that are
// already in dir are followed, since the hub cache consists of them.
func WeightFiles(dir string) ([]string, error) {
	names, err := weightNames(dir)
	if err != nil {
		return nil, err
	}
	paths := make([]string, len(names))
	for i, name := range names {
		paths[i] = filepath.Join(dir, name)
		if !isFile(paths[i]) {
			return nil, fmt.Errorf("%w: %s lacks %s, which its index lists", ErrNoWeights, dir, name)
		}
		if err := refusePointer(paths[i]); err != nil {
			return nil, err
		}
	}
	return paths, nil
}

// weightNames lists the weight files that dir should have.
func weightNames(dir string) ([]string, error) {
	if isFile(filepath.Join(dir, singleWeights)) {
		return []string{singleWeights}, nil
	}
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("%w: %s", ErrNoFolder, dir)
	}
	path := filepath.Join(dir, weightIndex)
	index, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("%w: %s has neither %s nor %s%s", ErrNoWeights, dir, singleWeights, weightIndex, otherWeights(dir))
	}
	if err != nil {
		return nil, fmt.Errorf("hub: %w", err)
	}
	names, err := parseIndex(index)
	if err != nil {
		return nil, fmt.Errorf("%w: %s: %w", ErrCorrupt, path, err)
	}
	return names, nil
}

func parseIndex(data []byte) ([]string, error) {
	var index struct {
		WeightMap map[string]string `json:"weight_map"`
	}
	if err := pyjson.Unmarshal(data, &index); err != nil {
		return nil, err
	}
	names := slices.Compact(slices.Sorted(maps.Values(index.WeightMap)))
	if len(names) == 0 {
		return nil, errors.New("weight_map lists no tensors")
	}
	for _, name := range names {
		if !staysInside(name) {
			return nil, fmt.Errorf("%q is not a plain name inside the model's folder", name)
		}
		if !strings.HasSuffix(name, ".safetensors") {
			return nil, fmt.Errorf("%q is not a .safetensors file", name)
		}
	}
	return names, nil
}

// otherWeights names a file that the user may have taken for usable weights.
func otherWeights(dir string) string {
	entries, _ := os.ReadDir(dir) // the hint is optional
	for _, entry := range entries {
		switch filepath.Ext(entry.Name()) {
		case gguf.Extension:
			return gguf.FolderHint(dir)
		case ".safetensors", ".bin", ".pt", ".pth", ".h5", ".msgpack", ".onnx":
			return fmt.Sprintf("; %s cannot take their place", entry.Name())
		}
	}
	return ""
}

func refusePointer(path string) error {
	const pointer = "version https://git-lfs"
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("hub: %w", err)
	}
	start, err := io.ReadAll(io.LimitReader(file, int64(len(pointer))))
	if err = errors.Join(err, file.Close()); err != nil {
		return fmt.Errorf("hub: %w", err)
	}
	if string(start) == pointer {
		return fmt.Errorf("%w: %s is a Git LFS pointer; run \"git lfs pull\" in its folder", ErrNoWeights, path)
	}
	return nil
}
