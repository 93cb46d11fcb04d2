"""Operators that add many terms. Each rule runs one on float64 tensors, and describes its terms to the noise."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from kernelgate.tolerance.auto.chains import SHORT, Terms
from kernelgate.tolerance.auto.noise import Noise
from kernelgate.tolerance.auto.precision import SINGLE, Format, coarser

Operator = Callable[..., Any]
_PRODUCTS_OF_AN_UPDATE = 3  # as in the chunked delta rule
_SOME = 49  # terms that are supposed where they cannot be counted: a window of 7 by 7


def _squares(values: Tensor) -> Tensor:
    return values.abs().square() if values.is_complex() else values * values


def _on(function: Callable[[Tensor], Tensor], operator: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The operator's result, with the function applied to each float operand first."""

    def changed(value: Any) -> Any:
        is_float = isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())
        return function(value) if is_float else value

    return operator(*map(changed, args), **{key: changed(value) for key, value in kwargs.items()})


def _ratio(whole: Tensor, part: Tensor) -> float:
    return whole.numel() / max(part.numel(), 1)


def rounded_operands(noise: Noise, operands: Format, a: Tensor, b: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """A product of one term updates a state. A chunked kernel takes such updates through several products in a row."""
    for _ in range(_PRODUCTS_OF_AN_UPDATE if count == 1 else 1):
        a, b = noise.operand(a, operands), noise.operand(b, operands)
    return a, b


def matrix_product(noise: Noise, operands: Format, operator: Operator, a: Tensor, b: Tensor) -> Tensor:
    count = a.shape[-1]
    a, b = rounded_operands(noise, operands, a, b, count)
    norm, half = operator(_squares(a), _squares(b)).sqrt_(), count // 2
    midway = operator(a[..., :half], b[..., :half, :])
    terms = Terms(count, norm, norm * count**0.5, midway, operands, last=lambda: a[..., -1:] @ b[..., -1:, :])
    if (sums := noise.precision.sums).bits < SINGLE.bits:
        terms = terms._replace(are_exact=_add_up_exactly(sums, operator, a, b))
    return noise.sum(operator(a[..., half:], b[..., half:, :]).add_(midway), terms)


def _add_up_exactly(sums: Format, operator: Operator, a: Tensor, b: Tensor) -> bool:
    """Whether the products are so few multiples of one power of two that the format holds every partial sum."""
    if a.is_complex() or not (a.numel() and b.numel()):
        return False
    unit = _unit(a) * _unit(b)
    return unit >= sums.tiny and bool((operator(a.abs(), b.abs()) <= unit * 2.0**sums.bits).all())


def _unit(values: Tensor) -> float:
    """The largest power of two of which every value is a multiple."""
    fraction, exponent = values.nan_to_num(0, 0, 0).frexp()
    digits = (fraction * 2.0**53).long()
    return float((digits & -digits).double().ldexp(exponent - 53).masked_fill_(digits == 0, math.inf).min())


def convolution(noise: Noise, operands: Format, operator: Operator, x: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    x, weight = noise.operand(x, operands), noise.operand(weight, operands)
    bias, *options = rest
    is_transposed, groups = options[3], options[5]
    channels = weight.shape[0] // groups if is_transposed else weight.shape[1]
    count = channels * math.prod(weight.shape[2:]) + (bias is not None)

    def last() -> Tensor:
        alone = torch.zeros_like(weight)
        channel = (-1, slice(None)) if is_transposed else (slice(None), -1)
        index = (*channel, *[-1] * (weight.dim() - 2))
        alone[index] = weight[index]
        return operator(x, alone, None, *options)  # type: ignore[no-any-return]

    # Kernels may add the filter's taps one at a time, or use Winograd's or Fourier's transform, in which an element's
    # error comes from its neighbours' terms too.
    norm, taps = _on(_squares, operator, (x, weight, *rest), {}).sqrt_(), math.prod(weight.shape[2:])
    magnitude = norm * count**0.5
    if taps > 1:
        norm = norm.clamp_(min=norm.nan_to_num(0, 0).mean())
    return noise.sum(operator(x, weight, *rest), Terms(count, norm, magnitude, None, operands, last, stages=taps - 1))


def convolution_gradients(noise: Noise, operands: Format, operator: Operator, *args: Any) -> tuple[Tensor | None, ...]:
    upstream, x, weight = (noise.operand(tensor, operands) for tensor in args[:3])
    args = (upstream, x, weight, *args[3:])
    per_filter = math.prod(weight.shape[1:])
    counts = (per_filter * max(_ratio(upstream, x), 1), *[max(upstream.numel(), x.numel()) / len(weight)] * 2)
    # The bias adds up the upstream gradient itself, which is flat behind a mean.
    repeats = (None, None, (upstream == upstream.roll(1, -1)).count_nonzero() * 2 > upstream.numel())
    totals, gradients = operator(*args), []
    for total, squares, count, same in zip(totals, _on(_squares, operator, args, {}), counts, repeats, strict=True):
        if total is not None:
            terms = Terms(count, squares.sqrt(), (squares * count).sqrt(), None, operands, repeats=same)
            total = noise.sum(total, terms)
        gradients.append(total)
    return tuple(gradients)


def reduction(noise: Noise, operator: Operator, *args: Any, **kwargs: Any) -> Tensor:
    """A sum along some dimensions."""
    x, total = args[0], operator(*args, **kwargs)
    dimensions = ((args[1] if len(args) > 1 else None) or range(x.dim())) if x.dim() else ()

    def last() -> Tensor:
        index = [slice(None)] * x.dim()
        for dimension in dimensions:
            index[dimension] = slice(-1, None)
        return operator(x[tuple(index)], *args[1:], **kwargs)  # type: ignore[no-any-return]

    size = x.abs()
    norm, magnitude = operator(size * size, *args[1:]).sqrt_(), operator(size, *args[1:])
    # Whole numbers add up exactly in any order, while the format holds every partial sum.
    bits = coarser(noise.precision.steps, noise.precision.sums).bits
    may_round = (magnitude > 2.0**bits) | size.frac().any() | x.is_complex()
    most = max(_ratio(x, total) - 1, 0)
    # In sorted data, the partial sums rise far above the total before they cancel.
    first_half = x.tensor_split(2, max(dimensions, key=x.size))[0] if dimensions else x
    midway = (operator(first_half, *args[1:]).abs() - total.abs()).clamp_(min=0)
    return noise.sum(total, Terms(may_round.double() * most, norm, magnitude, midway, last=last, most_additions=most))


def scatter(noise: Noise, operator: Operator, *args: Any, **kwargs: Any) -> Tensor:
    """Each element gets its own number of terms. Running the operator on ones counts them."""
    how = next((option for option in (*args, *kwargs.values()) if isinstance(option, str)), "sum")
    if how in ("prod", "multiply"):
        result = operator(*args, **kwargs)
        return noise.chain(result, result.abs(), _SOME)
    if how == "mean":
        return average(noise, operator, *args, **kwargs)
    count = _on(lambda values: (values != 0).double(), operator, args, kwargs).abs()
    norm, magnitude = (_on(function, operator, args, kwargs).abs() for function in (_squares, torch.abs))
    return noise.sum(operator(*args, **kwargs), Terms((count - 1).clamp(min=0), norm.sqrt(), magnitude))


def average(noise: Noise, operator: Operator, *args: Any, **kwargs: Any) -> Tensor:
    """A weighted mean of some window, as in pooling."""
    total = operator(*args, **kwargs)
    magnitude, count = _on(torch.abs, operator, args, kwargs), max(_ratio(args[0], total), _SOME)
    # A short window's count is a guess, so its magnitude stands in as a bound.
    norm = (_on(_squares, operator, args, kwargs) / count).sqrt_() if count > SHORT else magnitude
    return noise.step(noise.sum(total, Terms(count, norm, magnitude)))


def running_sum(noise: Noise, operator: Operator, x: Tensor, dimension: int, **kwargs: Any) -> Tensor:
    def accumulate(values: Tensor) -> Tensor:
        return operator(values, dimension)  # type: ignore[no-any-return]

    size = x.abs()
    additions = accumulate(torch.ones_like(size)) - 1
    terms = Terms(additions, accumulate(size * size).sqrt_(), accumulate(size), last=lambda: x)
    return noise.running_sum(accumulate(x), terms, accumulate)


def product(noise: Noise, operator: Operator, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`prod` and `cumprod`: each multiplication errs in proportion to the result.

    One whose result is subnormal errs by a fixed step instead, which the later factors then scale. In a blocked scan
    that may be the product of any run of factors.
    """
    result = operator(x, *args, **kwargs)
    factors, dimension = (x, args[0]) if args and x.dim() else (x.flatten(), 0)
    if not factors.numel():
        return result  # type: ignore[no-any-return]
    logs = factors.abs().log_().cumsum(dimension)
    least_run = (logs - logs.cummax(dimension).values.clamp_(min=0)).cummin(dimension).values
    tiny = coarser(noise.precision.steps, noise.precision.sums).tiny
    underflow = (logs - least_run + math.log(tiny)).exp_().nan_to_num_(0, 0)
    if underflow.numel() != result.numel():
        underflow = underflow.select(dimension, -1)
    return noise.chain(result, result.abs() + underflow.view(result.shape), factors.shape[dimension])


def running_log_sum(noise: Noise, operator: Operator, x: Tensor, dimension: int) -> Tensor:
    result, count = operator(x, dimension), x.shape[dimension] if x.dim() else 1
    return noise.chain(result, result.abs() + 1, count if noise.may_chain(count) else SHORT)


def fourier_transform(noise: Noise, operator: Operator, x: Tensor, dimensions: list[int], *args: Any) -> Tensor:
    """Each pass errs in proportion to the whole signal."""
    result = operator(x, dimensions, *args)
    size = result.abs()
    size = size + size.square().mean(dimensions, keepdim=True).sqrt()
    return noise.chain(result, size, 4 * math.log2(1 + math.prod(x.shape[dimension] for dimension in dimensions)))
