"""Writes tiny random models that have experts, with what transformers and llama.cpp make of them.

Usage: python tools/make_expert_models.py [NAME...]

The folders are as those of make_gemma_phi_models.py. Between them they store experts in every published form.
llama.cpp rounds activations, so a near tie of two experts can fall the other way there: draw such a model anew.
"""

import json
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import make_qwen35_models as qwen35
import numpy as np
import safetensors.torch
import to_gguf
import torch
import transformers
from make_gemma_phi_models import ROOT, SMALL, llama_results
from make_tiny_models import expectations
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

QWEN = SMALL | {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
QWEN35 = (
    {key: value for key, value in (qwen35.TEXT | QWEN).items() if key != "intermediate_size"}
    | {"num_hidden_layers": 2, "full_attention_interval": 2, "shared_expert_intermediate_size": 16, "num_experts": 4}
    | {"rope_parameters": qwen35.ROPE | {"rope_type": "default"}}
)
GPT_OSS = SMALL | {
    "num_local_experts": 5,
    "num_experts_per_tok": 3,
    "sliding_window": 9,
    "max_position_embeddings": 248,
}
# llama.cpp rounds the ends of YaRN's ramp, and gpt-oss does not. These ends are nearly whole.
YARN = {
    "rope_type": "yarn",
    "rope_theta": 100.0,
    "factor": 4.0,
    "original_max_position_embeddings": 62,
    "truncate": False,
}


@dataclass
class Case:
    kind: str
    options: dict[str, Any]
    architecture: str | None = None  # of its GGUF file
    fused: bool = False  # its experts are saved as transformers holds them
    mxfp4: bool = False


CASES = {
    "qwen3-moe": Case("qwen3_moe", QWEN | {"norm_topk_prob": True}, "qwen3moe"),
    "qwen3-moe-mixed": Case(
        "qwen3_moe",
        QWEN
        | {"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3], "attention_bias": True}
        | {"use_sliding_window": True, "sliding_window": 9},
        fused=True,
    ),
    "gpt-oss": Case(
        "gpt_oss",
        GPT_OSS
        | {"intermediate_size": 8, "swiglu_alpha": 1.2, "swiglu_limit": 1.5, "attention_bias": False}
        | {"tie_word_embeddings": True, "max_position_embeddings": 131072},
    ),
    "gpt-oss-mxfp4": Case("gpt_oss", GPT_OSS | {"rope_parameters": YARN}, "gpt-oss", mxfp4=True),
    "qwen35-moe": Case("qwen3_5_moe_text", QWEN35, "qwen35moe", fused=True),
}


def draw(case: Case) -> Any:
    config = transformers.AutoConfig.for_model(case.kind, **json.loads(json.dumps(case.options)))
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, tensor in model.state_dict().items():
        whole_gains = "linear_attn.norm" in name if "qwen3_5" in case.kind else "norm" in name
        mean = -2.0 if "A_log" in name else 1.0 if whole_gains or "sinks" in name else 0.0
        torch.nn.init.normal_(tensor, mean=mean, std=0.3)
    return model.to(torch.float16)


def quantize_experts(model: Any) -> dict[str, Any]:
    """Give the experts random MXFP4 weights, large enough for the clamp, and return the checkpoint's tensors."""
    tensors = dict(model.state_dict())
    for name in [name for name in tensors if name.endswith("_proj") and "experts" in name]:
        experts, columns, rows = tensors[name].shape
        least = 123 if "gate_up" in name else 118
        blocks = torch.randint(256, (experts, rows, columns // 32, 16), dtype=torch.uint8)
        scales = torch.randint(least, least + 3, blocks.shape[:-1], dtype=torch.uint8)
        tensors.pop(name).copy_(convert_moe_packed_tensors(blocks, scales, dtype=torch.float32))
        tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
    return tensors


def save(folder: Path, case: Case, model: Any) -> list[dict[str, Any]]:
    """Save a model, and return what transformers makes of it."""
    shutil.rmtree(folder, ignore_errors=True)
    quantized = quantize_experts(model) if case.mxfp4 else None
    model.save_pretrained(folder, save_original_format=not case.fused)
    examples = expectations(folder, case.kind)
    if quantized:
        safetensors.torch.save_file(quantized, folder / "model.safetensors", {"format": "pt"})
        config = json.loads((folder / "config.json").read_text()) | {"quantization_config": {"quant_method": "mxfp4"}}
        (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    return examples


def split_experts(model: Any) -> Iterator[tuple[str, Any]]:
    """Yield a model's tensors, with the experts' projections apart and a row for each output, as GGUF has them."""
    for name, tensor in model.state_dict().items():
        values = tensor.float().numpy()
        if ".experts." not in name:
            yield name.replace("sinks", "sinks.weight"), values
            continue
        module, ending = name.removesuffix("_bias"), ".bias" if name.endswith("_bias") else ".weight"
        gpt_oss = model.config.model_type == "gpt_oss"
        if gpt_oss and ending == ".weight":
            values = values.swapaxes(1, 2)
        if "gate_up" not in name:
            yield module + ending, values
            continue
        halves = (values[:, 0::2], values[:, 1::2]) if gpt_oss else np.split(values, 2, axis=1)
        for part, half in zip(("gate", "up"), halves, strict=True):
            yield module.replace("gate_up", part) + ending, half


def write_gguf(path: Path, case: Case, model: Any) -> None:
    config, architecture = model.config, str(case.architecture)
    out = gguf.GGUFWriter(path, architecture)
    out.add_tokenizer_model("none")
    out.add_vocab_size(config.vocab_size)
    out.add_block_count(config.num_hidden_layers)
    out.add_context_length(config.max_position_embeddings)
    out.add_embedding_length(config.hidden_size)
    out.add_head_count(config.num_attention_heads)
    out.add_head_count_kv(config.num_key_value_heads)
    out.add_key_length(config.head_dim)
    out.add_value_length(config.head_dim)
    out.add_layer_norm_rms_eps(config.rms_norm_eps)
    out.add_expert_count(config.num_experts)
    out.add_expert_used_count(config.num_experts_per_tok)
    out.add_expert_feed_forward_length(getattr(config, "moe_intermediate_size", None) or config.intermediate_size)
    if architecture == "qwen35moe":
        out.add_expert_shared_feed_forward_length(config.shared_expert_intermediate_size)
        qwen35.add_own_keys(out, config)
    else:
        out.add_feed_forward_length(config.intermediate_size)
        to_gguf.add_rope(out, config.to_dict(), config.head_dim)
    if architecture == "gpt-oss":
        out.add_sliding_window(config.sliding_window)

    known = {name: number for number, name in gguf.MODEL_ARCH_NAMES.items()}
    names = gguf.get_tensor_name_map(known[architecture], config.num_hidden_layers)
    for name, saved in split_experts(model):
        stored = str(names.get_name(name.replace("dt_bias", "dt_proj.bias"), try_suffixes=(".weight", ".bias")))
        values = qwen35.converted(name, saved, config).squeeze() if architecture == "qwen35moe" else saved
        if case.mxfp4 and stored.endswith("_exps.weight"):
            kind = gguf.GGMLQuantizationType.MXFP4
            out.add_tensor(stored, gguf.quantize(np.ascontiguousarray(values), kind), raw_dtype=kind)
        else:
            exact = values.ndim == 1 or any(part in stored for part in (".bias", "gate_inp", "conv1d"))
            out.add_tensor(stored, np.ascontiguousarray(values, np.float32 if exact else np.float16))
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def main() -> None:
    for seed, (name, case) in enumerate(CASES.items()):
        if name not in (sys.argv[1:] or CASES):
            continue
        torch.manual_seed(seed)
        folder, model = ROOT / "model/testdata/tiny" / name, draw(case)
        examples = save(folder, case, model)
        lines = ",\n".join(json.dumps(example) for example in examples)
        (folder / "expected.json").write_text(f"[\n{lines}\n]\n")
        if case.architecture:
            write_gguf(folder / "model.gguf", case, model)
            results = llama_results(folder / "model.gguf", examples[-1]["prompt_ids"], model.config.vocab_size)
            (folder / "llama.cpp.json").write_text(json.dumps([results]) + "\n")


if __name__ == "__main__":
    main()
