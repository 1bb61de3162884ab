"""Write small inputs for `vkattn run`, in the forms that users of PyTorch save.

Usage: python tools/make_run_cases.py [FOLDER]

Each file's metadata entry `flags` holds the flags under which it must pass. The
files named llama_* are captured from a random Llama in transformers. Those named
flash_* have FlashAttention's shapes, and results computed by SDPA.
"""

import argparse
import math
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from safetensors.torch import save_file
from torch.nn.functional import scaled_dot_product_attention
from transformers import LlamaConfig, LlamaModel
from transformers.models.llama import modeling_llama

DEFAULT_FOLDER = Path(__file__).parent / "vkattn/testdata"
BATCH, HEADS, KV_HEADS, LENGTH, DIM = 2, 4, 2, 5, 4
RIGHT_PADDED = torch.tensor([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
LEFT_PADDED = RIGHT_PADDED.flip(1)
NOT_CAUSAL = "--causal=false"

Tensors = dict[str, torch.Tensor]
Case = tuple[str, str, Tensors]  # name, flags, contents


def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, **options: Any) -> torch.Tensor:
    """Return SDPA's result for [batch, heads, seq, dim]."""
    return scaled_dot_product_attention(q, k, v, enable_gqa=True, **options)


def attend_flash(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *, causal: bool = True) -> torch.Tensor:
    """Return SDPA's result for tensors whose tokens come before their heads."""
    return attend(*(x.transpose(-2, -3) for x in (q, k, v)), is_causal=causal).transpose(-2, -3)


def attend_packed(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, totals: torch.Tensor) -> torch.Tensor:
    """Return the causal result for sequences that lie end to end."""
    return torch.cat([attend_flash(q[a:b], k[a:b], v[a:b]) for a, b in pairwise(totals.tolist())])


def draw(queries: int = LENGTH, keys: int = LENGTH, kv_heads: int = KV_HEADS) -> Tensors:
    """Return q, k and v in SDPA's order."""
    sizes = {"q": (HEADS, queries), "k": (kv_heads, keys), "v": (kv_heads, keys)}
    return {name: torch.randn(BATCH, *size, DIM) for name, size in sizes.items()}


def sdpa_cases() -> Iterator[Case]:
    """Yield SDPA's arguments, with each kind of mask."""
    x = draw()
    yield "sdpa_causal", "", x | {"expected": attend(**x, is_causal=True)}

    shown = torch.rand(BATCH, HEADS, LENGTH, LENGTH) < 0.6
    shown[..., 0] = True
    added = torch.randn(shown.shape).masked_fill(~shown, -math.inf)
    masks = {"shared": shown[0, 0], "per_head": shown, "per_head_3d": shown[0], "additive": added}
    for name, mask in masks.items():
        yield f"sdpa_{name}", NOT_CAUSAL, x | {"attn_mask": mask, "expected": attend(**x, attn_mask=mask)}

    keys = RIGHT_PADDED.bool()
    expected = attend(**x, attn_mask=keys[:, None, None])
    yield "sdpa_keys", NOT_CAUSAL, x | {"mask": keys, "expected": expected}
    yield "sdpa_keys_float", NOT_CAUSAL, x | {"attention_mask": keys.float(), "expected": expected}
    bert = (~keys[:, None, None] * -10000.0).bfloat16()
    yield "sdpa_keys_additive", NOT_CAUSAL, x | {"mask": bert, "expected": expected}

    bias = torch.randn(HEADS, 1, LENGTH).half()
    expected = attend(**x, attn_mask=bias.float().masked_fill(~shown, -math.inf))
    yield "sdpa_mask_and_bias", NOT_CAUSAL, x | {"attn_mask": shown, "bias": bias, "expected": expected}


def flash_cases() -> Iterator[Case]:
    """Yield the arguments of flash_attn_func, and of its packed and variable-length forms."""
    x = {name: tensor.transpose(1, 2) for name, tensor in draw(kv_heads=HEADS).items()}
    expected = attend_flash(**x)
    yield "flash", "--order bshd", x | {"expected": expected}
    yield "flash_not_causal", f"--order bshd {NOT_CAUSAL}", x | {"expected": attend_flash(**x, causal=False)}
    qkv = torch.stack(list(x.values()), dim=2)
    yield "flash_qkv", "", {"qkv": qkv, "expected": expected}

    q, kv = x["q"], torch.randn(BATCH, LENGTH, 2, KV_HEADS, DIM)
    k, v = kv.unbind(2)
    expected = attend_flash(q, k, v)
    yield "flash_grouped", "--order bshd", {"q": q, "k": k, "v": v, "expected": expected}
    yield "flash_kv", "", {"q": q, "kv": kv, "expected": expected.flatten(2)}

    qkv, totals = qkv[LEFT_PADDED.bool()], torch.tensor([0, 5, 8], dtype=torch.int32)
    q, k, v = qkv.unbind(1)
    rest = {"cu_seqlens": totals, "max_seqlen": torch.tensor(LENGTH), "expected": attend_packed(q, k, v, totals)}
    yield "flash_varlen_qkv", "", {"qkv": qkv} | rest
    yield "flash_varlen_unpadded", "", {"q": q, "k": k, "v": v, "attention_mask": LEFT_PADDED} | rest


def llama_cases() -> Iterator[Case]:
    """Yield what eager attention takes and returns for a batch that is padded on the left."""
    config = LlamaConfig(
        vocab_size=16, hidden_size=HEADS * DIM, intermediate_size=8, num_hidden_layers=1, initializer_range=0.3,
        num_attention_heads=HEADS, num_key_value_heads=KV_HEADS, attn_implementation="eager",
    )  # fmt: skip
    eager = modeling_llama.eager_attention_forward
    seen: Tensors = {}

    def recording(module: torch.nn.Module, *inputs: torch.Tensor, **options: Any) -> Any:
        result = eager(module, *inputs, **options)
        names = ["query_states", "key_states", "value_states", "attention_mask", "expected"]
        seen.update(zip(names, [*inputs, result[0]], strict=True))
        return result

    with patch.object(modeling_llama, "eager_attention_forward", recording), torch.no_grad():
        LlamaModel(config)(torch.randint(16, LEFT_PADDED.shape), attention_mask=LEFT_PADDED)
    yield "llama_layer_mask", "", seen
    yield "llama_tokenizer_mask", "", seen | {"attention_mask": LEFT_PADDED}


def misread_cases() -> Iterator[Case]:
    """Yield files that no flag makes pass, and whose failure must be explained."""
    x = draw(queries=3)
    yield "misread_top_left", "", x | {"expected": attend(**x, is_causal=True)}
    hidden = torch.ones(3, LENGTH, dtype=torch.bool).triu(1)
    yield "misread_inverted", "", x | {"attn_mask": hidden, "expected": attend(**x, attn_mask=~hidden)}
    x = draw(queries=HEADS, keys=HEADS)
    yield "misread_square", "", x | {"expected": attend(**x, is_causal=True).transpose(1, 2)}
    x = {name: tensor[0] for name, tensor in draw(kv_heads=HEADS).items()}
    yield "misread_unbatched", "", x | {"expected": attend(**x, is_causal=True)}


def main() -> None:
    """Write the cases."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=DEFAULT_FOLDER)
    folder = parser.parse_args().folder
    folder.mkdir(exist_ok=True)

    torch.manual_seed(0)
    for name, flags, tensors in [*sdpa_cases(), *flash_cases(), *llama_cases(), *misread_cases()]:
        copies = {key: x.contiguous().clone() for key, x in tensors.items()}
        save_file(copies, folder / f"{name}.safetensors", metadata={"flags": flags})


if __name__ == "__main__":
    main()
