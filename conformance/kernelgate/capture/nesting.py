"""Find the items in a caller's containers, and the tensors in its other objects."""

import copy
import dataclasses
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from kernelgate.answers import Bounded, MulAdd, OneOf
from kernelgate.tensors import torch_private

_WHOLE = type | torch.nn.Module | Bounded | MulAdd | OneOf  # these may be dataclasses, but are no containers
Rebuild = Callable[[Iterator[Any]], Any]


def take_apart(value: Any, path: str = "") -> tuple[dict[str, Any], Rebuild]:
    """The items of nested containers and dataclasses, by paths such as `[0].bias`; and how to nest others alike."""
    is_record = dataclasses.is_dataclass(value) and not isinstance(value, _WHOLE)
    if is_record:
        names = [field.name for field in dataclasses.fields(value) if hasattr(value, field.name)]
        children = {f".{name}": getattr(value, name) for name in names}
    elif isinstance(value, torch.Size) or "" in (found := torch_private.flattened(value))[0]:
        return {path: value}, next
    else:
        children = found[0]
    parts = [take_apart(child, path + step) for step, child in children.items()]

    def rebuild(items: Iterator[Any]) -> Any:
        rebuilt = [part(items) for _, part in parts]
        if not is_record:
            return found[1](rebuilt)
        record = copy.copy(value)
        for name, item in zip(names, rebuilt, strict=True):
            object.__setattr__(record, name, item)  # it may be frozen
        return record

    return {key: leaf for leaves, _ in parts for key, leaf in leaves.items()}, rebuild


def state_in(value: Any, path: str = "", seen: set[int] | None = None, depth: int = 12) -> dict[str, Any]:
    """The tensors and generators that an object holds, however deep, by their paths."""
    seen = set() if seen is None else seen
    found = {}
    for key, leaf in take_apart(value, path)[0].items():
        is_code = inspect.isroutine(leaf) or inspect.isclass(leaf) or inspect.ismodule(leaf)
        if isinstance(leaf, Tensor | torch.Generator):
            found[key] = leaf
        elif depth and not is_code and id(leaf) not in seen:
            seen.add(id(leaf))
            slots = {name: getattr(leaf, name, None) for name in getattr(type(leaf), "__slots__", ())}
            for name, part in {**slots, **getattr(leaf, "__dict__", {})}.items():
                found |= state_in(part, f"{key}.{name}", seen, depth - 1)
    return found
