"""Writes tiny random GGUF files with llama-quantize, and what transformers and llama.cpp make of them.

Usage: python tools/make_gguf_cases.py

NAME.json has transformers' results on the weights of NAME.gguf, as the gguf package widens them. tokens.json has
llama-tokenize's ids, with the byte-level vocabulary under the name of each pre-tokenizer.
"""

import json
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import to_gguf
import torch
import transformers
from make_tiny_models import DECODER, LINEAR_ROPE, LLAMA3_ROPE, expectations

ROOT = Path(__file__).resolve().parent.parent
OUT = ROOT / "model/testdata/gguf"
SMALL = DECODER | {"hidden_size": 32, "intermediate_size": 32, "eos_token_id": None, "pad_token_id": None}
WIDE = SMALL | {"hidden_size": 256}  # the least for blocks of 256
YARN = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 4.0, "original_max_position_embeddings": 32}
TEMPLATE = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}{{ eos_token }}{% endfor %}"

# No two projections of a fused layer have the same type.
EVERY_TYPE = {
    "0.attn_q": "q2_k", "0.attn_k": "q3_k", "0.attn_v": "q4_0", "0.attn_output": "q4_1",
    "0.ffn_gate": "q5_k", "0.ffn_up": "iq4_xs", "0.ffn_down": "q5_0",
    "1.attn_q": "mxfp4", "1.attn_k": "bf16", "1.attn_v": "f32", "1.attn_output": "q5_1",
    "1.ffn_gate": "f16", "1.ffn_up": "q8_0", "1.ffn_down": "iq4_nl",
}  # fmt: skip


@dataclass
class Case:
    family: str
    options: dict[str, Any]
    file_type: str
    flags: list[str] = field(default_factory=list)
    vocabulary: str | None = None  # a tiny tokenizer of make_tokenizer_cases.py
    pre_tokenizer: str | None = None
    eos_token: str | None = None
    split: bool = False


CASES = {
    "llama3": Case(
        "llama", WIDE | {"rope_parameters": LLAMA3_ROPE, "attention_bias": True, "mlp_bias": True}, "Q4_K_M", split=True
    ),
    "mistral": Case(
        "mistral",
        SMALL | {"sliding_window": 9, "rope_parameters": LINEAR_ROPE, "eos_token_id": 2},
        "Q8_0",
        vocabulary="llama2",
        eos_token="</s>",
    ),
    "qwen2": Case(
        "qwen2",
        SMALL | {"rope_parameters": YARN, "tie_word_embeddings": True, "eos_token_id": [0, 2]},
        "Q8_0",
        vocabulary="qwen",
        pre_tokenizer="qwen2",
        eos_token="<|im_end|>",
    ),
    "qwen3": Case(
        "qwen3",
        WIDE,
        "Q4_K_M",
        [word for tensor, kind in EVERY_TYPE.items() for word in ("--tensor-type", f"{tensor}={kind}")],
    ),
    "smollm3": Case("smollm3", SMALL | {"num_hidden_layers": 4}, "Q8_0"),
}

PRE_TOKENIZERS = ["gpt-2", "smollm", "llama-bpe", "dbrx", "qwen2", "qwen35", "tekken", "gpt-4o", "deepseek-coder"]
TEXTS = [
    "The cache keeps the keys; It's WE'LL they've kept theCache, inThePool and/or\n/pages.\n\n",
    " runs  of   spaces    \t tabs\n\n  lines \r\nend   ",
    "café cafe\u0301 déjà naïve 你好，世界。 こんにちは 한국어 🙂🙂 👩\u200d👩\u200d👧 1 12 128 4096 1234567 ½",
    "<s>the</s> the<|im_start|>user\nhi<|im_end|>\n <left> swords aaaaaaaaaaa abababab",
]


def llama(*arguments: str | Path, text: str = "") -> str:
    command = (ROOT / "tools/peer/llama", *arguments)
    return subprocess.run(command, input=text.encode(), check=True, capture_output=True).stdout.decode()


def save(folder: Path, case: Case) -> Any:
    options = dict(case.options)
    if case.vocabulary:
        words = shutil.copy(ROOT / "model/tokenizer/testdata" / case.vocabulary / "tokenizer.json", folder)
        options["vocab_size"] = len(transformers.PreTrainedTokenizerFast(tokenizer_file=str(words)))
        config = {"eos_token": case.eos_token, "chat_template": TEMPLATE}
        if case.pre_tokenizer:
            config["bos_token"] = "<|endoftext|>"
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(case.family, **options))
    for name, parameter in model.named_parameters():
        deviation = 1.5 / parameter.shape[1] ** 0.5 if parameter.dim() > 1 else 0.3
        torch.nn.init.normal_(parameter, mean=1.0 if "norm" in name else 0.0, std=deviation)
    model.save_pretrained(folder)
    return model


def widen(model: Any, path: Path) -> None:
    """Give a model the weights of a file."""
    architecture = to_gguf.architecture(model.config.to_dict())
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], model.config.num_hidden_layers)
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    print(path.name, sorted({tensor.tensor_type.name for tensor in stored.values()}))
    for name, parameter in model.named_parameters():
        tensor = stored[str(names.get_name(name, try_suffixes=(".weight", ".bias")))]
        values = np.array(gguf.dequantize(tensor.data, tensor.tensor_type)).reshape(parameter.shape)
        if architecture in to_gguf.INTERLEAVED and (".q_proj." in name or ".k_proj." in name):
            values = values[np.argsort(to_gguf.rope_order(len(values), model.config.head_dim))]
        parameter.data = torch.from_numpy(values)


def token_ids(folder: Path, pre_tokenizer: str | None) -> list[list[int]]:
    to_gguf.write(folder, folder / "words.gguf", pre_tokenizer)
    command = ("tokenize", "--model", str(folder / "words.gguf"), "--stdin", "--ids", "--no-escape")
    return [json.loads(llama(*command, text=text)) for text in TEXTS]


def main() -> None:
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir()
    tokens: dict[str, Any] = {"texts": TEXTS}
    for seed, (name, case) in enumerate(CASES.items()):
        torch.manual_seed(seed)
        with tempfile.TemporaryDirectory() as temporary:
            folder, path = Path(temporary), OUT / f"{name}.gguf"
            model = save(folder, case)
            to_gguf.write(folder, folder / "f16.gguf", case.pre_tokenizer)
            llama("quantize", *case.flags, folder / "f16.gguf", path, case.file_type, "1")
            widen(model, path)
            model.save_pretrained(folder)
            lines = ",\n".join(json.dumps(example) for example in expectations(folder, case.family))
            (OUT / f"{name}.json").write_text(f"[\n{lines}\n]\n")
            if case.split:
                llama("gguf-split", "--no-tensor-first-split", "--split-max-tensors", "20", path, OUT / name)
                path.unlink()
            if case.pre_tokenizer:
                tokens["byte_level"] = {pre: token_ids(folder, pre) for pre in PRE_TOKENIZERS}
            elif case.vocabulary:
                tokens["sentencepiece"] = token_ids(folder, None)
    (OUT / "tokens.json").write_text(json.dumps(tokens, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
