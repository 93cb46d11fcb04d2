"""A caller's arguments, taken apart into named tensors, and put together again around copies of them."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kernelgate.capture.nesting import state_in, take_apart
from kernelgate.engine.data.objects import private_copy
from kernelgate.engine.memory.pages import Placement
from kernelgate.engine.memory.slots import Layout, Slot
from kernelgate.engine.usercode.signatures import parameters_of
from kernelgate.tensors.bits import dense_copy

_ALIGN = 512  # bytes, as torch's CUDA allocator gives
_LONGER, _MOST_BYTES = 4, 1 << 28


class Copies(NamedTuple):
    """What one call gets in place of the caller's tensors, and of the objects that hold others."""

    tensors: dict[str, Tensor]
    objects: dict[str, Any]

    def held(self) -> dict[str, Tensor]:
        """The tensors inside the objects."""
        found = [state_in(value, name) for name, value in self.objects.items()]
        return {path: item for some in found for path, item in some.items() if isinstance(item, Tensor)}


class Arguments:
    def __init__(self, kernel: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        positional = [p.name for p in parameters_of(kernel) or () if p.kind != inspect.Parameter.KEYWORD_ONLY]
        names = [positional[i] if i < len(positional) else f"argument {i + 1}" for i in range(len(args))]
        if clash := set(names) & kwargs.keys():
            raise TypeError(f"the argument '{clash.pop()}' is in both args and kwargs")
        self._keywords = list(kwargs)
        self._parts = [take_apart(value, name) for name, value in (*zip(names, args, strict=True), *kwargs.items())]
        leaves = {name: leaf for some, _ in self._parts for name, leaf in some.items()}
        # What is passed twice goes by its first name.
        self._name_of = {id(leaf): name for name, leaf in reversed(leaves.items())}
        leaves = {name: leaf for name, leaf in leaves.items() if self._name_of[id(leaf)] == name}

        devices = [leaf.device for leaf in leaves.values() if _is_in_memory(leaf)]
        self.device = next((device for device in devices if device.type != "cpu"), devices[0] if devices else None)
        self.tensors = {name: t for name, t in leaves.items() if _is_in_memory(t) and t.device == self.device}
        self.objects = {name: leaf for name, leaf in leaves.items() if name not in self.tensors and state_in(leaf)}
        self.layouts = {
            name: Layout(t.dtype, tuple(t.shape), t.stride(), int(t.storage_offset()), _ALIGN)
            for name, t in self.tensors.items()
        }
        self.in_inference_mode = torch.is_inference_mode_enabled()

    def values(self) -> dict[str, Tensor]:
        return {name: dense_copy(plain(tensor)) for name, tensor in self.tensors.items()}

    def laid_out(self, name: str, values: Tensor) -> Tensor:
        """A new tensor of these values, with the strides and the offset of the caller's."""
        slot = Slot(name, self.layouts[name], values.device, Placement.BARE, None, 0)
        slot.write(values)
        return slot.tensor

    def copies(self, tensors: Mapping[str, Tensor], tracked: Collection[str] = ()) -> Copies:
        """Whether the `tracked` ones need a gradient has been decided already."""
        dressed = {name: _dressed(tensors[name], like, name in tracked) for name, like in self.tensors.items()}
        return Copies(dressed, {name: private_copy(value) for name, value in self.objects.items()})

    def dressed(self, tracked: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {name: _dressed(tensor, self.tensors[name], is_tracked=True) for name, tensor in tracked.items()}

    def lengthened(self, kernel: Callable[..., Any]) -> "Iterator[Arguments]":
        """With the first tensor repeated along its first dimension: with all others of that length, and then alone."""
        tensors = {name: tensor for name, tensor in self.tensors.items() if tensor.dim()}
        if not tensors or _LONGER * sum(tensor.nbytes for tensor in tensors.values()) > _MOST_BYTES:
            return
        alike = [name for name, tensor in tensors.items() if len(tensor) == len(next(iter(tensors.values())))]
        for names in [alike, alike[:1]] if len(alike) > 1 else [alike]:
            if not all(tensors[name].is_contiguous() for name in names):  # the kernel may rely on their strides
                continue
            values = self.values()
            longer = {name: torch.cat([values[name]] * _LONGER) for name in names}
            copies = self.copies({name: self.laid_out(name, tensor) for name, tensor in values.items()} | longer)
            yield Arguments(kernel, *self.call(lambda *args, **kwargs: (args, kwargs), copies))

    def call(self, function: Callable[..., Any], copies: Copies) -> Any:
        stand_ins = copies.tensors | copies.objects
        values = [
            rebuild(stand_ins.get(self._name_of[id(leaf)], leaf) for leaf in leaves.values())
            for leaves, rebuild in self._parts
        ]
        count = len(values) - len(self._keywords)
        args, kwargs = values[:count], dict(zip(self._keywords, values[count:], strict=True))
        return (torch.inference_mode()(function) if self.in_inference_mode else function)(*args, **kwargs)


def plain(tensor: Tensor) -> Tensor:
    """Without its subclass, its graph or a lazy sign."""
    return tensor.detach().as_subclass(Tensor).resolve_conj().resolve_neg() if _is_in_memory(tensor) else tensor


def _is_in_memory(value: Any) -> bool:
    """Whether it is a tensor that its strides and bytes describe. A subclass of Parameter usually is."""
    if not isinstance(value, Tensor) or type(value).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        return False
    return value.layout == torch.strided and not (value.is_quantized or value.is_nested or value.is_meta)


class _Computed(torch.autograd.Function):
    """Makes a tensor look like the result of some step, which needs a gradient and yet may be edited in place."""

    @staticmethod
    def forward(context: Any, tensor: Tensor, origin: Tensor) -> Tensor:
        context.mark_dirty(tensor)
        return tensor

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, None]:
        return None, None


def _dressed(tensor: Tensor, like: Tensor, is_tracked: bool) -> Tensor:
    """With the original's class, gradient and attributes, by which some kernels tell how a weight was packed."""
    if type(like) is not Tensor:
        tensor = tensor.as_subclass(type(like))
    vars(tensor).update({key: private_copy(value) if state_in(value) else value for key, value in vars(like).items()})
    if is_tracked:
        return tensor
    if like.is_leaf and like.grad is not None:
        tensor.grad = like.grad.clone()
    if like.requires_grad and not like.is_leaf:
        with torch.enable_grad():
            _Computed.apply(tensor, torch.empty(0, requires_grad=True))
        return tensor
    return tensor.requires_grad_(like.requires_grad)
