package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/harness/trial"
	"github.com/vkattn/vkattn/paged"
	"github.com/vkattn/vkattn/scaling"
)

type checkCase struct {
	name string
	trial.Case
}

// checkCases pack many options into few cases, because each compiles its own
// kernels on every path.
func checkCases() []checkCase {
	decode := []paged.Entry{{Seen: 700, New: 1, Queries: 1}, {New: 1, Queries: 1}, {Seen: 64, New: 1, Queries: 1}, {Queries: 1}}
	mixed := append([]paged.Entry{{New: 83, Queries: 83}, {Seen: 150, New: 40, Queries: 40}, {New: 5}}, decode...)
	plain := attention.Config{QHeads: 8, KVHeads: 2, HeadDim: 64}
	return []checkCase{
		{"f16 prefill and decode", trial.Case{Config: plain, Sequences: mixed, Input: engine.F16, LSE: true}},
		{"f16 with 7 splits", trial.Case{Config: plain, Sequences: mixed, Input: engine.F16, LSE: true, Splits: 7}},
		{"f16 decode over a shared prefix", trial.Case{
			Config: plain, Input: engine.F16, LSE: true,
			SharedPrefix: 1024, Sequences: slices.Repeat([]paged.Entry{{Seen: 1040, New: 1, Queries: 1}}, 16),
		}},
		{"e4m3 with RoPE, window, softcap, ALiBi and sinks", trial.Case{
			Config: attention.Config{
				QHeads: 3, KVHeads: 1, HeadDim: 128, Position: attention.RotateHalf, Window: 100, Softcap: 5, Slopes: []float32{0.5, 0.1, 0.01},
			},
			Sequences: mixed, Type: engine.E4M3, BlockSize: 16, Sinks: true, LSE: true,
		}},
		{"bf16 with mask, bias and odd sizes", trial.Case{
			Config:    attention.Config{QHeads: 2, HeadDim: 21, ValueDim: 13, Masking: attention.NoMasking},
			Sequences: mixed, Type: engine.BF16, Input: engine.BF16, Output: engine.BF16, Layout: paged.HDN, BlockSize: 5,
			Mask: trial.ByRow, Bias: trial.ByRow,
		}},
		{"e5m2 decode with static scales", trial.Case{
			Config: plain, Sequences: decode, Type: engine.E5M2, KeyScale: 0.25, ValueScale: 0.5, Layout: paged.NHD,
		}},
		{"f32 decode, deterministic", trial.Case{
			Config: attention.Config{QHeads: 2, HeadDim: 256, Deterministic: true}, Sequences: decode, Type: engine.F32,
		}},
		{"int8 keys less a centre, int4 values", trial.Case{
			Config: plain, Sequences: mixed, Type: engine.KeysAndValues(engine.Int8, engine.Int4), Centred: true, LSE: true,
		}},
	}
}

// run compares every row with the reference.
func (c checkCase) run(ctx context.Context, dev *engine.Device, path attention.Path, warn func(error)) (worst, tolerance float64, err error) {
	c.Options = path.Options
	t, err := trial.New(ctx, dev, c.Case)
	if err != nil {
		return 0, 0, err
	}
	before := t.Attention.Path()
	err = t.Run(ctx)
	// The default path gives way to another if it fails its self-check, which must not pass for a success.
	warning := t.Attention.Warning()
	if warn(warning); warning != nil && !reflect.DeepEqual(t.Attention.Path(), before) {
		err = warning
	} else if err == nil {
		worst, err = t.MaxError(ctx, math.MaxInt)
	}
	return worst, t.Tolerance(), errors.Join(err, t.Close())
}

// checkCasts scales values to a type and back, and wants the host's bits. The
// device's memory is freed with the device.
func checkCasts(ctx context.Context, dev *engine.Device, t engine.DType) error {
	// The length fills no word, and the magnitudes reach every type's denormals.
	values, random := make([]float32, 4099), rand.New(rand.NewPCG(1, 1))
	for i := range values {
		values[i] = float32(math.Ldexp(random.NormFloat64(), -random.IntN(40)))
	}
	meta, err := scaling.New(t)
	if err != nil {
		return err
	}
	onDevice, err := meta.Clone(ctx)
	if err != nil {
		return err
	}
	wantCodes, wantValues := make([]byte, len(values)*t.Size()), make([]float32, len(values))
	wide, wideErr := dev.NewTensor(engine.F32, len(values))
	narrow, narrowErr := dev.NewTensor(t, len(values))
	if err := cmp.Or(wideErr, narrowErr, meta.Encode(ctx, wantCodes, values), meta.Decode(wantValues, wantCodes)); err != nil {
		return err
	}
	if err := cmp.Or(onDevice.MoveTo(ctx, dev), wide.SetFloats(ctx, values)); err != nil {
		return err
	}

	rec, codes := dev.Record(), make([]byte, len(wantCodes))
	onDevice.RecordEncode(ctx, rec, narrow, wide)
	onDevice.RecordDecode(rec, wide, narrow)
	rec.Download(codes, narrow.Range())
	if err := cmp.Or(rec.Submit(ctx), rec.Close()); err != nil {
		return err
	}
	switch decoded, err := wide.Floats(ctx); {
	case err != nil:
		return err
	case !bytes.Equal(codes, wantCodes):
		return fmt.Errorf("%w: the device encodes other bits than the host", trial.ErrWrong)
	case !slices.Equal(decoded, wantValues):
		return fmt.Errorf("%w: the device decodes other values than the host", trial.ErrWrong)
	}
	return nil
}
