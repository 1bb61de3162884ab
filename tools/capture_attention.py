"""Capture one attention layer of SmolLM2 in the file format of `vkattn run`.

Usage: python tools/capture_attention.py [OUTPUT]
"""

import argparse
import json
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import save_file
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer
from transformers.integrations.sdpa_attention import sdpa_attention_forward

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYER = 15  # of 30
DEFAULT_OUTPUT = Path(__file__).parent.parent / "testdata/smollm2_layer.safetensors"
PROMPTS = [
    (
        "The ferry to Skarholm leaves twice a day in summer and twice a week in "
        "winter. Ingrid, who has steered it for nineteen years, keeps a notebook of "
        "everything that passengers leave behind: forty-one umbrellas, a violin with "
        "no strings, and once a crate of live hens. In March a storm tore the radio "
        "mast from the roof, and she brought twelve people home by the light of the "
        "church tower alone. The council offered her a medal. She asked for a new "
        "mast instead, and when it had not come by June she built one from the ribs "
        "of the umbrellas. Question: what did Ingrid ask the council for, and what "
        "did she use when it did not arrive? Answer:"
    ),
    "Why is the sky blue by day but red at sunset?",
    (
        "def mean(values):\n"
        '    """Return the average of a list, or None when it is empty."""\n'
        "    if not values:\n"
        "        return None\n"
        "    return sum(values) / len(values)\n\n"
        "print(mean([2, 4, 9]))"
    ),
]


class Attention(NamedTuple):
    """One prompt's tensors after RoPE, each [tokens, heads, head_dim]."""

    q: torch.Tensor
    k: torch.Tensor
    v: torch.Tensor
    out: torch.Tensor


def capture() -> list[Attention]:
    """Run the prompts through the model and keep what LAYER attends over."""
    captured: list[Attention] = []

    def recording(
        module: torch.nn.Module,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        mask: torch.Tensor | None,
        **options: Any,
    ) -> tuple[torch.Tensor, None]:
        out, _ = sdpa_attention_forward(module, q, k, v, mask, **options)
        if module.layer_idx == LAYER:
            q, k, v = (x[0].transpose(0, 1) for x in (q, k, v))
            captured.append(Attention(q, k, v, out[0]))
        return out, None

    AttentionInterface.register("recording", recording)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32, attn_implementation="recording")
    with torch.no_grad():
        for prompt in PROMPTS:
            model(**tokenizer(prompt, return_tensors="pt"))
    return captured


def describe_tokens() -> dict[str, str]:
    """Return the id and the text of each row's token, as JSON lists for the viewer."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    ids = [token for prompt in PROMPTS for token in tokenizer(prompt)["input_ids"]]
    texts = [tokenizer.decode([token]) for token in ids]
    return {"token_ids": json.dumps(ids), "token_texts": json.dumps(texts)}


def round_to_f16(layer: Attention) -> Attention:
    """Round the inputs to f16 and recompute the output from exactly those."""
    q, k, v = (x.half() for x in (layer.q, layer.k, layer.v))
    wide_q, wide_k, wide_v = (x.double().transpose(0, 1) for x in (q, k, v))
    out = scaled_dot_product_attention(wide_q, wide_k, wide_v, is_causal=True, enable_gqa=True).transpose(0, 1)
    error = float((out - layer.out).abs().max() / layer.v.abs().max())
    print(f"{len(q)} tokens: {error:.1e} from the model's own output")
    assert error < 2e-3, "more than rounding the inputs to f16 explains"
    return Attention(q, k, v, out.float())


def main() -> None:
    """Write the capture."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default=DEFAULT_OUTPUT)
    output = parser.parse_args().output

    layers = [round_to_f16(layer) for layer in capture()]
    totals = [0, *accumulate(len(layer.q) for layer in layers)]
    tensors = {
        "q": torch.cat([layer.q for layer in layers]),
        "k": torch.cat([layer.k for layer in layers]),
        "v": torch.cat([layer.v for layer in layers]),
        "expected": torch.cat([layer.out for layer in layers]),
        "cu_seqlens_q": torch.tensor(totals, dtype=torch.int32),
        "cu_seqlens_k": torch.tensor(totals, dtype=torch.int32),
    }
    save_file(tensors, output, metadata={"source": f"{MODEL}, layer {LAYER}", **describe_tokens()})
    print(f"wrote {output}: {output.stat().st_size} bytes")


if __name__ == "__main__":
    main()
