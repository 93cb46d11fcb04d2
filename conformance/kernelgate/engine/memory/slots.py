"""One tensor in memory of its own, with poison around it and in its gaps."""

import functools
import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kernelgate.engine.memory import far, pages
from kernelgate.engine.memory.pages import Placement
from kernelgate.engine.memory.poison import Poison, Zone, spoil
from kernelgate.engine.memory.regions import Region
from kernelgate.spec.plans import TensorPlan
from kernelgate.spec.variations import dense_strides, far_dimension, offset_of, strides_of
from kernelgate.tensors.bits import bits, dense_copy

DEFAULT_ALIGN = 16
TORCHS_ALIGN = 512  # bytes, as its CUDA allocator gives


@dataclass(frozen=True)
class Layout:
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int  # elements past an aligned address
    align: int = DEFAULT_ALIGN
    far: int | None = None  # the dimension along which the kernel gets it spread out. See far.py

    @classmethod
    def of(cls, plan: TensorPlan, like: Tensor | None = None) -> "Layout":
        """The layout that the spec asks for. What it leaves open follows `like`."""
        dtype = getattr(torch, str(plan.dtype)) if like is None else like.dtype
        shape = tuple(plan.shape or () if like is None else like.shape)
        align = max(plan.align or DEFAULT_ALIGN, dtype.itemsize)
        offset = 0 if like is None else like.storage_offset() % (align // dtype.itemsize)
        strides = plan.strides if plan.strides is not None else dense_strides(shape) if like is None else like.stride()
        offset = int(offset) if plan.offset is None else plan.offset
        if plan.layout == "offset":
            offset = offset or offset_of(plan.variant, dtype.itemsize)
        elif plan.layout == "far":
            return cls(dtype, shape, dense_strides(shape), offset, align, far_dimension(shape, plan.variant))
        elif plan.layout not in (None, "other_width"):
            strides = strides_of(str(plan.layout), shape, plan.variant)
        return cls(dtype, shape, strides, offset, align)

    @classmethod
    def as_it_is(cls, tensor: Tensor) -> "Layout":
        return cls(tensor.dtype, tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()), TORCHS_ALIGN)

    def spaced(self, stride: int) -> "Layout":
        """With this stride along its far dimension, and the rest dense."""
        assert self.far is not None
        strides = list(dense_strides((*self.shape[: self.far], 1, *self.shape[self.far + 1 :])))
        strides[self.far] = stride
        return replace(self, strides=tuple(strides))

    @functools.cached_property
    def span(self) -> int:
        """Elements from the first to the last, gaps included."""
        reach = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return reach + 1 if all(self.shape) else 0

    @property
    def has_gaps(self) -> bool:
        return self.span > math.prod(self.shape)

    @functools.cached_property
    def overlaps(self) -> bool:
        """Whether two elements share an address."""
        reach = 0
        for stride, size in sorted(zip(self.strides, self.shape, strict=True)):
            if size > 1 and stride <= reach and all(self.shape):  # the dimensions do not nest, so count
                if not stride or (count := math.prod(self.shape)) > self.span:
                    return True
                return len(torch.arange(self.span).as_strided(self.shape, self.strides).unique()) < count
            reach += (size - 1) * stride
        return False


class Slot:
    def __init__(
        self, name: str, layout: Layout, device: torch.device, placement: Placement, contents: Zone | None, shade: int
    ) -> None:
        """`contents` is the zone of a tensor that starts with no values: an output, or scratch."""
        self.name, self.contents = name, contents
        size = layout.dtype.itemsize
        self.far: Tensor | None = None  # what the kernel gets in place of `tensor`
        if layout.far is not None and pages.is_mapped(device, placement):
            count, self.aligned = layout.shape[layout.far], pages.GUARD
            row = (layout.offset + math.prod(layout.shape) // count) * size
            rows = far.allocate(count, row + 2 * pages.GUARD, size, device)
            self.far = on_storage(rows.far.untyped_storage()[self.aligned :], layout.spaced(rows.stride // size))
            self.raw, layout = rows.near, layout.spaced(rows.pitch // size)
        else:
            needed = (layout.offset + layout.span) * size
            self.raw, self.aligned = pages.allocate(needed, layout.align, device, placement)
        self.layout = layout
        self.start = self.aligned + layout.offset * size
        self.end = self.start + layout.span * size
        # The storage starts at the aligned address, so that storage_offset() is the spec's offset.
        self.storage = self.raw.untyped_storage()[self.aligned :]
        self.tensor = on_storage(self.storage, layout)
        self.address, self.size = self.raw.data_ptr(), self.raw.nbytes
        self.is_dense = self.tensor.is_contiguous()
        where = f"in the gaps between the strides of {name}, or around it" if layout.has_gaps else f"around {name}"
        self.around = Zone("bounds", f"the memory {where}", shade)

    def view(self, layout: Layout) -> Tensor:
        if layout.dtype != self.layout.dtype:
            return on_storage(self.storage, layout)
        return self.tensor.as_strided(layout.shape, layout.strides, layout.offset)

    def is_storage_of(self, tensor: Tensor) -> bool:
        return tensor.untyped_storage() is self.storage

    def holds(self, address: int) -> bool:
        is_in_far = self.far is not None and 0 <= address - self.far.data_ptr() < self.far.untyped_storage().nbytes()
        return is_in_far or 0 <= address - self.address < self.size

    def write(self, values: Tensor) -> None:
        _copy_bits(self.tensor, values)

    def as_stored(self, values: Tensor) -> Tensor:
        """Elements that share an address share a value."""
        if not self.layout.overlaps:
            return values
        self.write(values)
        return dense_copy(self.tensor)

    def regions(self, poison: Poison, values: Tensor | None) -> tuple[Region, Region, Region]:
        """What it holds once it is loaded: the guard before it, the guard behind it, and itself if it is dense."""
        around, start, end = poison.of(self.around), self.address + self.start, self.address + self.end
        source, byte = (0, poison.of(self.contents or self.around)) if values is None else (values.data_ptr(), 0)
        return (
            (self.address, self.start, 0, around),
            (end, self.size - self.end, 0, around),
            (start, end - start, source, byte),
        )

    @functools.cached_property
    def words(self) -> Tensor:
        """All its bytes, in the widest unit that they allow, which is the quickest to copy and compare."""
        return self.raw if len(self.raw) % 8 or self.raw.data_ptr() % 8 else self.raw.view(torch.int64)

    def poison(self, poison: Poison) -> None:
        self.raw.fill_(byte := poison.of(self.around))
        if self.contents and poison.of(self.contents) != byte:
            spoil(self.tensor, poison.of(self.contents))

    def poison_guards(self, poison: Poison) -> None:
        for guard in (self.raw[: self.start], self.raw[self.end :]):
            guard.fill_(poison.of(self.around))

    def in_copy(self, copy: Tensor, layout: Layout) -> Tensor:
        """A view of this slot, as it lies in a copy of the slot's bytes."""
        return on_storage(copy.untyped_storage()[int(copy.storage_offset()) + self.aligned :], layout)

    def update_copy(self, copy: Tensor, layout: Layout) -> None:
        """Bring one view up to date in a copy of the slot's bytes, so that the two differ only elsewhere."""
        _copy_bits(self.in_copy(copy, layout), self.view(layout))

    def as_loaded(self, poison: Poison, values: Tensor | None) -> Tensor:
        """A copy of a dense slot's bytes, as they were before the call."""
        copy = torch.full_like(self.raw, poison.of(self.around))
        if values is not None and self.layout.span:
            _copy_bits(self.in_copy(copy, self.layout), values)
        elif self.contents:
            copy[self.start : self.end] = poison.of(self.contents)
        return copy


def _copy_bits(target: Tensor, source: Tensor) -> None:
    if 0 in target.stride():  # torch refuses to write a broadcast
        once = tuple(slice(None if stride else 1) for stride in target.stride())
        target, source = target[once], source[once]
    bits(target).copy_(bits(source))


def on_storage(storage: torch.UntypedStorage, layout: Layout) -> Tensor:
    empty = torch.empty(0, dtype=layout.dtype, device=storage.device)
    return empty.set_(storage, layout.offset, layout.shape, layout.strides)
