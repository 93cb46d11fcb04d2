"""A kernel under torch.compile."""

from collections.abc import Callable
from typing import Any

import torch


def compiled(function: Callable[..., Any], backend: str, is_dynamic: bool) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    # Dynamo keeps its results with the code object, and allows only so many. This one is never used again.
    call.__code__ = call.__code__.replace()
    return torch.compile(call, fullgraph=True, backend=backend, dynamic=is_dynamic)
