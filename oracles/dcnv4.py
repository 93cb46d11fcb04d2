"""Deformable convolution v4 in fp64, with a bound on the error of any evaluation in fp32.

With u = 2^-24, an fp32 kernel errs in two ways.

1. Coordinates. x is a sum of terms whose sizes add up to M, and none of them passes through more than
   four roundings in any order of evaluation. Taking x's fraction can round once more. So x is off by
   at most d = 4 u M + u. The zero-padded bilinear surface is continuous, also where points stop
   counting, and is linear between whole coordinates. So over [x - d, x + d] it moves furthest at one of
   the two ends. Likewise y. The mixed term is at most 4 dx dy V, where V is the largest corner.
2. Sums. A corner's term takes at most 5 roundings to form, and 4 K to add up, for K points. Another 3
   allow for scaling int8, and for storing the fp64 result in fp32. That is (4 K + 8) u of the sum of
   |weight| V. V, rather than the weighted corners, also covers interpolation written as a + t (b - a).
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from kernelgate import Bounded

U = 2.0**-24


class Window(NamedTuple):
    kernel: int
    pad: int
    stride: int = 1
    dilation: int = 1

    def coordinate(self, out: Tensor, tap: int, offset: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        """A point's position along this axis, and how far fp32 may miss it."""
        centre = self.dilation * (self.kernel - 1) // 2
        base = centre - self.pad + out * self.stride
        sizes = base.abs() + (centre + tap * self.dilation + offset.abs()) * abs(scale)
        return base - centre * scale + (tap * self.dilation + offset) * scale, 4 * U * sizes + U


def _corners(image: Tensor, y: Tensor, x: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """The share and the value of each corner. `image` is [N, H, W, G, D], and y and x are [N, Ho, Wo, G]."""
    batch, height, width, groups, _ = image.shape
    n, g = torch.arange(batch, device=x.device)[:, None, None, None], torch.arange(groups, device=x.device)
    for row in (y.floor(), y.floor() + 1):
        for column in (x.floor(), x.floor() + 1):
            inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
            pixel = image[n, row.where(inside, 0).long(), column.where(inside, 0).long(), g]
            share = (1 - (y - row).abs()) * (1 - (x - column).abs())
            yield share.where(inside, 0)[..., None], pixel.where(inside[..., None], 0)


def _sample(image: Tensor, y: Tensor, x: Tensor) -> Tensor:
    return torch.stack([share * pixel for share, pixel in _corners(image, y, x)]).sum(0)


def convolve(
    value: Tensor,
    offset_mask: Tensor,
    rows: Window,
    columns: Window,
    group: int,
    offset_scale: float,
    remove_center: bool = False,
    doubt: Tensor | None = None,
    with_error: bool = True,
) -> tuple[Tensor, Tensor]:
    """The output and its error bound. `doubt` bounds an error in `offset_mask` itself."""
    middle = (columns.kernel // 2, rows.kernel // 2)
    taps = [(i, j) for i in range(columns.kernel) for j in range(rows.kernel) if not remove_center or (i, j) != middle]
    count, scale = len(taps), float(torch.tensor(offset_scale, dtype=torch.float32))
    channels, doubts = (
        part[..., : 3 * group * count].double().unflatten(3, (group, 3 * count))
        for part in (offset_mask, torch.zeros_like(offset_mask) if doubt is None else doubt)
    )
    image = value.unflatten(3, (group, value.shape[3] // group))
    finite = image.nan_to_num()
    out_y, out_x = (torch.arange(size, dtype=torch.float64, device=value.device) for size in offset_mask.shape[1:3])
    total = channels.new_zeros(*channels.shape[:4], image.shape[4])
    error = torch.zeros_like(total)
    for p, (i, j) in enumerate(taps):
        x, dx = columns.coordinate(out_x[:, None], i, channels[..., 2 * p], scale)
        y, dy = rows.coordinate(out_y[:, None, None], j, channels[..., 2 * p + 1], scale)
        weight = channels[..., 2 * count + p, None]
        counts = (x > -1) & (x < value.shape[2]) & (y > -1) & (y < value.shape[1])
        total += torch.where(counts[..., None], weight * _sample(image, y, x), 0)
        if with_error:
            dx, dy = dx + doubts[..., 2 * p] * abs(scale), dy + doubts[..., 2 * p + 1] * abs(scale)
            here = _sample(finite, y, x)
            largest = torch.stack([pixel.double().abs() for _, pixel in _corners(finite, y, x)]).amax(0)
            moved = 4 * (dx * dy).nan_to_num(0, 0)[..., None] * largest
            for ends in ([(y, x - dx), (y, x + dx)], [(y - dy, x), (y + dy, x)]):
                moved += torch.maximum(*((_sample(finite, *end) - here).abs() for end in ends))
            error += weight.nan_to_num(0).abs() * (moved + (4 * count + 8) * U * largest)
            error += doubts[..., 2 * count + p, None] * (here.abs() + moved)
    return total.flatten(3), error.flatten(3)


def in_slabs(function: Callable[..., tuple[Tensor, ...]], *batched: Tensor) -> list[Tensor]:
    """Apply a function to a few images at a time, which bounds the memory of its fp64 temporaries."""
    step = max(2**24 // max(math.prod(tensor.shape[1:]) + 1 for tensor in batched), 1)
    results: list[Tensor] = []
    for start in range(0, max(len(batched[0]), 1), step):
        parts = function(*(tensor[start : start + step] for tensor in batched))
        results = results or [part.new_empty(len(batched[0]), *part.shape[1:]) for part in parts]
        for result, part in zip(results, parts, strict=True):
            result[start : start + step] = part
    return results


def reference(
    value: Tensor,
    offset_mask: Tensor,
    kernel_h: int,
    kernel_w: int,
    stride_h: int,
    stride_w: int,
    pad_h: int,
    pad_w: int,
    dilation_h: int,
    dilation_w: int,
    group: int,
    offset_scale: float,
    remove_center: int,
) -> Bounded:
    windows = Window(kernel_h, pad_h, stride_h, dilation_h), Window(kernel_w, pad_w, stride_w, dilation_w)

    def slab(images: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        total, error = convolve(images, offsets, *windows, group, offset_scale, bool(remove_center))
        return total.float(), error.float()

    return Bounded(*in_slabs(slab, value, offset_mask))
