// Package job is the work of `vkattn run`: it reads attention's inputs from a
// safetensors file, feeds them through a paged cache by the public API, and
// compares the result with the file's own.
package job

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/vkattn/vkattn/attention"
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
	// CausalGiven means that the user chose Attention.Masking, and needs no warning about it.
	CausalGiven bool
	Order       Order // zero means BHSD

	Impl    string
	Options attention.Options
	Splits  int
	Chunk   int // the most queries of one sequence in a step; causal runs only

	invertMasks bool // true hides a key; it only serves to explain a failure
}

// A Job is a file's tensors in host memory. One goroutine may use it at a time.
type Job struct {
	Settings // with the sizes and the cache type filled in
	// Warnings name what the file holds and the run will not use.
	Warnings []string

	path  string
	given Settings // as Load got them

	q, k, v     tokens
	queryStarts []int // of each sequence, then the total
	keyStarts   []int
	longest     int // the most keys of a sequence

	scores          []*scoreTensor // the masks and the bias
	hasMask         bool           // even one that the run ignores
	sinks, invFreqs []float32
	expected        expectation
}

// Load reads and checks a file. Errors name the path.
func Load(path string, s Settings) (*Job, error) {
	j, err := load(path, s)
	if err == nil {
		return j, nil
	}
	if j == nil {
		return nil, err
	}
	var advice string
	s.Order, advice = j.otherOrder()
	if s.Order == "" {
		return nil, err
	}
	_, otherErr := load(path, s)
	if otherErr != nil {
		return nil, err
	}
	return nil, fmt.Errorf("%w.\nThe shapes fit if %s", err, advice)
}

// load returns what it has read, even with an error.
func load(path string, s Settings) (*Job, error) {
	file, err := safetensors.Open(path)
	if err != nil {
		return nil, err
	}
	j := &Job{Settings: s, path: path, given: s}
	err = errors.Join(j.read(file), file.Close())
	if err != nil {
		return j, fmt.Errorf("%s: %w", path, err)
	}
	return j, nil
}

// A Row is one query of a sequence, under one head.
type Row struct{ Sequence, Query, Head int }

func (j *Job) rows() iter.Seq[Row] {
	return func(yield func(Row) bool) {
		for sequence := range j.Sequences() {
			queries, _ := j.lengths(sequence)
			for n := range queries * j.q.heads {
				if !yield(Row{sequence, n / j.q.heads, n % j.q.heads}) {
					return
				}
			}
		}
	}
}

// token returns the place of a row's query among those of all sequences.
func (j *Job) token(r Row) int { return j.queryStarts[r.Sequence] + r.Query }

func (j *Job) kvHead(r Row) int { return r.Head / (j.q.heads / j.k.heads) }

// reach returns the keys that causality and the window leave to a row. end may be below begin.
func (j *Job) reach(r Row) (begin, end int) {
	queries, end := j.lengths(r.Sequence)
	position := end - queries + r.Query
	if j.causal() {
		end = position + 1
	}
	if window := j.Attention.Window; window > 0 {
		begin, end = max(position-window+1, 0), min(position+window, end)
	}
	return begin, end
}

// stacked reports whether the file has FlashAttention's kv or qkv, whose order is always BSHD.
func (j *Job) stacked() bool { return max(j.q.parts, j.k.parts, j.v.parts) > 1 }

// hasOrder reports whether Settings.Order applies to the file.
func (j *Job) hasOrder() bool { return j.q.batched && !j.stacked() }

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

func (j *Job) read(source *safetensors.File) error {
	file := tensors{source, map[string]bool{}}
	for _, part := range []func(tensors) error{
		j.readTokens, j.readSequences, j.readMasks, j.readBias, j.readHeadTensors, j.readFreqs, j.readExpected,
	} {
		if err := part(file); err != nil {
			return err
		}
	}
	switch {
	case j.Order != "" && !j.hasOrder() && (!j.q.batched || j.Order != BSHD):
		j.warnf("--order is ignored, because %s is %v, which has one order only", j.k.source.Name(), j.k.source)
	case j.Order == "" && j.hasOrder() && j.k.heads > j.k.length && j.k.length > 0 && !j.HasExpected():
		j.warnf("k is %v, read as %d heads of %d keys; give --order bhsd if so, or --order bshd for FlashAttention's order", j.k.source, j.k.heads, j.k.length)
	}
	unused := file.unused()
	if len(unused) > 0 {
		j.warnf("tensors are ignored: %s; the known ones are q, k, v, qkv, kv, cu_seqlens, cu_seqlens_q, cu_seqlens_k, "+
			"mask, attn_mask, attention_mask, bias, alibi_slopes, sinks, inv_freqs, expected", some(unused))
	}
	return nil
}

func (j *Job) readTokens(file tensors) error {
	find := func(order Order) error {
		var errs [3]error
		j.q, errs[0] = findTokens(file, order, "q", "query", "query_states")
		j.k, errs[1] = findTokens(file, order, "k", "key", "key_states")
		j.v, errs[2] = findTokens(file, order, "v", "value", "value_states")
		return cmp.Or(errs[:]...)
	}
	err := find(j.Order)
	if j.stacked() {
		err = find(BSHD)
	}
	if err != nil {
		return err
	}
	q, k, v := &j.q, &j.k, &j.v
	problem := ""
	switch {
	case q.batched != k.batched || k.batched != v.batched:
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

func (j *Job) readSequences(file tensors) error {
	queryTotals := file.optional("cu_seqlens_q", "cu_seq_lens_q", "cu_seqlens")
	keyTotals := file.optional("cu_seqlens_k", "cu_seq_lens_k", "cu_seqlens")
	if j.q.count == j.k.count {
		queryTotals, keyTotals = cmp.Or(queryTotals, keyTotals), cmp.Or(keyTotals, queryTotals)
	}
	var errs [2]error
	j.queryStarts, errs[0] = j.q.starts(queryTotals)
	j.keyStarts, errs[1] = j.k.starts(keyTotals)
	if err := cmp.Or(errs[:]...); err != nil {
		return err
	}
	if j.q.batched {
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

func (j *Job) readHeadTensors(file tensors) error {
	var errs [2]error
	j.Attention.Slopes, errs[0] = j.perHead(file.optional("alibi_slopes"))
	j.sinks, errs[1] = j.perHead(file.optional("sinks"))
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

func (j *Job) readFreqs(file tensors) (err error) {
	t, rope := file.optional("inv_freqs", "inv_freq"), &j.Attention.RoPE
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
