"""A caller's arguments, taken apart into named tensors, and put together again around stand-ins for them."""

import inspect
from collections.abc import Callable, Collection, Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kernelgate.capture.modules import Modules
from kernelgate.engine.data.objects import private_copy
from kernelgate.engine.memory.slots import TORCHS_ALIGN
from kernelgate.engine.usercode.gradients import tracked
from kernelgate.engine.usercode.signatures import parameters_of
from kernelgate.model.errors import Place
from kernelgate.spec.plans import Given, TensorPlan
from kernelgate.tensors import torch_private, views
from kernelgate.tensors.bits import dense_copy, name_of
from kernelgate.tensors.rounding import is_integer
from kernelgate.tensors.trees import leaves, map_leaves, state_in, tensors_in

PLACE = Place(Path("kernelgate.check"), 0)
_LONGER, _MOST_BYTES = 4, 1 << 28


class Copies(NamedTuple):
    """What one call gets in place of the caller's tensors, and of the objects that hold any."""

    tensors: dict[str, Tensor]
    objects: dict[str, Any]
    containers: dict[str, Any]  # the arguments that were built around those, once the call is made

    def held(self) -> dict[str, Tensor]:
        """The tensors inside the objects and containers."""
        holders = (*self.containers.items(), *self.objects.items())
        return {path: t for name, value in holders for path, t in tensors_in(name, value).items()}


class Arguments:
    def __init__(
        self,
        kernel: Callable[..., Any],
        oracle: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        in_inference_mode: bool = False,
        names: list[str] | None = None,
    ) -> None:
        """`names` are for `args`, in place of those in the kernel's signature."""
        positional = names or [p.name for p in parameters_of(kernel) or () if p.kind != inspect.Parameter.KEYWORD_ONLY]
        names = [positional[i] if i < len(positional) else f"argument {i + 1}" for i in range(len(args))]
        if clash := set(names) & kwargs.keys():
            raise TypeError(f"the argument '{clash.pop()}' is in both args and kwargs")
        self.kernel, self.oracle, self.modules = kernel, oracle, Modules(kernel, oracle)
        self._args, self._kwargs = dict(zip(names, args, strict=True)), kwargs
        self.in_inference_mode = in_inference_mode

        given = self._args | kwargs
        found = {name: leaves(name, value, records=True) for name, value in given.items()}
        self.containers = {name: value for name, value in given.items() if name not in found[name]}
        items = _by_first_name({path: leaf for some in found.values() for path, leaf in some.items()})
        direct = {name: item for name, item in items.items() if _is_in_memory(item)}
        self.objects = {name: item for name, item in items.items() if name not in direct and state_in(name, item)}
        every = _by_first_name(direct | Copies({}, self.objects, {}).held() | self.modules.tensors)
        devices = [tensor.device for tensor in (direct or every).values() if _is_in_memory(tensor)]
        self.device = next((device for device in devices if device.type != "cpu"), devices[0] if devices else None)
        self.tensors = {name: t for name, t in every.items() if _is_in_memory(t) and t.device == self.device}
        self.objects |= {name: tensor for name, tensor in direct.items() if name not in self.tensors}
        self.enclosed = self.tensors.keys() - direct.keys()  # in an object, or in the kernel's module
        # The dtypes that tell the call's precision, in order. An object's count only if there are no others.
        floats = {name: tensor.dtype for name, tensor in self.tensors.items() if not is_integer(tensor.dtype)}
        self.floats = [dtype for name, dtype in floats.items() if name in direct] or list(floats.values())
        self.leave_out(())

    def leave_out(self, names: Collection[str]) -> None:
        """Describe the tensors as inputs, but for these."""
        self.tensors = {name: tensor for name, tensor in self.tensors.items() if name not in names}
        self.enclosed -= set(names)
        described = {name: plain(tensor) for name, tensor in self.tensors.items()}
        bases: dict[str, str] = {}
        for group in views.by_storage(described):
            # An object may rely on its tensors being side by side, as cuDNN does with an RNN's weights.
            if len(group) > 1 and (group.keys() <= self.enclosed or views.share_elements([*group.values()])):
                cover = views.cover([*group.values()])
                base = next((name for name in group if group[name] is cover), f"the storage of {' and '.join(group)}")
                described[base] = cover
                bases |= {name: base for name in group if name != base}
        self.plans = {name: _plan_of(tensor) for name, tensor in described.items()}
        # Other data could break what an object takes for granted, or mix up the dtypes in one storage.
        fixed = self.enclosed | {
            base
            for name, base in bases.items()
            if name in self.enclosed or described[name].dtype != described[base].dtype
        }
        self.given = {
            name: Given(None, bases[name]) if name in bases else Given(dense_copy(tensor))
            for name, tensor in described.items()
        }
        self.given |= {name: replace(self.given[name], varies=False) for name in fixed}

    def copies(self, tensors: Mapping[str, Tensor], decided: Collection[str] = ()) -> Copies:
        """For some, whether they need a gradient is `decided` already. No mode sees this work."""
        with torch_private.outside_modes():
            dressed = {
                name: _dressed(tensors[name], like, name in decided, name in self.enclosed)
                for name, like in self.tensors.items()
            }
            known = self._by_id(dressed)
            return Copies(dressed, {name: private_copy(value, known) for name, value in self.objects.items()}, {})

    def call_kernel(self, copies: Copies, from_the_start: bool) -> Any:
        """Unless it starts afresh, its module keeps the attributes that the last call left."""
        if from_the_start:
            self.modules.restart()
        loose = self.modules.copies_of_loose_tensors() if from_the_start else {}
        with self.modules.holding(loose | self._by_id(copies.tensors)):
            return self._call(self.kernel, copies)

    def call_oracle(self, copies: Copies) -> Any:
        with self._for_the_oracle(copies):
            return self._call(self.oracle, copies)

    def call_oracle_twice(self, first: Copies, second: Copies) -> Generator[tuple[Any, Copies], None, None]:
        """The second call finds the modules as the first left them. If that is as they came, there is none."""
        with self._for_the_oracle(first):
            has_changed = self.modules.watch()
            yield self._call(self.oracle, first), first
            if has_changed():
                yield self._call(self.oracle, second), second

    @contextmanager
    def _for_the_oracle(self, copies: Copies) -> Iterator[None]:
        """It finds the modules as they came, and what it leaves in them is dropped."""
        resume = self.modules.checkpoint()
        self.modules.restart()
        try:
            with torch_private.outside_modes():
                stand_ins = self.modules.for_the_oracle(self._by_id(copies.tensors))
            with self.modules.holding(stand_ins):
                yield
        finally:
            resume()

    def lengthened(self) -> "Iterator[Arguments]":
        """With the first tensor repeated along its first dimension: with all others of that length, and then alone."""
        tensors = {name: tensor for name, tensor in self.tensors.items() if tensor.dim() and name not in self.enclosed}
        if not tensors or _LONGER * sum(tensor.nbytes for tensor in tensors.values()) > _MOST_BYTES:
            return
        alike = [name for name, tensor in tensors.items() if len(tensor) == len(next(iter(tensors.values())))]
        for names in [alike, alike[:1]] if len(alike) > 1 else [alike]:
            if all(tensors[name].is_contiguous() for name in names):  # the kernel may rely on their strides
                longer = {name: _dressed(torch.cat([plain(tensors[name])] * _LONGER), tensors[name]) for name in names}
                args, kwargs = self._built(Copies(longer, {}, {}))
                other = Arguments(self.kernel, self.oracle, args, kwargs, self.in_inference_mode, list(self._args))
                other.modules = self.modules
                yield other

    def _by_id(self, stand_ins: Mapping[str, Tensor]) -> dict[int, Tensor]:
        return {id(self.tensors[name]): tensor for name, tensor in stand_ins.items()}

    def _built(self, copies: Copies) -> tuple[tuple[Any, ...], dict[str, Any]]:
        known = self._by_id(copies.tensors) | {id(self.objects[name]): each for name, each in copies.objects.items()}

        def build(value: Any) -> Any:
            return map_leaves(lambda _, leaf: known.get(id(leaf), leaf), "", value, records=True)

        return tuple(map(build, self._args.values())), {name: build(value) for name, value in self._kwargs.items()}

    def _call(self, function: Callable[..., Any], copies: Copies) -> Any:
        args, kwargs = self._built(copies)
        built = dict(zip(self._args, args, strict=True)) | kwargs
        copies.containers.update({name: built[name] for name in self.containers})
        return (torch.inference_mode()(function) if self.in_inference_mode else function)(*args, **kwargs)


def plain(tensor: Tensor) -> Tensor:
    """Without its subclass, its graph or a lazy sign."""
    return without_subclass(tensor.detach()).resolve_conj().resolve_neg() if _is_in_memory(tensor) else tensor


def without_subclass(value: Any) -> Any:
    return value.as_subclass(Tensor) if type(value) is not Tensor and _is_in_memory(value) else value


def _is_in_memory(value: Any) -> bool:
    """Whether it is a tensor that its strides and bytes describe. A subclass of Parameter usually is."""
    if not isinstance(value, Tensor) or type(value).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        return False
    is_special = torch.nn.parameter.is_lazy(value) or value.is_quantized or value.is_nested or value.is_meta
    return not is_special and value.layout == torch.strided


def _by_first_name(items: Mapping[str, Any]) -> dict[str, Any]:
    """What is passed twice is one thing."""
    first = {id(item): name for name, item in reversed(list(items.items()))}
    return {name: item for name, item in items.items() if first[id(item)] == name}


def _plan_of(tensor: Tensor) -> TensorPlan:
    offset = int(tensor.storage_offset())
    return TensorPlan(
        PLACE, tuple(tensor.shape), name_of(tensor.dtype), offset=offset, align=TORCHS_ALIGN, strides=tensor.stride()
    )


def _dressed(tensor: Tensor, like: Tensor, is_tracked: bool = False, is_enclosed: bool = False) -> Tensor:
    """With the original's class, gradient and attributes, by which some kernels tell how a weight was packed."""
    if is_enclosed and type(like) is torch.nn.Parameter and tensor.is_leaf:
        tensor.__class__ = torch.nn.Parameter  # a module may count on a true leaf, as `flatten_parameters` does
    elif type(like) is not Tensor:
        tensor = tensor.as_subclass(type(like))
    vars(tensor).update({key: private_copy(item) if state_in(key, item) else item for key, item in vars(like).items()})
    if is_tracked:
        return tensor
    if like.is_leaf and like.grad is not None:
        tensor.grad = like.grad.clone()
    if like.requires_grad and not like.is_leaf:
        return tracked(tensor, is_written=True)[0]
    return tensor.requires_grad_(like.requires_grad)
