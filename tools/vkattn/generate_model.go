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
	"github.com/vkattn/vkattn/model"
	"github.com/vkattn/vkattn/model/hub"
)

const defaultModel = "HuggingFaceTB/SmolLM2-135M-Instruct"

// modelFlags are the choices that generate and perplexity share.
type modelFlags struct {
	name      string
	cacheType engine.DType
	blockSize int
	half      bool
}

func (f *modelFlags) declare(flags *flag.FlagSet, halfByDefault bool) {
	f.cacheType, f.blockSize = engine.F16, 64
	flags.StringVar(&f.name, "model", defaultModel, "a Hugging Face id or a folder, as `ID|DIR`")
	cacheTypeFlag(flags, &f.cacheType, "f16")
	countFlag(flags, &f.blockSize, "block-size", 1, mostBlockSize, "`N` tokens in a cache block (default: 64)")
	flags.BoolVar(&f.half, "half", halfByDefault, "multiply prompts in f16 on a GPU that has matrix hardware; --half=false keeps f32")
}

// resolve returns the model's folder, which it downloads if need be.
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

// load returns a model that is freed with the invocation's device.
func (f *modelFlags) load(ctx context.Context, inv *invocation, dir string) (*model.Model, error) {
	dev, err := inv.openDevice()
	if err != nil {
		return nil, err
	}
	m, err := model.Load(ctx, dev, dir, f.options())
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
	if f.half {
		return model.Options{Precision: attention.Half}
	}
	return model.Options{}
}

func mebibytes(n int64) string { return fmt.Sprintf("%.1f MiB", float64(n)/(1<<20)) }
