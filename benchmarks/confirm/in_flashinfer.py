"""FlashInfer's kernels. It needs a GPU."""

from typing import Any

import flashinfer
import torch
from torch import Tensor

from benchmarks.confirm.showing import DEVICE, draw, error, show, unaligned


def decode(q: Tensor, cache: Tensor) -> Any:
    """One sequence, which fills one page of 16."""
    wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(torch.zeros(2**26, dtype=torch.uint8, device=DEVICE))
    starts, pages, lengths = (torch.tensor(row, dtype=torch.int32, device=DEVICE) for row in ([0, 1], [0], [16]))
    wrapper.plan(starts, pages, lengths, 1, 1, 128, 16, q_data_type=q.dtype)
    return wrapper.run(q, (cache, cache))


def decode_faults_on_an_unaligned_query() -> None:
    decode(unaligned(draw(1, 1, 128)), draw(1, 16, 1, 128))


def decode_takes_a_strided_query_for_dense() -> str:
    q, cache = draw(1, 1, 256)[..., ::2], draw(1, 16, 1, 128)
    return f"the result is {error(decode(q, cache), decode(q.contiguous(), cache))}"


def rms_norm_faults_on_rows_of_a_wider_tensor() -> None:
    flashinfer.rmsnorm(draw(2, 7)[:, :4], draw(4))


def softmax_faults_on_unaligned_logits() -> None:
    flashinfer.sampling.softmax(unaligned(draw(1, 4, dtype=torch.float32)))


def rms_norm_cannot_launch_no_rows() -> None:
    flashinfer.rmsnorm(draw(0, 4), draw(4))


def sampling_cannot_launch_no_rows() -> None:
    flashinfer.sampling.top_k_top_p_sampling_from_logits(draw(0, 4, dtype=torch.float32), 4, 1.0)


def layer_norm_of_no_rows_makes_the_next_launch_raise() -> None:
    weight = draw(4, dtype=torch.float32)
    flashinfer.norm.layernorm(draw(0, 4, dtype=torch.bfloat16), weight, weight)
    weight.neg_()


if __name__ == "__main__":
    show(
        decode_faults_on_an_unaligned_query,
        decode_takes_a_strided_query_for_dense,
        rms_norm_faults_on_rows_of_a_wider_tensor,
        softmax_faults_on_unaligned_logits,
        rms_norm_cannot_launch_no_rows,
        sampling_cannot_launch_no_rows,
        layer_norm_of_no_rows_makes_the_next_launch_raise,
    )
