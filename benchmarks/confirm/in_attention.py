"""torch's attention kernels. It needs a GPU."""

from types import SimpleNamespace

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.confirm.showing import DEVICE, draw, error, show, unaligned


def attend(backend: str, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    with sdpa_kernel(SDPBackend.MATH if backend == "MATH" else getattr(SDPBackend, f"{backend}_ATTENTION")):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v)


def packed(q: Tensor, k: Tensor, starts: list[int], longest: int) -> Tensor:
    bounds = torch.tensor(starts, dtype=torch.int32, device=DEVICE)
    y: Tensor = torch.ops.aten._flash_attention_forward(q, k, k, bounds, bounds, longest, longest, 0.0, False, False)[0]
    return y


def flash_faults_on_an_unaligned_query() -> None:
    q = draw(1, 1, 1, 32)
    attend("FLASH", unaligned(q), q, q)


def flash_writes_past_its_log_sum_exp() -> str:
    """torch cuts small tensors from memory that was just freed, and rounds each up to 512 bytes."""
    q = draw(1, 129, 2, 128)
    torch.full([2**18], 7.0, device=DEVICE)
    lse = torch.ops.aten._flash_attention_forward(q, q, q, None, None, 129, 129, 0.0, False, False)[1]
    interface = {"shape": (8,), "typestr": "<f4", "data": (lse.data_ptr() + lse.nbytes, False), "version": 2}
    behind = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device=DEVICE)
    return f"the floats behind it were 7, and are {behind.tolist()}"


def flash_cannot_launch_65537_sequences() -> None:
    q = draw(65537, 1, 1, 32)
    attend("FLASH", q, q, q)


def flash_cannot_launch_65537_packed_sequences() -> None:
    packed(draw(1, 1, 32), draw(1, 1, 32), [0] * 65537 + [1], 1)


def flash_cannot_decode_grouped_heads_beside_an_empty_sequence() -> None:
    packed(draw(1, 2, 32), draw(1, 1, 32), [0, 0, 1], 1)


def flash_has_no_backward_pass_after_a_sum_of_no_tokens() -> None:
    packed(draw(0, 1, 32).requires_grad_(), draw(0, 1, 32), [0, 0], 0).sum().backward()


def efficient_faults_on_an_odd_stride_between_batches() -> None:
    q = draw(2, 67).as_strided((2, 1, 2, 32), (67, 64, 32, 1))
    attend("EFFICIENT", q, q, q)


def cudnn_misreads_unaligned_tensors() -> str:
    tensors = draw(1, 1, 5, 32), draw(1, 1, 2, 32), draw(1, 1, 2, 32)
    return f"the result is {error(attend('CUDNN', *map(unaligned, tensors)), attend('MATH', *tensors))}"


def cudnn_gives_nothing_for_an_empty_batch() -> str:
    q = draw(0, 1, 5, 64)
    return f"it returns {attend('CUDNN', q, q, q)}"


def cudnn_keeps_the_strides_of_an_earlier_upstream_gradient() -> str:
    q, k, v = (draw(1, 3, 6, 64).requires_grad_() for _ in range(3))
    dense = draw(1, 3, 6, 64)
    [due], [got] = (
        torch.autograd.grad(attend("CUDNN", q, k, v), v, upstream)
        for upstream in (dense, dense.transpose(1, 2).contiguous().transpose(1, 2))
    )
    return f"the same values in another layout give a gradient that is {error(got, due)}"


if __name__ == "__main__":
    show(
        flash_faults_on_an_unaligned_query,
        flash_writes_past_its_log_sum_exp,
        flash_cannot_launch_65537_sequences,
        flash_cannot_launch_65537_packed_sequences,
        flash_cannot_decode_grouped_heads_beside_an_empty_sequence,
        flash_has_no_backward_pass_after_a_sum_of_no_tokens,
        efficient_faults_on_an_odd_stride_between_batches,
        cudnn_misreads_unaligned_tensors,
        cudnn_gives_nothing_for_an_empty_batch,
        cudnn_keeps_the_strides_of_an_earlier_upstream_gradient,
    )
