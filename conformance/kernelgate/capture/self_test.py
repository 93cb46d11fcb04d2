"""In a process that has overrides, kernelgate compares with them too. So it must show that it still sees an error."""

from collections.abc import Callable

import torch
from torch import Tensor

_VALUES = [(-1) ** index * (1 + index / 7) for index in range(16)]
_ERROR = 1e-4  # relative, in one element


def wrong_cases(device: torch.device) -> list[tuple[Callable[[Tensor], Tensor], Callable[[Tensor], Tensor], Tensor]]:
    """Kernels that err a little, up and down, each with its oracle and its argument. None computes with torch."""

    def kernel_off_by(error: float) -> Callable[[Tensor], Tensor]:
        values = [*_VALUES[:5], _VALUES[5] * (1 + error), *_VALUES[6:]]
        return lambda x: torch.tensor(values, dtype=x.dtype, device=x.device)

    x = torch.tensor(_VALUES, dtype=torch.float32, device=device)
    return [(kernel_off_by(error), lambda x: x, x) for error in (_ERROR, -_ERROR)]
