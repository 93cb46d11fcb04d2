"""Conch's quantized kernels. With no GPU, set TRITON_INTERPRET=1."""

from typing import Any

import torch
from conch.ops.attention.paged_attention import paged_attention
from conch.ops.quantization.gemm import mixed_precision_gemm, scaled_gemm
from conch.ops.quantization.int8 import scaled_int8_quant
from conch.ops.vllm.reshape_and_cache import reshape_and_cache
from torch import Tensor

from benchmarks.confirm.showing import DEVICE, draw, error, show


def _one() -> Tensor:
    return torch.ones(1, device=DEVICE)


def int8_quantizer_truncates() -> str:
    q, _ = scaled_int8_quant(torch.full([1, 1], 0.9, device=DEVICE), _one())
    return f"0.9 at a scale of 1 becomes {int(q)}"


def int8_quantizer_takes_rows_of_a_wider_tensor_for_dense() -> str:
    x = (draw(2, 8) * 30)[:, :4]
    got, expected = (scaled_int8_quant(each, _one())[0].float() for each in (x, x.contiguous()))
    return f"the codes are {error(got, expected)}"


def _by_ones(a: Tensor, scales: Tensor, zeros: Tensor | None, group_size: int) -> Any:
    """Every code is 1."""
    codes = torch.full([a.shape[1] // 8, 64], 0x11111111, dtype=torch.int32, device=DEVICE)
    return mixed_precision_gemm(a, codes, scales, zeros, 4, 0, group_size, strict=True)


def w4a16_gemm_skips_every_other_scale_of_groups_of_32() -> str:
    a, scales = draw(1, 64), draw(2, 64)
    return f"the product is {error(_by_ones(a, scales, None, 32), a @ scales.repeat_interleave(32, 0))}"


def w4a16_gemm_reads_zero_points_by_the_strides_of_the_scales() -> str:
    a, scales, zeros = draw(1, 128), draw(2, 64), draw(64, 2).T
    return f"the product is {error(_by_ones(a, scales, zeros, 64), _by_ones(a, scales, zeros.contiguous(), 64))}"


def scaled_gemm_reads_past_k_unless_64_divides_it() -> str:
    a, b = (torch.ones(256, 48, device=DEVICE).to(torch.float8_e4m3fn) for _ in range(2))
    y = scaled_gemm(a[:1], b[:64].T, _one(), _one(), torch.float16, strict=True)
    return f"48 ones add up to {float(y[0, 0]):g}"


def cache_write_takes_strided_slots_for_dense() -> str:
    key, cache = draw(2, 1, 64), draw(1, 16, 1, 64).zero_()
    reshape_and_cache(key, key, cache, cache.clone(), torch.arange(4, device=DEVICE)[::2], strict=True)
    return f"the slots [0, 2] are written at {cache[0, :, 0, 0].nonzero().flatten().tolist()}"


def paged_attention_takes_a_strided_query_for_dense() -> str:
    q, cache = draw(1, 1, 128)[..., ::2], draw(1, 16, 1, 64)
    table, lengths = (torch.tensor(rows, dtype=torch.int32, device=DEVICE) for rows in ([[0]], [16]))
    got, expected = (paged_attention(each, cache, cache, table, lengths) for each in (q, q.contiguous()))
    return f"the result is {error(got, expected)}"


if __name__ == "__main__":
    show(
        scaled_gemm_reads_past_k_unless_64_divides_it,
        on_any_device=[
            int8_quantizer_truncates,
            int8_quantizer_takes_rows_of_a_wider_tensor_for_dense,
            w4a16_gemm_skips_every_other_scale_of_groups_of_32,
            w4a16_gemm_reads_zero_points_by_the_strides_of_the_scales,
            cache_write_takes_strided_slots_for_dense,
            paged_attention_takes_a_strided_query_for_dense,
        ],
    )
