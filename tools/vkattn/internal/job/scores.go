package job

import (
	"encoding/binary"
	"math"

	"github.com/vkattn/vkattn/engine"
)

// A scoreTensor is a mask or a bias: a row of keys for each query and head.
// One of type U8 shows a key where it is not 0. Any other is added to the scores.
type scoreTensor struct {
	dtype           engine.DType
	heads, rowBytes int
	data            []byte
	// The strides of the axes, in rows; 0 broadcasts. A tensor goes either by
	// packed token, or by sequence and query.
	sequence, head, query, token int
}

// scoreRow returns the entries of one query and head.
func (j *Job) scoreRow(t *scoreTensor, r Row) []byte {
	row := r.Sequence*t.sequence + r.Head*t.head + r.Query*t.query + j.token(r)*t.token
	return t.data[row*t.rowBytes:][:j.longest*t.dtype.Size()]
}

// added returns the sum of what some tensors add to a score: minus infinity for a hidden key.
func (j *Job) added(terms []*scoreTensor, r Row, key int) (sum float32) {
	for _, t := range terms {
		row := j.scoreRow(t, r)
		if t.dtype != engine.U8 {
			sum += element(t.dtype, row, key)
		} else if row[key] == 0 {
			return float32(math.Inf(-1))
		}
	}
	return sum
}

// hides reports whether a mask or the bias hides a key.
func (j *Job) hides(r Row, key int) bool { return math.IsInf(float64(j.added(j.scores, r, key)), -1) }

// A scoreArg is the mask or the bias that the kernels take. It is absent if it has no terms.
type scoreArg struct {
	dtype engine.DType
	heads int
	terms []*scoreTensor
}

// scoreArgs shares out the file's tensors. The kernels take one mask, for all heads of a run
// that is not causal. Whatever else there is becomes their bias.
func (j *Job) scoreArgs() (mask, bias scoreArg) {
	for _, t := range j.scores {
		if t.dtype == engine.U8 && t.heads == 1 && !j.causal() && mask.terms == nil {
			mask = scoreArg{engine.U8, 1, []*scoreTensor{t}}
		} else {
			bias = scoreArg{engine.F32, max(bias.heads, t.heads), append(bias.terms, t)}
		}
	}
	if len(bias.terms) == 1 && bias.terms[0].dtype != engine.U8 {
		bias.dtype = bias.terms[0].dtype
	}
	return mask, bias
}

// queryBytes returns what one query's part of an argument takes on the device.
func (j *Job) queryBytes(a scoreArg) int {
	if a.terms == nil {
		return 0
	}
	return a.heads * j.longest * a.dtype.Size()
}

// appendScores appends one row of an argument.
func (j *Job) appendScores(data []byte, a scoreArg, r Row) []byte {
	if len(a.terms) == 1 && a.terms[0].dtype == a.dtype {
		return append(data, j.scoreRow(a.terms[0], r)...)
	}
	for key := range j.longest {
		data = binary.LittleEndian.AppendUint32(data, math.Float32bits(j.added(a.terms, r, key)))
	}
	return data
}
