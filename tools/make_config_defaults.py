"""Writes what transformers' config classes assume where a config.json leaves a key out.

Usage: python tools/make_config_defaults.py

defaults.json has the keys that shape a KV cache, for the language models that use the common
names. testdata/bare.json has what transformers then makes of a config with nothing but its model_type.
"""

import dataclasses
import json
from pathlib import Path
from typing import Any

import transformers
from transformers.models.auto import modeling_auto

FOLDER = Path(__file__).parent.parent / "internal/family"
# A config needs one key of each group.
NEEDED = (
    {"num_hidden_layers", "n_layer", "num_layers"},
    {"num_attention_heads", "n_head", "num_heads"},
    {"hidden_size", "n_embd", "head_dim", "d_kv"},
)
OPTIONAL = {"num_key_value_heads", "multi_query", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"}
SHAPE_KEYS = OPTIONAL.union(*NEEDED)
# These compute their sizes by rules of their own, so their defaults would mislead.
OWN_RULES = {"hrm_text", "longcat_flash", "zamba", "zamba2"}


def text_configs() -> dict[str, Any]:
    """The default config of each language model, or of the one within a multimodal model, by model_type."""
    kinds = [*modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, "t5"]
    kinds += [kind for kind in modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES if kind not in kinds]
    configs = {}
    for kind in kinds:
        try:
            outer = transformers.AutoConfig.for_model(kind)
            config = type(getattr(outer, "text_config", None) or outer)()
        except Exception as error:  # some have no defaults, or need other packages
            print(f"left out {kind}: {str(error).strip().splitlines()[0]}")
            continue
        configs[config.model_type] = config
    return dict(sorted(configs.items()))


def declared(config: Any) -> dict[str, Any]:
    fields = dataclasses.fields(config)
    return {f.name: f.default for f in fields if f.name in SHAPE_KEYS and isinstance(f.default, int)}


def bare(config: Any) -> dict[str, Any]:
    heads, dim = transformers.configuration_utils.get_head_shapes(config)
    return {
        "layers": config.num_hidden_layers,
        "kv_heads": 1 if getattr(config, "multi_query", False) else heads,
        "head_dim": getattr(config, "qk_head_dim", dim),
    }


def write(path: Path, rows: dict[str, Any]) -> None:
    lines = ",\n".join(f"{json.dumps(kind)}: {json.dumps(row)}" for kind, row in rows.items())
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"{{\n{lines}\n}}\n")


def main() -> None:
    defaults, shapes = {}, {}
    for kind, config in text_configs().items():
        if kind in OWN_RULES or not all(group & declared(config).keys() for group in NEEDED):
            continue
        try:
            shape = bare(config)
        except AttributeError:  # a recurrent model, whose heads are not attention's
            continue
        if all(isinstance(size, int) for size in shape.values()):  # a list gives each layer its own
            defaults[kind], shapes[kind] = declared(config), shape
    write(FOLDER / "defaults.json", defaults)
    write(FOLDER / "testdata/bare.json", shapes)


if __name__ == "__main__":
    main()
