"""The cases that one case may shrink to: its sizes and offsets vary, and the rest stays."""

import ast
import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from kernelgate.errors import SpecError
from kernelgate.shrink.search import Point
from kernelgate.spec.cases import Case
from kernelgate.spec.expressions import Expression
from kernelgate.spec.plans import Plan
from kernelgate.spec.sizes import integers, layout_expressions, layout_names

_SAMPLE = 2000  # of the spec's cases, from which its steps are inferred
_LEAST_VALUES = 4  # distinct values, below which a common factor is chance


class Space:
    def __init__(self, case: Case, others: Sequence[Case]) -> None:
        """`others` are the cases of its implementation, which show what the operation takes."""
        self.case = case
        sample = list(_plans(others[:: len(others) // _SAMPLE + 1]))
        plans = [case.plan(), *([plan for plan in sample if not plan.rejections] or sample)]
        self.names = [name for name in _size_names(case, plans[0]) if max(integers(case.axes[name]), default=0) > 0]
        self.start = tuple(number for name in self.names for number in integers(case.axes[name]))
        self.units = {name: _unit([plan.values.get(name) for plan in plans]) for name in self.names}
        self.steps = [self.units[name] for name in self.names for _ in integers(case.axes[name])]
        offsets = set(layout_names(case)) - set(layout_names(case, shapes_only=True))
        self.never_zero = [
            name
            for name in self.names
            if name not in offsets and not any(0 in integers(plan.values.get(name)) for plan in plans)
        ]
        remainders = [rest for expression in layout_expressions(case) for rest in _remainders(expression)]
        self.exact = [rest for rest in remainders if all(_is_zero(rest, plan) for plan in plans)]
        self.empty = _empty_tensors(plans[0])

    def at(self, point: Point) -> Case:
        numbers = iter(point)
        axes = self.case.axes | {name: _refilled(self.case.axes[name], numbers) for name in self.names}
        parts = []
        for axis in self.case.spec.grids[self.case.grid].axes:
            row = tuple(axes[name] for name in axis.names)
            listed = (part for part, values in axis.rows.items() if repr(values) == repr(row))
            spelt = (re.sub('[ "]', "", f"{name}={_yaml(axes[name])}") for name in axis.names)
            parts.append(next(listed, ",".join(spelt)))
        case = self.case
        return replace(case, id=f"{case.spec.name}/{case.implementation}/{case.grid}/{','.join(parts)}", axes=axes)

    def allows(self, point: Point) -> bool:
        """No tensor becomes empty: what fails then is most often another fault, or no fault."""
        case = self.at(point)
        if any(0 in integers(case.axes[name]) for name in self.never_zero):
            return False
        try:
            wheres = case.spec.grids[case.grid].where, case.spec.implementations[case.implementation].where
            if not case.meets(*wheres):
                return False
            plan = case.plan()
        except SpecError:
            return False
        return _empty_tensors(plan) <= self.empty and all(_is_zero(rest, plan) for rest in self.exact)


def rows(case: Case) -> Iterator[str]:
    """The case as the `axes` of a grid."""
    for axis in case.spec.grids[case.grid].axes:
        values = [case.axes[name] for name in axis.names]
        yield f"{', '.join(axis.names)}:"
        yield f"  - {_yaml(values if len(values) > 1 else values[0])}"


def _yaml(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return re.sub("(?=[in][na])", ".", repr(value), count=1)
    plain = isinstance(value, str) and value.isidentifier() and value.lower() not in ("true", "false", "null")
    return str(value) if plain else json.dumps(value, ensure_ascii=False)


def _size_names(case: Case, plan: Plan) -> list[str]:
    """Axes that layouts use. Where a function makes an input of no stated shape, also those that only code uses."""
    opaque, laid_out = any(tensor and tensor.shape is None for tensor in plan.inputs.values()), layout_names(case)
    return [name for name in case.axes if name in laid_out or (opaque and name not in case.spec.used)]


def _refilled(value: Any, numbers: Iterator[int]) -> Any:
    if isinstance(value, list):
        return [_refilled(item, numbers) for item in value]
    return next(numbers) if type(value) is int else value


def _plans(cases: Sequence[Case]) -> Iterator[Plan]:
    for case in cases:
        with suppress(SpecError):
            yield case.plan()


def _unit(values: list[Any]) -> int:
    """If the spec tests 64, 128, 192 and 256, this is 64. If its values show no such step, it is 1."""
    sizes = {size for size in integers(values) if size > 0}
    least = min(sizes)
    is_step = len(sizes) >= _LEAST_VALUES and math.gcd(*sizes) == least and any(s // least % 2 for s in sizes - {least})
    return least if is_step else 1


def _remainders(expression: Expression) -> Iterator[Expression]:
    """`a % b` for each `a // b`."""
    if isinstance(expression.tree, tuple):
        yield from (rest for item in expression.tree for rest in _remainders(item))
        return
    for node in ast.walk(expression.tree):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv):
            # (n + 7) // 8 rounds up, so it asks nothing of n.
            rounds = re.search(r"(- 1\)?|\+ \d+)$", ast.unparse(node.left))
            if not rounds:
                yield replace(expression, tree=ast.BinOp(node.left, ast.Mod(), node.right))


def _is_zero(remainder: Expression, plan: Plan) -> bool:
    try:
        return not remainder(plan.values)
    except SpecError:  # it is in a branch that this case does not take
        return True


def _empty_tensors(plan: Plan) -> set[str]:
    tensors = plan.outputs | plan.inputs
    return {name for name, tensor in tensors.items() if tensor and 0 in (tensor.shape or ())}
