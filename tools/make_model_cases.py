"""Writes the ids that transformers generates from the real models, in f32.

Usage: python tools/make_model_cases.py [FOLDER]
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers

NEW_TOKENS = 32
CONTINUATIONS = (
    "The lighthouse keeper climbed the stairs and",
    "def count_vowels(word):\n",
    "Three things to pack for a week of rain:\n1.",
    "Water boils at a lower temperature on a mountain because",
    "<|im_start|>user\nWhy do cafés in Zürich close early? 🙂<|im_end|>\n<|im_start|>assistant\n",
)
TASKS = (
    "translate English to German: The ferry leaves at seven, unless the fog is too thick.",
    "translate English to French: My neighbour grows tomatoes on her balcony and gives most of them away.",
    "summarize: The town library closed for six weeks after a pipe burst above the reading room. Volunteers "
    "dried four thousand books by hand in the school gym. It opens again on Monday, with longer hours.",
    "Write a short story about a fox who repairs clocks.",
    "question: What does the baker sell? context: The baker on our street sells rye bread and plum cake.",
)
MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": (transformers.AutoModelForCausalLM, CONTINUATIONS),
    "google-t5/t5-small": (transformers.AutoModelForSeq2SeqLM, TASKS),
    "google/flan-t5-small": (transformers.AutoModelForSeq2SeqLM, TASKS),
}


def expectation(model: Any, tokenizer: Any, prompt: str) -> dict[str, Any]:
    inputs = tokenizer(prompt, return_tensors="pt")
    case = {"prompt": prompt, "prompt_ids": inputs.input_ids[0].tolist()}
    given = 1 if model.config.is_encoder_decoder else inputs.input_ids.shape[1]
    for key, beams in (("greedy", 1), ("beams", 4)):
        output = model.generate(**inputs, max_new_tokens=NEW_TOKENS, num_beams=beams, do_sample=False)
        case[key] = output[0, given:].tolist()
    return case


def main() -> None:
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent.parent / "model/testdata/real"
    root.mkdir(parents=True, exist_ok=True)
    for name, (auto_class, prompts) in MODELS.items():
        model = auto_class.from_pretrained(name, dtype=torch.float32)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        lines = ",\n".join(json.dumps(expectation(model, tokenizer, prompt)) for prompt in prompts)
        (root / f"{name.split('/')[1]}.json").write_text(f"[\n{lines}\n]\n")


if __name__ == "__main__":
    main()
