"""What the wrappers of the bundled CUDA kernels share."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor

C_TYPES = {torch.float32: "float", torch.float16: "__half", torch.bfloat16: "__nv_bfloat16"}


def cdiv(a: int, b: int) -> int:
    return -(-a // b)


def require(condition: bool, message: str) -> None:
    if not condition:
        raise ValueError(message)


def dense(name: str, tensor: Tensor, dtypes: Collection[torch.dtype], shape: Sequence[int | None]) -> Tensor:
    """The tensor, contiguous, once its dtype and shape are known to be right. None allows any size."""
    require(tensor.dtype in dtypes, f"{name} must be {' or '.join(map(str, dtypes))}, not {tensor.dtype}")
    fits = tensor.dim() == len(shape) and all(size in (None, n) for size, n in zip(shape, tensor.shape, strict=True))
    wanted = ", ".join("any" if size is None else str(size) for size in shape)
    require(fits, f"{name} must have shape [{wanted}], not {list(tensor.shape)}")
    return tensor.contiguous()
