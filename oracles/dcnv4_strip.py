"""A strip of DCNv4 whose offsets and weights come from an fp16 linear layer on its own input."""

from torch import Tensor

from kernelgate import Bounded

from .dcnv4 import Window, convolve, in_slabs
from .dcnv4_int8 import quantized, step_of


def dequantized(x_int8: Tensor, value_scale: float) -> Tensor:
    return (x_int8.float() * value_scale).half()


def _forward(
    x: Tensor, weight: Tensor, bias: Tensor, shape: list[int], k: int, orientation: str, group: int, with_error: bool
) -> tuple[Tensor, Tensor]:
    image = x.unflatten(1, shape).double()
    offset_mask = image @ weight.double().T + bias
    # The layer's result is rounded to fp16, and torch allows one more such rounding of partial sums.
    doubt = 2.0**-11 * (offset_mask.abs() + image.abs() @ weight.double().abs().T + bias.abs())
    strip, point = Window(k, k // 2), Window(1, 0)
    windows = (point, strip) if orientation == "h" else (strip, point)
    total, error = convolve(image, offset_mask, *windows, group, 1.0, doubt=doubt, with_error=with_error)
    return total.flatten(1, 2), error.flatten(1, 2)


def reference(
    x_int8: Tensor,
    weight: Tensor,
    bias: Tensor,
    shape: list[int],
    k: int,
    orientation: str,
    group: int,
    value_scale: float,
    output_scale: float,
    with_float: bool,
) -> tuple[Bounded | None, Tensor]:
    """`forward` of the dequantized input, and that quantized."""

    def slab(images: Tensor) -> tuple[Tensor, ...]:
        y, error = _forward(dequantized(images, value_scale), weight, bias, shape, k, orientation, group, with_float)
        return quantized(y.half(), output_scale), *(
            (y.half().float(), (error + (y - y.half()).abs()).float()) * with_float
        )

    y_int8, *bounded = in_slabs(slab, x_int8)
    return Bounded(*bounded) if with_float else None, y_int8


def output_scale(
    x_int8: Tensor,
    weight: Tensor,
    bias: Tensor,
    shape: list[int],
    k: int,
    orientation: str,
    group: int,
    value_scale: float,
) -> float:
    """From the amax over the first two images, which is all of them in a small case."""
    return step_of(_forward(dequantized(x_int8[:2], value_scale), weight, bias, shape, k, orientation, group, False)[0])


def gap(y: Tensor, y_int8: Tensor, output_scale: float) -> Tensor:
    """How far `forward_int8` is from the module's own `forward`, quantized. For the oracle, 0."""
    return y_int8.short() - quantized(y, output_scale)
