// Package job is the work of `vkattn run`: it reads attention's inputs from a
// safetensors file, feeds them through a paged cache by the public API, and
// compares the result with the file's own.
package job

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/safetensors"
	"github.com/vkattn/vkattn/paged"
)

// Settings are the choices that a file does not make. Zero leaves one to the library.
type Settings struct {
	// Attention and Cache lack the sizes, which come from the file. A zero Cache.Type means k's.
	Attention attention.Config
	Cache     paged.Config
	// ZeroScale asks for a scale of 0, which a Config cannot.
	ZeroScale bool

	Impl    string
	Options attention.Options
	Splits  int
	Chunk   int // the most queries of one sequence in a step; causal runs only
}

// A Job is a file's tensors in host memory. One goroutine may use it at a time.
type Job struct {
	Settings // with the sizes and the cache type filled in
	// Warnings name what the file holds and the run will not use.
	Warnings []string

	q, k, v     tokens
	queryStarts []int // of each sequence, then the total
	keyStarts   []int
	longest     int // the most keys of a sequence

	mask, bias      *scoreTensor
	sinks, invFreqs []float32
	expected        []float32 // in the file's order of axes
	expectedType    engine.DType
}

// Load reads and checks a file. Errors name the path.
func Load(path string, s Settings) (*Job, error) {
	file, err := safetensors.Open(path)
	if err != nil {
		return nil, err
	}
	j := &Job{Settings: s}
	if err := errors.Join(j.read(file), file.Close()); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return j, nil
}

// Sequences returns the size of the batch.
func (j *Job) Sequences() int { return len(j.queryStarts) - 1 }

// Queries returns the number of query tokens.
func (j *Job) Queries() int { return j.q.count }

// Keys returns the number of key tokens.
func (j *Job) Keys() int { return j.k.count }

func (j *Job) lengths(sequence int) (queries, keys int) {
	return j.queryStarts[sequence+1] - j.queryStarts[sequence], j.keyStarts[sequence+1] - j.keyStarts[sequence]
}

func (j *Job) causal() bool { return j.Attention.Masking == attention.Causal }

func (j *Job) rotates() bool { return j.Attention.Position != attention.NoPosition }

func (j *Job) warnf(format string, args ...any) {
	j.Warnings = append(j.Warnings, fmt.Sprintf(format, args...))
}

// optional returns nil for a tensor that the file lacks.
func optional(file *safetensors.File, name string) *safetensors.Tensor {
	t, _ := file.Tensor(name)
	return t
}

// some lists names, or the first few of a checkpoint's hundreds.
func some(names []string) string {
	const most = 8
	if len(names) > most {
		return fmt.Sprintf("%q and %d more", names[:most], len(names)-most)
	}
	return fmt.Sprintf("%q", names)
}

func (j *Job) read(file *safetensors.File) error {
	for _, part := range []func(*safetensors.File) error{
		j.readTokens, j.readSequences, j.readMask, j.readBias, j.readHeadTensors, j.readFreqs, j.readExpected,
	} {
		if err := part(file); err != nil {
			return err
		}
	}
	known := []string{"q", "k", "v", "cu_seqlens_q", "cu_seqlens_k", "mask", "bias", "alibi_slopes", "sinks", "inv_freqs", "expected"}
	unknown := slices.DeleteFunc(file.Names(), func(name string) bool {
		return slices.Contains(known, name) || name == "query" || name == "key" || name == "value"
	})
	if len(unknown) > 0 {
		j.warnf("unknown tensors are ignored: %s; the known ones are %s", some(unknown), strings.Join(known, ", "))
	}
	return nil
}

func (j *Job) readTokens(file *safetensors.File) error {
	var errs [3]error
	j.q, errs[0] = findTokens(file, "q", "query")
	j.k, errs[1] = findTokens(file, "k", "key")
	j.v, errs[2] = findTokens(file, "v", "value")
	if err := cmp.Or(errs[:]...); err != nil {
		return err
	}
	q, k, v := &j.q, &j.k, &j.v
	problem := ""
	switch {
	case q.headsFirst != k.headsFirst || k.headsFirst != v.headsFirst:
		problem = "all three must have the same number of dimensions"
	case q.batch != k.batch || k.batch != v.batch:
		problem = "their batch sizes differ"
	case k.count != v.count || k.heads != v.heads:
		problem = "keys and values must have the same tokens and heads"
	case q.dim != k.dim:
		problem = "queries and keys must have the same head size"
	case q.heads%k.heads != 0:
		problem = fmt.Sprintf("%d query heads are not a multiple of %d KV heads", q.heads, k.heads)
	}
	if problem != "" {
		return fmt.Errorf("q is %v, k is %v and v is %v, read as %s: %s", q.source, k.source, v.source, q.axes(), problem)
	}

	a, c := &j.Attention, &j.Cache
	a.QHeads, a.KVHeads, a.HeadDim, a.ValueDim = q.heads, k.heads, k.dim, v.dim
	c.Layers, c.KVHeads, c.HeadDim, c.ValueDim, c.Type = 1, k.heads, k.dim, v.dim, cmp.Or(c.Type, k.dtype)
	if err := attention.Supports(j.Impl, attention.Config{QHeads: q.heads, KVHeads: k.heads, HeadDim: k.dim, ValueDim: v.dim}); err != nil {
		return fmt.Errorf("q is %v and v is %v, read as %s: %w", q.source, v.source, q.axes(), err)
	}
	if err := cmp.Or(q.load(), k.load(), v.load()); err != nil {
		return err
	}
	if j.ZeroScale {
		clear(q.data)
	}
	return nil
}

func (j *Job) readSequences(file *safetensors.File) error {
	var errs [2]error
	j.queryStarts, errs[0] = j.q.starts(optional(file, "cu_seqlens_q"))
	j.keyStarts, errs[1] = j.k.starts(optional(file, "cu_seqlens_k"))
	if err := cmp.Or(errs[:]...); err != nil {
		return err
	}
	if j.q.headsFirst {
		// An empty batch may claim any size, which no data bounds.
		for i := 1; i <= j.q.batch && j.q.count+j.k.count > 0; i++ {
			j.queryStarts, j.keyStarts = append(j.queryStarts, i*j.q.length), append(j.keyStarts, i*j.k.length)
		}
		j.longest = j.k.length
	}
	if len(j.queryStarts) != len(j.keyStarts) {
		return fmt.Errorf("cu_seqlens_q gives %d sequences and cu_seqlens_k gives %d (an absent one gives 1); save both, with the same size",
			len(j.queryStarts)-1, len(j.keyStarts)-1)
	}
	blind := 0
	for i := range j.Sequences() {
		queries, keys := j.lengths(i)
		if j.longest = max(j.longest, keys); keys > 0 {
			blind += max(queries-keys, 0)
		}
	}
	if blind > 0 && j.causal() {
		j.warnf("queries outnumber keys, so in a causal run %d of them see no key; for cross-attention pass --causal=false", blind)
	}
	return nil
}

func (j *Job) readHeadTensors(file *safetensors.File) error {
	var errs [2]error
	j.Attention.Slopes, errs[0] = j.perHead(optional(file, "alibi_slopes"))
	j.sinks, errs[1] = j.perHead(optional(file, "sinks"))
	return cmp.Or(errs[:]...)
}

func (j *Job) perHead(t *safetensors.Tensor) ([]float32, error) {
	if t == nil {
		return nil, nil
	}
	if !slices.Equal(t.Shape(), []int{j.q.heads}) {
		return nil, fmt.Errorf("%s is %v, want shape [%d] (q_heads)", t.Name(), t, j.q.heads)
	}
	return t.Floats()
}

func (j *Job) readFreqs(file *safetensors.File) (err error) {
	t, rope := optional(file, "inv_freqs"), &j.Attention.RoPE
	switch {
	case t == nil:
		return nil
	case !j.rotates():
		j.warnf("inv_freqs is ignored without --rope")
		return nil
	case len(t.Shape()) != 1 || t.Len() == 0 || t.Len() > j.q.dim/2:
		return fmt.Errorf("inv_freqs is %v, want one dimension of 1 to %d (half the rotary size)", t, j.q.dim/2)
	case rope.Dim != 0 && rope.Dim != 2*t.Len():
		return fmt.Errorf("inv_freqs is %v, which makes the rotary size %d, but --rope-dim is %d", t, 2*t.Len(), rope.Dim)
	case rope.Theta != 0:
		j.warnf("--rope-theta is ignored, because the file has inv_freqs")
	}
	rope.Dim = 2 * t.Len()
	j.invFreqs, err = t.Floats()
	return err
}

func (j *Job) readExpected(file *safetensors.File) (err error) {
	t := optional(file, "expected")
	if t == nil {
		return nil
	}
	if want := append(j.q.rowShape(), j.v.dim); !slices.Equal(t.Shape(), want) {
		return fmt.Errorf("expected is %v, want the shape of the output, %v", t, want)
	}
	j.expectedType = cmp.Or(inputType(t.Type()), engine.F32)
	j.expected, err = t.Floats()
	return err
}
