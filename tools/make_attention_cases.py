"""Write PyTorch's float64 results for every option of attention.

Usage: python tools/make_attention_cases.py [OUTPUT]

The metadata entry `cases` lists the attention cases. Each has the tensors NAME.q,
.k, .v, .out and .lse, token-major, and perhaps .mask, .bias, .sinks, .slopes and
.table. `slopes.HEADS` holds ALiBi's slopes. `buckets.BUCKETS.MAX.DIRECTIONS` holds
T5's bucket for each key position minus query position from -2*MAX to 2*MAX.
"""

import argparse
import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path
from types import SimpleNamespace

import torch
from safetensors.torch import save_file
from torch.nn.functional import scaled_dot_product_attention
from transformers.masking_utils import causal_mask_function, sliding_window_overlay
from transformers.models.bloom.modeling_bloom import build_alibi_tensor
from transformers.models.gemma2 import modeling_gemma2 as gemma2
from transformers.models.gpt_neox import modeling_gpt_neox as gpt_neox
from transformers.models.gpt_oss import modeling_gpt_oss as gpt_oss
from transformers.models.gptj import modeling_gptj as gptj
from transformers.models.mpt.modeling_mpt import build_mpt_alibi_tensor
from transformers.models.t5.modeling_t5 import T5Attention

DEFAULT_OUTPUT = Path(__file__).parent.parent / "attention/testdata/pytorch.safetensors"


@dataclass(frozen=True)
class Case:
    """One sequence. The queries take the last positions of the keys."""

    name: str
    queries: int = 4
    keys: int = 11
    heads: int = 2
    kv_heads: int = 1
    dim: int = 8
    value_dim: int = 4
    scale: float = 0.375
    causal: bool = True
    window: int = 0
    softcap: float = 0
    rope_dim: int = 0
    theta: float = 0
    interleaved: bool = False
    buckets: int = 0
    max_distance: int = 0
    alibi: bool = False
    sinks: bool = False
    mask: bool = False
    bias: bool = False
    parents: tuple[int, ...] | None = None


TREE = (-1, 0, 0, 1, -1, 2)
CASES = [
    Case("causal", queries=7, keys=7, kv_heads=2, value_dim=8),
    Case("grouped", heads=6, kv_heads=2),
    Case("more_queries", queries=7, keys=3, causal=False),
    Case("more_queries_causal", queries=7, keys=3),
    Case("window", window=3),
    Case("window_both_ways", queries=11, causal=False, window=3),
    Case("softcap", softcap=2, window=6),
    Case("sinks", sinks=True, window=6),
    Case("sinks_without_keys", queries=5, keys=3, sinks=True),
    Case("mask", causal=False, mask=True),
    Case("bias", causal=False, bias=True),
    Case("rope_half", rope_dim=8, theta=10000),
    Case("rope_half_partial", rope_dim=4, theta=100),
    Case("rope_interleaved", rope_dim=8, theta=10000, interleaved=True),
    Case("rope_interleaved_partial", rope_dim=6, theta=100, interleaved=True),
    Case("alibi", heads=4, alibi=True),
    Case("alibi_both_ways", heads=3, causal=False, alibi=True),
    Case("t5_encoder", queries=11, causal=False, scale=1, buckets=8, max_distance=7),
    Case("t5_decoder", scale=1, buckets=6, max_distance=8),
    Case("tree", queries=6, parents=TREE),
    Case("tree_positions", queries=6, parents=TREE, rope_dim=8, theta=100, window=4, alibi=True),
    Case("together", causal=False, window=7, softcap=2, rope_dim=4, theta=100, alibi=True, sinks=True, mask=True,
         bias=True, buckets=8, max_distance=7),
]  # fmt: skip
SLOPE_HEADS = [1, 2, 3, 6, 8, 12, 16, 20, 32, 40, 71, 112]
# Buckets and the largest distance. In most, some buckets start exactly on a whole distance.
BUCKET_SIZES = [(32, 128), (32, 256), (32, 64), (64, 256), (16, 64), (8, 32), (4, 3), (12, 81), (21, 100), (320, 800)]


def ancestors(parents: tuple[int, ...], token: int) -> list[int]:
    """Return a token of a tree, and those above it."""
    return [] if token < 0 else [token, *ancestors(parents, parents[token])]


def positions_of(case: Case) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the positions of the queries and of the keys."""
    first = case.keys - case.queries
    queries, keys = torch.arange(first, case.keys), torch.arange(case.keys)
    if case.parents:
        queries = torch.tensor([first + len(ancestors(case.parents, i)) - 1 for i in range(case.queries)])
        keys[first:] = queries
    return queries, keys


def rotate(case: Case, x: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    """Turn [heads, tokens, dim] as GPT-J or GPT-NeoX does, by float64 angles."""
    size = case.rope_dim
    angles = torch.outer(positions.double(), case.theta ** -(torch.arange(0, size, 2).double() / size))[None]
    if case.interleaved:
        turned = gptj.apply_rotary_pos_emb(x[..., :size].transpose(0, 1)[None], angles.sin(), angles.cos())
        return torch.cat([turned[0].transpose(0, 1), x[..., size:]], dim=-1)
    both = torch.cat([angles, angles], dim=-1)
    return gpt_neox.apply_rotary_pos_emb(x[None], x[None], both.cos(), both.sin())[0][0]


def visibility(case: Case) -> torch.Tensor:
    """Return [queries, keys]: whether causality, the window and the tree show each key."""
    queries, keys = positions_of(case)
    queries, first = queries[:, None], case.keys - case.queries
    visible = torch.ones(case.queries, case.keys, dtype=torch.bool)
    if case.parents:
        visible[:, first:] = False
        for token in range(case.queries):
            visible[token, [first + above for above in ancestors(case.parents, token)]] = True
    elif case.causal:
        visible &= causal_mask_function(0, 0, queries, keys)
    if case.window:
        near = sliding_window_overlay(case.window)
        visible &= near(0, 0, queries, keys) & near(0, 0, keys, queries)
    return visible


def alibi_slopes(heads: int) -> torch.Tensor:
    """Return BLOOM's slopes, which are MPT's too."""
    slopes = build_alibi_tensor(torch.ones(1, 2), heads, torch.float32)[:, 0, 1].contiguous()
    torch.testing.assert_close(slopes, -build_mpt_alibi_tensor(heads, 2)[:, 0, 0], rtol=1e-5, atol=0)
    return slopes


def additive_mask(case: Case, tensors: dict[str, torch.Tensor]) -> torch.Tensor:
    """Return all that is added to the scores, [heads, queries, keys], and store its inputs in tensors."""
    queries, keys = positions_of(case)
    distance, visible = keys - queries[:, None], visibility(case)
    added = torch.zeros(case.heads, case.queries, case.keys, dtype=torch.float64)
    if case.mask:
        tensors["mask"] = torch.rand(visible.shape) < 0.6
        tensors["mask"][1] = False
        visible &= tensors["mask"]
    if case.bias:
        tensors["bias"] = (2 * torch.randn(added.shape)).masked_fill(torch.rand(added.shape) < 0.3, -math.inf)
        tensors["bias"][0, 2] = -math.inf
        added += tensors["bias"]
    if case.alibi:
        tensors["slopes"] = alibi_slopes(case.heads)
        added -= tensors["slopes"].double()[:, None, None] * distance.abs()
    if case.buckets:
        tensors["table"] = 2 * torch.randn(case.buckets, case.heads)
        buckets = T5Attention._relative_position_bucket(distance, not case.causal, case.buckets, case.max_distance)
        added += tensors["table"][buckets].permute(2, 0, 1)
    return added.masked_fill(~visible, -math.inf)


def solve(case: Case) -> dict[str, torch.Tensor]:
    """Draw a case's inputs, and return them with the results."""
    tensors = {
        "q": (1.5 * torch.randn(case.queries, case.heads, case.dim)).half(),
        "k": (1.5 * torch.randn(case.keys, case.kv_heads, case.dim)).half(),
        "v": torch.randn(case.keys, case.kv_heads, case.value_dim).half(),
    }
    q, k, v = (tensors[name].double().transpose(0, 1) for name in "qkv")
    if case.rope_dim:
        query_positions, key_positions = positions_of(case)
        q, k = rotate(case, q, query_positions), rotate(case, k, key_positions)
    added, group = additive_mask(case, tensors), case.heads // case.kv_heads

    # No library function returns the log-sum-exp, so it is made here and checked through the output.
    scores = case.scale * q @ k.repeat_interleave(group, 0).mT
    scores = (case.softcap * torch.tanh(scores / case.softcap) if case.softcap else scores) + added
    lse = scores.logsumexp(-1)
    if case.sinks:
        tensors["sinks"] = 2 + torch.randn(case.heads)
        lse = torch.logaddexp(lse, tensors["sinks"].double()[:, None])
    out = (scores - lse[..., None]).exp().nan_to_num() @ v.repeat_interleave(group, 0)

    layer = SimpleNamespace(num_key_value_groups=group, training=False, sinks=tensors.get("sinks"))
    inputs = (q[None], k[None], v[None], added[None])
    library, tolerance = out.transpose(0, 1), 1e-13  # no model has both a softcap and sinks
    if case.sinks and not case.softcap:
        library = gpt_oss.eager_attention_forward(layer, *inputs, scaling=case.scale)[0][0]
    elif case.softcap and not case.sinks:
        library = gemma2.eager_attention_forward(layer, *inputs, scaling=case.scale, softcap=case.softcap)[0][0]
        tolerance = 1e-6  # its softmax is in f32
    elif not case.sinks:
        library = scaled_dot_product_attention(*inputs, scale=case.scale, enable_gqa=True)[0].transpose(0, 1)
    torch.testing.assert_close(out.transpose(0, 1), library, rtol=0, atol=tolerance)
    return tensors | {"out": out.transpose(0, 1), "lse": lse.T}


def main() -> None:
    """Write the cases."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default=DEFAULT_OUTPUT)
    output = parser.parse_args().output

    torch.manual_seed(0)
    tensors = {f"{case.name}.{name}": x.contiguous() for case in CASES for name, x in solve(case).items()}
    for heads in SLOPE_HEADS:
        tensors[f"slopes.{heads}"] = alibi_slopes(heads)
    for buckets, limit in BUCKET_SIZES:
        distances = torch.arange(-2 * limit, 2 * limit + 1)
        for directions in (1, 2):
            table = T5Attention._relative_position_bucket(distances, directions == 2, buckets, limit)
            tensors[f"buckets.{buckets}.{limit}.{directions}"] = table.short()
    cases = [{key.replace("_", ""): value for key, value in asdict(case).items() if value} for case in CASES]
    save_file(tensors, output, metadata={"cases": json.dumps(cases, separators=(",", ":"))})
    print(f"wrote {output}: {output.stat().st_size} bytes")


if __name__ == "__main__":
    main()
