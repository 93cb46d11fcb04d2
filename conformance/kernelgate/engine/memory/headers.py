"""See whether a kernel changed where its tensor arguments point, or their shapes. `x.data = y` changes no byte."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kernelgate.model.findings import Finding
from kernelgate.spec.plans import Plan
from kernelgate.tensors.bits import name_of
from kernelgate.tensors.trees import is_plain_tensor, leaves


class _Header(NamedTuple):
    address: int
    shape: torch.Size
    strides: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: Tensor) -> "_Header":
        return cls(tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype)


class Headers:
    """Those of a call's arguments, just before the call. A kernel may reshape its scratch, and an object its own."""

    def __init__(self, arguments: Mapping[str, Any], plan: Plan) -> None:
        self.containers = {name: value for name, value in arguments.items() if isinstance(value, list | dict)}
        self.before: dict[str, tuple[Tensor, _Header]] = {}
        for name, value in arguments.items():
            is_in_an_object = plan.given and name in plan.given and not plan.given[name].varies
            if not (is_in_an_object or ((declared := plan.inputs.get(name)) and declared.scratch)):
                found = {name: value} if isinstance(value, Tensor) else leaves(name, value)
                self.before |= {key: (leaf, _Header.of(leaf)) for key, leaf in found.items() if is_plain_tensor(leaf)}

    def damage(self) -> Iterator[Finding]:
        for name, (tensor, before) in self.before.items():
            if (now := _Header.of(tensor)) != before and (changes := list(_changes(before, now))):
                message = f"{name}: the kernel changed its caller's tensor: {', and '.join(changes)}"
                yield Finding("inputs", "rebound_argument", name, message)
        for name, container in self.containers.items():
            for key, leaf in leaves(name, container).items():
                if key in self.before and leaf is not self.before[key][0]:
                    yield Finding(
                        "inputs", "rebound_argument", key, f"{key}: the kernel replaced it in its caller's {name}"
                    )


def _changes(before: _Header, now: _Header) -> Iterator[str]:
    """An empty tensor's address and strides mean nothing, and nor does the stride of a dimension of size 1."""
    has_elements = 0 not in before.shape
    if has_elements and now.address != before.address:
        yield "it points to other memory"
    if now.shape != before.shape:
        yield f"its shape went from {list(before.shape)} to {list(now.shape)}"
    elif has_elements and any(a != b and n > 1 for a, b, n in zip(now.strides, before.strides, now.shape, strict=True)):
        yield f"its strides went from {list(before.strides)} to {list(now.strides)}"
    if now.dtype != before.dtype:
        yield f"its dtype went from {name_of(before.dtype)} to {name_of(now.dtype)}"
