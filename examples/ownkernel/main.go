// Command ownkernel runs a kernel of its own and attention in one recording, which it replays
// for every token. It needs glslc. docs/own-kernels.md explains it.
package main

import (
	"context"
	_ "embed"
	"encoding/binary"
	"fmt"
	"io/fs"
	"log"
	"slices"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/glsl"
	"github.com/vkattn/vkattn/paged"
	"github.com/vkattn/vkattn/spirv"
)

//go:embed project.comp
var projectSource []byte

// headDim gives each ASCII character an element.
const headDim = 128

// tokens is the kernel's Tokens block, as an engine.Source.
type tokens struct{ Previous, Current uint32 }

func (t *tokens) Size() int { return binary.Size(t) }

func (t *tokens) Fill(dst []byte) error {
	_, err := binary.Encode(dst, binary.LittleEndian, t)
	return err
}

// extend continues an ASCII text to that length. Each new character is the one that
// followed the last character where it occurred before.
func extend(ctx context.Context, dev *engine.Device, text []byte, length int) []byte {
	options := spirv.CompileOptions{Includes: []fs.FS{glsl.Includes()}}
	module := must(spirv.Compile(ctx, "project.comp", projectSource, options))
	project := must(dev.Pipeline(module, engine.PipelineOptions{}))

	cache := must(paged.New(dev, paged.Config{Layers: 1, KVHeads: 1, HeadDim: headDim, BlockSize: 16, Blocks: length/16 + 1}))
	attn := must(attention.New(dev, attention.Config{QHeads: 1, HeadDim: headDim, Scale: 20}))
	qkv := must(dev.NewTensor(engine.F16, 1, 3, headDim))
	out := must(dev.NewTensor(engine.F32, 1, headDim))

	// Record one step. The capacity lets it serve every length up to that one.
	seq := cache.NewSequence()
	batch := must(cache.Append(seq.Tokens(1)))
	plan := must(attn.Plan(batch, attention.Capacity(length)))
	input, result := &tokens{}, make([]byte, out.Bytes())
	rec := dev.Record()
	rec.Dispatch(project, engine.Grid{X: 3}, engine.Bind("Tokens", rec.Input(input)), engine.Bind("QKV", qkv.Range()))
	attn.Forward(rec, plan, attention.Args{Layer: cache.Layer(0), QKV: qkv, Out: out})
	rec.Download(result, out.Range())

	// Replay it. Each run reads the input anew, and the batch's present lengths.
	for len(text) < length {
		input.Previous, input.Current = input.Current, uint32(text[seq.Len()])
		check(rec.Submit(ctx))
		check(batch.Commit())
		if seq.Len() == len(text) {
			text = append(text, likeliest(result))
		}
		check(batch.Append(seq.Tokens(1)))
	}
	batch.Abort()
	check(rec.Close())
	return text
}

// likeliest returns the index of the largest f32 in result.
func likeliest(result []byte) byte {
	weights := make([]float32, headDim)
	must(binary.Decode(result, binary.LittleEndian, weights))
	return byte(slices.Index(weights, slices.Max(weights)))
}

func main() {
	dev := must(engine.Open(engine.Options{}))
	fmt.Printf("%s\n", extend(context.Background(), dev, []byte("vulkan, v"), 22))
	check(dev.Close()) // frees the cache and the tensors too
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
