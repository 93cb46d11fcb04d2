"""Find the tensors that share memory."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

_WIDEST = 16  # bytes of an element


def extent(tensor: Tensor) -> range:
    """The bytes of its storage from its first element to its last."""
    reach = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    start = int(tensor.storage_offset()) * tensor.itemsize
    return range(start, start + (reach + 1) * tensor.itemsize if tensor.numel() else start)


def form(tensor: Tensor) -> tuple[object, ...]:
    return tensor.shape, tensor.dtype, tensor.device, tensor.layout


def by_storage(tensors: Mapping[str, Tensor]) -> Iterator[dict[str, Tensor]]:
    """Those that have elements, in groups."""
    groups: dict[torch.UntypedStorage, dict[str, Tensor]] = {}
    for name, tensor in tensors.items():
        if tensor.numel():
            groups.setdefault(tensor.untyped_storage(), {})[name] = tensor
    return iter(groups.values())


def cover(views: Sequence[Tensor]) -> Tensor:
    """A dense view that spans these views of one storage. It is one of them, if one does."""
    extents = list(map(extent, views))
    whole = range(min(each.start for each in extents), max(each.stop for each in extents))
    if len(dtypes := {view.dtype for view in views}) > 1:
        return _vector(views[0], torch.uint8, range(whole.start - whole.start % _WIDEST, whole.stop))
    spanning = (view for view in views if view.is_contiguous() and extent(view) == whole)
    return next(spanning, _vector(views[0], dtypes.pop(), whole))


def _vector(like: Tensor, dtype: torch.dtype, span: range) -> Tensor:
    """These bytes of a tensor's storage, as a vector."""
    empty = torch.empty(0, dtype=dtype, device=like.device)
    return empty.set_(like.untyped_storage(), span.start // dtype.itemsize, [len(span) // dtype.itemsize], [1])


def share_elements(views: Sequence[Tensor]) -> bool:
    """Whether any two of these views of one storage do. The q, k and v of one projection interleave, and share none."""
    extents = sorted(map(extent, views), key=lambda each: each.start)
    if all(a.stop <= b.start for a, b in itertools.pairwise(extents)):
        return False
    unit = min(view.itemsize for view in views)
    taken = torch.zeros(max(each.stop for each in extents) // unit, dtype=torch.bool, device=views[0].device)
    for view in views:
        units = view.itemsize // unit
        shape = [size if stride else 1 for size, stride in zip(view.shape, view.stride(), strict=True)]
        strides = [stride * units for stride in view.stride()]
        own = taken.as_strided([*shape, units], [*strides, 1], view.storage_offset() * units)
        if own.any():
            return True
        own.fill_(True)
    return False
