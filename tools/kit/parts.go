package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/bench"
)

// A part is a section of the report. It returns the Markdown that it has, even beside an error.
type part struct {
	name  string
	share int // of the time
	run   func(*kit, context.Context) (string, error)
}

// allParts is in the order of running. Results that decide a target come before those that only inform.
func allParts() []part {
	return []part{
		{"check", 8, (*kit).check},
		{"tune", 10, (*kit).tune},
		{"large", 9, func(k *kit, ctx context.Context) (string, error) { return k.compare(ctx, "large", k.largeShapes()) }},
		{"table", 10, func(k *kit, ctx context.Context) (string, error) { return k.compare(ctx, "table", k.tableShapes()) }},
		{"sdpa", 3, (*kit).sdpa},
		{"model", 12, (*kit).model},
	}
}

// errNotInstalled means that the machine lacks what an optional part needs.
var errNotInstalled = errors.New("not installed")

// largeShapes are layers of Llama 3 8B. Each decode shape reads 256 MiB or more, in FP8 too.
func (k *kit) largeShapes() []bench.Shape {
	qHeads, kvHeads, headDim, shrink := 32, 8, 128, 1
	if k.small {
		qHeads, kvHeads, headDim, shrink = 4, 1, 32, 32 // a CPU driver takes minutes to compile ggml for large heads
	}
	shape := func(name string, t engine.DType, batch, keys, queries int) bench.Shape {
		group := bench.Group{Batch: batch, KVLen: keys / shrink, QLen: max(queries/shrink, 1)}
		return bench.Shape{Name: name, QHeads: qHeads, KVHeads: kvHeads, HeadDim: headDim, Type: t, Groups: []bench.Group{group}}
	}
	return []bench.Shape{
		shape("large-decode-batch", engine.F16, 16, 8192, 1),
		shape("large-decode-batch-e4m3", engine.E4M3, 16, 8192, 1),
		shape("large-prefill", engine.F16, 1, 4096, 4096),
		shape("large-decode", engine.F16, 1, 65536, 1),
		shape("large-chunk", engine.F16, 1, 8192, 512),
	}
}

func (k *kit) tableShapes() []bench.Shape {
	return slices.DeleteFunc(bench.Table(), func(s bench.Shape) bool { return k.small && s.Name != "decode-small" })
}

func (k *kit) vkattn(ctx context.Context, args ...string) (string, error) {
	output, err := k.execute(ctx, k.env, k.path("vkattn"), args...)
	return verbatim(string(output)), err
}

func (k *kit) check(ctx context.Context) (string, error) {
	if k.small {
		return k.vkattn(ctx, "check", "--path", k.results.Device.Paths[0])
	}
	return k.vkattn(ctx, "check")
}

// tune takes the large shapes' heads first and alone, so that they are saved if time runs out.
func (k *kit) tune(ctx context.Context) (string, error) {
	if k.small {
		return k.vkattn(ctx, "tune", "--q-heads", "2", "--kv-heads", "1", "--head-dim", "16", "--kv-len", "128")
	}
	large, err := k.vkattn(ctx, "tune", "--q-heads", "32", "--kv-heads", "8", "--head-dim", "128", "--kv-len", "16384")
	if err != nil {
		return large, err
	}
	small, err := k.vkattn(ctx, "tune", "--q-heads", "9", "--kv-heads", "3", "--head-dim", "64")
	return large + "\n" + small, err
}

func (k *kit) compare(ctx context.Context, name string, shapes []bench.Shape) (string, error) {
	stem, list := k.path(name), k.path(name+"-shapes.json")
	err := writeJSON(list, shapes)
	if err != nil {
		return "", err
	}
	_, runErr := k.execute(ctx, k.env, k.path("compare"),
		"--from", list, "--peer", k.path("ggml/ggml-attention"), "--cpu=false", "--half", "--rounds", "1", "--time", "400ms", "-o", stem)

	// It saves after every shape, so a run that was killed has results too.
	data, err := os.ReadFile(stem + ".json")
	if err != nil {
		return "", cmp.Or(runErr, err)
	}
	var saved struct {
		Shapes []timedShape `json:"shapes"`
	}
	jsonErr := json.Unmarshal(data, &saved)
	k.results.Shapes = append(k.results.Shapes, saved.Shapes...)
	table, err := os.ReadFile(stem + ".md")
	return string(table), cmp.Or(runErr, jsonErr, err)
}

func (k *kit) sdpa(ctx context.Context) (string, error) {
	const exitNotInstalled = 3
	list, on := k.path("sdpa-shapes.json"), "cuda"
	if k.results.Device.isCPU() {
		on = "cpu"
	}
	err := writeJSON(list, slices.Concat(k.largeShapes(), k.tableShapes()))
	if err != nil {
		return "", err
	}
	output, runErr := k.execute(ctx, nil, k.python, k.path("sdpa.py"), list, "--device", on)
	exit, exited := errors.AsType[*exec.ExitError](runErr)
	if errors.Is(runErr, exec.ErrNotFound) || exited && exit.ExitCode() == exitNotInstalled {
		return "", fmt.Errorf("%w: %w", errNotInstalled, runErr)
	}
	k.results.SDPA, err = decodeLines[sdpaTime](output)
	return k.results.sdpaTable(), cmp.Or(runErr, err)
}

// model goes on to bf16 even if the quantized model fails.
func (k *kit) model(ctx context.Context) (text string, err error) {
	path := k.path("weights.gguf")
	for _, weights := range []mix{mixQ4, mixBF16} {
		output, runErr := k.execute(ctx, k.env, k.path("kit"), "--time-model", path, "--weights", weights.name, fmt.Sprint("--small=", k.small))
		times, jsonErr := decodeLines[modelTime](output)
		k.results.Model = append(k.results.Model, times...)
		err = errors.Join(err, cmp.Or(runErr, jsonErr), os.RemoveAll(path))
	}
	return k.results.modelTable(), err
}
