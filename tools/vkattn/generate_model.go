package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kernel"
	"github.com/vkattn/vkattn/model"
	"github.com/vkattn/vkattn/model/hub"
)

const defaultModel = "HuggingFaceTB/SmolLM2-135M-Instruct"

// modelFlags are the choices that generate and perplexity share.
type modelFlags struct {
	name       string
	cacheType  engine.DType
	blockSize  int
	half       bool
	quantize   model.Quantization
	overcommit bool
}

func (f *modelFlags) declare(flags *flag.FlagSet, halfByDefault bool) {
	f.cacheType, f.blockSize = engine.F16, 64
	flags.StringVar(&f.name, "model", defaultModel, "the `MODEL`: a Hugging Face id, a folder, FILE.gguf, or OWNER/REPO:TYPE for a GGUF file on the hub")
	cacheTypeFlag(flags, &f.cacheType, "f16")
	countFlag(flags, &f.blockSize, "block-size", 1, mostBlockSize, "`N` tokens in a cache block (default: 64)")
	flags.BoolVar(&f.half, "half", halfByDefault, "multiply in f16 or by bytes on a GPU that has the hardware; --half=false keeps f32")
	flags.Func("quantize", "round 16- and 32-bit weights to `TYPE` as they load: q8_0 or q4_0", func(name string) (err error) {
		f.quantize, err = model.ParseQuantization(name)
		return err
	})
	flags.BoolVar(&f.overcommit, "overcommit", false, "skip the check of the device's memory, and go on until the driver refuses")
}

// resolve returns the model's folder or file, which it downloads if need be.
func (f *modelFlags) resolve(ctx context.Context, inv *invocation) (string, error) {
	return hub.Resolve(ctx, f.name, hub.Options{
		Progress: downloadProgress(inv.stderr),
		Retrying: func(cause error, pause time.Duration) { inv.warnf("%v (next try in %v)", cause, pause) },
	})
}

// downloadProgress prints a line for each tenth of a large file, which suits logs as well as terminals.
func downloadProgress(w io.Writer) func(file string, done, total int64) {
	last := ""
	return func(file string, done, total int64) {
		line := "downloading " + file
		if total >= 10<<20 {
			line += fmt.Sprintf(": %d%% of %s", 10*(10*done/total), mebibytes(total))
		}
		if line != last {
			last = line
			fmt.Fprintln(w, line)
		}
	}
}

// loadProgress prints a line as a large model starts to load, and then at most one a second.
func loadProgress(w io.Writer) model.ProgressFunc {
	var last time.Time
	return func(done, total int64) {
		if total >= 10<<20 && time.Since(last) >= time.Second {
			last = time.Now()
			fmt.Fprintf(w, "loading weights: %d%% of %s\n", 100*done/total, mebibytes(total))
		}
	}
}

// load returns a model that is freed with the invocation's device.
func (f *modelFlags) load(ctx context.Context, inv *invocation, dir string) (*model.Model, error) {
	dev, err := inv.openDevice()
	if err != nil {
		return nil, err
	}
	options := f.options()
	options.Progress = loadProgress(inv.stderr)
	m, err := model.Load(ctx, dev, dir, options)
	if _, tooLarge := errors.AsType[*model.MemoryError](err); tooLarge {
		return nil, fmt.Errorf("%w\n--quantize shrinks 16-bit weights as they load, and --overcommit tries anyway", err)
	}
	if err != nil {
		return nil, err
	}
	inv.warnOfModel(m)
	return m, nil
}

// warnOfModel passes on the model's warnings that are new. Its kernels add theirs on first use.
func (inv *invocation) warnOfModel(m *model.Model) {
	if warnings := m.Warning(); warnings != nil {
		for line := range strings.SplitSeq(warnings.Error(), "\n") {
			inv.warnOnce(errors.New(line))
		}
	}
}

func (f *modelFlags) options() model.Options {
	o := model.Options{
		Quantize: f.quantize, Overcommit: f.overcommit,
		Generator: model.GeneratorConfig{CacheType: f.cacheType, BlockSize: f.blockSize},
	}
	if f.half {
		o.Precision = attention.Half
	}
	return o
}

// A demand counts the blocks that requests need: all at once, the largest alone, and the least to begin.
type demand struct{ all, largest, least int }

// within returns a pool for the room that there is. It holds all the requests at once if
// that leaves a tenth for other programs, and else they take turns.
func (d demand) within(room int) int { return max(d.largest, min(d.all, room-room/10)) }

// allocate tries the pool that the requests need. If the device cannot hold it, it makes do with the room.
func (d demand) allocate(room int, try func(blocks int) error) (short bool, err error) {
	err = try(d.within(room))
	_, tooLarge := errors.AsType[*model.MemoryError](err)
	if !tooLarge || room < d.least || room >= d.largest {
		return false, err
	}
	return true, try(room)
}

// generatorFor sizes the cache of a generator from the requests and the memory that is free.
func (f *modelFlags) generatorFor(inv *invocation, m *model.Model, config model.GeneratorConfig, requests []model.Request) (g *model.Generator, err error) {
	var d demand
	for _, r := range requests {
		prompt, beams := kernel.CeilDiv(min(len(r.Prompt), m.Info().Context), f.blockSize), max(r.Beams, 1)
		own := kernel.CeilDiv(min(r.MaxTokens, m.Info().Context), f.blockSize) + 1 // each beam may copy the prompt's last block
		need := prompt + beams*own
		d = demand{d.all + need, max(d.largest, need), max(d.least, prompt+beams)}
	}
	room, err := m.Room(config)
	if err != nil {
		return nil, err
	}
	short, err := d.allocate(room, func(blocks int) (err error) {
		config.Blocks = blocks
		g, err = m.NewGenerator(config)
		return err
	})
	if short {
		inv.warnf("the device has room for a cache of %d tokens, and a request that grows beyond them will fail; a smaller --kv type holds more", room*f.blockSize)
	}
	inv.warnOfModel(m)
	return g, err
}

func mebibytes(n int64) string { return fmt.Sprintf("%.1f MiB", float64(n)/(1<<20)) }
