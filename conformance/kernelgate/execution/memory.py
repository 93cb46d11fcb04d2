"""Raw memory for tensors, with room for guard bytes."""

import torch
from torch import Tensor

GUARD = 4096


def allocate(size: int, align: int, device: torch.device) -> tuple[Tensor, int]:
    """Some bytes, and the index among them of `size` bytes that start at a multiple of `align`."""
    boundary = max(align, GUARD)
    raw = torch.empty(size + boundary + 2 * GUARD, dtype=torch.uint8, device=device)
    return raw, GUARD + -(raw.data_ptr() + GUARD) % boundary
