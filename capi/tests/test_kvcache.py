"""Holds the Python example, and through its bindings every option of the score, to NumPy in float64."""

import unittest
from contextlib import ExitStack
from typing import Any

import kvcache
import numpy as np
from kvcache import AttentionConfig, ForwardArgs, Int, PlanConfig, call, create, memory, upload

HEADS, KV_HEADS, DIM = 4, 2, 16
rng = np.random.default_rng(1)


def normal(*shape: int, dtype: Any = np.float32) -> Any:
    return rng.standard_normal(shape).astype(dtype)


def ints(*values: Any) -> Any:
    return np.array(values, np.int32)


def rotate(x: Any, angles: Any, interleaved: bool) -> Any:
    """Turns x, [tokens, heads, dim], by angles, [tokens, pairs]."""
    pairs = angles.shape[1]
    a, b = (slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)) if interleaved else (slice(pairs), slice(pairs, 2 * pairs))
    turned = (x[..., a] + 1j * x[..., b]) * np.exp(1j * angles)[:, None]
    out = x.astype(np.float64)
    out[..., a], out[..., b] = turned.real, turned.imag
    return out


def distances(queries: int, keys: int) -> Any:
    """How far each key is behind each query."""
    return np.arange(keys - queries, keys)[:, None] - np.arange(keys)


def attend(q: Any, k: Any, v: Any, visible: Any = True, bias: Any = 0, scale: float = DIM**-0.5,
           softcap: float = 0, sinks: Any = -np.inf) -> tuple[Any, Any]:
    """Returns one sequence's output and log-sum-exp."""
    k, v = (np.repeat(x.astype(np.float64), HEADS // KV_HEADS, axis=1) for x in (k, v))
    scores = scale * np.einsum("ihd,jhd->hij", q.astype(np.float64), k)
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    weights = np.exp(scores + bias) * visible
    total = weights.sum(axis=2).T + np.exp(sinks)
    return np.einsum("hij,jhd->ihd", weights, v) / total[..., None], np.log(total)


def close(got: Any, want: Any, tolerance: float = 5e-5) -> None:
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance, equal_nan=False)


class OnDevice(unittest.TestCase):
    device: Any

    @classmethod
    def setUpClass(cls) -> None:
        config = kvcache.struct((kvcache.Pointer, "name cache_dir"), (Int, "work_budget_us validate"))
        cls.device = create(cls.enterClassContext(ExitStack()), "device_open", config(validate=1))


class Example(OnDevice):
    def test_a_paged_f16_cache_is_updated_in_place(self) -> None:
        keys, values = (normal(6, 4, KV_HEADS, DIM, dtype=np.float16) for _ in "kv")
        q, k, v = (normal(2, 2, heads, DIM, dtype=np.float16) for heads in (HEADS, KV_HEADS, KV_HEADS))
        table, lengths, slopes = ints([4, 0, 2], [1, 5, 3]), ints(7, 2), np.abs(normal(HEADS))
        want_keys, want_values = keys.copy(), values.copy()
        out = kvcache.flash_attn_with_kvcache(
            self.device, q, keys, values, k, v, cache_seqlens=lengths, block_table=table, causal=True,
            window_size=(5, -1), softmax_scale=0.4, softcap=3, alibi_slopes=slopes, num_splits=2)
        for i, length in enumerate(lengths + 2):
            slots = table[i, np.arange(length) // 4], np.arange(length) % 4
            new = slots[0][-2:], slots[1][-2:]
            want_keys[new], want_values[new] = k[i], v[i]
            behind = distances(2, length)
            want, _ = attend(q[i], want_keys[slots], want_values[slots], (behind >= 0) & (behind <= 5),
                             -slopes[:, None, None] * behind, scale=0.4, softcap=3)
            close(out[i], want, 1e-2)
        np.testing.assert_array_equal(keys, want_keys)
        np.testing.assert_array_equal(values, want_values)

    def test_rotary_tables_rows_and_padding(self) -> None:
        angles = np.arange(12)[:, None] * rng.random(4)
        for causal in (False, True):
            keys, values = (normal(3, 12, KV_HEADS, DIM) for _ in "kv")
            q, k, v = (normal(2, 3, heads, DIM) for heads in (HEADS, KV_HEADS, KV_HEADS))
            rows, padding, before = ints(2, 0), ints(1, 3), (keys.copy(), values.copy())
            out = kvcache.flash_attn_with_kvcache(
                self.device, q, keys, values, k, v, np.cos(angles, dtype=np.float32), np.sin(angles, dtype=np.float32),
                cache_seqlens=6, cache_batch_idx=rows, cache_leftpad=padding, causal=causal, rotary_interleaved=causal)
            for i, row in enumerate(rows):
                all_k = np.concatenate([before[0][row, :6], rotate(k[i], angles[6:9], causal)])
                all_v = np.concatenate([before[1][row, :6], v[i]])
                turned = rotate(q[i], angles[6:9] if causal else angles[[6, 6, 6]], causal)
                visible = (np.arange(9) >= padding[i]) & ((distances(3, 9) >= 0) | (not causal))
                close(out[i], attend(turned, all_k, all_v, visible)[0])

    def test_bad_arrays_are_errors(self) -> None:
        q, keys = normal(1, 1, HEADS, DIM), normal(1, 8, KV_HEADS, DIM)
        with self.assertRaisesRegex(ValueError, "outside the cache"):
            kvcache.flash_attn_with_kvcache(self.device, q, keys, keys.copy(), cache_seqlens=ints(9))
        with self.assertRaisesRegex(ValueError, "contiguous"):
            kvcache.flash_attn_with_kvcache(self.device, q, keys[:, ::2], keys[:, ::2])
        with self.assertRaisesRegex(ValueError, "float64"):
            kvcache.flash_attn_with_kvcache(self.device, q.astype(np.float64), keys, keys)
        with self.assertRaisesRegex(RuntimeError, "vkattn: invalid argument"):
            kvcache.flash_attn_with_kvcache(self.device, normal(1, 1, 3, DIM), keys, keys)


class Options(OnDevice):
    """What FlashAttention's call lacks, over five tokens."""

    def setUp(self) -> None:
        self.q, self.k, self.v = (normal(5, heads, DIM) for heads in (HEADS, KV_HEADS, KV_HEADS))
        self.behind = distances(5, 5)

    def expect(self, want: tuple[Any, Any], config: dict[str, Any], arrays: dict[str, Any], **args: Any) -> None:
        results = {"out": np.zeros(want[0].shape, np.float32), "lse": np.zeros(want[1].shape, np.float32)}
        inputs = {} if "qkv" in arrays else {"q": self.q, "k": self.k, "v": self.v}
        with ExitStack() as scope:
            tensors = {name: upload(scope, self.device, x) for name, x in (inputs | arrays | results).items()}
            layer = AttentionConfig(q_heads=HEADS, kv_heads=KV_HEADS, head_dim=DIM, **config)
            attention = create(scope, "attention_create", self.device, layer)
            plan = create(scope, "plan_create", attention, PlanConfig(count=1, tokens=(Int * 1)(5)))
            recording = create(scope, "recording_create", self.device)
            call("record_forward", recording, plan, ForwardArgs(**tensors, **args))
            call("recording_submit", recording)
            for (name, got), wanted in zip(results.items(), want, strict=True):
                call("tensor_download", tensors[name], *memory(got))
                close(got, wanted)

    def test_mask_bias_sinks_and_a_window_ahead(self) -> None:
        mask, bias, sinks = (rng.random((5, 5)) < 0.7).astype(np.uint8), normal(HEADS, 5, 5), normal(HEADS)
        want = attend(self.q, self.k, self.v, mask * (self.behind > -2), bias, sinks=sinks)
        self.expect(want, dict(masking=1, window_ahead=2, deterministic=1), dict(mask=mask, bias=bias, sinks=sinks))

    def test_relative_bias_and_a_mask_for_the_sequence(self) -> None:
        table, mask = normal(32, HEADS), np.array([[1, 0, 1, 1, 0]], np.uint8)
        bias = table[np.abs(self.behind) + 16 * (self.behind < 0)].transpose(2, 0, 1)  # near keys have a bucket each
        config = dict(masking=2, relative_buckets=32, relative_max_distance=128, relative_bidirectional=1)
        self.expect(attend(self.q, self.k, self.v, mask, bias), config, dict(relative_bias=table, mask=mask))

    def test_alibi_over_fused_inputs(self) -> None:
        bias = -(4.0 ** -np.arange(1, 5))[:, None, None] * self.behind
        qkv = np.concatenate([self.q, self.k, self.v], axis=1)
        self.expect(attend(self.q, self.k, self.v, self.behind >= 0, bias), dict(position=3), dict(qkv=qkv))

    def test_rope_by_a_base_and_by_frequencies(self) -> None:
        own = rng.random(4).astype(np.float32)
        for freqs, args in (100 ** -(np.arange(4) / 4), {}), (own, dict(inv_freqs=own.ctypes.data, inv_freq_count=4)):
            q, k = (rotate(x, np.arange(5)[:, None] * freqs, False) for x in (self.q, self.k))
            config = dict(position=1, rope_theta=100, rope_dim=8)
            self.expect(attend(q, k, self.v, self.behind >= 0), config, {}, **args)

    def test_pools_with_heads_first_and_narrow_values(self) -> None:
        self.v = normal(5, KV_HEADS, 8)
        pools = dict(keys=normal(1, KV_HEADS, 7, DIM), values=normal(1, KV_HEADS, 7, 8), lengths=ints(2))
        k = np.concatenate([pools["keys"][0, :, :2].swapaxes(0, 1), self.k])
        v = np.concatenate([pools["values"][0, :, :2].swapaxes(0, 1), self.v])
        self.expect(attend(self.q, k, v, distances(5, 7) >= 0), dict(value_dim=8), pools, heads_first=1)


if __name__ == "__main__":
    unittest.main()
