"""Evaluate a tensor's expressions for one case."""

import math
from collections.abc import Mapping
from typing import Any

from kernelgate.model.errors import Place, SpecError, unknown
from kernelgate.spec.expressions import LIST_AS_CONDITION, Expression
from kernelgate.spec.model import Output, Tensor
from kernelgate.spec.plans import Function, TensorPlan, Tolerance, unsuited_rule
from kernelgate.spec.vocabulary import (
    CHAIN,
    DTYPES,
    FILLS,
    FLOATS,
    INT8,
    INTEGERS,
    OF_AN_INPUT,
    PLAIN_RULES,
    PRECISIONS,
    RULES_WITH_LIMIT,
)

Scope = Mapping[str, Any]
MAX_ALIGN = 2**21


def is_true(condition: Expression | None, scope: Scope, default: bool = True) -> bool:
    if condition is None:
        return default
    if isinstance(value := condition(scope), str):
        raise SpecError(condition.place, f"`{condition.text}` is the text {value!r}, not true or false")
    if isinstance(value, list) and value and all(isinstance(item, bool) for item in value):
        raise SpecError(condition.place, f"`{condition.text}` gives {value}, and {LIST_AS_CONDITION}")
    return bool(value)


def plan_tensor(tensor: Tensor, scope: Scope) -> TensorPlan | None:
    if not is_true(tensor.when, scope):
        return None
    shape = _sizes(tensor.shape, scope) if tensor.shape else None
    dtype = _dtype(tensor.dtype, scope) if tensor.dtype else None
    strides = _sizes(tensor.strides, scope) if tensor.strides and tensor.strides(scope) is not None else None
    if shape is not None and strides is not None and len(strides) != len(shape):
        raise SpecError(tensor.place("strides"), f"{len(strides)} strides for {len(shape)} dimensions")
    align = _size(tensor.align(scope), tensor.align) if tensor.align else None
    if align is not None and (align.bit_count() != 1 or align > MAX_ALIGN):
        raise SpecError(tensor.place("align"), f"align must be a power of two up to {MAX_ALIGN}, not {align}")
    output = tensor if isinstance(tensor, Output) else None
    return TensorPlan(
        place=tensor.place(),
        shape=shape,
        dtype=dtype,
        fill=_fill(*tensor.fill, dtype, scope) if tensor.fill else None,
        source=tensor.source,
        offset=_size(tensor.offset(scope), tensor.offset) if tensor.offset else None,
        align=align,
        strides=strides,
        ignore=_ignore(tensor.ignore, shape, scope),
        poison=_poison(tensor.poison, dtype, scope),
        scratch=bool(tensor.scratch),
        tolerance=_tolerance(output, dtype, scope) if output else {},
        against=output.against if output else None,
        persistent=bool(tensor.persistent),
        once=bool(tensor.once),
        constant=bool(tensor.constant),
        index=tensor.index,
        fresh=bool(output and output.fresh),
    )


def _wrong(expression: Expression, value: Any, wanted: str) -> SpecError:
    hint = " (an axis value is a literal, not an expression)" if isinstance(value, str) else ""
    return SpecError(expression.place, f"`{expression.text}` gives {value!r}{hint}; expected {wanted}")


def _size(value: Any, expression: Expression) -> int:
    if type(value) is not int or not 0 <= value < 2**63:
        hint = "; use // to divide" if isinstance(value, float) and "/" in expression.text else ""
        raise _wrong(expression, value, f"a whole number, 0 or more{hint}")
    return value


def _sizes(expression: Expression, scope: Scope) -> tuple[int, ...]:
    if not isinstance(values := expression(scope), list):
        raise _wrong(expression, values, "a list")
    return tuple(_size(value, expression) for value in values)


def _dtype(expression: Expression, scope: Scope) -> str:
    if not isinstance(name := expression(scope), str) or name not in DTYPES:
        raise SpecError(expression.place, unknown("dtype", name, DTYPES))
    return name


def _number(value: Any, expression: Expression) -> float:
    if not isinstance(value, int | float) or (isinstance(value, int) and value.bit_length() > 1000):
        raise _wrong(expression, value, "a number")
    return value


def _storable(value: Any, dtype: str | None, expression: Expression) -> float:
    """A number that an element can hold. A float is rounded to fit; an integer never wraps."""
    number = _number(value, expression)
    if dtype is None or dtype in FLOATS:
        return number
    bits = 1 if dtype == "bool" else 8 * DTYPES[dtype]
    low = -(2 ** (bits - 1)) if dtype.startswith("int") else 0
    if not low <= number < low + 2**bits or number != int(number):
        raise _wrong(expression, number, f"a whole number that fits {dtype}")
    return int(number)


def _fill(name: str | None, given: Expression, dtype: str | None, scope: Scope) -> tuple[str, tuple[float, ...]]:
    value = given(scope)
    if name is None:
        if value not in FILLS and given.text not in FILLS:  # an axis may be called `bits`
            raise SpecError(given.place, unknown("fill", value, FILLS))
        name = value if value in FILLS else given.text
        if name == "nonfinite" and dtype not in FLOATS:
            raise SpecError(given.place, f"{dtype} has no NaN or Inf for the fill 'nonfinite'")
        return name, ()
    if name == "constant":
        return "values", (_storable(value, dtype, given),)
    if name == "values":
        if not isinstance(value, list) or not value:
            raise _wrong(given, value, "a list of numbers")
        return name, tuple(_storable(item, dtype, given) for item in value)
    wanted = "[mean, std], with std 0 or more" if name == "normal" else "[low, high], with low below high"
    if not isinstance(value, list) or len(value) != 2:
        raise _wrong(given, value, wanted)
    a, b = (_number(item, given) for item in value)
    if not (math.isfinite(a) and math.isfinite(b) and (b >= 0 if name == "normal" else a < b)):
        raise _wrong(given, value, wanted)
    if name == "uniform" and dtype not in FLOATS:
        return name, (_storable(a, dtype, given), _storable(b - 1, dtype, given) + 1)
    return name, (a, b)


def _poison(given: Expression | None, dtype: str | None, scope: Scope) -> float | None:
    """None leaves the usual poison."""
    return None if given is None or (value := given(scope)) is None else _storable(value, dtype, given)


def _ignore(
    region: Expression | Function | None, shape: tuple[int, ...] | None, scope: Scope
) -> tuple[Any, ...] | Function | None:
    if not isinstance(region, Expression):
        return region
    index = tuple(region(scope))
    for part in index:
        ends = (part.start, part.stop, part.step) if isinstance(part, slice) else (part,)
        whole = part is not None and all(end is None or type(end) is int for end in ends)
        if part is not ... and not (whole and (len(ends) == 1 or part.step is None or part.step > 0)):
            raise _wrong(region, part, "whole numbers, slices with a positive step, or ...")
    if index.count(...) > 1 or (shape is not None and len(index) - index.count(...) > len(shape)):
        raise SpecError(region.place, f"`{region.text}` has more dimensions than the tensor")
    return index


def _tolerance(output: Output, dtype: str | None, scope: Scope) -> Tolerance:
    if output.tolerance is not None:
        return plan_tolerance(output.tolerance, output.place("tolerance"), dtype, scope)
    if output.scratch:
        return {}
    return {"exact": 1} if dtype in INTEGERS else {"auto": {}}


def plan_tolerance(rules: Mapping[str, Expression], place: Place, dtype: str | None, scope: Scope) -> Tolerance:
    limits: Tolerance = {}
    for rule, expression in rules.items():
        if rule in PLAIN_RULES:
            limits |= {rule: 1} if is_true(expression, scope) else {}
        elif rule in RULES_WITH_LIMIT and (value := expression(scope)) is not None:
            limit = _number(value, expression)
            if rule in ("exact_fraction", "cosine") and not 0 < limit <= 1:
                raise _wrong(expression, limit, f"a {rule} above 0, up to 1")
            if isinstance(limit, bool) or not 0 <= limit < math.inf:
                raise _wrong(expression, limit, f"a finite {rule}, 0 or more")
            limits[rule] = limit
    if dtype in FLOATS and limits.keys() == {"distribution"}:  # it judges the picks, and not the values
        limits["auto"] = 1
    if "auto" in limits:
        given = {key.removeprefix("auto."): rules[key] for key in rules if key.startswith("auto.")}
        limits["auto"] = plan_precision(given, scope)
    if rules and not limits:
        raise SpecError(place, "every rule is switched off")
    if dtype and (cause := unsuited_rule(limits, dtype)):
        raise SpecError(place, cause)
    return limits


def plan_precision(keys: Mapping[str, Expression], scope: Scope) -> dict[str, str | int]:
    return {key: value for key in keys if (value := _precision(key, keys[key], scope)) is not None}


def _precision(key: str, expression: Expression, scope: Scope) -> str | int | None:
    """None leaves the key at its default."""
    value = expression(scope)
    names = (
        (*PRECISIONS, CHAIN) if key == "sums" else (*PRECISIONS, INT8) if key.startswith(OF_AN_INPUT) else PRECISIONS
    )
    if value is None or (isinstance(value, str) and value in names) or (type(value) is int and 2 <= value <= 53):
        return value
    wanted = f"a float dtype, tf32, or a number of significand bits from 2 to 53; `sums` may also be {CHAIN}"
    if value == INT8:
        wanted += f". Declare {INT8} for each input that is quantized, as in `{OF_AN_INPUT}q: {INT8}`"
    raise SpecError(expression.place, f"`{expression.text}` gives {value!r}; expected {wanted}")
