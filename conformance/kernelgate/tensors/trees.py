"""Walk the values that functions take and return. Each item has a path, such as `cache.layers[0].keys`.

| Kind | Examples | Opened by |
|---|---|---|
| container | a list, a dict, a named tuple | every function here |
| record | a dataclass, or any other class that torch's pytree knows | those that are told `records=True` |
| object | a module, what holds itself, or anything else | `state_in` alone, since it cannot be built from its parts |
"""

import copy
import dataclasses
import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from kernelgate.answers import Bounded, MulAdd, OneOf
from kernelgate.tensors import torch_private

_NO_RECORDS = (type, torch.nn.Module, Bounded, MulAdd, OneOf)  # though they may be dataclasses
_DEPTH = 16  # of objects within objects

_Parts = tuple[dict[str, Any], Callable[[Iterable[Any]], Any]]  # by their steps; and how to make a like one of others


def is_plain_tensor(value: Any) -> bool:
    plain = type(value) in (Tensor, torch.nn.Parameter)
    return plain and value.layout == torch.strided and not (value.is_quantized or value.is_nested)


def map_leaves(function: Callable[[str, Any], Any], name: str, value: Any, records: bool = False) -> Any:
    """The same nesting, with `function(path, leaf)` in the place of each leaf."""
    if (parts := _parts_unless_cyclic(value, records)) is None:
        return function(name, value)
    return parts[1]([map_leaves(function, name + step, part, records) for step, part in parts[0].items()])


def leaves(name: str, value: Any, records: bool = False) -> dict[str, Any]:
    if (parts := _parts_unless_cyclic(value, records)) is None:
        return {name: value}
    return {path: leaf for step, part in parts[0].items() for path, leaf in leaves(name + step, part, records).items()}


def leaves_of_result(value: Any, name: str = "", above: tuple[int, ...] = ()) -> dict[str, Any]:
    """A result is never rebuilt, so any dict or list is opened. A reference back to what holds it is left out."""
    if id(value) in above:
        return {}
    if parts := _parts(value, records=True):
        items = parts[0]
    elif isinstance(value, Mapping | list):
        items = {
            f"[{key!r}]": item for key, item in (value.items() if isinstance(value, Mapping) else enumerate(value))
        }
    else:
        return {name: value}
    found = (leaves_of_result(item, name + step, (*above, id(value))) for step, item in items.items())
    return {path: leaf for some in found for path, leaf in some.items()}


def held_in(name: str, value: Any, kinds: tuple[type, ...]) -> dict[str, Any]:
    """The items of these kinds that a value holds, however deep. What an object holds twice has both paths."""
    found: dict[str, Any] = {}
    seen: dict[int, Any] = {}  # the values too, so that their ids are not given out again

    def visit(path: str, item: Any, depth: int) -> None:
        if isinstance(item, kinds):
            found[path] = item
        elif depth and id(item) not in seen:
            seen[id(item)] = item
            parts = _parts(item, records=not dataclasses.is_dataclass(item))
            for step, part in (parts[0] if parts else _attributes(item)).items():
                visit(path + step, part, depth - (parts is None))

    visit(name, value, _DEPTH)
    return found


def state_in(name: str, value: Any) -> dict[str, Tensor | torch.Generator]:
    return held_in(name, value, (Tensor, torch.Generator))


def tensors_in(name: str, value: Any) -> dict[str, Tensor]:
    return held_in(name, value, (Tensor,))


def root_of(path: str) -> str:
    """The name that a path starts from."""
    return re.split(r"[.\[]", path)[0]


def last_key(path: str) -> str | None:
    """The dict's key or the attribute with which a path ends, if it is a word."""
    found = re.search(r"\.(\w+)$|\['(\w+)'\]$", path)
    return found[1] or found[2] if found else None


def _parts_unless_cyclic(value: Any, records: bool) -> _Parts | None:
    """What holds itself cannot be built from its parts, so it counts as an object."""
    parts = _parts(value, records)
    ahead, seen = [*parts[0].values()] if parts and records else [], {}
    while ahead:
        if (item := ahead.pop()) is value:
            return None
        if id(item) not in seen and (inner := _parts(item, records)):
            seen[id(item)] = item
            ahead += inner[0].values()
    return parts


def _parts(value: Any, records: bool) -> _Parts | None:
    if isinstance(value, Tensor | torch.Size):
        return None
    if records and dataclasses.is_dataclass(value) and not isinstance(value, _NO_RECORDS):
        return _fields(value)
    is_container = type(value) in (list, dict) or isinstance(value, tuple)
    return torch_private.flattened(value) if records or is_container else None


def _fields(record: Any) -> _Parts:
    names = [field.name for field in dataclasses.fields(record) if hasattr(record, field.name)]
    attributes = getattr(record, "__dict__", {})  # `__post_init__` may have added some
    names += [name for name, item in attributes.items() if isinstance(item, Tensor) and name not in names]

    def rebuild(items: Iterable[Any]) -> Any:
        other = copy.copy(record)
        for name, item in zip(names, items, strict=True):
            object.__setattr__(other, name, item)  # it may be frozen
        return other

    return {f".{name}": getattr(record, name) for name in names}, rebuild


def _attributes(value: Any) -> dict[str, Any]:
    if inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value):
        return {}
    classes = [vars(each) for each in type(value).__mro__ if "__slots__" in vars(each)]
    slots = [name for each in classes for name, member in each.items() if inspect.ismemberdescriptor(member)]
    found: dict[str, Any] = {name: getattr(value, name, None) for name in slots}
    found |= getattr(value, "__dict__", {})
    if isinstance(value, torch.nn.Module):  # as its code names them, and before any alias
        tables = [found.pop(table) for table in torch_private.MODULE_TABLES if isinstance(found.get(table), dict)]
        found = {name: item for table in tables for name, item in table.items()} | found
    items = dict.items(value) if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return {f"[{key!r}]": item for key, item in items} | {f".{name}": item for name, item in found.items()}
