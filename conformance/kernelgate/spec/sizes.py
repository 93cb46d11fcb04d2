"""Which of a spec's values decide the sizes of its tensors."""

from collections.abc import Iterator
from typing import Any

from kernelgate.spec.cases import Case
from kernelgate.spec.expressions import Expression


def layout_expressions(case: Case, shapes_only: bool = False) -> list[Expression]:
    """Those of the tensors' shapes, offsets and strides, and of the params that they use."""
    spec = case.spec.variants[case.implementation]
    keys = ("shape",) if shapes_only else ("shape", "offset", "strides", "ignore")
    given = (getattr(tensor, key) for tensor in (*spec.inputs.values(), *spec.outputs.values()) for key in keys)
    found = [expression for expression in given if isinstance(expression, Expression)]
    for expression in found:
        used = (spec.params[name] for name in sorted(expression.names & spec.params.keys()))
        found += [param for param in used if param not in found]
    return found


def layout_names(case: Case, shapes_only: bool = False) -> list[str]:
    return sorted({name for expression in layout_expressions(case, shapes_only) for name in expression.names})


def integers(value: Any) -> Iterator[int]:
    """The whole numbers in a value, which may be a list such as a shape."""
    if isinstance(value, list):
        yield from (number for item in value for number in integers(item))
    elif type(value) is int:
        yield value
