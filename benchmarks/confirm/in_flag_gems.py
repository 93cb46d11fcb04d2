"""FlagGems' kernels. It needs a GPU."""

import flag_gems
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.confirm.showing import DEVICE, draw, show


def _integers(*values: int) -> Tensor:
    return torch.tensor(values, device=DEVICE)


def _written(key: Tensor, slots: Tensor) -> Tensor:
    cache, scale = draw(1, 16, *key.shape[1:]).zero_(), torch.ones(1, device=DEVICE)
    flag_gems.reshape_and_cache_flash(key, key, cache, cache.clone(), slots, "auto", scale, scale)
    return cache[0]


def cache_write_ignores_its_fp8_scales() -> str:
    key, scale = draw(1, 1, 64).fill_(1), torch.full([1], 0.25, device=DEVICE)
    cache = draw(1, 16, 1, 64).to(torch.float8_e4m3fn)
    flag_gems.reshape_and_cache_flash(key, key, cache, cache.clone(), _integers(0), "fp8", scale, scale)
    return f"1 at a scale of 0.25 is stored as {float(cache.float()[0, 0, 0, 0]):g}"


def cache_write_takes_strided_slots_for_dense() -> str:
    cache = _written(draw(2, 1, 64), _integers(0, 1, 2, 3)[::2])
    return f"the slots [0, 2] are written at {cache[:, 0, 0].nonzero().flatten().tolist()}"


def routing_takes_rows_of_a_wider_tensor_for_dense() -> str:
    logits = draw(32, 16, dtype=torch.float32)[:, :8]
    weights, indices = logits.new_empty(32, 2), logits.new_empty(32, 2, dtype=torch.int32)
    flag_gems.topk_softmax(weights, indices, torch.empty_like(indices), logits)
    return f"{int((indices != logits.topk(2).indices).any(1).sum())} of 32 tokens get other experts"


def cross_entropy_of_low_logits_is_infinite() -> str:
    logits, target = torch.full([1, 4], -116.0, device=DEVICE), _integers(0)
    loss = flag_gems.cross_entropy_loss(logits, target)
    return f"four logits of -116 give {float(loss):g}, not {float(functional.cross_entropy(logits, target)):.3g}"


def cross_entropy_cannot_launch_65536_rows() -> None:
    flag_gems.cross_entropy_loss(draw(65536, 2), _integers(0).repeat(65536))


def cross_entropy_divides_by_zero_if_every_row_is_ignored() -> str | None:
    loss = flag_gems.cross_entropy_loss(draw(1, 4).requires_grad_(), _integers(-100))
    try:
        loss.backward()
    except ZeroDivisionError:
        return "its backward pass raises ZeroDivisionError"
    return None


def group_quantizer_holds_a_rows_offset_in_32_bits() -> str | None:
    x = torch.empty(5, 2**29, dtype=torch.bfloat16, device=DEVICE)[:, :128].fill_(1)
    q, _ = flag_gems.per_token_group_quant_fp8(x, 128)
    return None if (q.float() == 448).all() else "the last row's codes are wrong"


if __name__ == "__main__":
    show(
        cache_write_ignores_its_fp8_scales,
        cache_write_takes_strided_slots_for_dense,
        routing_takes_rows_of_a_wider_tensor_for_dense,
        cross_entropy_of_low_logits_is_infinite,
        cross_entropy_cannot_launch_65536_rows,
        cross_entropy_divides_by_zero_if_every_row_is_ignored,
        group_quantizer_holds_a_rows_offset_in_32_bits,
    )
