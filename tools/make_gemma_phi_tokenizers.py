"""Writes tiny vocabularies in the forms of Gemma's and Phi-3's, with the ids that their own libraries give.

Usage: python tools/make_gemma_phi_tokenizers.py

All have the pieces of make_tokenizer_cases.py's llama2, and some more. Transformers gives the ids of gemma/, and
llama-tokenize those of the GGUF files.
"""

import json
from pathlib import Path

import gguf
import transformers
from make_gguf_cases import TEXTS, llama

DATA = Path(__file__).resolve().parent.parent / "model/tokenizer/testdata"
OUT = DATA / "families"
CONTROL = ["<s>", "</s>", "<|endoftext|>", "<|end|>", "<turn|>"]
BREAKS = ["\n", "\n\n", "\n\n\n"]  # the last has no merge
MORE_TEXTS = ["a\n\n\nb\n\n\n\n\nc\n", "<s> the<|end|>\n the<|endoftext|> the</s>  <turn|>\nkeys", " ", "the   keys"]


def write_gguf(path: Path, model: str, tokens: list[str], merges: list[list[str]]) -> None:
    def kind(token: str) -> gguf.TokenType:
        if token in CONTROL or token == "<unk>":
            return gguf.TokenType.CONTROL
        return gguf.TokenType.BYTE if token.startswith("<0x") else gguf.TokenType.NORMAL

    out = gguf.GGUFWriter(path, path.stem)
    out.add_name(path.stem)
    out.add_tokenizer_model(model)
    out.add_token_list(tokens)
    out.add_token_types([kind(token) for token in tokens])
    out.add_bos_token_id(tokens.index("<s>"))
    if model == "gemma4":
        out.add_token_merges([" ".join(pair) for pair in merges])
    else:
        out.add_token_scores([-float(index) for index in range(len(tokens))])
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def main() -> None:
    pieces = json.loads((DATA / "llama2/tokenizer.json").read_text())["model"]
    tokens = list(dict.fromkeys(sorted(pieces["vocab"], key=pieces["vocab"].get) + CONTROL + BREAKS))
    merges = [["\n", "\n"], *(pair.split(" ") if isinstance(pair, str) else pair for pair in pieces["merges"])]
    texts = TEXTS + MORE_TEXTS

    words = transformers.GemmaTokenizer(
        {token: index for index, token in enumerate(tokens)},
        [tuple(pair) for pair in merges],
        bos_token="<s>",
        eos_token="</s>",
        pad_token="<|endoftext|>",
        mask_token="<turn|>",
        add_bos_token=True,
    )
    (OUT / "gemma").mkdir(parents=True, exist_ok=True)
    words.backend_tokenizer.save(str(OUT / "gemma/tokenizer.json"), pretty=False)
    ids = {"gemma": [words.encode(text) for text in texts]}
    for name, model in (("gemma4.gguf", "gemma4"), ("phi3.gguf", "llama")):
        write_gguf(OUT / name, model, tokens, merges)
        command = ("tokenize", "--model", OUT / name, "--stdin", "--ids", "--no-escape")
        ids[name] = [json.loads(llama(*command, text=text)) for text in texts]
    (OUT / "ids.json").write_text(json.dumps({"texts": texts, "ids": ids}, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
