"""The float64 values behind the tensors that an oracle sees.

The oracle gets real tensors of the dtypes that it expects, so `x.dtype` and views work as usual. Operators compute on
a float64 shadow of each storage instead, and the real tensor gets the rounded result.
"""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from kernelgate.tolerance.auto.precision import Format, format_of

WIDE = (torch.float64, torch.complex128)
Rounding = Callable[[Tensor, torch.dtype], Tensor]


def is_float(dtype: torch.dtype) -> bool:
    return dtype.is_complex or (dtype.is_floating_point and dtype != torch.float4_e2m1fn_x2)


def wide_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.complex128 if dtype.is_complex else torch.float64


class Factors(NamedTuple):
    """The two tensors whose elementwise product some values are."""

    a: Tensor
    b: Tensor
    layout: tuple[object, ...]  # of that product, which a view of it does not have
    writes: int  # of the run until then. A later one may have changed any of the three


class Shift(NamedTuple):
    """What was subtracted from each row of some values, as its maximum is before a softmax."""

    values: Tensor
    is_past_exp: bool


@dataclass(slots=True)
class Shadow:
    dtype: torch.dtype  # of the real storage's numbers
    values: Tensor | None  # any tensor on a storage that matches the real one, element for element. None for float64
    source: Format | None  # the 16-bit or wider dtype of the inputs that the values come from; see sources.py
    # The values as they were before a cast to this dtype. If they are an output, that cast is the final rounding.
    before_cast: Tensor | None = None
    terms: int = 0  # that each value adds up, if these are a matrix product, or a cast or multiple of one
    depth: int = 0  # the most steps that lie between an input and these values
    factors: Factors | None = None
    shift: Shift | None = None
    is_mean: bool = False  # these are sums, or a multiple of sums

    def behind(self, tensor: Tensor, before_cast: bool) -> Tensor:
        values = self.before_cast if before_cast and self.before_cast is not None else self.values
        return tensor if values is None else view_like(values, tensor)


class Shadows:
    """Those of one run."""

    def __init__(self, input_formats: set[Format], rounding: Rounding | None = None) -> None:
        """Adds the format of each input that it meets to the set. With `rounding`, 16-bit results really round."""
        self._input_formats, self._rounding = input_formats, rounding
        self._writes = 0
        self._of_storage: weakref.WeakKeyDictionary[torch.UntypedStorage, Shadow] = weakref.WeakKeyDictionary()

    def of(self, tensor: Tensor) -> Shadow:
        """A tensor that no followed operator made, such as an input, stands for exactly the values that it holds."""
        storage, dtype = tensor.untyped_storage(), tensor.dtype.to_real()
        shadow = self._of_storage.get(storage)
        if shadow is None or shadow.dtype != dtype:
            values = None if dtype in WIDE else tensor.new_empty(0, dtype=dtype).set_(storage).double()
            shadow = Shadow(dtype, values, format_of(dtype) if dtype.itemsize > 1 else None)
            self._of_storage[storage] = shadow
            self._input_formats.add(format_of(dtype))
        return shadow

    def wide(self, tensor: Tensor, before_cast: bool = False) -> Tensor:
        """A view of the shadow. Writing to it changes the shadow."""
        return self.of(tensor).behind(tensor, before_cast)

    def new(
        self, values: Tensor, dtype: torch.dtype, source: Format | None, before_cast: Tensor | None, depth: int
    ) -> Tensor:
        """A real tensor of this dtype, with these values as its shadow."""
        if dtype in WIDE:
            self._of_storage[values.untyped_storage()] = Shadow(torch.float64, None, source, depth=depth)
            return values
        if self._rounding and dtype.itemsize == 2:
            before_cast = values if before_cast is None else before_cast
            values = self._rounding(values, dtype).double()
        real = values.to(dtype)
        shadow = Shadow(dtype.to_real(), _laid_out_as(real, values), source, depth=depth)
        shadow.before_cast = None if before_cast is None else _laid_out_as(real, before_cast)
        self._of_storage[real.untyped_storage()] = shadow
        return real

    def lend(self, tensor: Tensor) -> Tensor:
        """This tensor's shadow, for a formula to compute with. The values keep their source."""
        if (shadow := self.of(tensor)).values is not None:
            self._of_storage[shadow.values.untyped_storage()] = Shadow(
                torch.float64, None, shadow.source, depth=shadow.depth, is_mean=shadow.is_mean
            )
        return shadow.behind(tensor, False)

    def note_factors(self, product: Tensor, a: Tensor, b: Tensor) -> None:
        self.of(product).factors = Factors(a, b, (product.shape, product.stride()), self._writes)

    def factors(self, tensor: Tensor) -> tuple[Tensor, Tensor] | None:
        found = self.of(tensor).factors
        return found[:2] if found and found[2:] == ((tensor.shape, tensor.stride()), self._writes) else None

    def write(self, target: Tensor, values: Tensor, before_cast: Tensor | None) -> None:
        shadow = self.of(target)
        self._writes += 1
        if shadow.values is not None:
            if before_cast is not None and shadow.before_cast is None:
                shadow.before_cast = _whole(shadow.values).clone()
            if shadow.before_cast is not None:
                view_like(shadow.before_cast, target).copy_(values if before_cast is None else before_cast)
            view_like(shadow.values, target).copy_(values)
            values = view_like(shadow.values, target)  # the given ones may have overlapped it
        target.copy_(values)

    def forget(self, tensor: Tensor) -> None:
        """After the real storage has been written in some other way, as through an integer view."""
        self._writes += 1
        self._of_storage.pop(tensor.untyped_storage(), None)


def view_like(values: Tensor, tensor: Tensor) -> Tensor:
    if values.is_complex() == tensor.is_complex():
        view = values.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    else:
        view = values.new_empty(0, dtype=wide_dtype(tensor.dtype))
        view.set_(values.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())
    return view.conj() if tensor.is_conj() else view


def _whole(values: Tensor) -> Tensor:
    return values.new_empty(0).set_(values.untyped_storage())


def _laid_out_as(real: Tensor, values: Tensor) -> Tensor:
    if values.stride() == real.stride() and not values.storage_offset():
        return values
    return torch.empty_like(real, dtype=values.dtype).copy_(values)
