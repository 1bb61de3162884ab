"""FlashAttention's flash_attn_with_kvcache on any Vulkan device, through ctypes.

Arrays are NumPy's, or PyTorch's on the CPU. They are copied to the device and back at each call;
to keep a cache there, keep its tensors. VKATTN_LIBRARY names the library, if the system cannot find it.
"""

import ctypes as c
import os
from contextlib import ExitStack
from typing import Any

lib = c.CDLL(os.environ.get("VKATTN_LIBRARY", "vkattn.dll" if os.name == "nt" else "libvkattn.so"), winmode=0)
lib.vkattn_last_error.restype = c.c_char_p
Handle = c.c_uint64
Int = c.c_int32
Size = c.c_size_t
Pointer = c.c_void_p
TYPES = {"float32": 1, "float16": 2, "bfloat16": 3, "int32": 6, "uint8": 7}


def struct(*groups: tuple[Any, str]) -> Any:
    """Declares a struct of vkattn.h by its types and their names. It returns a maker of pointers to one."""
    fields = [("struct_size", Size)] + [(name, kind) for kind, names in groups for name in names.split()]
    layout = type("Struct", (c.Structure,), {"_fields_": fields, "__slots__": ()})
    return lambda **values: c.pointer(layout(c.sizeof(layout), **values))


AttentionConfig = struct(
    (Int, "q_heads kv_heads head_dim value_dim"), (c.c_float, "scale softcap"),
    (Int, "masking window_behind window_ahead position"), (c.c_double, "rope_theta"),
    (Int, "rope_dim rope_queries relative_buckets relative_max_distance relative_bidirectional precision"),
    (c.c_int64, "deterministic"))
PlanConfig = struct(
    (Handle, "batch"), (Size, "count"), (c.POINTER(Int), "seen tokens queries"), (Int, "capacity splits"))
ForwardArgs = struct(
    (Handle, "q k v qkv out lse mask bias relative_bias sinks slopes cos sin"), (Pointer, "inv_freqs"),
    (Size, "inv_freq_count"), (Int, "layer heads_first"), (Handle, "keys values table lengths index padding refused"))


def call(name: str, *args: Any) -> None:
    if getattr(lib, "vkattn_" + name)(*args) != 0:
        raise RuntimeError(lib.vkattn_last_error().decode(errors="replace"))


def create(scope: ExitStack, name: str, *args: Any) -> Handle:
    """Calls a function that makes a handle, which the scope will close."""
    handle = Handle()
    call(name, *args, c.byref(handle))
    scope.callback(call, "close", handle)
    return handle


def memory(array: Any) -> tuple[Pointer, Size]:
    torch = hasattr(array, "data_ptr")
    if not (array.is_cpu and array.is_contiguous() if torch else array.flags.c_contiguous):
        raise ValueError("arrays must be contiguous, and on the CPU")
    return Pointer(array.data_ptr() if torch else array.ctypes.data), Size(array.nbytes)


def upload(scope: ExitStack, device: Handle, array: Any) -> Handle:
    dtype, shape = str(array.dtype).removeprefix("torch."), (c.c_int64 * array.ndim)(*array.shape)
    if dtype not in TYPES:
        raise ValueError(f"{dtype} is none of {', '.join(TYPES)}")
    tensor = create(scope, "tensor_create", device, TYPES[dtype], shape, Size(array.ndim))
    call("tensor_upload", tensor, *memory(array))
    return tensor


def flash_attn_with_kvcache(
    device: Handle, q: Any, k_cache: Any, v_cache: Any, k: Any = None, v: Any = None,
    rotary_cos: Any = None, rotary_sin: Any = None, cache_seqlens: Any = None, cache_batch_idx: Any = None,
    cache_leftpad: Any = None, block_table: Any = None, softmax_scale: float | None = None, causal: bool = False,
    window_size: tuple[int, int] = (-1, -1), softcap: float = 0.0, rotary_interleaved: bool = True,
    alibi_slopes: Any = None, num_splits: int = 0,
) -> Any:
    """Stores k and v in the caches, in place, and returns attention with the shape and the type of q."""
    batch, queries, heads, dim = q.shape
    if cache_seqlens is None:
        cache_seqlens = k_cache.shape[1] * (1 if block_table is None else block_table.shape[1])
    seen, lengths = (cache_seqlens, None) if isinstance(cache_seqlens, int) else (0, cache_seqlens)
    out, refused = q * 0, (Int * batch)()
    arrays = dict(q=q, k=k, v=v, out=out, keys=k_cache, values=v_cache, table=block_table, lengths=lengths,
                  index=cache_batch_idx, padding=cache_leftpad, cos=rotary_cos, sin=rotary_sin, slopes=alibi_slopes)
    rope = {} if rotary_cos is None else dict(
        position=2 if rotary_interleaved else 1, rope_dim=2 * rotary_cos.shape[1],
        rope_queries=1 if causal or max(window_size) >= 0 else 2)
    each = [(Int * batch)(*[n] * batch) for n in (seen, 0 if k is None else k.shape[1], queries)]

    with ExitStack() as scope:
        tensors = {name: upload(scope, device, array) for name, array in arrays.items() if array is not None}
        tensors["refused"] = create(scope, "tensor_create", device, TYPES["int32"], (c.c_int64 * 1)(batch), Size(1))
        attention = create(scope, "attention_create", device, AttentionConfig(
            q_heads=heads, kv_heads=k_cache.shape[2], head_dim=dim, scale=softmax_scale or 0, softcap=softcap,
            masking=0 if causal else 1, window_behind=window_size[0] + 1, window_ahead=window_size[1] + 1, **rope))
        plan = create(scope, "plan_create", attention, PlanConfig(
            count=batch, seen=each[0], tokens=each[1], queries=each[2], splits=num_splits))
        recording = create(scope, "recording_create", device)
        call("record_forward", recording, plan, ForwardArgs(**tensors))
        call("recording_submit", recording)
        call("tensor_download", tensors["refused"], refused, Size(c.sizeof(refused)))
        if any(refused):
            raise ValueError(f"sequence {list(refused).index(1)} has a length, a row or a block outside the cache")
        for name in ["out"] if k is None else ["out", "keys", "values"]:
            call("tensor_download", tensors[name], *memory(arrays[name]))
    return out


if __name__ == "__main__":
    import numpy as np

    with ExitStack() as program:
        gpu = create(program, "device_open", None)
        zeros, values = np.zeros((1, 8, 1, 64), np.float16), np.full((1, 8, 1, 64), 2, np.float16)
        new = zeros[:, :1].copy()
        mean = flash_attn_with_kvcache(gpu, new, zeros, values, new, new + 6, cache_seqlens=3)
        print("Equal scores give the mean of 2, 2, 2 and 6:", mean[0, 0, 0, 0])
