"""Choose cases from a domain.

Users keep generated ids in reports and waivers, so what this module draws for a given seed must never change. It uses
only whole numbers and `random.random`, whose sequence Python guarantees.
"""

import itertools
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from kernelgate.spec import variations
from kernelgate.spec.axes import Axes, Range
from kernelgate.spec.domain import Domain
from kernelgate.spec.plans import Plan, TensorPlan
from kernelgate.spec.vocabulary import FLOATS, PRECISIONS

T = TypeVar("T")
Options = dict[str, list[str]]  # for axes such as `x.layout`, the kinds to try

_ORDINARY = 33  # a size that is small, and ends in a ragged tile
_CORNER_TRIES = 100


class Dice:
    def __init__(self, seed: str) -> None:
        self.random = random.Random(seed)

    def between(self, low: int, high: int) -> int:
        """Both ends included."""
        return low + (int(self.random.random() * 2**53) * (high - low + 1) >> 53)

    def pick(self, items: Sequence[T]) -> T:
        return items[self.between(0, len(items) - 1)]

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return sorted(items, key=lambda _: self.random.random())


def draw(domain: Domain, dice: Dice) -> Axes:
    """A value for each axis. The domain's conditions may still rule it out."""
    axes = _first_values(domain)
    for listed in domain.lists:
        axes |= zip(listed.names, dice.pick(list(listed.rows.values())), strict=True)
    # Sizes drawn each by itself would multiply to too much, so most draws share out a number of bits among them.
    all_bits = sum(_bits(axis.high, axis) for axis in domain.ranges)
    bits = dice.pick([all_bits, dice.between(0, all_bits), dice.between(0, all_bits // 2)])
    shared_style = dice.pick([None, None, None, *_STYLES])  # a fast path may need every size to be aligned
    for axis in dice.shuffled(domain.ranges):
        least = _bits(axis.low, axis)
        length = dice.between(least, max(least, min(_bits(axis.high, axis), bits)))
        style = shared_style or dice.pick([*_STYLES, *_STYLES, *_STYLES, _anywhere])
        axes = axis.moved(axes, axis.at_least(min(axis.low, 0) + style(axis, length, dice)))
        bits -= length
    return axes


def _first_values(domain: Domain) -> Axes:
    axes: Axes = dict.fromkeys(domain.names, 0)
    for listed in domain.lists:
        axes |= zip(listed.names, next(iter(listed.rows.values())), strict=True)
    return axes


def _bits(value: int, axis: Range) -> int:
    return (value - min(axis.low, 0)).bit_length()


def _spread(axis: Range, bits: int, dice: Dice) -> int:
    """Any number of so many bits."""
    shift = min(axis.low, 0)
    return dice.between(max((1 << bits) >> 1, axis.low - shift), min((1 << bits) - 1, axis.high - shift))


def _tile_edge(axis: Range, bits: int, dice: Dice) -> int:
    return (1 << bits >> dice.between(0, 1)) + dice.between(-1, 1) * axis.step


def _aligned(axis: Range, bits: int, dice: Dice) -> int:
    unit = dice.pick([8, 8, 16, 64, 128])
    return (value := _spread(axis, bits, dice)) // unit * unit or value // 8 * 8 or value


def _anywhere(axis: Range, bits: int, dice: Dice) -> int:
    return dice.between(axis.low, axis.high) - min(axis.low, 0)


_STYLES = [_spread, _tile_edge, _aligned]


def corners(domain: Domain, dice: Dice, plan_of: Callable[[Axes], Plan | None]) -> Iterator[Axes]:
    """Each axis alone at its least, at 1 and at its greatest; all least; one least and one greatest; all greatest."""
    ranges = [axis for axis in domain.ranges if axis.low < axis.high]
    wanted: list[tuple[dict[Range, int], int]] = []  # some values, and what the other axes should be near
    for axis in ranges:
        wanted += [({axis: axis.low}, _ORDINARY), ({axis: axis.at_least(axis.high)}, 1)]
    wanted += [({axis: 1}, _ORDINARY) for axis in ranges if 1 in axis]
    wanted.append(({}, 1))
    wanted += [({a: a.low, b: b.at_least(b.high)}, 1) for a, b in itertools.permutations(ranges, 2)]
    wanted.append(({axis: axis.at_least(axis.high) for axis in ranges}, 1))
    for turn, (fixed, usual) in enumerate(wanted):
        if axes := corner(domain, dice, plan_of, fixed, usual, turn):
            yield axes


def corner(
    domain: Domain,
    dice: Dice,
    plan_of: Callable[[Axes], Plan | None],
    fixed: Mapping[Range, int],
    usual: int = _ORDINARY,
    turn: int = 0,
) -> Axes | None:
    """A case with the `fixed` values. If the conditions forbid the other sizes to be `usual`, they are drawn."""
    axes = _first_values(domain)
    for listed in domain.lists:
        if not all(map(variations.is_variation, listed.names)):
            rows = list(listed.rows.values())
            axes |= zip(listed.names, rows[turn % len(rows)], strict=True)
    for axis in domain.ranges:
        axes = axis.moved(axes, axis.at_least(usual))
    for _ in range(_CORNER_TRIES):
        for axis, value in fixed.items():
            axes = axis.moved(axes, value)
        if plan_of(axes):
            return axes
        axes = draw(domain, dice)
    return None


def options(domain: Domain, plan: Plan, ranks: Mapping[str, int] | None = None) -> Options:
    """The layouts and values that are valid for a case. `ranks` names the tensors that the kernel takes, if known."""
    tensors = {name: tensor for name, tensor in (plan.outputs | plan.inputs).items() if tensor and not tensor.scratch}
    if ranks is None:
        ranks = {name: len(tensor.shape) for name, tensor in tensors.items() if tensor.shape is not None}
    # What becomes of NaN or Inf in an integer is not defined.
    outputs = [plan.inputs.get(name) or output for name, output in plan.outputs.items() if output]
    unfit = ("masked", "nonfinite") if any(output.dtype and output.dtype not in FLOATS for output in outputs) else ()
    found = {}
    for name, tensor in tensors.items():
        if name in ranks and name not in plan.prepared and tensor.strides is None and tensor.align is None:
            is_read_only = name not in plan.outputs and tensor.ignore is None
            layouts = _layouts(tensor, ranks[name], is_read_only)
            found[f"{name}.layout"] = [kind for kind in layouts if kind in domain.layouts]
        if name in plan.inputs and not tensor.fill and not tensor.source and tensor.dtype in PRECISIONS:
            has_infinity = "float8" not in tensor.dtype
            kinds = [kind for kind in variations.VALUES[1:] if kind != "masked" or has_infinity]
            found[f"{name}.values"] = [kind for kind in kinds if kind in domain.values and kind not in unfit]
    return {name: kinds for name, kinds in found.items() if kinds and name not in domain.names}


def _layouts(tensor: TensorPlan, rank: int, is_read_only: bool) -> list[str]:
    kinds = ["offset", "sliced", "transposed", "strided"] if rank > 1 else ["offset", "strided"] if rank else ["offset"]
    # A table, or what a function computes, may be invalid once its rows are all the same.
    is_random = not tensor.source and not (tensor.fill and tensor.fill[0] == "values")
    return [*kinds, "broadcast"] if rank and is_read_only and is_random else kinds


def vary(domain: Domain, plan: Plan, choices: Options, dice: Dice, what: str, may_stay: bool = True) -> Axes:
    """One kind of `what`, which is "layout" or "values", for one tensor or for several."""
    own = {name: kinds for name, kinds in choices.items() if name.endswith(f".{what}")}
    kinds = [kind for kind in variations.KINDS[what] if any(kind in some for some in own.values())]
    is_compulsory = is_required(domain, what)
    if not kinds or (may_stay and not is_compulsory and not dice.between(0, len(kinds))):
        return {}
    kind = dice.pick(kinds)
    names = [name for name, some in own.items() if kind in some]
    chosen = dice.pick(names)
    if not is_compulsory and kind != "masked" and dice.between(0, 2):
        names = [chosen]
    elif not is_compulsory and what == "values":
        names = of_one_shape(plan, names, chosen)
    return dict.fromkeys(names, kind)


def is_required(domain: Domain, what: str) -> bool:
    """Whether the domain leaves out `dense` or `normal`."""
    return variations.KINDS[what][0] not in (domain.layouts if what == "layout" else domain.values)


def of_one_shape(plan: Plan, names: Sequence[str], like: str) -> list[str]:
    """Those of the axes `INPUT.values` whose input has the shape of that of `like`."""
    shapes = {name: tensor.shape for name in names if (tensor := plan.inputs[name.partition(".")[0]])}
    return [name for name in names if shapes[name] == shapes[like]]
