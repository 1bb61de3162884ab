package job

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/vkattn/vkattn/attention"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/safetensors"
	"github.com/vkattn/vkattn/paged"
)

// stepBytes bounds each tensor of a step. Every device binds twice as much.
const stepBytes = 64 << 20

// A Result is a job's output, in the file's order of axes, and what it cost.
type Result struct {
	Out, LSE []float32

	Cache         paged.Config
	BytesPerToken int64
	Steps         int
	// First is the time of all steps with planning and compilation, and Steady
	// without. Neither counts copies to and from the device.
	First, Steady time.Duration
	// Warning is what cost the run speed but not its correctness, if anything.
	Warning error

	tolerance float64 // of the kernel path
}

// Save writes a result of this job as a safetensors file, whole or not at all.
func (j *Job) Save(path string, r *Result) error {
	return safetensors.Save(path, nil,
		safetensors.Floats("out", r.Out, append(j.q.rowShape(), j.v.dim)...),
		safetensors.Floats("lse", r.LSE, j.q.rowShape()...))
}

// Run stores the job's keys and values in a new cache, and has its queries attend.
func (j *Job) Run(ctx context.Context, dev *engine.Device) (*Result, error) {
	return j.run(ctx, dev, stepBytes)
}

func (j *Job) run(ctx context.Context, dev *engine.Device, stepBytes int) (_ *Result, err error) {
	p, err := j.pace(stepBytes, int(dev.Info().Limits.BindingBytes))
	if err != nil {
		return nil, err
	}
	f := &feeder{job: j, dev: dev, rec: dev.Record()}
	f.mask, f.bias = j.scoreArgs()
	defer func() { err = errors.Join(err, f.close()) }()
	if err := f.open(ctx); err != nil {
		return nil, err
	}
	for s := range p.steps() {
		if err := f.feed(ctx, s); err != nil {
			return nil, err
		}
	}
	f.result.tolerance, f.result.Warning = f.attn.Tolerance(j.q.dtype, j.Cache.Type), f.attn.Warning()
	return &f.result, nil
}

// A feeder runs steps. While they have the same token counts, as in decoding,
// they share one batch, plan, recording and set of tensors.
type feeder struct {
	job    *Job
	dev    *engine.Device
	result Result

	mask, bias scoreArg

	attn      *attention.Attention
	cache     *paged.Cache
	sequences []*paged.Sequence
	batch     *paged.Batch
	plan      attention.Plan
	rec       *engine.Recording
	args      attention.Args

	recorded []span           // the step that rec was made for
	tensors  []*engine.Tensor // those of args that are sized for it
	staging  []byte
}

func (f *feeder) open(ctx context.Context) (err error) {
	j, start := f.job, time.Now()
	if f.attn, err = attention.Instantiate(f.dev, j.Impl, j.Attention, j.Options); err != nil {
		return err
	}
	f.result.First = time.Since(start)

	config := j.Cache
	config.BlockSize = cmp.Or(config.BlockSize, f.attn.KVBlockSize())
	for i := range j.Sequences() {
		_, keys := j.lengths(i)
		config.Blocks += (keys + config.BlockSize - 1) / config.BlockSize
	}
	config.Blocks, config.KeyCentres = max(config.Blocks, 1), j.keyCentres(f.attn.Config())
	if f.cache, err = paged.New(f.dev, config); err != nil {
		return err
	}
	for range j.Sequences() {
		f.sequences = append(f.sequences, f.cache.NewSequence())
	}
	f.result.Cache, f.result.BytesPerToken = f.cache.Config(), f.cache.BytesPerToken()
	f.result.Out, f.result.LSE = make([]float32, j.q.count*j.q.heads*j.v.dim), make([]float32, j.q.count*j.q.heads)

	f.args = attention.Args{Layer: f.cache.Layer(0), InvFreqs: j.invFreqs}
	if j.sinks == nil {
		return nil
	}
	if f.args.Sinks, err = f.dev.NewTensor(engine.F32, len(j.sinks)); err != nil {
		return err
	}
	return f.args.Sinks.SetFloats(ctx, j.sinks)
}

func (f *feeder) close() error {
	errs := []error{f.rec.Close(), f.closeTensors()}
	if f.args.Sinks != nil {
		errs = append(errs, f.args.Sinks.Close())
	}
	if f.cache != nil {
		errs = append(errs, f.cache.Close())
	}
	return errors.Join(errs...)
}

func (f *feeder) closeTensors() (err error) {
	for _, t := range f.tensors {
		err = errors.Join(err, t.Close())
	}
	f.tensors = f.tensors[:0]
	return err
}

func (f *feeder) feed(ctx context.Context, s *step) error {
	if err := f.appendTokens(s); err != nil {
		return err
	}
	defer f.batch.Abort()
	fits := slices.EqualFunc(s.spans, f.recorded, func(a, b span) bool { return a.queries == b.queries && a.keys == b.keys })
	if !fits {
		if err := f.allocate(s); err != nil {
			return err
		}
		f.recorded = append(f.recorded[:0], s.spans...)
	}
	if err := f.upload(ctx, s); err != nil {
		return err
	}
	err := f.submit(ctx, fits)
	if fits && errors.Is(err, engine.ErrStale) {
		err = f.submit(ctx, false)
	}
	if err != nil {
		return err
	}
	f.result.Steps++
	return cmp.Or(f.download(ctx, s), f.batch.Commit())
}

func (f *feeder) appendTokens(s *step) (err error) {
	extents := make([]paged.Extent, len(s.spans))
	for i, part := range s.spans {
		extents[i] = f.sequences[part.sequence].Tokens(part.keys).Queries(part.queries)
	}
	if f.batch != nil {
		return f.batch.Append(extents...)
	}
	f.batch, err = f.cache.Append(extents...)
	return err
}

// submit runs the open batch and times it. A step that made Vulkan objects may
// have compiled kernels, so it runs again for its steady time.
func (f *feeder) submit(ctx context.Context, recorded bool) error {
	objects, start := f.dev.Stats().ObjectsCreated, time.Now()
	if !recorded {
		f.rec.Reset()
		options := []attention.PlanOption{attention.Splits(f.job.Splits)}
		if f.job.Chunk > 0 {
			options = append(options, attention.Capacity(f.job.longest))
		}
		if err := f.attn.Replan(&f.plan, f.batch, options...); err != nil {
			return err
		}
		f.attn.Forward(f.rec, &f.plan, f.args)
	}
	submitted := time.Now()
	if err := f.rec.Submit(ctx); err != nil {
		return err
	}
	f.result.First += time.Since(start)
	if !recorded && f.dev.Stats().ObjectsCreated > objects {
		submitted = time.Now()
		if err := f.rec.Submit(ctx); err != nil {
			return err
		}
	}
	f.result.Steady += time.Since(submitted)
	return nil
}

// allocate replaces the tensors with those of a step's sizes. One with no tokens is nil.
func (f *feeder) allocate(s *step) error {
	f.rec.Reset()
	j, a, err := f.job, &f.args, f.closeTensors()
	tensor := func(dtype engine.DType, shape ...int) (t *engine.Tensor) {
		if err != nil || slices.Contains(shape, 0) {
			return nil
		}
		if t, err = f.dev.NewTensor(dtype, shape...); err == nil {
			f.tensors = append(f.tensors, t)
		}
		return t
	}
	a.Q = tensor(j.q.dtype, s.queries, j.q.heads, j.q.dim)
	a.K = tensor(j.k.dtype, s.keys, j.k.heads, j.k.dim)
	a.V = tensor(j.v.dtype, s.keys, j.v.heads, j.v.dim)
	a.Out = tensor(engine.F32, s.queries, j.q.heads, j.v.dim)
	a.LSE = tensor(engine.F32, s.queries, j.q.heads)
	if f.mask.terms != nil {
		a.Mask = tensor(f.mask.dtype, s.queries, j.longest)
	}
	if f.bias.terms != nil {
		a.Bias = tensor(f.bias.dtype, f.bias.heads, s.queries, j.longest)
	}
	return err
}

func (f *feeder) upload(ctx context.Context, s *step) (err error) {
	j := f.job
	// send fills a tensor with what gather appends for each plane and span.
	send := func(t *engine.Tensor, planes int, gather func(data []byte, plane int, part span) []byte) {
		if t == nil || err != nil {
			return
		}
		f.staging = slices.Grow(f.staging[:0], int(t.Bytes()))
		for plane := range planes {
			for _, part := range s.spans {
				f.staging = gather(f.staging, plane, part)
			}
		}
		err = t.Upload(ctx, f.staging)
	}
	sendKeys := func(t *engine.Tensor, from *tokens) {
		send(t, 1, func(data []byte, _ int, part span) []byte {
			return append(data, from.bytes(j.keyStarts[part.sequence]+part.firstKey, part.keys)...)
		})
	}
	sendScores := func(t *engine.Tensor, from scoreArg) {
		send(t, from.heads, func(data []byte, head int, part span) []byte {
			for query := range part.queries {
				data = j.appendScores(data, from, Row{part.sequence, part.firstQuery + query, head})
			}
			return data
		})
	}
	send(f.args.Q, 1, func(data []byte, _ int, part span) []byte {
		return append(data, j.q.bytes(j.queryStarts[part.sequence]+part.firstQuery, part.queries)...)
	})
	sendKeys(f.args.K, &j.k)
	sendKeys(f.args.V, &j.v)
	sendScores(f.args.Mask, f.mask)
	sendScores(f.args.Bias, f.bias)
	return err
}

func (f *feeder) download(ctx context.Context, s *step) error {
	if s.queries == 0 {
		return nil
	}
	out, err := f.args.Out.Floats(ctx)
	if err != nil {
		return err
	}
	lse, err := f.args.LSE.Floats(ctx)
	if err != nil {
		return err
	}
	j, dim, from := f.job, f.job.v.dim, 0
	for _, part := range s.spans {
		for n := range part.queries * j.q.heads {
			to := j.q.fileRow(j.queryStarts[part.sequence]+part.firstQuery+n/j.q.heads, n%j.q.heads)
			copy(f.result.Out[to*dim:], out[from*dim:][:dim])
			f.result.LSE[to] = lse[from]
			from++
		}
	}
	return nil
}
