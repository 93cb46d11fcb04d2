"""The text of a spec with `examples`: its domain, its inputs, and grids of changes to one example."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from kernelgate.capture.example import DTYPE
from kernelgate.capture.freedom import Freedom
from kernelgate.cases.examples import CALL, MOVED, PARAMETERS
from kernelgate.spec.axes import Axes, as_yaml

LAYOUTS = ("offset", "sliced", "transposed", "strided")
# All finite, since what a kernel makes of NaN is seldom part of its contract.
VALUES = ("outliers", "clustered", "tied", "shifted", "zero_rows", "tiny", "large")
_LEAST_ELEMENTS = 2**16  # that a tensor may grow to


def indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def section(key: str, lines: Iterable[str]) -> list[str]:
    """Nothing, if it has no lines."""
    return [f"{key}:", *body] if (body := indented(lines)) else []


def flow(keys: Mapping[str, str]) -> str:
    """A mapping on one line. Its values are YAML already."""
    return "{" + ", ".join(f"{key}: {value}" for key, value in keys.items()) + "}"


def text(value: object) -> str:
    """Such as a path, with quotes only if it needs them."""
    return (
        str(value) if re.fullmatch(r"[\w./][\w./+-]*\.[\w.]+(:[\w.]+)?|\w+:[\w.]+", str(value)) else as_yaml(str(value))
    )


def label(name: str) -> str:
    """As the name of a spec or an implementation."""
    return re.sub(r"[^\w.+-]", "_", name)


def rows(cases: Sequence[Axes], comments: Sequence[str] = ()) -> list[str]:
    """As one key of a grid's `axes`. The cases have the same names."""
    values = [as_yaml(list(case.values()) if len(case) > 1 else next(iter(case.values()))) for case in cases]
    lines = [f"- {value}  # {comment}" for value, comment in zip(values, comments, strict=False)]
    return section(", ".join(cases[0]), lines or [f"- {value}" for value in dict.fromkeys(values)])


class Draft:
    """Around one example, which is the call of this number."""

    def __init__(self, freedom: Freedom, number: int = 1, dtypes: Collection[str] = ()) -> None:
        """With several `dtypes`, the tensors that have the first of them follow the axis `dtype`."""
        self.freedom, self.dtypes = freedom, list(dtypes) if len(dtypes) > 1 else []
        self.usual: Axes = {CALL: number} | {name: size.usual for name, size in freedom.sizes.items()}
        axes = {place: name for name, size in freedom.sizes.items() for place in size.places}
        self.shapes: dict[str, list[Any]] = {
            name: [axes.get((name, dimension), size) for dimension, size in enumerate(tensor.shape or ())]
            for name, tensor in freedom.tensors.items()
        }
        self.sizes = dict(freedom.sizes)
        self.most_elements = max([_LEAST_ELEMENTS, *(3 * count for count in self._elements(self.usual))])

    def keep(self) -> list[str]:
        """For `examples`."""
        return [f"keep: {as_yaml(self.freedom.kept)}"] if self.freedom.kept else []

    def dtype_of(self, name: str) -> str:
        return DTYPE if (dtype := str(self.freedom.tensors[name].dtype)) in self.dtypes[:1] else dtype

    def inputs(self) -> list[str]:
        keys = {name: {"shape": as_yaml(shape), "dtype": self.dtype_of(name)} for name, shape in self.shapes.items()}
        return section("inputs", [f"{name}: {flow(each)}" for name, each in keys.items()])

    def reach(self, cases: Iterable[Axes]) -> None:
        """Widen the domain to the sizes of other calls."""
        for case in cases:
            self.most_elements = max([self.most_elements, *self._elements(case)])
            for name, size in self.sizes.items():
                if case[name] and (case[name] - size.usual) % size.step == 0:
                    self.sizes[name] = size._replace(low=min(size.low, case[name]), high=max(size.high, case[name]))

    def domain(self, layouts: Sequence[str] = LAYOUTS, values: Sequence[str] = VALUES) -> list[str]:
        axes = [f"{CALL}: [{self.usual[CALL]}]"]
        for name, size in self.sizes.items():
            step = {"step": str(size.step)} if size.step > 1 else {}
            axes.append(f"{name}: {flow({'range': as_yaml([size.low, size.high])} | step)}")
        axes += [f"{DTYPE}: {as_yaml(self.dtypes)}"] if self.dtypes else []
        products = {" * ".join(map(str, shape)) for shape in self.shapes.values() if str in map(type, shape)}
        where = " and ".join(f"{product} <= {self.most_elements}" for product in sorted(products))
        kinds = [f"layouts: {as_yaml(['dense', *layouts])}", f"values: {as_yaml(['normal', *values])}"]
        return section("domain", [*section("axes", axes), *([f"where: {where}"] if where else []), *kinds])

    def _elements(self, axes: Axes) -> Iterator[int]:
        return (math.prod(axes.get(size, size) for size in shape) for shape in self.shapes.values())

    def grid(self, name: str, changes: Sequence[Axes], *keys: str) -> list[str]:
        """The example with each of these changes, which have the same names or are sizes."""
        cases = [self.usual | change for change in changes]
        return section(name, [*keys, *section("axes", rows(cases))]) if cases else []

    def other_values(self, kinds: Sequence[str] = VALUES) -> list[Axes]:
        """Each kind in all the inputs at once."""
        names = [f"{name}.values" for name in self.freedom.free]
        return [dict.fromkeys(names, kind) for kind in kinds] if names else []

    def other_parameters(self) -> list[Axes]:
        return [{PARAMETERS: MOVED}]

    def other_layouts(self) -> list[Axes]:
        """Each in one input at a time, since a kernel may refuse it in another."""
        dense = {f"{name}.layout": "dense" for name in self.shapes}
        fit = {
            name: LAYOUTS if len(shape) > 1 else ("offset", "strided") for name, shape in self.shapes.items() if shape
        }
        return [dense | {f"{name}.layout": kind} for name, kinds in fit.items() for kind in kinds]

    def other_sizes(self, is_thorough: bool) -> list[Axes]:
        """Each axis alone, a step short of the example's, and past twice that. To be thorough, also aligned."""
        changes = []
        for name, size in self.sizes.items():
            usual, step = size.usual, size.step
            others = [usual - step, 2 * usual + step]
            others += [size.low, usual + step, usual // 2, 2 * usual, 3 * usual] if is_thorough else []
            allowed = range(size.low, size.high + 1, step)
            changes += [{name: other} for other in others if other != usual and other in allowed]
        return [change for change in changes if max(self._elements(self.usual | change)) <= self.most_elements]
