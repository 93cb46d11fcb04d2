"""One call's arguments by name, and that call with other sizes, layouts or values."""

import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from kernelgate.capture.stored import as_in_autograd, names_for, write_through
from kernelgate.cases import examples
from kernelgate.engine.data.fills import fill
from kernelgate.engine.memory.slots import Layout, on_storage
from kernelgate.engine.usercode.signatures import parameters_of
from kernelgate.model.errors import SpecError, unknown
from kernelgate.spec.plans import TensorPlan
from kernelgate.spec.variations import dense_strides
from kernelgate.tensors.bits import bits, name_of
from kernelgate.tensors.seeds import seed_for
from kernelgate.tensors.trees import is_plain_tensor, leaves, map_leaves

DTYPE = "dtype"
_NAMES_OF_AXES = {*examples.NAMES, DTYPE}


@dataclass(frozen=True, eq=False)
class Example:
    arguments: dict[str, Any]
    positional: int  # how many of them go by position

    @classmethod
    def of(cls, args: Sequence[Any], kwargs: Mapping[str, Any], *functions: Callable[..., Any]) -> "Example":
        """The first of the functions that has a signature names the arguments."""
        parameters = next(filter(None, map(parameters_of, functions)), ())
        names = names_for(args, kwargs, (p.name for p in parameters if p.kind != inspect.Parameter.KEYWORD_ONLY))
        return cls(dict(zip(names, args, strict=True)) | dict(kwargs), len(args))

    @property
    def args(self) -> tuple[Any, ...]:
        return tuple(self.arguments.values())[: self.positional]

    @property
    def kwargs(self) -> dict[str, Any]:
        return dict([*self.arguments.items()][self.positional :])

    @cached_property
    def leaves(self) -> dict[str, Any]:
        return {p: leaf for name, each in self.arguments.items() for p, leaf in leaves(name, each, True).items()}

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        """Under names that a spec can use, such as `keys_0` for `keys[0]`. One that is passed twice comes once."""
        found: dict[int, tuple[str, Tensor]] = {}
        for path, leaf in self.leaves.items():
            if is_plain_tensor(leaf):
                name = "_".join(re.findall(r"\w+", path))
                found.setdefault(id(leaf), (f"{name}_" if name in _NAMES_OF_AXES else name, leaf))
        return dict(found.values())

    @property
    def accelerator(self) -> torch.device | None:
        """The device of its first tensor that is not on the CPU."""
        return next((tensor.device for tensor in self.tensors.values() if not tensor.is_cpu), None)

    def mapped(self, change: Callable[[Any], Any]) -> "Example":
        """What is passed twice is changed once."""
        known = {id(leaf): change(leaf) for leaf in {id(leaf): leaf for leaf in self.leaves.values()}.values()}
        return replace(self, arguments=map_leaves(lambda _, leaf: known[id(leaf)], "", self.arguments, True))

    def changed(self, plans: Mapping[str, TensorPlan | None], seed: int = 0) -> "Example":
        """With its tensors as these plans describe them. It is this very example, if they all are so already."""
        new = {}
        for name, plan in plans.items():
            if plan and name not in self.tensors:
                raise SpecError(plan.place, f"in the example, {unknown('tensor', name, self.tensors)}")
            if plan and not _describes(plan, old := self.tensors[name]):
                new[id(old)] = _changed(name, old, plan, seed_for(f"{seed} {name}"))
        return self.mapped(lambda leaf: new.get(id(leaf), leaf)) if new else self


def _is_drawn(plan: TensorPlan) -> bool:
    return bool(plan.values) or plan.fill not in (None, examples.KEPT)


def _describes(plan: TensorPlan, tensor: Tensor) -> bool:
    is_placed = plan.layout or plan.strides not in (None, tensor.stride()) or plan.offset is not None
    return (plan.shape, plan.dtype) == (tensor.shape, name_of(tensor.dtype)) and not (is_placed or _is_drawn(plan))


def _changed(name: str, old: Tensor, plan: TensorPlan, seed: int) -> Tensor:
    assert plan.shape is not None
    if len(plan.shape) != old.dim() or (all(plan.shape) and not old.numel() and not _is_drawn(plan)):
        raise SpecError(plan.place, f"{name} is {list(old.shape)} in the example, so it cannot be {list(plan.shape)}")
    values = fill(plan, seed, old.device) if _is_drawn(plan) else _resized(old.detach(), plan, seed)
    layout = Layout.of(plan)
    if not plan.layout and plan.strides is None:
        layout = replace(layout, strides=_strides_like(old, plan.shape))
    storage = torch.zeros(layout.offset + layout.span, dtype=layout.dtype, device=old.device).untyped_storage()
    write_through(new := on_storage(storage, layout), values.to(layout.dtype))
    return as_in_autograd(new, old.requires_grad, old.is_leaf, isinstance(old, torch.nn.Parameter))


def _resized(tensor: Tensor, plan: TensorPlan, seed: int) -> Tensor:
    """It is cut short, or grows with more of its own values, so they keep their range.

    Data that is kept grows by whole slices, in order. Other floats do not, as equal rows would round alike.
    """
    shape, generator = plan.shape or (), torch.Generator().manual_seed(seed)

    def picks(bound: int, count: int) -> Tensor:
        return torch.randint(bound, (count,), generator=generator, device="cpu").to(tensor.device)

    tensor = tensor.resolve_conj().resolve_neg()
    words = bits(tensor[tuple(map(slice, shape))])
    if words.shape[:-1] != shape and tensor.is_floating_point() and plan.fill != examples.KEPT:
        words = bits(tensor).flatten()[picks(tensor.numel(), math.prod(shape))]
    else:
        for dimension, (old, new) in enumerate(zip(tensor.shape, shape, strict=True)):
            if new > old > 0:
                order = torch.cat([torch.arange(old, device=tensor.device), picks(old, new - old)]).sort().values
                words = words.index_select(dimension, order)
    return words.flatten().contiguous().view(tensor.dtype).view(shape)


def _strides_like(tensor: Tensor, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Dense, in the tensor's order of dimensions, such as channels last."""
    if tensor.is_contiguous() or 0 in tensor.stride():
        return dense_strides(shape)
    order = sorted(range(tensor.dim()), key=lambda dimension: -tensor.stride()[dimension])
    strides = dense_strides(tuple(shape[dimension] for dimension in order))
    return tuple(strides[order.index(dimension)] for dimension in range(tensor.dim()))
