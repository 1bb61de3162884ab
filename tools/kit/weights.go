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
	"slices"
	"strings"

	"github.com/vkattn/vkattn/internal/codec"
	"github.com/vkattn/vkattn/internal/floats"
	"github.com/vkattn/vkattn/internal/gguf"
)

// A mix says which codec each matrix of a file has.
type mix struct {
	name     string
	fileType uint32 // general.file_type
	// Sensitive matrices are the output, and V and the last of the feed-forward layer in half of the layers.
	usual, sensitive codec.Codec
}

var (
	mixBF16 = mix{"bf16", 32, codec.BF16, codec.BF16}
	mixQ8   = mix{"Q8_0", 7, codec.Q8_0, codec.Q8_0}
	mixQ4   = mix{"Q4_K_M", 15, codec.Q4_K, codec.Q6_K}
)

func (m *mix) String() string { return m.name }

// Set makes a mix a flag.
func (m *mix) Set(name string) error {
	for _, known := range []mix{mixBF16, mixQ8, mixQ4} {
		if strings.EqualFold(name, known.name) {
			*m = known
			return nil
		}
	}
	return errors.New("want bf16, Q8_0 or Q4_K_M")
}

// A llama is the sizes of a model, and the types of its weights. It has no vocabulary, and
// so no end token: every request runs to its limit.
type llama struct {
	mix
	layers, hidden, inner, qHeads, kvHeads, vocabulary int
}

func newLlama(m mix, small bool) llama {
	if small {
		return llama{mix: m, layers: 2, hidden: 256, inner: 256, qHeads: 8, kvHeads: 2, vocabulary: 512}
	}
	return llama{mix: m, layers: 32, hidden: 4096, inner: 14336, qHeads: 32, kvHeads: 8, vocabulary: 128256} // Llama 3 8B
}

func (l llama) metadata() gguf.Metadata {
	return gguf.Metadata{
		"general.architecture": "llama", "general.file_type": l.fileType, "general.quantization_version": uint32(2),
		"llama.block_count": uint32(l.layers), "llama.context_length": uint32(8192), "llama.vocab_size": uint32(l.vocabulary),
		"llama.embedding_length": uint32(l.hidden), "llama.feed_forward_length": uint32(l.inner),
		"llama.attention.head_count": uint32(l.qHeads), "llama.attention.head_count_kv": uint32(l.kvHeads),
		"llama.attention.layer_norm_rms_epsilon": float32(1e-5), "llama.rope.freq_base": float32(5e5),
		"tokenizer.ggml.model": "none",
	}
}

// tensors lists them without their data, the embeddings first.
func (l llama) tensors() (tensors []gguf.Entry) {
	add := func(module string, c codec.Codec, shape ...int) {
		tensors = append(tensors, gguf.Entry{Name: module + ".weight", Codec: c, Shape: shape})
	}
	add("token_embd", l.usual, l.vocabulary, l.hidden)
	kv, eighth := l.hidden/l.qHeads*l.kvHeads, l.layers/8
	for layer := range l.layers {
		block, varying := fmt.Sprintf("blk.%d.", layer), l.usual
		if layer < eighth || layer >= 7*l.layers/8 || (layer-eighth)%3 == 2 { // as llama-quantize chooses
			varying = l.sensitive
		}
		add(block+"attn_norm", codec.F32, l.hidden)
		add(block+"attn_q", l.usual, l.hidden, l.hidden)
		add(block+"attn_k", l.usual, kv, l.hidden)
		add(block+"attn_v", varying, kv, l.hidden)
		add(block+"attn_output", l.usual, l.hidden, l.hidden)
		add(block+"ffn_norm", codec.F32, l.hidden)
		add(block+"ffn_gate", l.usual, l.inner, l.hidden)
		add(block+"ffn_up", l.usual, l.inner, l.hidden)
		add(block+"ffn_down", varying, l.hidden, l.inner)
	}
	add("output_norm", codec.F32, l.hidden)
	add("output", l.sensitive, l.vocabulary, l.hidden)
	return tensors
}

func matrixBytes(tensors []gguf.Entry) (bytes int64) {
	for _, t := range tensors {
		if len(t.Shape) == 2 {
			bytes += t.Codec.Bytes(t.Shape[0] * t.Shape[1])
		}
	}
	return bytes
}

// within drops layers until the weights leave a fifth of the memory free, or one is left.
func (l llama) within(memory int64) llama {
	for l.layers > 1 && matrixBytes(l.tensors()) > memory/5*4 {
		l.layers--
	}
	return l
}

// write saves the model as a GGUF file of random weights. Drawing billions would take
// minutes, so matrices are made of stretches of one random pool for each codec.
func (l llama) write(ctx context.Context, path string) error {
	const stretch = 1 << 20 // weights
	random := rand.New(rand.NewPCG(1, 1))
	pools := map[codec.Codec][]byte{}
	for _, c := range []codec.Codec{l.usual, l.sensitive} {
		pools[c] = randomWeights(random, c, 2*stretch, 1/math.Sqrt(float64(l.hidden)))
	}

	tensors := l.tensors()
	for i, t := range tensors {
		tensors[i].Data = func(w io.Writer) error {
			if len(t.Shape) == 1 {
				return binary.Write(w, binary.LittleEndian, slices.Repeat([]float32{1}, t.Shape[0]))
			}
			for left := t.Shape[0] * t.Shape[1]; left > 0; left -= stretch {
				start := t.Codec.Bytes(random.IntN(stretch)) // of a whole block
				_, err := w.Write(pools[t.Codec][start:][:t.Codec.Bytes(min(left, stretch))])
				if err != nil {
					return err
				}
			}
			return ctx.Err()
		}
	}

	// Not atomicfile, which would wait until all of it is on the disk.
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(gguf.Write(file, l.metadata(), tensors...), file.Close())
}

// randomWeights returns the blocks of n weights with a mean near 0 and that deviation.
func randomWeights(random *rand.Rand, c codec.Codec, n int, deviation float64) []byte {
	// The deviations of evenly drawn codes of 4, 6 and 8 bits, and the root mean square of Q4_K's scales.
	const of4, of6, of8, ofScales = 4.61, 18.5, 73.9, 36.5
	putHalf := func(at []byte, x float64) { binary.LittleEndian.PutUint16(at, floats.F16(float32(x))) }
	data := make([]byte, c.Bytes(n))
	for i := range data {
		data[i] = byte(random.Uint32())
	}
	for block := range slices.Chunk(data, c.Definition().BlockBytes) {
		switch c {
		case codec.Q8_0:
			putHalf(block, deviation/of8)
		case codec.Q6_K:
			putHalf(block[208:], deviation/of6/of8)
		case codec.Q4_K: // each offset equals its scale, and their factors centre the codes
			putHalf(block, deviation/of4/ofScales)
			putHalf(block[2:], 7.5*deviation/of4/ofScales)
			for i := range 4 {
				block[8+i], block[12+i] = block[4+i], block[12+i]&15*17
			}
		default:
			binary.LittleEndian.PutUint16(block, floats.BF16(float32(random.NormFloat64()*deviation)))
		}
	}
	return data
}
