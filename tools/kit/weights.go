package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"

	"github.com/vkattn/vkattn/internal/safetensors"
)

// A llama is the sizes of a model, under the keys of config.json.
type llama struct {
	Type       string  `json:"model_type"`
	Layers     int     `json:"num_hidden_layers"`
	Hidden     int     `json:"hidden_size"`
	Inner      int     `json:"intermediate_size"`
	QHeads     int     `json:"num_attention_heads"`
	KVHeads    int     `json:"num_key_value_heads"`
	Vocabulary int     `json:"vocab_size"`
	Context    int     `json:"max_position_embeddings"`
	Theta      float64 `json:"rope_theta"`
	EndToken   *int    `json:"eos_token_id"` // none, so that every request runs to its limit
}

func llama8B() llama {
	return llama{Type: "llama", Layers: 32, Hidden: 4096, Inner: 14336, QHeads: 32, KVHeads: 8, Vocabulary: 128256, Context: 8192, Theta: 5e5}
}

func smallLlama() llama {
	return llama{Type: "llama", Layers: 2, Hidden: 128, Inner: 256, QHeads: 4, KVHeads: 1, Vocabulary: 512, Context: 8192, Theta: 5e5}
}

// shapes returns those of the model's tensors, by module.
func (l llama) shapes() map[string][]int {
	kv := l.Hidden / l.QHeads * l.KVHeads
	shapes := map[string][]int{"model.embed_tokens": {l.Vocabulary, l.Hidden}, "lm_head": {l.Vocabulary, l.Hidden}, "model.norm": {l.Hidden}}
	for layer := range l.Layers {
		for module, shape := range map[string][]int{
			"input_layernorm": {l.Hidden}, "post_attention_layernorm": {l.Hidden},
			"self_attn.q_proj": {l.Hidden, l.Hidden}, "self_attn.o_proj": {l.Hidden, l.Hidden},
			"self_attn.k_proj": {kv, l.Hidden}, "self_attn.v_proj": {kv, l.Hidden},
			"mlp.gate_proj": {l.Inner, l.Hidden}, "mlp.up_proj": {l.Inner, l.Hidden}, "mlp.down_proj": {l.Hidden, l.Inner},
		} {
			shapes[fmt.Sprintf("model.layers.%d.%s", layer, module)] = shape
		}
	}
	return shapes
}

// matrixBytes is the size of all its matrices, in bf16.
func (l llama) matrixBytes() (bytes int64) {
	for _, shape := range l.shapes() {
		if len(shape) == 2 {
			bytes += 2 * int64(shape[0]) * int64(shape[1])
		}
	}
	return bytes
}

// within drops layers until the weights leave a fifth of the memory free, or one is left.
func (l llama) within(memory int64) llama {
	for l.Layers > 1 && l.matrixBytes() > memory/5*4 {
		l.Layers--
	}
	return l
}

// write saves the model with random weights. Drawing billions would take
// minutes, so matrices are made of pieces of one random pool.
func (l llama) write(ctx context.Context, folder string) error {
	const pieceBytes = 1 << 20
	random := rand.New(rand.NewPCG(1, 1))
	var pool []byte
	for range pieceBytes {
		weight := float32(random.NormFloat64() / math.Sqrt(float64(l.Hidden)))
		pool = binary.LittleEndian.AppendUint16(pool, uint16(math.Float32bits(weight)>>16))
	}

	var entries []safetensors.Entry
	for module, shape := range l.shapes() {
		name := module + ".weight"
		if len(shape) == 1 {
			entries = append(entries, safetensors.Floats(name, slices.Repeat([]float32{1}, shape[0]), shape...))
			continue
		}
		entries = append(entries, safetensors.Entry{Name: name, Type: safetensors.BF16, Shape: shape, Data: func(w io.Writer) error {
			for left := 2 * shape[0] * shape[1]; left > 0; left -= pieceBytes {
				_, err := w.Write(pool[2*random.IntN(pieceBytes/2):][:min(left, pieceBytes)])
				if err != nil {
					return err
				}
			}
			return ctx.Err()
		}})
	}

	err := os.MkdirAll(folder, 0o777)
	if err != nil {
		return err
	}
	// Not safetensors.Save, which would wait until all of it is on the disk.
	file, err := os.Create(filepath.Join(folder, "model.safetensors"))
	if err != nil {
		return err
	}
	return errors.Join(safetensors.Write(file, nil, entries...), file.Close(), writeJSON(filepath.Join(folder, "config.json"), l))
}
