"""A call's arguments as JSON, with each tensor's bytes in a file that is named by their hash.

Reading them runs no code. A class is looked up only in modules that are imported already, and none of its methods is
called. The recorded program imports this module, so it stays clear of the engine.
"""

import collections
import enum
import hashlib
import math
import os
import sys
import types
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernelgate.tensors import arrays, torch_private, views
from kernelgate.tensors.bits import bits, dense_copy, name_of
from kernelgate.tensors.trees import is_plain_tensor

VERSION = 1
BYTES = "bytes"  # the folder of those files, beside the calls
_SAMPLE = 1 << 14  # bytes that are kept of a tensor for which there is no room
_DEPTH = 24
_INDICES = (torch.int16, torch.int32, torch.int64, torch.bool)
_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "Size": torch.Size, "set": set, "frozenset": frozenset}
_NO_DATA = (type, types.ModuleType, types.FunctionType, types.MethodType, types.BuiltinFunctionType)


class CannotStore(Exception):
    pass


class Writer:
    """For one call. `describe` each argument, and then `store` the tensors that they hold."""

    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self._numbers: dict[int, int] = {}
        self._above: list[int] = []
        self.library: str | None = None  # of the arrays that were taken for tensors

    def describe(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if id(value) in self._above or len(self._above) > _DEPTH:
            raise CannotStore(f"it takes a {type(value).__name__} that holds itself")
        self._above.append(id(value))
        try:
            return self._tagged(value)
        finally:
            self._above.pop()

    def _tagged(self, value: Any) -> dict[str, Any]:
        kind: Any = type(value)
        script = getattr(sys.modules["__main__"], "__file__", "")  # which a spec imports by its path
        named = [Path(script).stem if kind.__module__ == "__main__" else kind.__module__, kind.__qualname__]
        if library := arrays.library_of(value):
            self.library = library
            return self._tagged(arrays.as_tensor(value))
        if isinstance(value, Tensor):
            if not is_plain_tensor(value) or value.is_meta or torch_private.is_transformed(value):
                raise CannotStore("it takes a tensor that is fake, sparse, of a subclass, or under a transform")
            if id(value) not in self._numbers:
                self._numbers[id(value)] = len(self.tensors)
                self.tensors.append(value)
            return {"tensor": self._numbers[id(value)]}
        if isinstance(value, torch.dtype | torch.device):
            return {"dtype": name_of(value)} if isinstance(value, torch.dtype) else {"device": value.type}
        if isinstance(value, enum.Enum):
            return {"member": value.name, "class": named}
        if isinstance(value, np.integer | np.floating | np.bool_):
            return {"number": value.item()}
        if kind in _SEQUENCES.values():
            return {kind.__name__: list(map(self.describe, value))}
        if isinstance(value, tuple):
            return {"tuple": list(map(self.describe, value)), "class": named}
        if kind in (dict, collections.OrderedDict):
            return {kind.__name__: [[self.describe(key), self.describe(item)] for key, item in value.items()]}
        if isinstance(value, _NO_DATA) or kind.__new__ is not object.__new__ or not hasattr(value, "__dict__"):
            raise CannotStore(f"it takes a {kind.__name__}, which is not data")
        is_module = isinstance(value, torch.nn.Module)
        return {"module" if is_module else "object": self._attributes(value), "class": named}

    def _attributes(self, value: Any) -> dict[str, Any]:
        """Those that are data. A module's hooks and an object's locks are left behind."""
        found = {}
        for name, item in vars(value).items():
            try:
                if "_hook" not in name:
                    found[name] = self.describe(item)
            except CannotStore:
                if isinstance(item, Tensor) or name in torch_private.MODULE_TABLES:
                    raise
        return found

    def forms(self, has_gradients: bool) -> list[dict[str, Any]]:
        """All about the tensors but their values."""
        storages = list(dict.fromkeys(tensor.untyped_storage() for tensor in self.tensors))
        return [
            {
                "dtype": name_of(tensor.dtype),
                "shape": list(tensor.shape),
                "strides": list(tensor.stride()),
                "offset": tensor.storage_offset(),
                "storage": storages.index(tensor.untyped_storage()),
                "device": tensor.device.type,
                "requires_grad": tensor.requires_grad and has_gradients,
                "is_leaf": tensor.is_leaf,
                "is_parameter": isinstance(tensor, torch.nn.Parameter),
            }
            for tensor in self.tensors
        ]


def names_for(args: Sequence[Any], kwargs: Collection[str], parameters: Iterable[str]) -> list[str]:
    """For the positional arguments."""
    names = [name for name in parameters if name not in kwargs][: len(args)]
    return names + [f"argument{number + 1}" for number in range(len(names), len(args))]


def store(tensor: Tensor, folder: Path, room: int) -> tuple[str, int, bool]:
    """Gives the file's name, the bytes that it added, and whether it has all the values. Indices always do."""
    values = tensor.detach().resolve_conj().resolve_neg()
    is_whole = tensor.dtype in _INDICES or tensor.nbytes <= max(room, _SAMPLE)
    if not is_whole:
        count = _SAMPLE // tensor.itemsize
        while values.dim() > 1 and values[0].numel() >= count:
            values = values[0]
        values = values[: max(count // values[0].numel(), 1)]
    data = dense_copy(values, torch.device("cpu")).view(-1).view(torch.uint8).numpy().data
    file = folder / BYTES / hashlib.sha256(data).hexdigest()[:24]
    if is_new := not file.exists():
        write_at_once(file, data)
    return file.name, len(data) * is_new, is_whole


def write_at_once(file: Path, data: bytes | memoryview) -> None:
    """Another process finds all of it or none, even if this one is killed."""
    (draft := file.with_suffix(f".{os.getpid()}")).write_bytes(data)
    draft.replace(file)


def read(call: Mapping[str, Any], folder: Path, device: torch.device) -> tuple[dict[str, Any], int]:
    """The arguments by name, and how many go by position. Tensors that were on the host beside a device stay there."""
    if call["version"] != VERSION:
        raise ValueError(f"it has version {call['version']}, and this kernelgate reads {VERSION}")
    forms = call["tensors"]
    has_a_device = any(form["device"] != "cpu" for form in forms)
    storages, tensors = {}, []
    for form in forms:
        if (number := form["storage"]) not in storages:
            size = max(views.extent(_view(each, None)).stop for each in forms if each["storage"] == number)
            place = "cpu" if has_a_device and form["device"] == "cpu" and device.type != "meta" else device
            storages[number] = torch.zeros(size, dtype=torch.uint8, device=place).untyped_storage()
        tensors.append(tensor := _view(form, storages[number]))
        if tensor.numel() and not tensor.is_meta:
            write_through(tensor, _values(folder / BYTES / Path(form["values"]).name, tensor))
    tensors = [
        as_in_autograd(tensor, form["requires_grad"], form["is_leaf"], form["is_parameter"])
        for tensor, form in zip(tensors, forms, strict=True)
    ]
    return {name: _built(value, tensors, device) for name, value in call["arguments"].items()}, call["positional"]


def _view(form: Mapping[str, Any], storage: torch.UntypedStorage | None) -> Tensor:
    empty = torch.empty(0, dtype=_dtype(form["dtype"]), device="meta" if storage is None else storage.device)
    return empty.set_(
        empty.untyped_storage() if storage is None else storage, form["offset"], form["shape"], form["strides"]
    )


def _dtype(name: str) -> torch.dtype:
    if not isinstance(dtype := vars(torch).get(name), torch.dtype):
        raise ValueError(f"{name!r} is no dtype")
    return dtype


def _values(file: Path, like: Tensor) -> Tensor:
    """A sample is repeated."""
    data = np.fromfile(file, np.uint8)
    if not hashlib.sha256(data.data).hexdigest().startswith(file.name):
        raise ValueError(f"{file} is damaged")
    repeated = torch.from_numpy(data).to(like.device).repeat(math.ceil(like.nbytes / len(data)))
    return repeated[: like.nbytes].view(like.dtype).view(like.shape)


def write_through(view: Tensor, values: Tensor) -> None:
    """Along a dimension that is broadcast, the first slice counts."""
    index = tuple(slice(None if stride else 1) for stride in view.stride())
    bits(view[index]).copy_(bits(values[index]))


def as_in_autograd(tensor: Tensor, requires_grad: bool, is_leaf: bool, is_parameter: bool) -> Tensor:
    """Only what is no leaf may be written in place."""
    if is_parameter:
        return torch.nn.Parameter(tensor, requires_grad)
    if is_leaf or not requires_grad or 0 in tensor.stride():
        return tensor.requires_grad_(requires_grad)
    with torch.enable_grad():
        return tensor.copy_(tensor.clone().requires_grad_())


def _built(value: Any, tensors: list[Tensor], device: torch.device) -> Any:
    if not isinstance(value, dict):
        return value

    def build(item: Any) -> Any:
        return _built(item, tensors, device)

    (tag, content), kind = next(iter(value.items())), _class(*value["class"]) if "class" in value else None
    match tag:
        case "tensor":
            return tensors[content]
        case "dtype":
            return _dtype(content)
        case "device":
            return torch.device("cpu") if content == "cpu" else device
        case "number":
            return content
        case "member":
            if not (kind and issubclass(kind, enum.Enum)):
                raise ValueError(f"{'.'.join(value['class'])} is not imported; list its module under `requires`")
            return kind[content]
        case "dict" | "OrderedDict":
            return (dict if tag == "dict" else collections.OrderedDict)((build(a), build(b)) for a, b in content)
        case "module" | "object":
            return _object(kind, tag == "module", {name: build(item) for name, item in content.items()})
    items = list(map(build, content))
    return tuple.__new__(kind, items) if kind and issubclass(kind, tuple) else _SEQUENCES[tag](items)


def _class(module: str, name: str) -> Any:
    """None unless the kernel or the oracle has imported it, under that name or by its path."""
    loaded = [each for key, each in list(sys.modules.items()) if key == module or key.endswith(f"%.{module}")]
    found: Any = loaded[0] if loaded else None
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) else None


def _object(kind: Any, is_module: bool, attributes: dict[str, Any]) -> Any:
    """One that has a finalizer would run it on the file's data, so a plain object stands for it."""
    if kind is None or hasattr(kind, "__del__"):
        made = torch.nn.Module() if is_module else types.SimpleNamespace()
    else:
        made = object.__new__(kind)
    vars(made).update((vars(torch.nn.Module()) if is_module else {}) | attributes)
    return made
