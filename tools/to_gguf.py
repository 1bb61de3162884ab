"""Writes a small model's folder as an f16 GGUF file, for the tests that compare vkattn with llama.cpp.

Usage: python tools/to_gguf.py FOLDER OUT.gguf [PRE-TOKENIZER]

It knows the families and options of those tests, and needs only numpy and gguf. For any other model use llama.cpp's
converter. Without a pre-tokenizer the vocabulary is taken to be SentencePiece's.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np

INTERLEAVED = ("llama", "smollm3")


def architecture(config: dict[str, Any]) -> str:
    return "llama" if config["model_type"] == "mistral" else str(config["model_type"])


def tensors(path: Path) -> Iterator[tuple[str, Any]]:
    """Read safetensors as f32. The safetensors package has no bf16 without torch."""
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    header.pop("__metadata__", None)
    for name, entry in header.items():
        first, last = entry["data_offsets"]
        stored = np.frombuffer(data, np.uint8, last - first, start + first)
        yield name, gguf.dequantize(stored, gguf.GGMLQuantizationType[entry["dtype"]]).reshape(entry["shape"])


def rope_order(rows: int, head_size: int) -> Any:
    """The row of transformers for each row of GGUF, which has the two elements of a RoPE pair side by side."""
    return np.arange(rows).reshape(-1, 2, head_size // 2).swapaxes(1, 2).flatten()


def add_rope(out: gguf.GGUFWriter, config: dict[str, Any], head_size: int) -> None:
    rope = config.get("rope_parameters") or {"rope_type": "default", "rope_theta": config["rope_theta"]}
    out.add_rope_dimension_count(head_size)
    out.add_rope_freq_base(rope["rope_theta"])
    if rope["rope_type"] in ("linear", "yarn"):
        out.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        out.add_rope_scaling_factor(rope["factor"])
    if rope["rope_type"] == "yarn":
        out.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if rope["rope_type"] == "llama3":
        frequencies = rope["rope_theta"] ** (-np.arange(0, head_size, 2) / head_size)
        turns = rope["original_max_position_embeddings"] * frequencies / (2 * np.pi)
        kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
        out.add_tensor("rope_freqs.weight", (1 / (kept + (1 - kept) / rope["factor"])).astype(np.float32))


def add_vocabulary(out: gguf.GGUFWriter, folder: Path, pre_tokenizer: str | None) -> None:
    words = json.loads((folder / "tokenizer.json").read_text())
    added = {token["content"]: token for token in words["added_tokens"]}
    ids = words["model"]["vocab"] | {content: token["id"] for content, token in added.items()}
    tokens = sorted(ids, key=ids.get)

    def kind(token: str) -> gguf.TokenType:
        if token in added:
            return gguf.TokenType.CONTROL if added[token]["special"] else gguf.TokenType.USER_DEFINED
        return gguf.TokenType.BYTE if token.startswith("<0x") else gguf.TokenType.NORMAL

    out.add_tokenizer_model("gpt2" if pre_tokenizer else "llama")
    out.add_token_list(tokens)
    out.add_token_types([kind(token) for token in tokens])
    if pre_tokenizer:
        out.add_tokenizer_pre(pre_tokenizer)
    else:
        out.add_token_scores([-float(index // 2) for index in range(len(tokens))])  # with ties, as real ones have
    gguf.SpecialVocab(folder, load_merges=bool(pre_tokenizer)).add_to_gguf(out, quiet=True)


def write(folder: Path, path: Path, pre_tokenizer: str | None = None) -> None:
    config = json.loads((folder / "config.json").read_text())
    head_size = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    out = gguf.GGUFWriter(path, architecture(config))
    out.add_vocab_size(config["vocab_size"])
    out.add_block_count(config["num_hidden_layers"])
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_key_length(head_size)
    out.add_value_length(head_size)
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    if config["model_type"] == "mistral":
        out.add_sliding_window(config["sliding_window"])
    add_rope(out, config, head_size)
    if (folder / "tokenizer.json").exists():
        add_vocabulary(out, folder, pre_tokenizer)
    else:
        out.add_tokenizer_model("none")

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture(config).upper()], config["num_hidden_layers"])
    for name, values in tensors(folder / "model.safetensors"):
        interleaved = architecture(config) in INTERLEAVED and (".q_proj." in name or ".k_proj." in name)
        ordered = values[rope_order(len(values), head_size)] if interleaved else values
        stored = ordered.astype(np.float16 if values.ndim > 1 else np.float32)
        out.add_tensor(str(names.get_name(name, try_suffixes=(".weight", ".bias"))), stored)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


if __name__ == "__main__":
    write(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])
