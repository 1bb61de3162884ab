package attention

import (
	"cmp"
	"slices"

	"github.com/vkattn/vkattn/attention/internal/forward"
	"github.com/vkattn/vkattn/engine"
	"github.com/vkattn/vkattn/internal/kvstore"
	"github.com/vkattn/vkattn/paged"
)

// Args are the tensors of one Forward call.
//
// Tokens are packed, sequence after sequence: [tokens, heads, dim] or [tokens,
// heads*dim]. With four dimensions they are padded instead: [sequences, longest,
// heads, dim], each sequence first in its row; padding is neither read nor
// written. A row, below, is an index into the tokens of either form.
type Args struct {
	// Layer is the layer of the paged cache whose batch was planned.
	Layer paged.Layer
	// Dense is a cache for a PlanLengths plan: [2, sequences, rows, KVHeads,
	// HeadDim], keys first. It may have more sequences and rows than are in use.
	Dense *engine.Tensor
	// DenseStride puts token t in row t*DenseStride of Dense. Zero means 1.
	DenseStride int
	// Pools is another cache for such a plan. With none of the three, there is no cache.
	Pools Pools

	// QKV is Q, K and V fused: each token's query heads, then its key heads, then
	// its value heads. It is never changed.
	QKV *engine.Tensor
	// Q, K and V may be given instead of QKV. K and V hold the new tokens. Those
	// with no tokens in the step may be nil, and Out too if Q is. A layer that reads
	// another takes Q alone.
	Q, K, V *engine.Tensor

	// Out receives [tokens, QHeads, ValueDim], packed or padded as the queries
	// are. Its last two dimensions may be merged.
	Out *engine.Tensor
	// LSE, if set, receives each row's natural log-sum-exp: f32 [tokens, QHeads].
	LSE *engine.Tensor

	// Mask is u8, and shows the keys that are not zero. It is [rows, keys], or
	// [sequences, queries, keys], where 1 for either of the first two broadcasts.
	// Under Symmetric masking it is [sequences, keys]. Under Causal it is ignored.
	Mask *engine.Tensor
	// Bias is added to the scores, and minus infinity hides a key. It is [heads,
	// rows, keys], or [sequences, heads, queries, keys]; 1 for any but the last
	// broadcasts. Mask and Bias may have more keys and queries than are in use.
	Bias *engine.Tensor
	// RelativeBias is the table of Config.Relative: [Buckets, QHeads].
	RelativeBias *engine.Tensor
	// Sinks is [QHeads]: a logit that joins each row's softmax, with no value.
	Sinks *engine.Tensor
	// Slopes turns ALiBi on, and replaces Config.Slopes: f32 [QHeads] or [sequences, QHeads].
	Slopes *engine.Tensor
	// InvFreqs replaces RoPE's frequencies: one for each pair. It stays on the
	// host, which computes the angles in float64.
	InvFreqs []float32
	// Cos and Sin replace RoPE's angles: [positions, pairs], of one type. A negative
	// position takes the row of its magnitude, and turns the other way.
	Cos, Sin *engine.Tensor
}

// A checker turns Args into a call.
type checker struct {
	Args
	dev    *engine.Device
	config *Config
	plan   *forward.Plan
	call   forward.Call
}

func storeOf(layer paged.Layer) *kvstore.Store { return kvstore.Layer(layer).Store() }

// check checks a call's arguments against its plan.
func check(plan *Plan, args Args) (forward.Call, error) {
	a, shape := plan.attn, &plan.shape
	c := checker{Args: args, dev: a.dev, config: &a.config, plan: shape, call: forward.Call{
		Formula: a.formula, Plan: shape, Layer: args.Layer, Dense: args.Dense,
		Queries: forward.Packing{Starts: shape.QueryStarts}, Fresh: forward.Packing{Starts: shape.NewStarts},
		LSE: args.LSE, Sinks: args.Sinks, RelativeBias: args.RelativeBias, InvFreqs: args.InvFreqs, Cos: args.Cos, Sin: args.Sin,
	}}
	if c.config.Masking == Causal {
		c.Mask = nil
	}
	err := shape.CheckBatch()
	if err == nil {
		err = c.checkCache()
	}
	if err == nil {
		err = cmp.Or(c.checkInputs(), c.config.checkFreqs(c.InvFreqs, c.Cos != nil), c.checkAngles())
	}
	if err == nil && c.call.Queries.Tokens() > 0 {
		err = cmp.Or(c.checkOutputs(), c.checkMask(), c.checkBias(), c.checkHeadTensors(), c.checkSlopes())
	}
	if err == nil && c.call.Pools.Given() {
		err = c.checkPoolUse()
	}
	return c.call, err
}

func (c *Config) fits(f kvstore.Format) bool {
	return f.Heads == c.KVHeads && f.KeyDim == c.HeadDim && f.ValueDim == c.ValueDim
}

func (c *Config) misfit(layer paged.Layer) error {
	f := storeOf(layer).Format()
	return invalid("layer %d of the cache has %d KV heads with keys of %d and values of %d, but the config has %d, %d and %d",
		kvstore.Layer(layer).Index(), f.Heads, f.KeyDim, f.ValueDim, c.KVHeads, c.HeadDim, c.ValueDim)
}

// checkAnyLayer requires that some layer of a cache has the config's shape.
func (c *Config) checkAnyLayer(cache *paged.Cache) error {
	for i := 0; storeOf(cache.Layer(i)) != nil; i++ {
		if c.fits(storeOf(cache.Layer(i)).Format()) {
			return nil
		}
	}
	return c.misfit(cache.Layer(0))
}

func (c *checker) checkCache() error {
	hasLayer, hasPools := c.Layer != paged.Layer{}, c.Pools != Pools{}
	switch {
	case hasPools && (c.plan.Batch != nil || c.Dense != nil):
		return invalid("Pools go with a plan from PlanLengths, and without Dense")
	case c.plan.Batch != nil && (!hasLayer || c.Dense != nil):
		return invalid("the plan is for a paged cache: set Layer, and not Dense")
	case c.plan.Batch == nil && hasLayer:
		return invalid("Layer is set, but the plan was not made from a batch")
	case c.DenseStride < 0 || c.DenseStride > 0 && c.Dense == nil:
		return invalid("DenseStride is %d, want 1 or more beside a Dense cache", c.DenseStride)
	case hasLayer:
		return c.checkLayer()
	case c.Dense != nil:
		return c.checkDense()
	case hasPools:
		return c.checkPools()
	}
	if _, seen := c.plan.Longest(); seen > 0 {
		return invalid("a sequence has seen %d tokens, but there is no cache: set Dense", seen)
	}
	return nil
}

func (c *checker) checkLayer() error {
	layer := kvstore.Layer(c.Layer)
	switch behind := c.call.Formula.Reach().Behind; {
	case !layer.Holds(c.plan.Batch):
		return invalid("Layer is from another cache than the plan's batch")
	case layer.Store() == nil:
		return invalid("the cache has no layer %d", layer.Index())
	case !c.config.fits(layer.Store().Format()):
		return c.config.misfit(c.Layer)
	case layer.Reads() && (c.QKV != nil || c.K != nil || c.V != nil):
		return invalid("layer %d reads the keys and values of another, and stores none: set Q alone", layer.Index())
	case layer.Window() > 0 && behind > layer.Window():
		return invalid("layer %d keeps a window of %d tokens, so Config.Window must be 1 to %d, not %d",
			layer.Index(), layer.Window(), layer.Window(), cmp.Or(c.config.Window, c.config.WindowBehind))
	}
	if layer.Reads() {
		c.call.Fresh.Starts = c.call.Fresh.Starts[:1] // no rows
	}
	return nil
}

func (c *checker) checkDense() error {
	t, config := c.Dense, c.config
	if err := kvstore.CheckFloats(c.dev, "Dense", t); err != nil {
		return err
	}
	c.DenseStride = max(c.DenseStride, 1)
	keys, _ := c.plan.Longest()
	if config.ValueDim != config.HeadDim {
		return invalid("a Dense cache has one head size, but the config has %d and %d", config.HeadDim, config.ValueDim)
	}
	if t.Rank() != 5 || t.Dim(0) != 2 || t.Dim(1) < c.plan.Len() || t.Dim(3) != config.KVHeads || t.Dim(4) != config.HeadDim ||
		t.Dim(2) < 1 || (t.Dim(2)-1)/c.DenseStride+1 < keys {
		return invalid("Dense is %v, want shape [2, at least %d, at least %d, %d, %d]",
			t, c.plan.Len(), max(keys-1, 0)*c.DenseStride+1, config.KVHeads, config.HeadDim)
	}
	c.call.DenseStride = min(c.DenseStride, t.Dim(2))
	return nil
}

func (c *checker) checkInputs() (err error) {
	config, plan := c.config, c.plan
	if c.QKV != nil {
		return c.checkFused()
	}
	if c.Q != nil || c.call.Queries.Tokens() > 0 {
		if c.call.Q, err = c.inputRows("Q", c.Q, &c.call.Queries, plan.MostQueries, config.QHeads, config.HeadDim); err != nil {
			return err
		}
	}
	if c.K == nil && c.V == nil && c.call.Fresh.Tokens() == 0 {
		return nil
	}
	if c.call.K, err = c.inputRows("K", c.K, &c.call.Fresh, plan.MostNew, config.KVHeads, config.HeadDim); err != nil {
		return err
	}
	c.call.V, err = c.rowsLike("V", c.V, config.InputType, c.call.Fresh, config.KVHeads, config.ValueDim)
	return err
}

func (c *checker) checkFused() (err error) {
	config := c.config
	switch {
	case c.Q != nil || c.K != nil || c.V != nil:
		return invalid("set either QKV, or Q, K and V")
	case !slices.Equal(c.plan.QueryStarts, c.plan.NewStarts):
		return invalid("a fused QKV needs one query for each new token; pass Q, K and V apart")
	}
	heads, dim := config.QHeads+2*config.KVHeads, config.HeadDim
	if config.ValueDim != dim {
		heads, dim = 1, (config.QHeads+config.KVHeads)*dim+config.KVHeads*config.ValueDim
	}
	if c.call.Q, err = c.inputRows("QKV", c.QKV, &c.call.Queries, c.plan.MostQueries, heads, dim); err != nil {
		return err
	}
	c.call.Q.Dim = config.HeadDim
	c.call.K, c.call.V, c.call.Fresh = c.call.Q, c.call.Q, c.call.Queries
	c.call.K.Offset = config.QHeads * config.HeadDim
	c.call.V.Offset, c.call.V.Dim = c.call.K.Offset+config.KVHeads*config.HeadDim, config.ValueDim
	return nil
}

// inputRows checks a tensor that sets its packing: padded if it has four dimensions.
func (c *checker) inputRows(name string, t *engine.Tensor, p *forward.Packing, longest, heads, dim int) (kvstore.Rows, error) {
	if t != nil && t.Rank() == 4 {
		p.Padded = max(t.Dim(1), longest, 1)
	}
	return c.rowsLike(name, t, c.config.InputType, *p, heads, dim)
}

// rowsLike checks a tensor against a packing, and against a type unless that is zero.
func (c *checker) rowsLike(name string, t *engine.Tensor, want engine.DType, p forward.Packing, heads, dim int) (kvstore.Rows, error) {
	if t != nil && want != 0 && t.Type() != want {
		return kvstore.Rows{}, invalid("%s is %v, and the config asks for %v", name, t, want)
	}
	if p.Padded == 0 {
		return kvstore.RowsOf(c.dev, name, t, p.Rows(), heads, dim)
	}
	if err := kvstore.CheckFloats(c.dev, name, t); err != nil {
		return kvstore.Rows{}, err
	}
	if !hasShape(t, p.Sequences(), p.Padded, heads, dim) && !hasShape(t, p.Sequences(), p.Padded, heads*dim) {
		return kvstore.Rows{}, invalid("%s is %v, want the padded shape [%d %d %d %d]", name, t, p.Sequences(), p.Padded, heads, dim)
	}
	return kvstore.Rows{Range: t.Range(), Type: t.Type(), Stride: heads * dim, Dim: dim}, nil
}

func hasShape(t *engine.Tensor, shape ...int) bool {
	same := t.Rank() == len(shape)
	for i := 0; same && i < len(shape); i++ {
		same = t.Dim(i) == shape[i]
	}
	return same
}

func (c *checker) checkOutputs() (err error) {
	heads, p := c.config.QHeads, c.call.Queries
	if c.call.Out, err = c.rowsLike("Out", c.Out, c.config.OutputType, p, heads, c.config.ValueDim); err != nil {
		return err
	}
	if c.LSE != nil {
		if err := kvstore.CheckTensor(c.dev, "LSE", c.LSE); err != nil {
			return err
		}
		if c.LSE.Type() != engine.F32 || !hasShape(c.LSE, p.Rows(), heads) && !hasShape(c.LSE, p.Sequences(), p.Padded, heads) ||
			c.LSE.Len() != p.Rows()*heads {
			return invalid("LSE is %v, want f32[%d %d]", c.LSE, p.Rows(), heads)
		}
	}
	out, lse := c.call.Out.Range, forward.RangeOf(c.LSE)
	pools := &c.Pools
	for _, input := range [...]*engine.Tensor{
		c.QKV, c.Q, c.Dense, c.Mask, c.Bias, c.RelativeBias, c.Sinks, c.Slopes, c.Cos, c.Sin,
		pools.Keys, pools.Values, pools.Table, pools.Lengths, pools.Index, pools.Padding,
	} {
		if r := forward.RangeOf(input); out.Overlaps(r) || lse.Overlaps(r) || out.Overlaps(lse) {
			return invalid("Out and LSE must not share memory with each other or with an input")
		}
	}
	return nil
}

// checkFreqs checks Args.InvFreqs. With tables, there are Args.Cos and Args.Sin.
func (c *Config) checkFreqs(invFreqs []float32, tables bool) error {
	switch rope := c.RoPE; {
	case invFreqs == nil && (!rope.TrainedFreqs || tables):
		return nil
	case !c.rotates():
		return invalid("InvFreqs is set, but the config's Position does not rotate")
	case len(invFreqs) != rope.Dim/2:
		return invalid("%d inverse frequencies, want %d for a rotary size of %d", len(invFreqs), rope.Dim/2, rope.Dim)
	}
	for i, freq := range invFreqs {
		if !finite(freq) {
			return invalid("inverse frequency %d is %v, want a finite number", i, freq)
		}
	}
	return nil
}

func (c *checker) checkAngles() error {
	switch {
	case c.Cos == nil && c.Sin == nil:
		return nil
	case !c.config.rotates():
		return invalid("Cos or Sin is set, but the config's Position does not rotate")
	case c.InvFreqs != nil:
		return invalid("set either InvFreqs, or Cos and Sin")
	}
	if err := cmp.Or(kvstore.CheckFloats(c.dev, "Cos", c.Cos), kvstore.CheckFloats(c.dev, "Sin", c.Sin)); err != nil {
		return err
	}
	positions, dim := max(c.Cos.Dim(0), 1), c.config.RoPE.Dim
	if !hasShape(c.Cos, positions, dim/2) || !hasShape(c.Sin, positions, dim/2) || c.Cos.Type() != c.Sin.Type() {
		return invalid("Cos is %v and Sin is %v, want one type and one shape, [positions, %d], for a rotary size of %d", c.Cos, c.Sin, dim/2, dim)
	}
	return c.checkBinding("Cos", c.Cos)
}
