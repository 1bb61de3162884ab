package reference

import (
	"math"
	"slices"
)

// A DeltaNet is a gated delta net, which takes the tokens of one sequence one by one.
type DeltaNet struct {
	KeyHeads, ValueHeads, KeyDim, ValueDim int
	Tiled                                  bool      // value head h has key head h % KeyHeads
	Filters                                []float32 // [channels, taps], the newest input's last; nil is no convolution
	Rates, Biases                          []float32 // for each value head
	Gains                                  []float32 // nil is no norm and no gate
	Epsilon                                float64
}

// Token returns the output for a token, and updates the state: [ValueHeads, ValueDim, KeyDim]
// and then [taps-1, channels].
func (n *DeltaNet) Token(state []float64, qkv, gates, betas, decays []float32) []float64 {
	matrixSize, mixed := n.ValueDim*n.KeyDim, make([]float64, len(qkv))
	for i, x := range qkv {
		mixed[i] = float64(x)
	}
	if n.Filters != nil {
		mixed = Convolve(state[n.ValueHeads*matrixSize:], mixed, n.Filters)
	}
	queries, keys, values := mixed, mixed[n.KeyHeads*n.KeyDim:], mixed[2*n.KeyHeads*n.KeyDim:]

	var out []float64
	for h := range n.ValueHeads {
		keyHead := h * n.KeyHeads / n.ValueHeads
		if n.Tiled {
			keyHead = h % n.KeyHeads
		}
		softplus := math.Log1p(math.Exp(float64(decays[h]) + float64(n.Biases[h])))
		decay, beta := math.Exp(-float64(n.Rates[h])*softplus), Logistic(float64(betas[h]))
		head := DeltaRule(state[h*matrixSize:][:matrixSize],
			queries[keyHead*n.KeyDim:][:n.KeyDim], keys[keyHead*n.KeyDim:][:n.KeyDim], values[h*n.ValueDim:][:n.ValueDim], decay, beta)
		if n.Gains != nil {
			head = GatedNorm(head, gates[h*n.ValueDim:], n.Gains, n.Epsilon)
		}
		out = append(out, head...)
	}
	return out
}

// Convolve returns the SiLU of each channel's filter over the past inputs and x, and moves x into the past.
func Convolve(past, x []float64, filters []float32) []float64 {
	window, taps := slices.Concat(past, x), len(filters)/len(x)
	out := make([]float64, len(x))
	for channel := range out {
		for tap := range taps {
			out[channel] += float64(filters[channel*taps+tap]) * window[tap*len(x)+channel]
		}
		out[channel] = SiLU(out[channel])
	}
	copy(past, window[len(x):])
	return out
}

// DeltaRule decays a matrix of len(v) rows, moves what it recalls for the unit key towards v
// by the share beta, and returns what it then recalls for the unit query, over the root of its size.
func DeltaRule(matrix, q, k, v []float64, decay, beta float64) []float64 {
	dot := func(a, b []float64) (sum float64) {
		for i := range a {
			sum += a[i] * b[i]
		}
		return sum
	}
	queryLength, keyLength := math.Sqrt(dot(q, q)+1e-6), math.Sqrt(dot(k, k)+1e-6)
	out := make([]float64, len(v))
	for r := range v {
		row := matrix[r*len(k):][:len(k)]
		for i := range row {
			row[i] *= decay
		}
		correction := beta * (v[r] - dot(row, k)/keyLength)
		for i := range row {
			row[i] += correction * k[i] / keyLength
		}
		out[r] = dot(row, q) / queryLength / math.Sqrt(float64(len(q)))
	}
	return out
}

// GatedNorm returns x over its root mean square, times gains and the SiLU of gates.
func GatedNorm(x []float64, gates, gains []float32, epsilon float64) []float64 {
	meanSquare := 0.0
	for _, v := range x {
		meanSquare += v * v / float64(len(x))
	}
	out := make([]float64, len(x))
	for i, v := range x {
		out[i] = v / math.Sqrt(meanSquare+epsilon) * float64(gains[i]) * SiLU(float64(gates[i]))
	}
	return out
}

// Logistic is 1 / (1 + exp(-x)).
func Logistic(x float64) float64 { return 1 / (1 + math.Exp(-x)) }
