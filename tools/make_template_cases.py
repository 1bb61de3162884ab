"""Record what transformers makes of the chat templates that test model/tokenizer.

It writes internal/template/testdata/cases.json, from the one-line templates beside it, and
testdata/conversations.json, from the model folders and conversations below.
"""

import json
import shutil
import tempfile
from datetime import datetime
from pathlib import Path
from typing import Any
from unittest import mock

from transformers import PreTrainedTokenizerFast

PACKAGE = Path(__file__).resolve().parent.parent / "model" / "tokenizer"
TOKENIZER = PACKAGE / "testdata" / "mistral" / "tokenizer.json"
LANGUAGE = PACKAGE / "internal" / "template" / "testdata"
NOW = datetime.fromisoformat("2027-01-03T04:05:06.000789")

Spec = dict[str, Any]

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "forecast",
            "description": "Rain <today> & 'später'",
            "parameters": {
                "type": "object",
                "properties": {
                    "place": {"type": "string"},
                    "days": {"type": "integer", "maximum": 1000000},
                    "scale": {"type": "number", "default": 1.0},
                },
                "required": ["place"],
            },
        },
    }
]
USER = {"role": "user", "content": "Is it wet?"}

VARIABLES: Spec = {
    "messages": [USER],
    "tools": TOOLS,
    "data": {"z": 1, "a": [True, None, 2.0], "m": {}},
    "numbers": [2, 0.5, 1000000, 12345678901, 1e-7, 1e15, 1e16, 0.0001, -0.0, 1.5e300, 2**70],
    "awkward": "<é> & \\ / \" ' \b\f\x00\x7f\xa0\u200b\u2028 🙂\U000e0001",
    "people": [
        {"name": "cara", "age": 41, "home": {"city": "Oslo"}},
        {"name": "Bo", "age": 30},
        {"name": "al", "age": 30},
    ],
}

AGENT = """{{ bos_token }}
{%- macro text(content) %}
    {%- if content is string %}{{ content }}
    {%- else %}
        {%- for part in content %}{{ part.text if part.type == 'text' else image_token }}{% endfor %}
    {%- endif %}
{%- endmacro %}
{% for tool in tools or [] %}
{{ tool.function | tojson(indent=2) }}
{% endfor %}
{% for m in messages %}
[{{ m.role }}] {{ text(m.content) }}
    {% for call in m.tool_calls %}
{{ call.function.name }}({% for k, v in call.function.arguments | items %}{{ k }}={{ v }};{% endfor %})
    {% endfor %}
{% endfor %}
{% if add_generation_prompt %}[assistant]{% endif %}
"""

CALL = {"type": "function", "function": {"name": "forecast", "arguments": {"place": "Åre", "on": [1.0, None, "it's"]}}}
PARTS = {"role": "user", "content": [{"type": "text", "text": "a "}, {"type": "text", "text": "b "}, {"type": "image"}]}
CONTINUE: Spec = {"continue_final_message": True}
CONVERSATIONS: list[Spec] = [
    {"messages": [USER]},
    {"messages": [USER], "tools": TOOLS},
    {"messages": [USER], "tools": []},
    {"messages": [USER], "tools": None, "add_generation_prompt": False},
    {"messages": [USER], "tools": ["forecast"]},
    {"messages": [USER], "documents": ["text"]},
    {"messages": ["text"]},
    {"messages": [PARTS]},
    {"messages": [USER, {"role": "assistant", "content": None, "tool_calls": [CALL]}], "tools": TOOLS},
    {"messages": [{**USER, "reasoning": "a"}, {**USER, "thinking": "b", "reasoning_content": "c"}]},
    {"messages": [USER, {"role": "assistant", "content": "It is "}], **CONTINUE},
    {"messages": [PARTS], **CONTINUE},
    {"messages": [{"role": "assistant"}], **CONTINUE},
    {"messages": [USER], "add_generation_prompt": True, **CONTINUE},
    {"messages": [{**USER, "reasoning": "Since "}], "continue_final_message": "reasoning"},
]
CHOICES: list[Spec] = [*CONVERSATIONS[:4], {"messages": [USER], "tools": TOOLS, "chat_template": "rag"}]


def config(**fields: Any) -> dict[str, str]:
    return {"tokenizer_config.json": json.dumps(fields)}


def named(*names: str) -> list[Spec]:
    return [{"name": name, "template": f"{name} in the config"} for name in names]


# Each has a name, the files beside tokenizer.json, and the arguments of apply_chat_template.
FOLDERS: list[tuple[str, dict[str, str], list[Spec]]] = [
    ("agent", config(chat_template=AGENT, bos_token="<s>", image_token="<img>"), CONVERSATIONS),
    ("messages", config(chat_template="{# content, reasoning #}{{ messages }}"), CONVERSATIONS),
    ("text plus content", config(chat_template="{{ 'U:' + messages[-1].content }}"), CONVERSATIONS),
    ("trimmed", config(chat_template="{{ messages[-1].content | trim }}."), CONVERSATIONS[10:11]),
    ("list", config(chat_template=named("default", "tool_use", "rag")), CHOICES),
    ("object", config(chat_template={"default": "plain", "rag": "rag"}), CHOICES),
    ("no default", config(chat_template=named("tool_use", "rag")), CHOICES),
    ("one file", {**config(chat_template=named("default", "tool_use")), "chat_template.jinja": "file"}, CHOICES[:2]),
    (
        "files",
        {
            "chat_template.jinja": "plain",
            "additional_chat_templates/tool_use.jinja": "tools",
            "additional_chat_templates/rag.jinja": "rag",
        },
        CHOICES,
    ),
    (
        "own tokens",
        config(
            chat_template="{{ audio_token }} {{ boi }} {{ add_bos_token is defined }}",
            audio_token="<a>",
            extra_special_tokens={"boi": "<b>"},
            add_bos_token=True,
        ),
        CHOICES[:1],
    ),
]


def render(tokenizer: Any, variables: Spec) -> Spec:
    arguments = {"add_generation_prompt": "continue_final_message" not in variables, **variables}
    try:
        return {"prompt": tokenizer.apply_chat_template(arguments.pop("messages"), tokenize=False, **arguments)}
    except Exception as error:  # A template can raise any of Python's errors
        return {"error": type(error).__name__}


def record_language() -> list[Spec]:
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(TOKENIZER))
    cases: list[Spec] = [{"now": f"{NOW.isoformat()}Z", "vars": VARIABLES}]
    refused = False
    for line in (LANGUAGE / "templates.txt").read_text(encoding="utf-8").split("\n"):
        refused = refused or line == "# Refused"
        if not line or line.startswith("#"):
            continue
        template = line.replace("⏎", "\n")
        with mock.patch("transformers.utils.chat_template_utils.datetime") as clock:
            clock.now.return_value = NOW
            result = render(tokenizer, {**VARIABLES, "chat_template": template})
        if ("error" in result) != refused:
            raise ValueError(f"{line} gives {result}")
        cases.append({"template": template, **result})
    return cases


def record_folder(name: str, files: dict[str, str], calls: list[Spec]) -> Spec:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(TOKENIZER, folder)
        for file, text in files.items():
            path = Path(folder, file)
            path.parent.mkdir(exist_ok=True)
            path.write_text(text, encoding="utf-8")
        tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    return {"name": name, "files": files, "calls": [{"vars": call, **render(tokenizer, call)} for call in calls]}


def write(path: Path, items: list[Spec]) -> None:
    lines = [json.dumps(item, ensure_ascii=False, separators=(",", ":")) for item in items]
    path.write_text("[\n" + ",\n".join(lines) + "\n]\n", encoding="utf-8")


if __name__ == "__main__":
    write(LANGUAGE / "cases.json", record_language())
    write(PACKAGE / "testdata" / "conversations.json", [record_folder(*folder) for folder in FOLDERS])
