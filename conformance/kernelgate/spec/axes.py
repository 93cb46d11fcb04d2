"""The axes of a grid or a domain: read from YAML, and spelt in ids."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from kernelgate.model.errors import Place, SpecError, suggestion, unknown
from kernelgate.spec import variations, vocabulary
from kernelgate.spec.document import Node
from kernelgate.spec.expressions import Expression
from kernelgate.spec.fields import expect, variable

Axes = dict[str, Any]  # one case's values, by name

_RANGE = "a range is written {range: [low, high], step: n}"


@dataclass(frozen=True)
class Axis:
    """Names that vary together. Each row has their values, and its part of a case's id."""

    names: tuple[str, ...]
    rows: dict[str, Axes]
    place: Place


@dataclass(frozen=True)
class Range:
    """The whole numbers from `low` to `high`, in steps."""

    name: str
    low: int
    high: int
    step: int
    place: Place = field(compare=False)
    index: int | None = None  # if the axis is a list, such as a shape: which item, counted from its end as -1

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name,)

    def __contains__(self, value: object) -> bool:
        return type(value) is int and value in range(self.low, self.high + 1, self.step)

    def at_least(self, value: int) -> int:
        """The first of its values from this one on, or else its last."""
        steps = min(max(-((self.low - value) // self.step), 0), (self.high - self.low) // self.step)
        return self.low + steps * self.step

    def value_in(self, axes: Axes) -> int | None:
        """None if this case has no whole number there."""
        value = axes.get(self.name)
        if self.index is not None:
            value = value[self.index] if isinstance(value, list) and len(value) >= -self.index else None
        return value if type(value) is int else None

    def moved(self, axes: Axes, value: int) -> Axes:
        if self.value_in(axes) is None:
            return axes
        if self.index is None:
            return axes | {self.name: value}
        items = list(axes[self.name])
        items[self.index] = value
        return axes | {self.name: items}

    def __str__(self) -> str:
        return self.name if self.index is None else f"{self.name}[{self.index}]"


def joined(rows: Iterable[Axes]) -> Axes:
    """The values of a row from each of several lists."""
    return {name: value for row in rows for name, value in row.items()}


def integers(value: Any) -> Iterator[int]:
    """The whole numbers in a value, which may be a list such as a shape."""
    if isinstance(value, list):
        yield from (number for item in value for number in integers(item))
    elif type(value) is int:
        yield value


def read_lists(node: Node) -> tuple[Axis | Range, ...]:
    """A grid's."""
    for item in expect(node, dict, "a mapping of axes").values():
        if isinstance(item.value, dict) and "range" in item.value:
            raise SpecError(item.place, "a grid lists its values; put a range in `domain`, and give a grid `generate`")
    return _read_axes(node, _axis, "the grid has no cases")


def read_lists_and_ranges(node: Node) -> tuple[Axis | Range, ...]:
    """A domain's."""
    return _read_axes(node, _range, "the domain is empty")


def _read_axes(node: Node, read_mapping: Callable[[str, Node], Axis | Range], if_none: str) -> tuple[Axis | Range, ...]:
    if not (entries := expect(node, dict, "a mapping of axes")):
        raise SpecError(node.place, f"{if_none}: give it an axis")
    axes = tuple((read_mapping if isinstance(item.value, dict) else _axis)(key, item) for key, item in entries.items())
    seen = set()
    for axis in axes:
        for name in axis.names:
            if name in seen:
                raise SpecError(axis.place, f"duplicate axis '{name}'")
            seen.add(name)
    return axes


def read_kinds(what: str, node: Node) -> tuple[str, ...]:
    """A domain's `layouts` or `values`."""
    items = expect(node, list, f"a list such as [{', '.join(variations.KINDS[what][:2])}]")
    if not items:
        raise SpecError(node.place, f"the list is empty; to vary nothing, write [{variations.KINDS[what][0]}]")
    return tuple(_kind(what, item) for item in items)


def axis_name(name: str, place: Place) -> str:
    tensor, dot, what = name.partition(".")
    if dot and tensor.isidentifier() and what not in variations.KINDS:
        raise SpecError(place, f"in '{name}', {unknown('axis of a tensor', what, variations.KINDS)}")
    variable(tensor if tensor.isidentifier() else name, place)
    return name


def _kind(what: str, node: Node) -> str:
    if node.value not in variations.KINDS[what]:
        noun = "layout" if what == "layout" else "kind of values"
        raise SpecError(node.place, unknown(noun, node.text, variations.KINDS[what]))
    return str(node.value)


def _axis(key: str, node: Node) -> Axis:
    names = tuple(axis_name(name.strip(), node.place) for name in key.split(","))
    rows: dict[str, Axes] = {}
    for row in expect(node, list, f"a list of values for '{key}', or in a domain {{range: [low, high]}}"):
        cells = [row] if len(names) == 1 else row.value
        if not isinstance(cells, list) or len(cells) != len(names):
            raise SpecError(row.place, f"each row of '{key}' must be a list of {len(names)} values")
        values, texts = zip(*map(literal, names, cells), strict=True)
        part = ",".join(f"{name}={written}" for name, written in zip(names, texts, strict=True))
        if part in rows:
            raise SpecError(row.place, f"duplicate row {part}: two cases would share an id")
        rows[part] = dict(zip(names, values, strict=True))
    if not rows:
        raise SpecError(node.place, f"the grid has no cases: '{key}' has no values")
    return Axis(names, rows, node.place)


def _range(key: str, node: Node) -> Range:
    if "," in key or variations.is_variation(axis_name(key, node.place)):
        raise SpecError(node.place, f"'{key}' takes a list: a range is for one axis of whole numbers")
    for name, item in node.value.items():
        if name not in ("range", "step"):
            raise SpecError(item.place, f"{unknown('key', name, ('range', 'step'))} ({_RANGE})")
    ends = node.value["range"].value if "range" in node.value else None
    if not isinstance(ends, list) or len(ends) != 2:
        raise SpecError(node.place, _RANGE)
    low, high = map(_whole, ends)
    step = _whole(node.value["step"]) if "step" in node.value else 1
    if low > high:
        raise SpecError(node.place, f"the range of '{key}' is empty: {low} is above {high}")
    if step < 1:
        raise SpecError(node.place, f"the step of '{key}' must be 1 or more, not {step}")
    return Range(key, low, high, step, node.place)


def _whole(node: Node) -> int:
    """It may be arithmetic, such as 2**20."""
    expression = Expression.of(node)
    if expression.names or type(value := expression({})) is not int or abs(value) > 2**53:
        mend = "to tie one axis to another, use `where`" if expression.names else "list other values"
        raise SpecError(node.place, f"a range takes whole numbers up to 2**53, not `{expression.text}`; {mend}")
    return value


def literal(name: str, node: Node) -> tuple[Any, str]:
    """A value of this axis, and its spelling in the id of a listed case."""
    if variations.is_variation(name):
        return (kind := _kind(name.partition(".")[2], node)), kind
    match node.value:
        case dict():
            raise SpecError(node.place, "an axis value is a scalar or a list, not a mapping")
        case list(items):
            pairs = [literal(name, item) for item in items]
            return [value for value, _ in pairs], f"[{','.join(written for _, written in pairs)}]"
        case str(word):
            if not (word := vocabulary.DTYPE_ALIASES.get(word, word)).isprintable():
                raise SpecError(node.place, f"the axis value {word!r} holds a control character")
            if word.startswith("torch.") and (hint := suggestion(word, vocabulary.DTYPE_ALIASES)):
                raise SpecError(node.place, f"unknown dtype '{word}'{hint}")
            return word, word.replace(" ", "")
        case float():
            return node.value, node.text
    return node.value, "null" if node.value is None else str(node.value).lower()


def as_yaml(value: Any, space: str = " ") -> str:
    """Text that `literal` reads back as this value."""
    if isinstance(value, list):
        return "[" + f",{space}".join(as_yaml(item, space) for item in value) + "]"
    if isinstance(value, float) and not math.isfinite(value):
        return re.sub("(?=[in][na])", ".", repr(value), count=1)
    special = ("true", "false", "null", "none", "yes", "no", "on", "off")
    is_plain = isinstance(value, str) and value.isidentifier() and value.lower() not in special
    return str(value) if is_plain else json.dumps(value, ensure_ascii=False)


def as_words(axes: Axes) -> str:
    """Such as `rows=3,dtype=float16`."""
    return ",".join(f"{name}={as_yaml(value, '')}" for name, value in axes.items())


def parts_of(text: str) -> list[str]:
    """Of the axes in an id, each such as `rows=3`. A list keeps its own commas."""
    return re.split(r",(?=[\w.]+=)", text)


def spelt(axes: Mapping[str, Any]) -> str:
    """The end of an id, for a case that the engine chose. Unlike a listed case's, it can be read back exactly."""
    escapes = str.maketrans({" ": r"\x20", "=": r"\x3d"})  # these occur only in quoted text
    shown = variations.plain(axes) | variations.varied(axes)
    return ",".join(f"{name}={as_yaml(value, '').translate(escapes)}" for name, value in shown.items())
