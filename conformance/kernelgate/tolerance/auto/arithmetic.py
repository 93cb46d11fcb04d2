"""Run one operator on float64 tensors, with the errors that a kernel could make in it."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from kernelgate.tensors import torch_private
from kernelgate.tensors.rounding import round_once
from kernelgate.tolerance.auto import contraction, operators, ordering, slicing, sums
from kernelgate.tolerance.auto.noise import Noise
from kernelgate.tolerance.auto.operators import Kind
from kernelgate.tolerance.auto.precision import Format, coarser, format_of

_MAY_BE_COMPENSATED = frozenset({"sum", "cumsum", "mm", "bmm", "convolution"})
_MEETING = frozenset({"add", "sub", "rsub", "eq", "ne"})  # these can tell that two values are equal
_BELOW_ONE = math.nextafter(1, 0)
ROUNDING = (Kind.STEP, Kind.POWER, Kind.DIVISION, Kind.FUNCTION, Kind.EXPONENTIAL, Kind.SUM, Kind.PRODUCT)


@dataclass
class Trace:
    """What an oracle was seen to do."""

    kinds: set[Kind] = field(default_factory=set)
    formats: set[Format] = field(default_factory=set)  # of its float inputs
    operands: set[Format] = field(default_factory=set)  # that its products have by default
    has_quantized: bool = False  # it cast to an 8-bit float
    has_edges: bool = False  # its answer may jump or start to move with some float, as in `x > 0`
    depth: int = 0  # the most steps that lie between an input and a result
    has_packed: bool = False  # it shifted the bits of integers
    orders: list[ordering.Order] = field(default_factory=list)  # from `topk` and `sort`, in an exact run


class Arithmetic:
    def __init__(self, noise: Noise | None, quantizes: bool, compensates: bool) -> None:
        """With no noise, every operator is exact. `quantizes` makes casts to 8-bit floats round as written.

        `compensates` makes an exact run give NaN for an infinite sum. So do Kahan's and Welford's methods, and products
        that split their operands in two, since each subtracts Inf from Inf to find what rounding lost.
        """
        self.noise, self.quantizes, self.compensates, self.trace = noise, quantizes, compensates, Trace()

    def run(
        self,
        kind: Kind,
        name: str,
        operator: Callable[..., Any],
        source: Format,
        args: list[Any],
        kwargs: dict[str, Any],
    ) -> Any:
        """`source` is the coarsest dtype of the inputs that the operands come from."""
        self.trace.kinds.add(kind)
        self.trace.has_edges |= operators.has_edge(kind, name)
        if kind is Kind.PRODUCT:
            self.trace.operands.add(source)
        if not (noise := self.noise):
            result = operator(*args, **kwargs)
            if kind is Kind.SORT:
                self.trace.orders.append(ordering.Order(result[1], ordering.dimension_of(name, args[1:], kwargs)))
            if self.compensates and name in _MAY_BE_COMPENSATED and result.is_floating_point():
                return result.masked_fill(result.isinf(), math.nan)
            return result
        args = [noise.constant(value) if type(value) is float else value for value in args]
        compute = functools.partial(_with_errors, noise, kind, name, operator, source, kwargs)
        if kind not in ROUNDING:
            return compute(args)
        is_pointwise = kind not in (Kind.SUM, Kind.PRODUCT) and torch_private.operator_facts(operator).is_pointwise
        return _in_parts(noise, compute, name, is_pointwise, args)

    def update(self, product: Tensor, a: Tensor, b: Tensor, source: Format) -> Tensor:
        """The outer product of `a` and `b`, with the errors of rounding them as operands."""
        self.trace.kinds.add(Kind.PRODUCT)
        self.trace.operands.add(source)
        if not (noise := self.noise):
            return product
        rounded = sums.rounded_operands(noise, _operand_format(noise, source), a, b, 1)
        return product + (torch.mul(*rounded) - a * b).nan_to_num_(0, 0, 0)

    def of_row_dots(self, terms: Tensor, a: Tensor, b: Tensor) -> Tensor:
        """The products of `a` and `b`, about to be summed. Only a declaration lets a kernel round them as operands."""
        if not ((noise := self.noise) and (operands := noise.precision.operands)) or a.shape != b.shape:
            return terms
        return terms + (noise.operand(a, operands) * noise.operand(b, operands) - a * b).nan_to_num_(0, 0, 0)

    def before_centring(self, values: Tensor, mean: Tensor, needs_gradients: bool) -> Tensor:
        if not (noise := self.noise):
            return values
        args = [values]
        if needs_gradients and (dimensions := contraction.broadcast_along(mean, values)):
            total = values.sum(dimensions, True)
            error = sums.reduction(noise, torch.sum, values, dimensions, True) - total
            args.append(error.abs() * (total.numel() / values.numel()))
        return _in_parts(noise, lambda args: noise.before_centring(*args), "sub", True, args)  # type: ignore[no-any-return]

    def with_stored_scalars(self, args: list[Any], dtype: torch.dtype) -> list[Any]:
        """torch rounds a scalar to a tensor's dtype to store it there or compare with it. A kernel may not."""
        if self.noise and self.noise.keeps_scalars:
            return args
        return [_stored(value, dtype) if type(value) is float else value for value in args]

    def cast(self, values: Tensor, old: torch.dtype, new: torch.dtype) -> Tensor:
        """The values themselves, if the cast changes nothing in this run."""
        target = format_of(new.to_real())
        if old.is_floating_point and target.holds(format_of(old)):
            return values
        if new.itemsize == 1:  # too coarse to pass for noise
            self.trace.has_quantized = self.trace.has_edges = True
            return round_once(values, new).double() if self.quantizes else values
        if not (noise := self.noise) or new == torch.float64:
            return values
        rounded: Tensor = _in_parts(noise, lambda args: noise.cast(args[0], target), "cast", True, [values])
        return rounded


def _with_errors(
    noise: Noise,
    kind: Kind,
    name: str,
    operator: Callable[..., Any],
    source: Format,
    kwargs: dict[str, Any],
    args: list[Any],
) -> Any:
    match kind:
        case Kind.STEP | Kind.EXACT if noise.cancels and name in _MEETING and not _is_complex_or_whole(args):
            are_equal = noise.may_be_equal(args[0], -args[1] if name == "add" else args[1])
            result = operator(*args, **kwargs)
            return (noise.step(result) if kind is Kind.STEP else result).masked_fill(are_equal, name == "eq")
        case Kind.STEP:
            return noise.step(operator(*args, **kwargs))
        case Kind.POWER if not isinstance(args[1], Tensor) and args[1] in (0, 1, 2):
            return noise.step(operator(*args, **kwargs))
        case Kind.DIVISION:
            return noise.step(args[0] * _reciprocal(noise, args[1]))
        case Kind.FUNCTION if name == "erf":  # float64 reaches 1 long before the density beside it vanishes
            return noise.function(operator(*args, **kwargs).clamp_(-_BELOW_ONE, _BELOW_ONE))
        case Kind.FUNCTION:
            return noise.function(operator(*args, **kwargs))
        case Kind.EXPONENTIAL | Kind.POWER:
            return noise.function(operator(*_with_scaled_argument(noise, kind, args), **kwargs))
        case Kind.SUM:
            return operators.SUMS[name](noise, operator, *args, **kwargs)
        case Kind.PRODUCT:
            return operators.PRODUCTS[name](noise, _operand_format(noise, source), operator, *args, **kwargs)
        case Kind.SORT if noise.kernels_answer is not None and not kwargs.get("stable"):
            return ordering.reordered(noise, name, operator, *args, **kwargs)
    return operator(*args, **kwargs)


def _operand_format(noise: Noise, source: Format) -> Format:
    return noise.precision.operands or coarser(source, noise.precision.working)


def _is_complex_or_whole(args: list[Any]) -> bool:
    return args[0].dtype != torch.float64 or torch.result_type(*args[:2]) != torch.float64


def _in_parts(noise: Noise, compute: Callable[[list[Any]], Any], name: str, is_pointwise: bool, args: list[Any]) -> Any:
    """Every part gets the same random choices, so equal values err alike wherever they lie."""
    if not (split := slicing.split(name, is_pointwise, args)):
        return compute(args)
    rewind, whole = noise.mark(), None
    for index, own in split.parts:
        rewind()
        part = compute(own)
        if whole is None:
            whole = part.new_empty((*split.shape, *part.shape[len(split.shape) :]))
        whole[index] = part
    return whole


def _stored(value: float, dtype: torch.dtype) -> float:
    """Unless it would overflow or vanish."""
    rounded = round_once(torch.tensor(value, dtype=torch.float64, device="cpu"), dtype).item()
    return rounded if 0 < abs(rounded) < math.inf else value


def _reciprocal(noise: Noise, divisor: Any) -> Any:
    if isinstance(divisor, Tensor):
        return noise.reciprocal(divisor if divisor.is_complex() else divisor.double())
    if isinstance(divisor, complex):
        return 1 / divisor
    return noise.constant(1 / divisor) if divisor else torch.inf


def _with_scaled_argument(noise: Noise, kind: Kind, args: list[Any]) -> list[Any]:
    """The last tensor is the argument: the exponent of a power, or the angle of `polar`."""
    position = 1 if kind is Kind.POWER else len(args) - 1
    argument = args[position]
    if not isinstance(argument, Tensor) or not argument.is_floating_point():
        return args
    scaled = noise.argument(argument)
    if kind is Kind.POWER:  # a negative base needs a whole exponent
        scaled = torch.where(argument == argument.round(), argument, scaled)
    return [*args[:position], scaled, *args[position + 1 :]]
