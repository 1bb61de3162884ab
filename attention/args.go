package attention

import (
	"cmp"
	"slices"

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
	// With neither Layer nor Dense, there is no cache.
	Dense *engine.Tensor
	// DenseStride puts token t in row t*DenseStride of Dense. Zero means 1.
	DenseStride int

	// QKV is Q, K and V fused: each token's query heads, then its key heads, then
	// its value heads. It is never changed.
	QKV *engine.Tensor
	// Q, K and V may be given instead of QKV. K and V hold the new tokens. Those
	// with no tokens in the step may be nil, and Out too if Q is.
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
	// InvFreqs replaces RoPE's frequencies: one for each pair. It stays on the
	// host, which computes the angles in float64.
	InvFreqs []float32
}

// A call is Args, checked against a plan.
type call struct {
	Args
	plan           *Plan
	config         *Config
	q, k, v, out   kvstore.Rows
	queries, fresh packing // of the queries, and of the new keys and values
	mask, bias     strides
}

// A packing says in which row each sequence starts.
type packing struct {
	starts []int // of the packed form
	padded int   // rows for each sequence, or 0 if packed
}

func (p packing) row(sequence int) int {
	if p.padded > 0 {
		return sequence * p.padded
	}
	return p.starts[sequence]
}

func (p packing) sequences() int { return len(p.starts) - 1 }
func (p packing) rows() int      { return p.row(p.sequences()) }
func (p packing) tokens() int    { return p.starts[p.sequences()] }

func storeOf(layer paged.Layer) *kvstore.Store { return kvstore.Layer(layer).Store() }

func (c *call) check(plan *Plan, args Args) error {
	*c = call{
		Args: args, plan: plan, config: &plan.attn.config,
		queries: packing{starts: plan.queryStarts}, fresh: packing{starts: plan.newStarts},
	}
	if c.config.Masking == Causal {
		c.Mask = nil
	}
	if err := c.checkCache(); err != nil {
		return err
	}
	if err := cmp.Or(c.checkInputs(), c.checkFreqs()); err != nil || c.queries.tokens() == 0 {
		return err
	}
	return cmp.Or(c.checkOutputs(), c.checkMask(), c.checkBias(), c.checkHeadTensors())
}

func (c *Config) checkStore(f kvstore.Format) error {
	if f.Heads != c.KVHeads || f.KeyDim != c.HeadDim || f.ValueDim != c.ValueDim {
		return invalid("the cache has %d KV heads with keys of %d and values of %d, but the config has %d, %d and %d",
			f.Heads, f.KeyDim, f.ValueDim, c.KVHeads, c.HeadDim, c.ValueDim)
	}
	return nil
}

func (c *call) checkCache() error {
	hasLayer := c.Layer != paged.Layer{}
	switch {
	case c.plan.batch != nil && (!hasLayer || c.Dense != nil):
		return invalid("the plan is for a paged cache: set Layer, and not Dense")
	case c.plan.batch == nil && hasLayer:
		return invalid("Layer is set, but the plan was not made from a batch")
	case c.DenseStride < 0 || c.DenseStride > 0 && c.Dense == nil:
		return invalid("DenseStride is %d, want 1 or more beside a Dense cache", c.DenseStride)
	case hasLayer:
		return c.checkLayer()
	case c.Dense != nil:
		return c.checkDense()
	}
	if _, seen := c.plan.longest(); seen > 0 {
		return invalid("a sequence has seen %d tokens, but there is no cache: set Dense", seen)
	}
	return nil
}

func (c *call) checkLayer() error {
	layer := kvstore.Layer(c.Layer)
	switch behind, _ := c.config.reach(); {
	case !layer.Holds(c.plan.batch):
		return invalid("Layer is from another cache than the plan's batch")
	case layer.Store() == nil:
		return invalid("the cache has no layer %d", layer.Index())
	case layer.Window() > 0 && behind > layer.Window():
		return invalid("layer %d keeps a window of %d tokens, so Config.Window must be 1 to %d, not %d",
			layer.Index(), layer.Window(), layer.Window(), c.config.Window)
	}
	return nil
}

func (c *call) checkDense() error {
	t, config := c.Dense, c.config
	if err := kvstore.CheckFloats(c.plan.attn.dev, "Dense", t); err != nil {
		return err
	}
	c.DenseStride = max(c.DenseStride, 1)
	keys, _ := c.plan.longest()
	if config.ValueDim != config.HeadDim {
		return invalid("a Dense cache has one head size, but the config has %d and %d", config.HeadDim, config.ValueDim)
	}
	if t.Rank() != 5 || t.Dim(0) != 2 || t.Dim(1) < c.plan.Len() || t.Dim(3) != config.KVHeads || t.Dim(4) != config.HeadDim ||
		t.Dim(2) < 1 || (t.Dim(2)-1)/c.DenseStride+1 < keys {
		return invalid("Dense is %v, want shape [2, at least %d, at least %d, %d, %d]",
			t, c.plan.Len(), max(keys-1, 0)*c.DenseStride+1, config.KVHeads, config.HeadDim)
	}
	c.DenseStride = min(c.DenseStride, t.Dim(2))
	return nil
}

func (c *call) checkInputs() (err error) {
	config, plan := c.config, c.plan
	if c.QKV != nil {
		return c.checkFused()
	}
	if c.Q != nil || c.queries.tokens() > 0 {
		if c.q, err = c.inputRows("Q", c.Q, &c.queries, plan.mostQueries, config.QHeads, config.HeadDim); err != nil {
			return err
		}
	}
	if c.K == nil && c.V == nil && c.fresh.tokens() == 0 {
		return nil
	}
	if c.k, err = c.inputRows("K", c.K, &c.fresh, plan.mostNew, config.KVHeads, config.HeadDim); err != nil {
		return err
	}
	c.v, err = c.rowsLike("V", c.V, config.InputType, c.fresh, config.KVHeads, config.ValueDim)
	return err
}

func (c *call) checkFused() (err error) {
	config := c.config
	switch {
	case c.Q != nil || c.K != nil || c.V != nil:
		return invalid("set either QKV, or Q, K and V")
	case !slices.Equal(c.plan.queryStarts, c.plan.newStarts):
		return invalid("a fused QKV needs one query for each new token; pass Q, K and V apart")
	}
	heads, dim := config.QHeads+2*config.KVHeads, config.HeadDim
	if config.ValueDim != dim {
		heads, dim = 1, (config.QHeads+config.KVHeads)*dim+config.KVHeads*config.ValueDim
	}
	if c.q, err = c.inputRows("QKV", c.QKV, &c.queries, c.plan.mostQueries, heads, dim); err != nil {
		return err
	}
	c.q.Dim = config.HeadDim
	c.k, c.v, c.fresh = c.q, c.q, c.queries
	c.k.Offset = config.QHeads * config.HeadDim
	c.v.Offset, c.v.Dim = c.k.Offset+config.KVHeads*config.HeadDim, config.ValueDim
	return nil
}

// inputRows checks a tensor that sets its packing: padded if it has four dimensions.
func (c *call) inputRows(name string, t *engine.Tensor, p *packing, longest, heads, dim int) (kvstore.Rows, error) {
	if t != nil && t.Rank() == 4 {
		p.padded = max(t.Dim(1), longest, 1)
	}
	return c.rowsLike(name, t, c.config.InputType, *p, heads, dim)
}

// rowsLike checks a tensor against a packing, and against a type unless that is zero.
func (c *call) rowsLike(name string, t *engine.Tensor, want engine.DType, p packing, heads, dim int) (kvstore.Rows, error) {
	if t != nil && want != 0 && t.Type() != want {
		return kvstore.Rows{}, invalid("%s is %v, and the config asks for %v", name, t, want)
	}
	if p.padded == 0 {
		return kvstore.RowsOf(c.plan.attn.dev, name, t, p.rows(), heads, dim)
	}
	if err := kvstore.CheckFloats(c.plan.attn.dev, name, t); err != nil {
		return kvstore.Rows{}, err
	}
	if !hasShape(t, p.sequences(), p.padded, heads, dim) && !hasShape(t, p.sequences(), p.padded, heads*dim) {
		return kvstore.Rows{}, invalid("%s is %v, want the padded shape [%d %d %d %d]", name, t, p.sequences(), p.padded, heads, dim)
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

func (c *call) checkOutputs() (err error) {
	heads, p := c.config.QHeads, c.queries
	if c.out, err = c.rowsLike("Out", c.Out, c.config.OutputType, p, heads, c.config.ValueDim); err != nil {
		return err
	}
	if c.LSE != nil {
		if err := kvstore.CheckTensor(c.plan.attn.dev, "LSE", c.LSE); err != nil {
			return err
		}
		if c.LSE.Type() != engine.F32 || !hasShape(c.LSE, p.rows(), heads) && !hasShape(c.LSE, p.sequences(), p.padded, heads) ||
			c.LSE.Len() != p.rows()*heads {
			return invalid("LSE is %v, want f32[%d %d]", c.LSE, p.rows(), heads)
		}
	}
	out, lse := c.out.Range, rangeOf(c.LSE)
	for _, input := range [...]*engine.Tensor{c.QKV, c.Q, c.Dense, c.Mask, c.Bias, c.RelativeBias, c.Sinks} {
		if r := rangeOf(input); out.Overlaps(r) || lse.Overlaps(r) || out.Overlaps(lse) {
			return invalid("Out and LSE must not share memory with each other or with an input")
		}
	}
	return nil
}

// rangeOf returns the zero Range for an absent tensor.
func rangeOf(t *engine.Tensor) engine.Range {
	if t == nil {
		return engine.Range{}
	}
	return t.Range()
}

// typeOf returns zero for an absent tensor.
func typeOf(t *engine.Tensor) engine.DType {
	if t == nil {
		return 0
	}
	return t.Type()
}

func (c *call) checkFreqs() error {
	switch rope := c.config.RoPE; {
	case c.InvFreqs == nil && !rope.TrainedFreqs:
		return nil
	case !c.config.rotates():
		return invalid("InvFreqs is set, but the config's Position does not rotate")
	case len(c.InvFreqs) != rope.Dim/2:
		return invalid("%d inverse frequencies, want %d for a rotary size of %d", len(c.InvFreqs), rope.Dim/2, rope.Dim)
	}
	for i, freq := range c.InvFreqs {
		if !finite(freq) {
			return invalid("inverse frequency %d is %v, want a finite number", i, freq)
		}
	}
	return nil
}
