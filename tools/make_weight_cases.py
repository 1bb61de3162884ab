"""Writes blocks of every quantized weight type, and what PyPI's gguf widens them to.

For a type T, "T.blocks" are random bytes and "T.widened" their values. "values" are
floats, and "T.quantized" what gguf rounds them to.

Usage: python tools/make_weight_cases.py [FILE]
"""

import sys
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

WIDENED = ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS", "MXFP4"]
QUANTIZED = ("Q8_0", "Q4_0")
ELEMENTS = 1536


def random_blocks(kind: gguf.GGMLQuantizationType, random: np.random.Generator) -> NDArray[np.uint8]:
    """Returns blocks with finite values. The first has only bytes of 0 and 1, which make subnormal scales."""
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = [random.integers(0, 2, size, dtype=np.uint8)]
    while len(blocks) < ELEMENTS // elements:
        block = random.integers(0, 256, size, dtype=np.uint8)
        with np.errstate(all="ignore"):
            if np.isfinite(gguf.dequantize(block, kind)).all():
                blocks.append(block)
    return np.stack(blocks)


def hard_values(random: np.random.Generator) -> NDArray[np.float32]:
    """Returns rows of 32 at many scales, with zeros, ties, and extremes of both signs."""
    rows = random.standard_normal((48, 32)) * np.logspace(-9, 3, 48)[:, None]
    rows[0] = 0
    rows[1] = np.append(np.arange(-15, 16) + 0.5, 127)
    rows[2] = np.append(np.arange(-15, 16) / 2, -8)
    rows[3, :2] = 3, -3
    rows[4, :2] = -3, 3
    return rows.astype(np.float32)


def main() -> None:
    default = Path(__file__).parent.parent / "internal/codec/testdata/gguf.safetensors"
    path = Path(sys.argv[1]) if len(sys.argv) > 1 else default
    random = np.random.default_rng(1)
    tensors: dict[str, NDArray[np.generic]] = {"values": hard_values(random)}
    for name in WIDENED:
        kind = gguf.GGMLQuantizationType[name]
        blocks = random_blocks(kind, random)
        tensors[f"{name}.blocks"] = blocks
        tensors[f"{name}.widened"] = gguf.dequantize(blocks, kind)
        if name in QUANTIZED:
            tensors[f"{name}.quantized"] = gguf.quantize(tensors["values"], kind)
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(tensors, path)


if __name__ == "__main__":
    main()
