package family

import (
	"maps"

	"github.com/vkattn/vkattn/internal/abi"
	"github.com/vkattn/vkattn/internal/hfconfig"
)

// Experts are gated feed-forward layers, of which a router chooses a few for each token.
// They have the norm and the activation of the [FeedForward] that holds them.
type Experts struct {
	Router Linear
	// Module holds gate_proj, up_proj and down_proj for each expert, or for all in one tensor.
	// Gate_up_proj may stand for the first two.
	Module        string
	Count, Chosen int
	Inner         int // outputs of an expert's up_proj
	Bias          bool
	// Interleaved means that the rows of gate_up_proj alternate, rather than the gates' coming first.
	Interleaved bool
	// Transposed means that gate_up_proj and down_proj have a row for each input, where they are folders' floats.
	Transposed bool
	// Normalize makes the shares of a token's experts sum to 1. Otherwise those of all do.
	Normalize bool
	// Steepness and Limit are those of [abi.ClampedSiLU].
	Steepness, Limit float32
	// SharedGate, if set, scores the holder's own linears, an expert that every token takes.
	// Without it they are unused.
	SharedGate string
}

// Alongside are experts that read the same hidden state as a [FeedForward], which needs a [PostNorm].
// Both results are normalized, and their sum is the layer's.
type Alongside struct {
	Experts *Experts
	Norm    string // of the experts' input
	// RouterGains names the weights of the router's own norm, which are divided by sqrt(Hidden).
	RouterGains string
	// Scales names a tensor with a factor for each expert's share.
	Scales                   string
	AfterDense, AfterExperts string // the norms of the two results
}

// expertsKey returns the key that counts the experts. Transformers takes either.
func expertsKey(c *hfconfig.Config) string {
	if c.Has("num_local_experts") {
		return "num_local_experts"
	}
	return "num_experts"
}

// readExperts reads the sizes of a block's experts.
func readExperts(c *hfconfig.Config, b *llamaBlock, router, innerKey string) *Experts {
	e := &Experts{Router: Linear{Module: b.path + "mlp." + router}, Module: b.path + "mlp.experts"}
	return sizeExperts(c, e, "num_experts_per_tok", innerKey)
}

func sizeExperts(c *hfconfig.Config, e *Experts, chosenKey, innerKey string) *Experts {
	e.Inner = readInner(c, innerKey)
	e.Count = c.Size(expertsKey(c), 0, maxWidth)
	e.Chosen = c.Size(chosenKey, 0, e.Count)
	if e.Count > abi.MostExperts || e.Chosen > abi.MostChosen {
		c.Unsupported("%s is %d and %s is %d, want at most %d and %d", expertsKey(c), e.Count, chosenKey, e.Chosen, abi.MostExperts, abi.MostChosen)
	}
	return e
}

func readInner(c *hfconfig.Config, key string) int {
	inner := c.Size(key, 0, maxWidth)
	if inner%8 != 0 {
		c.Unsupported("%s is %d, want a multiple of 8", key, inner)
	}
	return inner
}

// withExperts adds the names of the experts' tensors to a [ggufForm]'s modules.
func withExperts(router string, modules map[string]string) map[string]string {
	const mlp = "model.layers.#.mlp."
	all := map[string]string{
		mlp + router:                 "blk.#.ffn_gate_inp",
		mlp + "experts.gate_proj":    "blk.#.ffn_gate_exps",
		mlp + "experts.up_proj":      "blk.#.ffn_up_exps",
		mlp + "experts.down_proj":    "blk.#.ffn_down_exps",
		mlp + "experts.gate_up_proj": "blk.#.ffn_gate_up_exps",
	}
	maps.Copy(all, modules)
	return all
}

// readExperts gives the config the sizes of a file's experts.
func (t *Translation) readExperts(innerKey string) {
	m := t.metadata
	m.Refuse([]string{"0", "1"}, t.key("expert_weights_scale"), t.key("expert_group_count"))
	m.Refuse([]string{"true"}, t.key("expert_weights_norm"))
	m.Refuse([]string{"0", "1", "3"}, t.key("expert_gating_func")) // none, and the softmax before or after the choice
	t.values["num_experts"] = t.size("expert_count", 0, maxWidth)
	t.values["num_experts_per_tok"] = t.size("expert_used_count", 0, maxWidth)
	t.values[innerKey] = t.size("expert_feed_forward_length", 0, maxWidth)
}
