"""Mistakes of logic whose effect is small enough to be taken for rounding. A model wrote them, without kernelgate."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

Call = tuple[Callable[..., Any], Callable[..., Any], tuple[Tensor, ...]]  # the kernel, the oracle and the arguments
