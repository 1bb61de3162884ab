package replay

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/safetensors"
)

// The shape of the captured layer.
const (
	qHeads, kvHeads, headDim = 9, 3, 64
	capturedRows             = 216
)

// RowFloats is the size of one token's attention output.
const RowFloats = qHeads * headDim

// A script is a request to replay: rows of the capture, of which the first form its prompt.
type script struct {
	first, rows int // one of the captured texts
	prompt, end int // in tokens; past rows, the text starts again
}

// row returns the capture's row for a position.
func (s script) row(position int) int { return s.first + position%s.rows }

// scripts returns the requests that Add takes turns with. The first and the last share a prefix.
func scripts() []script {
	return []script{
		{first: 0, rows: 150, prompt: 63, end: 150},
		{first: 162, rows: 54, prompt: 21, end: 54},
		{first: 150, rows: 12, prompt: 4, end: 12},
		{first: 0, rows: 150, prompt: 44, end: 126},
	}
}

// longScript is the longest text, six times over.
func longScript() script { return script{first: 0, rows: 150, prompt: 876, end: 900} }

// capture is the file that tools/capture_attention.py writes.
type capture struct {
	qkv      [3]*engine.Tensor
	expected []float32
	ids      []int32
	texts    []string
}

func loadCapture(ctx context.Context, dev *engine.Device, path string) (_ *capture, err error) {
	file, err := safetensors.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()

	c := new(capture)
	metadata := file.Metadata()
	if json.Unmarshal([]byte(metadata["token_ids"]), &c.ids) != nil || len(c.ids) != capturedRows ||
		json.Unmarshal([]byte(metadata["token_texts"]), &c.texts) != nil || len(c.texts) != capturedRows {
		return nil, fmt.Errorf("%s does not list the %d tokens of tools/capture_attention.py", path, capturedRows)
	}
	for i, name := range []string{"q", "k", "v"} {
		width := [3]int{qHeads, kvHeads, kvHeads}[i] * headDim
		values, err := readRows(file, name, width)
		if err != nil {
			return nil, err
		}
		if c.qkv[i], err = dev.NewTensor(engine.F16, capturedRows, width); err != nil {
			return nil, err
		}
		if err := c.qkv[i].SetFloats(ctx, values); err != nil {
			return nil, err
		}
	}
	c.expected, err = readRows(file, "expected", RowFloats)
	return c, err
}

func readRows(file *safetensors.File, name string, width int) ([]float32, error) {
	tensor, err := file.Tensor(name)
	if err != nil {
		return nil, err
	}
	if tensor.Len() != capturedRows*width {
		return nil, fmt.Errorf("tensor %s is %v, not %d rows of %d", name, tensor, capturedRows, width)
	}
	return tensor.Floats()
}

// tokens returns the ids of a script's positions [from, to).
func (c *capture) tokens(s script, from, to int) []int32 {
	ids := make([]int32, 0, to-from)
	for position := from; position < to; position++ {
		ids = append(ids, c.ids[s.row(position)])
	}
	return ids
}

// text returns the text of a script's positions [from, to).
func (c *capture) text(s script, from, to int) string {
	var text []byte
	for position := from; position < to; position++ {
		if position > 0 && position%s.rows == 0 {
			text = append(text, ' ')
		}
		text = append(text, c.texts[s.row(position)]...)
	}
	return string(text)
}
