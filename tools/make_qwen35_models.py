"""Writes tiny random Qwen3.5 models, with what transformers and llama.cpp make of them.

Usage: python tools/make_qwen35_models.py

The folders are as those of make_gemma_phi_models.py. The text model also gets model.gguf, of the very same weights,
and q8_0.json, with the scores of those weights once they are quantized.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import to_gguf
import torch
import transformers
from make_gemma_phi_models import SMALL, llama_results
from make_tiny_models import expectations

ROOT = Path(__file__).resolve().parent.parent
LINEAR, FULL = "linear_attention", "full_attention"
ROPE = {"rope_theta": 100.0, "partial_rotary_factor": 0.5, "mrope_section": [1, 1, 0], "mrope_interleaved": True}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}
TEXT = SMALL | {
    "num_hidden_layers": 3,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
}
VISION = {"depth": 1, "hidden_size": 4, "intermediate_size": 4, "num_heads": 1, "patch_size": 1, "out_hidden_size": 4}

# The second has every option that the first lacks, and is wrapped as published models are.
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "qwen35": (
        "qwen3_5_text",
        TEXT | {"full_attention_interval": 2, "rope_parameters": ROPE | {"rope_type": "default"}},
    ),
    "qwen35-vision": (
        "qwen3_5",
        {
            "text_config": TEXT
            | {"layer_types": [LINEAR, LINEAR, FULL], "rope_parameters": ROPE | YARN, "attention_bias": True}
            | {"linear_num_value_heads": 2, "linear_value_head_dim": 16, "linear_conv_kernel_dim": 3}
            | {"rms_norm_eps": 0.01, "eos_token_id": [2, 3], "tie_word_embeddings": True},
            "vision_config": VISION | {"num_position_embeddings": 4},
            "tie_word_embeddings": True,
        },
    ),
}


def save(folder: Path, kind: str, options: dict[str, Any]) -> Any:
    config = transformers.AutoConfig.for_model(kind, **json.loads(json.dumps(options)))
    wrapped = "text_config" in options
    auto_class = transformers.AutoModelForImageTextToText if wrapped else transformers.AutoModelForCausalLM
    model = auto_class.from_config(config)
    for name, parameter in model.named_parameters():
        # Slow decays make a wrong state show for many tokens.
        mean = -2.0 if name.endswith("A_log") else 1.0 if "linear_attn.norm" in name else 0.0
        torch.nn.init.normal_(parameter, mean=mean, std=1.0 if name.endswith("A_log") else 0.3)
    shutil.rmtree(folder, ignore_errors=True)
    model.to(torch.float16).save_pretrained(folder)
    return model.config


def converted(name: str, values: Any, config: Any) -> Any:
    """Return a tensor as llama.cpp wants it: norms whole, and value heads in the order of their key heads' turns."""
    heads, size = config.linear_num_value_heads, config.linear_value_head_dim
    head_order = np.arange(heads).reshape(config.linear_num_key_heads, -1).T.flatten()
    value_order = np.arange(heads * size).reshape(heads, size)[head_order].flatten()
    keys = 2 * config.linear_num_key_heads * config.linear_key_head_dim
    match name.partition("linear_attn.")[2].removesuffix(".weight"):
        case "in_proj_qkv" | "conv1d":
            return values[np.concatenate([np.arange(keys), keys + value_order])].squeeze()
        case "in_proj_z":
            return values[value_order]
        case "in_proj_a" | "in_proj_b" | "dt_bias":
            return values[head_order]
        case "A_log":
            return -np.exp(values[head_order])
        case "out_proj":
            return values[:, value_order]
        case "":
            return values + 1 if "norm" in name else values
    return values


def add_own_keys(out: gguf.GGUFWriter, config: Any) -> None:
    rope = config.rope_parameters
    out.add_rope_freq_base(rope["rope_theta"])
    out.add_rope_dimension_count(int(config.head_dim * rope["partial_rotary_factor"]))
    out.add_rope_dimension_sections([*rope["mrope_section"], 0])
    out.add_full_attention_interval(config.layer_types.index(FULL) + 1)
    out.add_ssm_conv_kernel(config.linear_conv_kernel_dim)
    out.add_ssm_state_size(config.linear_key_head_dim)
    out.add_ssm_group_count(config.linear_num_key_heads)
    out.add_ssm_time_step_rank(config.linear_num_value_heads)
    out.add_ssm_inner_size(config.linear_num_value_heads * config.linear_value_head_dim)


def write_gguf(folder: Path, config: Any) -> None:
    out = gguf.GGUFWriter(folder / "model.gguf", "qwen35")
    out.add_tokenizer_model("none")
    out.add_vocab_size(config.vocab_size)
    out.add_block_count(config.num_hidden_layers)
    out.add_context_length(config.max_position_embeddings)
    out.add_embedding_length(config.hidden_size)
    out.add_feed_forward_length(config.intermediate_size)
    out.add_head_count(config.num_attention_heads)
    out.add_head_count_kv(config.num_key_value_heads)
    out.add_key_length(config.head_dim)
    out.add_value_length(config.head_dim)
    out.add_layer_norm_rms_eps(config.rms_norm_eps)
    add_own_keys(out, config)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN35, config.num_hidden_layers)
    for name, values in to_gguf.tensors(folder / "model.safetensors"):
        stored = names.get_name(name.replace("dt_bias", "dt_proj.bias"), try_suffixes=(".weight", ".bias"))
        dtype = np.float16 if values.ndim == 2 else np.float32
        out.add_tensor(str(stored), np.ascontiguousarray(converted(name, values, config), dtype))
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def quantized_scores(folder: Path, prompt: list[int]) -> dict[str, Any]:
    """Return transformers' scores with every matrix rounded to Q8_0."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    kind, ids = gguf.GGMLQuantizationType.Q8_0, torch.tensor([prompt])
    for parameter in model.parameters():
        if parameter.dim() == 2:
            parameter.data = torch.from_numpy(gguf.dequantize(gguf.quantize(parameter.data.numpy(), kind), kind))
    scores = model(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])
    return {"prompt_ids": prompt, "scores": [round(score, 5) for score in scores[:, 0].tolist()]}


def main() -> None:
    for seed, (name, (kind, options)) in enumerate(CASES.items()):
        torch.manual_seed(seed)
        folder = ROOT / "model/testdata/tiny" / name
        config = save(folder, kind, options)
        examples = expectations(folder, kind)
        lines = ",\n".join(json.dumps(example) for example in examples)
        (folder / "expected.json").write_text(f"[\n{lines}\n]\n")
        if "text_config" not in options:
            write_gguf(folder, config)
            results = llama_results(folder / "model.gguf", examples[-1]["prompt_ids"], config.vocab_size)
            (folder / "llama.cpp.json").write_text(json.dumps([results]) + "\n")
            (folder / "q8_0.json").write_text(json.dumps([quantized_scores(folder, results["prompt_ids"])]) + "\n")


if __name__ == "__main__":
    main()
