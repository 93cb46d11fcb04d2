"""Learn which of its arguments an oracle uses."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from kernelgate.tensors import torch_private

_ASK_THE_FORM = ("__get__", "__len__", "size", "dim", "numel", "stride")


def unread(tensors: Mapping[str, Tensor], call: Callable[[], Any]) -> list[str]:
    """Those whose memory the call passes to none of torch's functions, but to ask for their form."""
    with torch_private.without_compiling(), _Reads() as reads:
        call()
    return [name for name, tensor in tensors.items() if tensor.untyped_storage() not in reads.storages]


class _Reads(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.storages: set[torch.UntypedStorage] = set()

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if isinstance(result, Tensor) or getattr(function, "__name__", "") not in _ASK_THE_FORM:
            for leaf in torch_private.leaves((args, kwargs)):
                with suppress(NotImplementedError, RuntimeError):  # some kinds of tensor have no storage
                    self.storages |= {leaf.untyped_storage()} if isinstance(leaf, Tensor) else set()
        return result
