"""A caller's nested arguments, taken apart into named tensors, and put together again around copies of them."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from kernelgate import torch_private
from kernelgate.execution.calling.signatures import parameters_of
from kernelgate.execution.inputs.objects import private_copy
from kernelgate.execution.memory.arena import is_plain_tensor


class Arguments:
    def __init__(self, kernel: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        positional = [p.name for p in parameters_of(kernel) or () if p.kind != inspect.Parameter.KEYWORD_ONLY]
        names = [positional[i] if i < len(positional) else f"args[{i}]" for i in range(len(args))]
        if clash := set(names) & kwargs.keys():
            raise TypeError(f"the argument '{clash.pop()}' is in both args and kwargs")
        self._keywords = list(kwargs)
        self._leaves: dict[str, Any] = {}
        for name, value in (*zip(names, args, strict=True), *kwargs.items()):
            self._leaves |= {name + path: leaf for path, leaf in torch_private.flattened(value)[0].items()}
        self._nested = torch_private.flattened([*args, *kwargs.values()])[1]

        tensors = {name: leaf for name, leaf in self._leaves.items() if is_plain_tensor(leaf)}
        devices = [tensor.device for tensor in tensors.values()]
        self.device = next((device for device in devices if device.type != "cpu"), devices[0] if devices else None)
        # Those on the device of the case. A tensor that is passed twice goes by its first name.
        self.tensors: dict[str, Tensor] = {}
        self._name_of: dict[int, str] = {}
        for name, tensor in tensors.items():
            if tensor.device == self.device and self._name_of.setdefault(id(tensor), name) == name:
                self.tensors[name] = tensor

    def copy_objects(self) -> dict[int, Any]:
        """Private copies of the other arguments that hold tensors, such as modules, by the original's id."""
        others = [leaf for leaf in self._leaves.values() if id(leaf) not in self._name_of]
        return {id(leaf): private_copy(leaf) for leaf in others if _holds_tensors(leaf)}

    def call(self, function: Callable[..., Any], tensors: Mapping[str, Tensor], objects: Mapping[int, Any]) -> Any:
        """With these tensors and objects in place of the caller's."""
        dressed = {id(old): _dressed(tensors[name], old) for name, old in self.tensors.items()} | dict(objects)
        values = self._nested(dressed.get(id(leaf), leaf) for leaf in self._leaves.values())
        count = len(values) - len(self._keywords)
        return function(*values[:count], **dict(zip(self._keywords, values[count:], strict=True)))


def _dressed(tensor: Tensor, like: Tensor) -> Tensor:
    """With the original's attributes, by which some kernels tell how a weight was packed."""
    vars(tensor).update(vars(like))
    return tensor.requires_grad_() if like.requires_grad and like.is_leaf else tensor


def _holds_tensors(value: Any) -> bool:
    if inspect.isroutine(value) or isinstance(value, type) or inspect.ismodule(value):
        return False
    slots = [getattr(value, name, None) for name in getattr(type(value), "__slots__", ())]
    parts = torch_private.leaves([value, slots, dict(getattr(value, "__dict__", {}))])
    return any(isinstance(part, Tensor | torch.nn.Module) for part in parts)
