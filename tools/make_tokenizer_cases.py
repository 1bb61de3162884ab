"""Train the tiny tokenizers in model/tokenizer/testdata and record what Hugging Face makes of them.

With no argument it rewrites the tiny tokenizers and their cases. Training is not repeatable to the byte.
With --models it rewrites models.json, the expected results for three real models.
"""

import argparse
import json
import random
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import sentencepiece
from huggingface_hub import hf_hub_download
from jinja2 import TemplateError
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

TESTDATA = Path(__file__).resolve().parent.parent / "model" / "tokenizer" / "testdata"
REAL_MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "google-t5/t5-small", "google/flan-t5-small"]
MARK = "\u2581"

CORPUS = [
    "The cache keeps the keys and the values of every token in small pages.",
    "When a page is full, the next token takes another page from the pool.",
    "It's the query that attends; we'll see that they've kept 128 of 4096 pages, and I'm sure you'd agree.",
    "Un café près de la fenêtre, une idée naïve, et la mémoire est déjà pleine.",
    "你好，世界。缓存里有很多页。 こんにちは、世界。",
    "func main() {\n    for page := range pages {\n        free(page)\n    }\n}\n\n",
    "aaaa aaaaaaaa abab ababab  two  spaces   three    four 🙂🙂 2024 1234567",
] * 3

TEXTS = [
    "",
    " ",
    "The cache keeps the keys.",
    " leading and trailing ",
    "runs  of   spaces    \t tabs\n\n  lines \r\nend   ",
    "It's WE'LL they'Ve 'd",
    "café cafe\u0301 naïve A\u030a \u212b \u1112\u1161\u11ab",
    "你好，世界 こんにちは 한국어",
    "🙂 👩\u200d👩\u200d👧 🇳🇴 ❤\ufe0f",
    "1 12 1234567 3.14 ½ ٣٤ ①",
    "\ufb01ne \uff21\uff22 \uff76\uff9e \uff21\u0301 a\u00a0b\u3000c\u200bd\u00ade",
    "\x00\x01\x7f\x85 \ufffd \u2581 \u2028\x1c",
    "<s>the</s> the <s> the<unk></s></s>",
    "<|im_start|>user\nhi<|im_end|>\n<|endoftext|> <|im_ <extra_id_0> x",
    "a  <left>  b  <right>  c word swords word. <left><right> <0x41> café!",
    "aaaaaaaaaaa abababab",
]

# The expressions differ in how many digits make a word.
WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
CHAT_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
SENTENCEPIECE_TOKENS = ["<unk>", "<s>", "</s>"]
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]

Spec = dict[str, Any]


def finish(tokenizer: Tokenizer) -> Spec:
    """Add a token with each matching rule, and return the contents of tokenizer.json."""
    tokenizer.add_tokens(
        [
            AddedToken("<left>", lstrip=True, normalized=False),
            AddedToken("<right>", rstrip=True, normalized=False),
            AddedToken("word", single_word=True, normalized=False),
            AddedToken("cafe\u0301!", normalized=True),
        ]
    )
    spec: Spec = json.loads(tokenizer.to_str())
    return spec


def byte_level(pre_tokenizer: Any, normalizer: Any = None, post_processor: Any = None) -> Spec:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.post_processor = post_processor
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=400, special_tokens=CHAT_TOKENS, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    return finish(tokenizer)


def split_words(digits: str) -> Any:
    return pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(WORDS % digits), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )


def gpt2() -> Spec:
    spec = byte_level(pre_tokenizers.ByteLevel(add_prefix_space=True), post_processor=processors.ByteLevel())
    # The older spelling of the file.
    del spec["model"]["type"], spec["pre_tokenizer"]["use_regex"]
    spec["model"]["merges"] = [" ".join(pair) for pair in spec["model"]["merges"]]
    return spec


def smollm2() -> Spec:
    steps = [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    return byte_level(pre_tokenizers.Sequence(steps))


def llama3() -> Spec:
    start = processors.TemplateProcessing(single="<|endoftext|> $A", special_tokens=[("<|endoftext|>", 0)])
    spec = byte_level(split_words(r"\p{N}{1,3}"), post_processor=processors.Sequence([processors.ByteLevel(), start]))
    # Without their merges, the later words can be reached only through ignore_merges.
    spec["model"].update(ignore_merges=True, merges=spec["model"]["merges"][:60])
    return spec


def qwen() -> Spec:
    return byte_level(split_words(r"\p{N}"), normalizer=normalizers.NFC())


def sentencepiece_bpe(normalizer: Any, pre_tokenizer: Any) -> Spec:
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    trainer = trainers.BpeTrainer(
        vocab_size=440, special_tokens=SENTENCEPIECE_TOKENS + BYTE_TOKENS, show_progress=False
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace(MARK, " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    spec = finish(tokenizer)
    spec["added_tokens"] = [token for token in spec["added_tokens"] if token["content"] not in BYTE_TOKENS]
    return spec


def llama2() -> Spec:
    return sentencepiece_bpe(normalizers.Sequence([normalizers.Prepend(MARK), normalizers.Replace(" ", MARK)]), None)


def mistral() -> Spec:
    return sentencepiece_bpe(None, pre_tokenizers.Metaspace(prepend_scheme="first", split=False))


def charsmap() -> bytes:
    """Have SentencePiece compile a few rules: one to many, many to one, and to nothing."""
    rules = ["FB01\t66 69", "FF21\t41", "FF22\t42", "65 301\tE9", "FF76\t30AB", "FF76 FF9E\t30AC", "1\t", "200B\t20"]
    rules += [f"{space}\t20" for space in ("9", "A", "D", "A0", "3000")]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rules.tsv"
        path.write_text("\n".join(rules) + "\n")
        message: bytes = sentencepiece.SentencePieceNormalizer(rule_tsv=str(path)).serialized_normalizer_spec()
    # The table is field 2 of a protocol buffer, after the name, and its length takes two bytes.
    start = 2 + message[1] if message[0] == 0x0A else 0
    tag, low, high = message[start : start + 3]
    if tag != 0x12 or low < 0x80 or high >= 0x80:
        raise ValueError("unexpected layout of SentencePiece's normalizer")
    return message[start + 3 :][: (low & 0x7F) | high << 7]


def unigram(normalizer: Any, pre_tokenizer: Any) -> Spec:
    tokenizer = Tokenizer(models.Unigram())
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 2)])
    trainer = trainers.UnigramTrainer(
        vocab_size=150, special_tokens=SENTENCEPIECE_TOKENS, unk_token="<unk>", show_progress=False
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    return finish(tokenizer)


def t5() -> Spec:
    steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    spec = unigram(normalizers.Precompiled(charsmap()), pre_tokenizers.Sequence(steps))
    # The older spelling of the file.
    del spec["model"]["type"]
    spec["decoder"] = {"type": "Metaspace", "replacement": MARK, "add_prefix_space": True}
    spec["pre_tokenizer"]["pretokenizers"][1] = spec["decoder"]
    return spec


def flan() -> Spec:
    steps = [
        normalizers.Precompiled(charsmap()),
        normalizers.Strip(left=False),
        normalizers.Replace(Regex(" {2,}"), " "),
    ]
    return unigram(normalizers.Sequence(steps), pre_tokenizers.Metaspace())


def variants() -> list[tuple[str, str, Spec]]:
    """List the options that no family above uses, each as a change to one field of a family."""
    found: list[tuple[str, str, Spec]] = [
        (
            "llama2",
            "pre_tokenizer",
            {"type": "Split", "pattern": {"Regex": "[ae]"}, "behavior": behavior, "invert": invert},
        )
        for behavior in ("Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous")
        for invert in (False, True)
    ]
    found += [("smollm2", "normalizer", {"type": form}) for form in ("NFD", "NFKC", "NFKD")]
    return [
        *found,
        ("smollm2", "normalizer", {"type": "Strip", "strip_left": True, "strip_right": False}),
        ("llama2", "pre_tokenizer", {"type": "Digits", "individual_digits": False}),
        ("llama2", "model", {"byte_fallback": False}),
        ("llama2", "model", {"byte_fallback": False, "fuse_unk": False}),
        ("llama2", "model", {"byte_fallback": False, "unk_token": None}),
        ("llama2", "decoder", {"type": "Strip", "content": MARK, "start": 1, "stop": 0}),
        ("mistral", "pre_tokenizer", {"prepend_scheme": "never"}),
        ("flan", "decoder", {"prepend_scheme": "never"}),
    ]


def unigram_bytes() -> Spec:
    spec = unigram(None, pre_tokenizers.Metaspace())
    spec["model"]["byte_fallback"] = True
    spec["model"]["vocab"] += [[token, -20.0] for token in BYTE_TOKENS]
    spec["added_tokens"] = [token for token in spec["added_tokens"] if token["special"]]
    spec["decoder"] = None
    return spec


def record(tokenizer: Tokenizer, texts: list[str], random_decodes: int) -> list[Spec]:
    """Encode and decode the texts, then decode random ids, which break characters apart."""

    def decodes(ids: list[int]) -> Spec:
        return {"ids": ids, "shown": tokenizer.decode(ids, False), "hidden": tokenizer.decode(ids, True)}

    cases = [
        {
            "text": text,
            "bare": tokenizer.encode(text, add_special_tokens=False).ids,
            **decodes(tokenizer.encode(text).ids),
        }
        for text in texts
    ]
    rng = random.Random(1)
    limit = min(tokenizer.get_vocab_size() + 5, 500)
    return cases + [decodes([rng.randrange(limit) for _ in range(24)]) for _ in range(random_decodes)]


TEMPLATES = {
    "turns": "{% for m in messages %}{% if loop.first and m['role'] != 'system' %}"
    "{{ '[system]\\nBe brief.\\n' }}{% endif %}"
    "{{ '[' + m['role'] + ']\\n' + m['content'] | trim + eos_token + '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '[assistant]\\n' }}{% endif %}",
    "block whitespace": "  {% if true %}\n{{ bos_token }}\n  {% endif %}\n{% for m in messages %}\n  {# a note #}\n"
    "\t{% if m.role == 'user' %}  \n  Q: {{ m.content }}\n    "
    "{% else %}\nA: {{ m.content }} {% endif %}\n{% endfor %}\nend\n\n",
    "trim marks": "{%- for m in messages -%}\n  {{- m.role | upper }} :  {{ m.content -}} \n ;\n{%- endfor %}\n\n.\n",
    "adjacent tags": "a {{ 1 }}{%- if true %}{{ 2 }}\n b\n  {{ 3 }}{% endif -%}{{ 4 }} c\n  {%+ if true +%}\n"
    '{% endif %}\n {% raw %}\n{{ "\\n" }}\n  {% endraw %}\n{{ \'%}\' ~ "}}" }} {#- it\'s -#} d',
    "alternation": "{% if messages[0].role == 'system' %}"
    "{% set rest = messages[1:] %}{% else %}{% set rest = messages %}"
    "{% endif %}{% for m in rest %}{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}"
    "{{ raise_exception('turns must alternate') }}{% endif %}{{ m.content.strip() ~ '|' }}{% endfor %}",
    "reasoning": "{%- set state = namespace(last=-1) %}\n{%- for m in messages[::-1] %}\n"
    "{%- if state.last < 0 and m.role == 'user' and not m.content.startswith('<') %}"
    "{%- set state.last = messages | length - 1 - loop.index0 %}{%- endif %}\n{%- endfor %}\n"
    "{%- for m in messages %}{{ m.content.split('</think>')[-1].lstrip('\\n') }}"
    "{{ loop.index0 > state.last }}\n{% endfor %}"
    "{%- if enable_thinking is defined and enable_thinking is false %}<think></think>{% endif %}",
    "values": "{% macro show(m) %}{{ m | tojson }}{% endmacro %}{% for m in messages %}{% generation %}{{ show(m) }}"
    "{% endgeneration %}{% endfor %}{{ tools is none }} {{ pad_token is defined }} {{ missing | default('none') }}",
}

CONVERSATIONS = [
    [("user", "Hello")],
    [
        ("system", " Be kind. "),
        ("user", 'Café <b> & "世界" 🙂\n'),
        ("assistant", "<think>hm</think>\n\nYes"),
        ("user", "{{ x }}"),
    ],
    [("user", "one"), ("user", "two")],
]


def record_chats(tokenizer: Any) -> list[Spec]:
    cases: list[Spec] = []
    for turns, variables in zip(
        CONVERSATIONS, [{}, {"enable_thinking": False}, {"add_generation_prompt": False}], strict=True
    ):
        messages = [{"role": role, "content": content} for role, content in turns]
        case: Spec = {"messages": messages, "vars": variables}
        try:
            case["prompt"] = tokenizer.apply_chat_template(
                messages, tokenize=False, **{"add_generation_prompt": True, **variables}
            )
        except TemplateError as error:
            case["error"] = str(error)
        cases.append(case)
    return cases


def write(path: Path, value: Any) -> None:
    """Write JSON compactly, a list with one item a line."""

    def dump(item: Any) -> str:
        return json.dumps(item, ensure_ascii=False, separators=(",", ":"))

    path.parent.mkdir(parents=True, exist_ok=True)
    text = "[\n" + ",\n".join(map(dump, value)) + "\n]" if isinstance(value, list) else dump(value)
    path.write_text(text + "\n", encoding="utf-8")


def write_tiny() -> None:
    makers: list[Callable[[], Spec]] = [gpt2, smollm2, llama3, qwen, llama2, mistral, t5, flan, unigram_bytes]
    specs = {make.__name__: make() for make in makers}
    for name, spec in specs.items():
        write(TESTDATA / name / "tokenizer.json", spec)
        write(
            TESTDATA / name / "cases.json",
            record(Tokenizer.from_file(str(TESTDATA / name / "tokenizer.json")), TEXTS, 12),
        )

    changes = []
    for family, field, change in variants():
        value = change if "type" in change else {**specs[family][field], **change}
        tokenizer = Tokenizer.from_str(json.dumps({**specs[family], field: value}))
        cases = record(tokenizer, [" keeps the idea aaa 2024x cafe\u0301 é \ufb01 한국 pages "], 0)
        changes.append({"family": family, "field": field, "change": change, "cases": cases})
    write(TESTDATA / "variants.json", changes)

    chats = []
    for name, template in TEMPLATES.items():
        file = str(TESTDATA / "mistral" / "tokenizer.json")
        chatting = PreTrainedTokenizerFast(
            tokenizer_file=file, bos_token="<s>", eos_token="</s>", chat_template=template
        )
        chats.append({"name": name, "template": template, "chats": record_chats(chatting)})
    write(TESTDATA / "chat.json", chats)


def write_models() -> None:
    results = []
    for model in REAL_MODELS:
        chatting = AutoTokenizer.from_pretrained(model)
        cases = record(Tokenizer.from_file(hf_hub_download(model, "tokenizer.json")), TEXTS, 4)
        results.append(
            {"model": model, "cases": cases, "chats": record_chats(chatting) if chatting.chat_template else []}
        )
    write(TESTDATA / "models.json", results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", action="store_true", help="record the real models, which are downloaded")
    if parser.parse_args().models:
        write_models()
    else:
        write_tiny()
