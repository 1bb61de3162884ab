"""Writes tiny random models of every architecture, with what transformers makes of them.

Usage: python tools/make_tiny_models.py [FOLDER]

The models share their sizes, so that the tests share their pipelines. variants.json lists changes to their
files, which the tests make again, with what transformers makes of each.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers

VOCABULARY = 75
NEW_TOKENS = 12
PROMPT_LENGTHS = (1, 6, 19, 41)

DECODER = {
    "vocab_size": VOCABULARY,
    "hidden_size": 24,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 128,
    "bos_token_id": None,
    "eos_token_id": [2, 3, 5],
}
T5 = {
    "vocab_size": VOCABULARY,
    "d_model": 24,
    "d_ff": 40,
    "d_kv": 8,
    "num_heads": 2,
    "num_layers": 2,
    "num_decoder_layers": 2,
    "relative_attention_num_buckets": 8,
    "relative_attention_max_distance": 20,
    "decoder_start_token_id": 0,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 100.0,
    "factor": 4.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
LINEAR_ROPE = {"rope_type": "linear", "rope_theta": 500.0, "factor": 2.0}

# By name: the model type, the stored type and the options.
MODELS: dict[str, tuple[str, Any, dict[str, Any]]] = {
    "llama": ("llama", torch.bfloat16, DECODER | {"tie_word_embeddings": True, "eos_token_id": None}),
    "llama3": (
        "llama",
        torch.bfloat16,
        DECODER | {"rope_parameters": LLAMA3_ROPE, "attention_bias": True, "mlp_bias": True},
    ),
    "mistral": ("mistral", torch.float16, DECODER | {"sliding_window": 9, "eos_token_id": 2}),
    "qwen2": (
        "qwen2",
        torch.bfloat16,
        DECODER
        | {"rope_parameters": LINEAR_ROPE, "use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1},
    ),
    "qwen3": ("qwen3", torch.bfloat16, DECODER),
    "t5": ("t5", torch.float32, T5),
    "flan-t5": (
        "t5",
        torch.bfloat16,
        T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "num_layers": 3},
    ),
    "smollm3": (
        "smollm3",
        torch.bfloat16,
        DECODER | {"pad_token_id": None, "no_rope_layer_interval": 2, "use_sliding_window": True, "sliding_window": 9},
    ),
}


def rope(kind: str, **parameters: Any) -> dict[str, Any]:
    return {"model": "llama", "set": {"rope_parameters": {"rope_type": kind, "rope_theta": 100.0} | parameters}}


EMBEDDINGS = "model.embed_tokens.weight"
LONG_ROPE = {"short_factor": [1.0, 1.5, 2.0, 3.0], "long_factor": [2.0, 4.0, 8.0, 16.0]}
TRAINED = {"original_max_position_embeddings": 24}  # the third prompt grows beyond it, and the fourth starts there

# A variant changes a model's config with "set" and "unset", and then has no generation_config.json. It changes
# the weights with, in order: "copy" and "flip", which add a tensor as another is or with its rows reversed;
# "drop"; and "prefix", which replaces the start of each name that has it.
VARIANTS: dict[str, dict[str, Any]] = {
    "dynamic": rope("dynamic", factor=4.0),
    "proportional": rope("proportional", partial_rotary_factor=0.6, factor=2.0),
    "yarn": rope("yarn", factor=4.0, **TRAINED),
    "yarn, factor implied": rope("yarn", factor=None, mscale=2.0, mscale_all_dim=0.5, **TRAINED),
    "yarn, all given": rope("yarn", factor=3.0, attention_factor=1.3, beta_fast=6, beta_slow=2, truncate=False),
    "yarn of transformers 4": {
        "model": "qwen2",
        "unset": ["rope_parameters"],
        "set": {"rope_theta": 500, "rope_scaling": {"type": "yarn", "factor": 4.0} | TRAINED},
    },
    "longrope": rope("longrope", **LONG_ROPE, **TRAINED),
    "longrope, context outside": {
        "model": "llama",
        "set": {"rope_scaling": {"type": "longrope", "attention_factor": 0.8} | LONG_ROPE} | TRAINED,
    },
    "base model": {"model": "llama", "set": {"architectures": ["LlamaModel"]}, "prefix": ["model.", ""]},
    "no prefix, not tied": {"model": "mistral", "prefix": ["model.", ""]},
    "wrapped": {"model": "qwen3", "prefix": ["", "model."]},
    "wrapped t5": {"model": "t5", "prefix": ["", "transformer."]},
    "tied, saved as the output": {"model": "llama", "copy": {"lm_head.weight": EMBEDDINGS}, "drop": [EMBEDDINGS]},
    "tied, saved twice": {"model": "llama", "copy": {"lm_head.weight": EMBEDDINGS}},
    "tied, but different": {"model": "llama", "flip": {"lm_head.weight": EMBEDDINGS}},
    "t5, saved as the decoder's": {
        "model": "t5",
        "copy": {"decoder.embed_tokens.weight": "shared.weight"},
        "drop": ["shared.weight"],
    },
    "t5, saved as the output": {"model": "t5", "copy": {"lm_head.weight": "shared.weight"}, "drop": ["shared.weight"]},
    "t5, the encoder's is different": {"model": "t5", "flip": {"encoder.embed_tokens.weight": "shared.weight"}},
    "fewer layers": {"model": "llama", "set": {"num_hidden_layers": 1}},
    "smollm3 without lists": {"model": "smollm3", "unset": ["no_rope_layers", "layer_types", "rope_parameters"]},
}


def auto_class(kind: str) -> Any:
    return transformers.AutoModelForSeq2SeqLM if kind == "t5" else transformers.AutoModelForCausalLM


def save(folder: Path, kind: str, dtype: Any, options: dict[str, Any]) -> None:
    model = auto_class(kind).from_config(transformers.AutoConfig.for_model(kind, **options))
    if folder.name == "flan-t5":
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    if folder.name == "qwen2":
        model.generation_config.repetition_penalty = 1.3
    # The usual initial values would leave norms and biases without effect, and attention flat.
    for name, parameter in model.named_parameters():
        torch.nn.init.normal_(parameter, mean=1.0 if "norm" in name else 0.0, std=0.3)
    if folder.name == "t5":  # with a plain norm, its tied output layer would only repeat one token
        torch.nn.init.normal_(model.decoder.final_layer_norm.weight, std=6.0)
    shutil.rmtree(folder, ignore_errors=True)
    model.to(dtype).save_pretrained(folder, max_shard_size="12KB" if folder.name == "qwen3" else "1GB")


def expectations(folder: Path, kind: str) -> list[dict[str, Any]]:
    model = auto_class(kind).from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    cases = []
    for length in PROMPT_LENGTHS:
        prompt = torch.randint(VOCABULARY, (1, length))
        case = {"prompt_ids": prompt[0].tolist()}
        for key, beams in (("greedy", 1), ("beams", 4)):
            output = model.generate(
                prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=NEW_TOKENS, num_beams=beams
            )
            case[key] = output[0, 1 if kind == "t5" else length :].tolist()
        if kind != "t5":
            scores = model(prompt).logits[0, :-1].log_softmax(-1).gather(1, prompt[0, 1:, None])
            case["scores"] = [round(score, 5) for score in scores[:, 0].tolist()]
        cases.append(case)
    return cases


def change(folder: Path, variant: dict[str, Any]) -> None:
    if "set" in variant or "unset" in variant:
        config = json.loads((folder / "config.json").read_text()) | variant.get("set", {})
        kept = {key: value for key, value in config.items() if key not in variant.get("unset", [])}
        (folder / "config.json").write_text(json.dumps(kept))
        (folder / "generation_config.json").unlink()
    tensors: dict[str, Any] = {}
    for path in folder.glob("*.safetensors"):
        tensors |= safetensors.torch.load(path.read_bytes())
    for path in folder.glob("*.safetensors*"):
        path.unlink()
    tensors |= {name: tensors[other].clone() for name, other in variant.get("copy", {}).items()}
    tensors |= {name: tensors[other].flip(0) for name, other in variant.get("flip", {}).items()}
    old, new = variant.get("prefix", ["", ""])
    renamed = {
        new + name.removeprefix(old) if name.startswith(old) else name: tensor
        for name, tensor in tensors.items()
        if name not in variant.get("drop", [])
    }
    safetensors.torch.save_file(renamed, folder / "model.safetensors", {"format": "pt"})


def write_variants(root: Path) -> None:
    lines = []
    for name, variant in VARIANTS.items():
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(root / variant["model"], folder, dirs_exist_ok=True)
            change(Path(folder), variant)
            torch.manual_seed(0)
            examples = expectations(Path(folder), MODELS[variant["model"]][0])
        lines.append(f"{json.dumps(name)}: {json.dumps(variant | {'examples': examples})}")
    (root / "variants.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main() -> None:
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent.parent / "model/testdata/tiny"
    for seed, (name, (kind, dtype, options)) in enumerate(MODELS.items()):
        torch.manual_seed(seed)
        save(root / name, kind, dtype, options)
        lines = ",\n".join(json.dumps(case) for case in expectations(root / name, kind))
        (root / name / "expected.json").write_text(f"[\n{lines}\n]\n")
    write_variants(root)


if __name__ == "__main__":
    main()
