"""Times PyTorch's scaled_dot_product_attention on the f16 shapes that a JSON file lists.

Prints a JSON line for each shape whose sequences have one length. As in `vkattn bench`, a time is
the least of one layer, and a GPU rotates through layers that outgrow its cache. They are replayed
as a CUDA graph, so Python's own time is left out. Exits with 3 if PyTorch or CUDA is missing.
"""

import argparse
import json
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

NOT_INSTALLED = 3
LEAST_RUNS = 5
LEAST_CALLS = 8  # in a run on a GPU

try:
    import torch
    from torch.nn.attention.bias import causal_lower_right
except ImportError as error:
    print(f"PyTorch 2.5 or newer is not installed: {error}", file=sys.stderr)
    sys.exit(NOT_INSTALLED)


def as_graph(work: Callable[[], None]) -> Callable[[], None]:
    """Returns a function that replays the work's CUDA kernels and waits for them."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        work()  # libraries cannot set themselves up during a capture
    with torch.cuda.graph(graph, stream=stream):
        work()

    def replay() -> None:
        graph.replay()
        torch.cuda.synchronize()

    return replay


def least_ms(shape: dict[str, Any], device: str, seconds: float) -> float:
    group = shape["groups"][0]
    q_len, kv_len = group["q_len"], group["kv_len"]

    def draw(heads: int, tokens: int) -> Any:
        return torch.randn(group["batch"], heads, tokens, shape["head_dim"], dtype=torch.float16, device=device)

    q = draw(shape["q_heads"], q_len)
    layers = calls = 1
    if device == "cuda":
        layer_bytes = 4 * group["batch"] * shape["kv_heads"] * kv_len * shape["head_dim"]
        layers = min(math.ceil(2 * torch.cuda.get_device_properties(0).L2_cache_size / layer_bytes), 2048)
        calls = layers * math.ceil(LEAST_CALLS / layers)
    caches = [(draw(shape["kv_heads"], kv_len), draw(shape["kv_heads"], kv_len)) for _ in range(layers)]
    mask = causal_lower_right(q_len, kv_len) if q_len > 1 else None

    def work() -> None:
        for call in range(calls):
            k, v = caches[call % layers]
            torch.nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=mask, enable_gqa=True)

    run = as_graph(work) if device == "cuda" else work
    run()
    times: list[float] = []
    stop = time.perf_counter() + seconds
    while len(times) < LEAST_RUNS or time.perf_counter() < stop:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1000 * min(times) / calls


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", type=Path)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--seconds", type=float, default=0.3, help="how long a shape repeats")
    args = parser.parse_args()
    if args.device == "cuda" and not torch.cuda.is_available():
        print(f"PyTorch {torch.__version__} has no CUDA device", file=sys.stderr)
        return NOT_INSTALLED

    peer = f"PyTorch {torch.__version__} on {torch.cuda.get_device_name(0) if args.device == 'cuda' else 'the CPU'}"
    status = 0
    for shape in json.loads(args.shapes.read_text()):
        if shape["kv"] != "f16" or len(shape["groups"]) > 1:
            continue
        try:
            ms = least_ms(shape, args.device, args.seconds)
        except RuntimeError as error:
            print(f"the {shape['name']} shape: {error}", file=sys.stderr)
            status = 1
        else:
            print(json.dumps({"name": shape["name"], "min_ms": ms, "peer": peer}), flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
