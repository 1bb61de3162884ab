"""Writes tiny random Gemma and Phi models, with what transformers and llama.cpp make of them.

Usage: python tools/make_gemma_phi_models.py [NAME...]

A folder is as those of make_tiny_models.py. One whose options GGUF can hold also gets model.gguf, of the very same
weights, and llama.cpp.json, which has llama.cpp's results on that file for the longest prompt.
"""

import ctypes
import json
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import to_gguf
import torch
import transformers
from make_tiny_models import DECODER, LINEAR_ROPE, NEW_TOKENS, expectations

ROOT = Path(__file__).resolve().parent.parent
SLIDING, FULL = "sliding_attention", "full_attention"
LOCAL_ROPE = {"rope_type": "default", "rope_theta": 50.0}
PROPORTIONAL_ROPE = {"rope_type": "proportional", "rope_theta": 200.0, "partial_rotary_factor": 0.5}

SMALL = DECODER | {"hidden_size": 32, "intermediate_size": 32, "eos_token_id": None, "pad_token_id": None}
GEMMA = SMALL | {"sliding_window": 9, "layer_types": [SLIDING, FULL]}
GEMMA3 = GEMMA | {"rope_parameters": {SLIDING: LOCAL_ROPE, FULL: LINEAR_ROPE}}
GEMMA4 = GEMMA | {"rope_parameters": {SLIDING: LOCAL_ROPE, FULL: PROPORTIONAL_ROPE}, "global_head_dim": 16}
UNTIED = {"tie_word_embeddings": False}
VISION = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1, "patch_size": 2}


@dataclass
class Case:
    kind: str
    options: dict[str, Any]
    architecture: str | None = None  # of its GGUF file
    # These replace keys of the saved text_config, to give it the form of published ones. None removes a key.
    published: dict[str, Any] = field(default_factory=dict)


CASES = {
    "gemma3": Case("gemma3_text", GEMMA3 | {"query_pre_attn_scalar": 8, "final_logit_softcapping": 6.0}, "gemma3"),
    "gemma3-vision": Case(
        "gemma3",
        UNTIED
        | {
            "text_config": GEMMA3 | UNTIED | {"query_pre_attn_scalar": 5, "attention_bias": True},
            "vision_config": VISION | {"image_size": 4, "vision_use_head": False},
            "mm_tokens_per_image": 1,
            "eos_token_id": [2, 3],
        },
        published={
            "rope_parameters": None,
            "layer_types": None,
            "rope_theta": 500.0,
            "rope_scaling": {"rope_type": "linear", "factor": 2.0},
            "rope_local_base_freq": 50.0,
            "sliding_window_pattern": 2,
        },
    ),
    "gemma4": Case(
        "gemma4_text",
        GEMMA4
        | {"num_hidden_layers": 5, "layer_types": [SLIDING, SLIDING, FULL, SLIDING, FULL], "num_kv_shared_layers": 2}
        | {"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": SMALL["vocab_size"]}
        | {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "use_double_wide_mlp": True}
        | {"final_logit_softcapping": 6.0},
        "gemma4",
    ),
    "gemma4-unified": Case(
        "gemma4_unified",
        {
            "text_config": GEMMA4
            | {"attention_bias": True, "attention_k_eq_v": True, "num_global_key_value_heads": 1, "pad_token_id": 0}
        },
        published={"per_layer_config": None, "global_head_dim": 16, "num_global_key_value_heads": 1},
    ),
    "phi3": Case("phi3", SMALL | {"sliding_window": 9, "eos_token_id": 2}),
    "phi4": Case(
        "phi3",
        SMALL
        | {"original_max_position_embeddings": 24, "sliding_window": 256, "tie_word_embeddings": True}
        | {
            "rope_parameters": {"rope_type": "longrope", "rope_theta": 100.0, "partial_rotary_factor": 0.75}
            | {"short_factor": [1.0, 1.5, 2.0], "long_factor": [2.0, 4.0, 8.0]}
        },
        "phi3",
    ),
    "gemma4-moe": Case(
        "gemma4_text",
        GEMMA4
        | {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 16}
        | {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "hidden_size_per_layer_input": 0}
        | {"final_logit_softcapping": 6.0},
        "gemma4",
    ),
}


def save(folder: Path, case: Case) -> Any:
    config = transformers.AutoConfig.for_model(case.kind, **json.loads(json.dumps(case.options)))
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, tensor in model.state_dict().items():
        if "q_norm" in name and "gemma4" in case.kind:  # nothing else scales its scores
            torch.nn.init.normal_(tensor, mean=0.4, std=0.1)
        elif "norm" in name or "scale" in name or "scalar" in name:
            torch.nn.init.normal_(tensor, mean=0.0 if "gemma3" in case.kind else 1.0, std=0.3)
        else:
            torch.nn.init.normal_(tensor, std=0.3)
    if "gemma" in case.kind:  # with a plain norm, its tied output layer would only repeat one token
        torch.nn.init.normal_(model.get_input_embeddings().weight, std=0.1)
        torch.nn.init.normal_(model.get_decoder().norm.weight, mean=-1.0 if "gemma3" in case.kind else 0.0, std=4.0)
    shutil.rmtree(folder, ignore_errors=True)
    model.to(torch.float16).save_pretrained(folder)
    if case.published:
        saved = json.loads((folder / "config.json").read_text())
        merged = saved["text_config"] | case.published
        saved["text_config"] = {key: value for key, value in merged.items() if case.published.get(key, 0) is not None}
        (folder / "config.json").write_text(json.dumps(saved, indent=2) + "\n")
    return model.config


def add_gemma(out: gguf.GGUFWriter, config: Any, full: Any) -> None:
    rope = config.rope_parameters
    out.add_rope_freq_base(rope[FULL]["rope_theta"])
    out.add_rope_freq_base_swa(rope[SLIDING]["rope_theta"])
    out.add_final_logit_softcapping(config.final_logit_softcapping)
    if config.model_type == "gemma3_text":
        out.add_sliding_window_pattern(config.layer_types.index(FULL) + 1)
        out.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        out.add_rope_scaling_factor(rope[FULL]["factor"])
        return
    sliding_size, pairs = config.per_layer_config[0].head_dim, full.head_dim // 2
    out.add_sliding_window_pattern([kind == SLIDING for kind in config.layer_types])
    out.add_shared_kv_layers(config.num_kv_shared_layers)
    out.add_embedding_length_per_layer_input(config.hidden_size_per_layer_input)
    out.add_key_length_swa(sliding_size)
    out.add_value_length_swa(sliding_size)
    out.add_rope_dimension_count(full.head_dim)
    out.add_rope_dimension_count_swa(sliding_size)
    if config.enable_moe_block:
        out.add_expert_count(config.num_experts)
        out.add_expert_used_count(config.top_k_experts)
        out.add_expert_feed_forward_length(config.moe_intermediate_size)
    turning = np.arange(pairs) < pairs * rope[FULL]["partial_rotary_factor"]
    out.add_tensor("rope_freqs.weight", np.where(turning, 1, 1e30).astype(np.float32))


def add_phi(out: gguf.GGUFWriter, config: Any) -> None:
    rope, trained = config.rope_parameters, config.original_max_position_embeddings
    out.add_rope_freq_base(rope["rope_theta"])
    out.add_rope_dimension_count(2 * len(rope["long_factor"]))
    out.add_rope_scaling_orig_ctx_len(trained)
    out.add_rope_scaling_attn_factors(np.sqrt(1 + np.log(config.max_position_embeddings / trained) / np.log(trained)))
    for length in ("long", "short"):
        out.add_tensor(f"rope_factors_{length}.weight", np.array(rope[f"{length}_factor"], np.float32))


def write_gguf(folder: Path, architecture: str, config: Any) -> None:
    out = gguf.GGUFWriter(folder / "model.gguf", architecture)
    layers = [config.per_layer_config[i] for i in range(config.num_hidden_layers)]
    weights = dict(to_gguf.tensors(folder / "model.safetensors"))
    inner = [weights[f"model.layers.{i}.mlp.down_proj.weight"].shape[1] for i in range(len(layers))]
    kv_heads = [layer.num_key_value_heads for layer in layers]
    out.add_tokenizer_model("none")
    out.add_vocab_size(config.vocab_size)
    out.add_block_count(len(layers))
    out.add_context_length(config.max_position_embeddings)
    out.add_embedding_length(config.hidden_size)
    out.add_feed_forward_length(inner if len(set(inner)) > 1 else inner[0])
    out.add_head_count(config.num_attention_heads)
    out.add_head_count_kv(kv_heads if len(set(kv_heads)) > 1 else kv_heads[0])
    out.add_key_length(layers[-1].head_dim)
    out.add_value_length(layers[-1].head_dim)
    out.add_layer_norm_rms_eps(config.rms_norm_eps)
    out.add_sliding_window(config.sliding_window)
    if architecture == "phi3":
        add_phi(out, config)
    else:
        add_gemma(out, config, layers[-1])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], len(layers))
    for name, values in weights.items():
        whole = values + 1 if architecture == "gemma3" and "norm" in name else values
        stored = f"{names.get_name(name.removesuffix('.weight'))}.weight"
        if name.endswith("scale"):
            stored = f"blk.{name.split('.')[2]}.{'ffn_down_exps' if 'per_expert' in name else 'ffn_gate_inp'}.scale"
        out.add_tensor(stored, whole.astype(np.float16 if values.ndim > 1 else np.float32))
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


class Opaque(ctypes.Structure):
    """Room for any struct that llama.cpp returns and takes back by value. None of its tools takes ids."""

    _fields_ = (("words", ctypes.c_void_p * 64),)


def llama_results(path: Path, prompt: list[int], vocabulary: int) -> dict[str, Any]:
    prefix = subprocess.check_output([ROOT / "tools/peer/llama", "--prefix"], text=True)
    library = ctypes.CDLL(str(Path(prefix.strip()) / "lib/libllama.so"))

    def call(name: str, result: Any, *arguments: Any) -> Any:
        function = getattr(library, f"llama_{name}")
        function.restype = result
        value = function(*arguments)
        return ctypes.c_void_p(value) if result is ctypes.c_void_p else value

    call("backend_init", None)
    model = call("model_load_from_file", ctypes.c_void_p, bytes(path), call("model_default_params", Opaque))
    context = call("init_from_model", ctypes.c_void_p, model, call("context_default_params", Opaque))
    ids, scores = list(prompt), []
    for at in range(len(prompt) + NEW_TOKENS - 1):
        token = ctypes.c_int32(ids[at])
        if call("decode", ctypes.c_int, context, call("batch_get_one", Opaque, ctypes.byref(token), 1)):
            raise RuntimeError(f"llama.cpp failed on {path}")
        logits = torch.tensor(call("get_logits_ith", ctypes.POINTER(ctypes.c_float), context, -1)[:vocabulary])
        if at + 1 < len(prompt):
            scores.append(round(float(logits.log_softmax(0)[ids[at + 1]]), 4))
        else:
            ids.append(int(logits.argmax()))
    return {"prompt_ids": prompt, "greedy": ids[len(prompt) :], "scores": scores}


def main() -> None:
    for seed, (name, case) in enumerate(CASES.items()):
        if name not in (sys.argv[1:] or CASES):
            continue
        torch.manual_seed(seed)
        folder = ROOT / "model/testdata/tiny" / name
        config = save(folder, case)
        examples = expectations(folder, case.kind)
        lines = ",\n".join(json.dumps(example) for example in examples)
        (folder / "expected.json").write_text(f"[\n{lines}\n]\n")
        if case.architecture:
            write_gguf(folder, case.architecture, config)
            results = llama_results(folder / "model.gguf", examples[-1]["prompt_ids"], config.vocab_size)
            (folder / "llama.cpp.json").write_text(json.dumps([results]) + "\n")


if __name__ == "__main__":
    main()
