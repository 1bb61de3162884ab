package reference

import "math"

// RMSNorm returns x over its root mean square, times gains. Without gains it returns x as it is.
func RMSNorm(x, gains []float32, epsilon float64) []float64 {
	squares := 0.0
	for _, v := range x {
		squares += float64(v) * float64(v)
	}
	normal := make([]float64, len(x))
	for i, v := range x {
		normal[i] = float64(v)
		if gains != nil {
			normal[i] *= float64(gains[i]) / math.Sqrt(squares/float64(len(x))+epsilon)
		}
	}
	return normal
}

// A Linear is a model's linear layer, with what the kernels fuse around it.
type Linear struct {
	Weights       []float32 // row-major
	Gains, Biases []float32 // either may be nil
	Epsilon       float64
	Activation    func(float64) float64 // nil is none
	Gated         bool                  // rows alternate: a gate, then what it multiplies
	BehindGate    func(float64) float64 // changes what a gate multiplies; nil is none
	Residual      bool
}

// Apply returns the outputs for the token x, given what the output held before.
func (l *Linear) Apply(x, before []float32) []float64 {
	normal := RMSNorm(x, l.Gains, l.Epsilon)
	row := func(r int) (sum float64) {
		for i, v := range normal {
			sum += float64(l.Weights[r*len(x)+i]) * v
		}
		if l.Biases != nil {
			sum += float64(l.Biases[r])
		}
		return sum
	}
	activated := row
	if l.Activation != nil {
		activated = func(r int) float64 { return l.Activation(row(r)) }
	}
	behindGate := row
	if l.BehindGate != nil {
		behindGate = func(r int) float64 { return l.BehindGate(row(r)) }
	}
	out := make([]float64, len(before))
	for o := range out {
		if l.Gated {
			out[o] = activated(2*o) * behindGate(2*o+1)
		} else {
			out[o] = activated(o)
		}
		if l.Residual {
			out[o] += float64(before[o])
		}
	}
	return out
}

// ReLU is max(x, 0).
func ReLU(x float64) float64 { return max(x, 0) }

// SiLU is x times its logistic function.
func SiLU(x float64) float64 { return x / (1 + math.Exp(-x)) }

// ClampedSwiGLU returns gpt-oss's [Linear.Activation] and [Linear.BehindGate].
func ClampedSwiGLU(steepness, limit float64) (gate, behindGate func(float64) float64) {
	gate = func(x float64) float64 { return SiLU(steepness*min(x, limit)) / steepness }
	behindGate = func(x float64) float64 { return 1 + max(-limit, min(x, limit)) }
	return gate, behindGate
}

// GELUTanh is the approximation of GELU by a hyperbolic tangent.
func GELUTanh(x float64) float64 {
	return x / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x)))
}

// SoftCap bounds x smoothly by a limit.
func SoftCap(x, limit float64) float64 { return limit * math.Tanh(x/limit) }
