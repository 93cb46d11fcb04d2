"""Which of a spec's values decide the sizes of its tensors."""

from collections.abc import Iterable, Iterator
from typing import Any

from kernelgate.spec.expressions import Expression
from kernelgate.spec.loading import Spec


def layout_names(spec: Spec, shapes_only: bool = False) -> set[str]:
    """Those that the tensors' shapes, offsets and strides use, directly or through params."""
    keys = ("shape",) if shapes_only else ("shape", "offset", "strides", "ignore")
    given = (getattr(tensor, key) for tensor in (*spec.inputs.values(), *spec.outputs.values()) for key in keys)
    return names_behind(spec, (expression for expression in given if isinstance(expression, Expression)))


def names_behind(spec: Spec, expressions: Iterable[Expression]) -> set[str]:
    found = list({name for expression in expressions for name in expression.names})
    for name in found:
        if name in spec.params:
            found += spec.params[name].names - set(found)
    return set(found)


def integers(value: Any) -> Iterator[int]:
    """The whole numbers in a value, which may be a list such as a shape."""
    if isinstance(value, list):
        yield from (number for item in value for number in integers(item))
    elif type(value) is int:
        yield value
