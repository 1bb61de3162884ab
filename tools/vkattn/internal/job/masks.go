package job

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/safetensors"
)

// The names of masks, each read as the library that uses it reads it.
const (
	plainMask        = "mask"
	sdpaMask         = "attn_mask"
	transformersMask = "attention_mask"
)

// hidingScore is the most that an additive mask may hold for a key that it hides. Models
// write anything from BERT's -10,000, which bf16 rounds to this, down to the type's least value.
const hidingScore = -9984

func (j *Job) readBias(file tensors) error {
	source := file.optional("bias", "attn_bias", "position_bias")
	if source == nil {
		return nil
	}
	if inputType(source.Type()) == 0 {
		return wrongInputType(source)
	}
	t, err := j.placeScores(source, inputType(source.Type()), broadcast(source.Shape()))
	if err != nil || j.q.count == 0 || j.longest == 0 {
		return err
	}
	j.scores = append(j.scores, t)
	t.data, err = source.Bytes()
	return err
}

func (j *Job) readMasks(file tensors) error {
	for _, name := range []string{plainMask, sdpaMask, transformersMask} {
		source := file.optional(name)
		if source == nil {
			continue
		}
		j.hasMask = true
		if name == plainMask && j.causal() {
			j.warnf("a causal run ignores mask; pass --causal=false to apply it, or name it %s to apply both", transformersMask)
			continue
		}
		err := j.readMask(source)
		if err != nil {
			return err
		}
	}
	return nil
}

func (j *Job) readMask(source *safetensors.Tensor) error {
	// transformers' mask of two dimensions marks tokens with 1 and padding with 0, in any type.
	marksTokens := source.Name() == transformersMask && len(source.Shape()) == 2
	dtype, data, err := j.maskEntries(source, marksTokens)
	if err != nil {
		return err
	}
	t, err := j.placeScores(source, dtype, j.maskShapes(source)...)
	if marksTokens && dtype == engine.U8 && j.wasUnpaddedBy(source.Shape(), data) {
		return nil
	}
	if err != nil || j.q.count == 0 || j.longest == 0 {
		return err
	}
	t.data = data
	if j.invertMasks && dtype == engine.U8 {
		t.data = flags(len(data), func(i int) bool { return data[i] == 0 })
	}
	// A mask that hides nothing would still cost a causal run an entry for every score.
	if dtype != engine.U8 || slices.Contains(t.data, 0) {
		j.scores = append(j.scores, t)
	}
	if j.causal() && !j.CausalGiven && !marksTokens && j.showsLaterKeys(t) {
		j.warnf("%s shows later keys, which a causal run hides; pass --causal=false to apply it alone, as SDPA does", source.Name())
	}
	return nil
}

// maskEntries reads a mask as U8, or in its own type if it is additive.
func (j *Job) maskEntries(source *safetensors.Tensor, marksTokens bool) (engine.DType, []byte, error) {
	dtype := inputType(source.Type())
	switch {
	case source.Type() == safetensors.Bool || source.Type() == safetensors.U8:
		data, err := source.Bytes()
		return engine.U8, data, err
	case source.Type().IsInt():
		values, err := source.Ints()
		i := slices.IndexFunc(values, func(x int64) bool { return x != 0 && x != 1 })
		if i >= 0 {
			err = fmt.Errorf("%s is %v and holds %d, want 1 to show a key and 0 to hide it; if it is to be added, convert it with .float()", source.Name(), source, values[i])
		}
		return engine.U8, flags(len(values), func(i int) bool { return values[i] == 1 }), err
	case dtype == 0:
		return 0, nil, wrongInputType(source)
	}
	data, err := source.Bytes()
	if err != nil {
		return 0, nil, err
	}
	zeros, ones := 0, 0
	for i := range source.Len() {
		switch x := element(dtype, data, i); {
		case x == 0:
			zeros++
		case x == 1:
			ones++
		case x <= hidingScore:
			hide(dtype, data, i)
		}
	}
	onlyFlags := ones > 0 && zeros+ones == source.Len()
	if onlyFlags && marksTokens {
		return engine.U8, flags(source.Len(), func(i int) bool { return element(dtype, data, i) == 1 }), nil
	}
	if onlyFlags && zeros > 0 {
		j.warnf("%s is %v, so it is added to the scores, as in SDPA, but it holds only 0 and 1; if 0 hides a key, save it as BOOL", source.Name(), source)
	}
	return dtype, data, nil
}

// flags returns n bytes, each 1 where set says so.
func flags(n int, set func(i int) bool) []byte {
	data := make([]byte, n)
	for i := range data {
		if set(i) {
			data[i] = 1
		}
	}
	return data
}

// hide makes an element minus infinity. It writes the bits, since conversions saturate.
func hide(t engine.DType, data []byte, i int) {
	switch t {
	case engine.F16:
		binary.LittleEndian.PutUint16(data[2*i:], 0xFC00)
	case engine.BF16:
		binary.LittleEndian.PutUint16(data[2*i:], 0xFF80)
	default:
		binary.LittleEndian.PutUint32(data[4*i:], 0xFF800000)
	}
}

// wasUnpaddedBy reports whether packed tokens are those that a [batch, keys] mask marks. Its
// columns then count places in the padded batch, and it has nothing left to hide.
func (j *Job) wasUnpaddedBy(shape []int, marks []byte) bool {
	if j.q.batched || shape[0] != j.Sequences() {
		return false
	}
	for i := range j.Sequences() {
		_, keys := j.lengths(i)
		for _, mark := range marks[i*shape[1]:][:shape[1]] {
			keys -= int(min(mark, 1))
		}
		if keys != 0 {
			return false
		}
	}
	return true
}

func (j *Job) showsLaterKeys(t *scoreTensor) bool {
	terms := []*scoreTensor{t}
	for r := range j.rows() {
		_, end := j.reach(r)
		_, keys := j.lengths(r.Sequence)
		for key := max(end, 0); key < keys && r.Head < t.heads; key++ {
			if !math.IsInf(float64(j.added(terms, r, key)), -1) {
				return true
			}
		}
	}
	return false
}

// broadcast fills a shape up to [batch, heads, queries, keys] as PyTorch does, from the left.
func broadcast(shape []int) []int {
	return append(slices.Repeat([]int{1}, max(4-len(shape), 0)), shape...)
}

// maskShapes lists what a mask's shape may mean as [batch, heads, queries, keys], the likeliest first.
func (j *Job) maskShapes(source *safetensors.Tensor) [][]int {
	shape := source.Shape()
	var batchFirst []int
	switch len(shape) {
	case 2:
		batchFirst = []int{shape[0], 1, 1, shape[1]}
	case 3:
		batchFirst = []int{shape[0], 1, shape[1], shape[2]}
	default:
		return [][]int{broadcast(shape)}
	}
	if source.Name() == transformersMask {
		return [][]int{batchFirst, broadcast(shape)}
	}
	_, asBroadcast := j.strides(broadcast(shape))
	_, asBatch := j.strides(batchFirst)
	same := shape[0] <= 1 || len(shape) == 2 && j.q.count == j.Sequences()
	if asBroadcast && asBatch && !same {
		j.warnf("%s is %v, and is read as SDPA reads it; if its first axis is the batch, name it %s", source.Name(), source, transformersMask)
	}
	return [][]int{broadcast(shape), batchFirst}
}

// placeScores describes a tensor, without its data, by the first of its possible shapes that fits.
func (j *Job) placeScores(source *safetensors.Tensor, dtype engine.DType, shapes ...[]int) (*scoreTensor, error) {
	for _, shape := range shapes {
		t, fits := j.strides(shape)
		// transformers cuts its own four-dimensional mask down to the keys.
		cut := source.Name() == transformersMask && len(source.Shape()) == 4 && shape[3] > j.longest
		if fits && (shape[3] == j.longest || cut) {
			t.dtype, t.rowBytes = dtype, shape[3]*dtype.Size()
			return &t, nil
		}
	}
	want := fmt.Sprintf("%v (q_heads, tokens_q, longest_k)", []int{j.q.heads, j.q.count, j.longest})
	if j.q.batched {
		want = fmt.Sprintf("%v (batch, heads, queries, keys)", []int{j.q.batch, j.q.heads, j.q.length, j.longest})
	}
	if len(shapes) > 1 {
		want = fmt.Sprintf("%v (batch, keys) or %s", []int{j.Sequences(), j.longest}, want)
	}
	return nil, fmt.Errorf("%s is %v, want shape %s; any axis but the last may be 1", source.Name(), source, want)
}

// strides lays [1, heads, tokens, keys] or [batch, heads, queries, keys] over the job's rows, if it
// fits them. As in PyTorch, an axis of size 1 is repeated.
func (j *Job) strides(shape []int) (t scoreTensor, fits bool) {
	if len(shape) != 4 {
		return t, false
	}
	matches := func(want ...int) bool {
		return slices.EqualFunc(shape[:3], want, func(size, want int) bool { return size == want || size == 1 })
	}
	stride := func(axis, rows int) int {
		if shape[axis] == 1 {
			return 0
		}
		return rows
	}
	t = scoreTensor{heads: shape[1], head: stride(1, shape[2])}
	if matches(1, j.q.heads, j.q.count) {
		t.token = stride(2, 1)
		return t, true
	}
	t.sequence, t.query = stride(0, shape[1]*shape[2]), stride(2, 1)
	if j.q.batched {
		return t, matches(j.q.batch, j.q.heads, j.q.length)
	}
	return t, matches(j.Sequences(), j.q.heads, 1)
}
