package source

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/gguf"
	"github.com/vkattn/vkattn/internal/hfconfig"
	"github.com/vkattn/vkattn/internal/safetensors"
	"github.com/vkattn/vkattn/model/hub"
)

// A Folder is the path of a config.json and safetensors weights, as transformers saves them.
type Folder string

// Configs reads config.json, and generation_config.json if there is one.
func (f Folder) Configs() (model, generation *hfconfig.Config, err error) {
	model, err = f.config("config.json")
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil, fmt.Errorf("%w%s", err, gguf.FolderHint(string(f)))
	}
	if err != nil {
		return nil, nil, err
	}
	generation, err = f.config("generation_config.json")
	if errors.Is(err, fs.ErrNotExist) {
		return model, nil, nil
	}
	return model, generation, err
}

func (f Folder) config(name string) (*hfconfig.Config, error) {
	data, err := hfconfig.ReadFile(filepath.Join(string(f), name))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", hfconfig.ErrFormat, err)
	}
	return hfconfig.Parse(name, data), nil
}

// Weights opens the folder's one file of weights, or all its shards.
func (f Folder) Weights() (Weights, error) {
	paths, err := hub.WeightFiles(string(f))
	if err != nil {
		return nil, err
	}
	s := &shards{fileOf: map[string]*safetensors.File{}}
	for _, path := range slices.Backward(paths) { // so that the first holder of a name wins
		file, err := safetensors.Open(path)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("%w: %w", hfconfig.ErrFormat, err), s.Close())
		}
		s.files = append(s.files, file)
		for _, name := range file.Names() {
			s.fileOf[name] = file
		}
	}
	return s, nil
}

type shards struct {
	files  []*safetensors.File
	fileOf map[string]*safetensors.File
}

var codecs = map[safetensors.DType]codec.Codec{safetensors.F32: codec.F32, safetensors.F16: codec.F16, safetensors.BF16: codec.BF16}

func (s *shards) Names() []string {
	return slices.DeleteFunc(slices.Collect(maps.Keys(s.fileOf)), s.holdsScales)
}

func (s *shards) Tensor(name string) (Tensor, error) {
	t, err := s.fileOf[name].Tensor(name)
	if err != nil {
		return nil, err
	}
	if strings.HasSuffix(name, BlocksEnding) {
		return s.mxfp4(t)
	}
	if _, known := codecs[t.Type()]; !known {
		return nil, fmt.Errorf("%w: tensor %s is %s, want F32, F16 or BF16", hfconfig.ErrUnsupported, name, t.Type())
	}
	return shardTensor{t}, nil
}

func (s *shards) Spelling(name string) string { return name }

func (s *shards) Close() (err error) {
	for _, file := range s.files {
		err = errors.Join(err, file.Close())
	}
	return err
}

type shardTensor struct{ *safetensors.Tensor }

func (t shardTensor) Codec() codec.Codec { return codecs[t.Type()] }

func (t shardTensor) ReadRows(first int, data []byte) error {
	_, err := t.Reader().ReadAt(data, int64(first)*t.Codec().Bytes(columnsOf(t)))
	if err != nil {
		return fmt.Errorf("reading %s: %w", t.Name(), err)
	}
	return nil
}
