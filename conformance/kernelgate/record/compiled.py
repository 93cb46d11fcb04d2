"""Record under torch.compile, with no break in the graph: an operator in the graph hands over the real arguments."""

import ast
import functools
import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from kernelgate.record.recorder import Recorder
from kernelgate.tensors import torch_private
from kernelgate.tensors.trees import is_plain_tensor

recorders: list[Recorder] = []
_owners: dict[int, str] = {}  # the layer of each weight, by its address
_searched: set[tuple[int, str]] = set()


def note(number: int, args: tuple[Any, ...], kwargs: dict[str, Any], has_gradients: bool) -> None:
    """Dynamo traces this. The arguments' nesting and constants go along as the text of a literal."""
    tensors: list[Tensor] = []
    numbers: list[float] = []
    form = _spelt((args, kwargs), tensors, numbers)
    _NOTE(tensors, numbers, f"{number}, {has_gradients}, {form}")


def _spelt(value: Any, tensors: list[Tensor], numbers: list[float]) -> str:
    if isinstance(value, Tensor):
        tensors.append(value.detach())
        return f"('tensor', {len(tensors) - 1}, {value.requires_grad})"
    if value is None or isinstance(value, (bool, str)):
        return f"('constant', {value!r})"
    if isinstance(value, (int, float)):  # it may be symbolic
        numbers.append(value)
        return f"('number', {len(numbers) - 1})"
    if isinstance(value, torch.dtype):
        return f"('dtype', '{value}')"
    if isinstance(value, dict):
        return f"('dict', {_spelt(list(value.items()), tensors, numbers)})"
    if isinstance(value, (tuple, list)):
        items = ", ".join([_spelt(item, tensors, numbers) for item in value])
        return f"('{'list' if isinstance(value, list) else 'tuple'}', [{items}])"
    return "('object',)"


def _built(form: tuple[Any, ...], tensors: Sequence[Tensor], numbers: Sequence[float]) -> Any:
    match form:
        case "tensor", index, requires_grad:
            return tensors[index].detach().requires_grad_(requires_grad)
        case "constant", value:
            return value
        case "number", index:
            return numbers[index]
        case "dtype", name:
            return getattr(torch, name.removeprefix("torch."))
        case "dict", items:
            return dict(_built(items, tensors, numbers))
    return {"list": list, "tuple": tuple}[form[0]](_built(item, tensors, numbers) for item in form[1])


def _run(tensors: Sequence[Tensor], numbers: Sequence[float], text: str) -> None:
    number, has_gradients, form = _parsed(text)
    if "('object',)" in text:
        recorders[number].leave_out("it takes an object, inside torch.compile")
    else:
        recorders[number].before(*_built(form, tensors, numbers), has_gradients, _layer(number, text, tensors))


def _layer(number: int, text: str, tensors: Sequence[Tensor]) -> str:
    """No module's `forward` is running, but a weight among the arguments tells whose it would be."""
    frame: FrameType | None = sys._getframe()
    is_new = (number, text) not in _searched
    _searched.add((number, text))
    while frame and is_new:  # the outermost comes last, and has the fullest names
        if frame.f_code.co_varnames[:1] == ("self",) and isinstance(
            root := frame.f_locals.get("self"), torch.nn.Module
        ):
            for name, weight in root.named_parameters():
                if is_plain_tensor(weight):
                    _owners[weight.data_ptr()] = name.replace("_orig_mod.", "").rpartition(".")[0]
        frame = frame.f_back
    owners = (_owners.get(tensor.data_ptr()) for tensor in tensors if is_plain_tensor(tensor))
    return next(filter(None, owners), "compiled code")


_parsed = functools.cache(ast.literal_eval)
_LIBRARY = torch.library.Library("kernelgate", "FRAGMENT")
_LIBRARY.define("note(Tensor[] tensors, Scalar[] numbers, str form) -> ()")
_LIBRARY.impl("note", _run, "CompositeExplicitAutograd")
torch.library.register_fake("kernelgate::note", lambda *_: None, lib=_LIBRARY)
_NOTE = torch.ops.kernelgate.note.default
torch_private.keep_in_graphs(_NOTE)
