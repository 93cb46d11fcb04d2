"""Choose cases from a domain.

Users keep generated ids in reports and waivers, so what this module draws for a given seed must never change. It uses
only whole numbers and `random.random`, whose sequence Python guarantees.
"""

import itertools
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from kernelgate.cases.domain import Domain
from kernelgate.model.errors import SpecError, counted
from kernelgate.spec import variations
from kernelgate.spec.axes import Axes, Range, joined, spelt
from kernelgate.spec.plans import Plan, TensorPlan
from kernelgate.spec.vocabulary import PRECISIONS

T = TypeVar("T")
Options = dict[str, list[str]]  # for axes such as `x.layout`, the kinds to try

_ORDINARY = (33, 17, 9, 5, 2)  # sizes that end in a ragged tile. The first that keeps a case small is used
_SMALL = 2**16  # elements
_CORNER_DRAWS = 300
_FIRST_DRAWS, _DRAWS_FOR_EACH = 3000, 300  # allowed at the start, and for each case that is found
_CANDIDATES = 8  # of layouts and values for one shape, of which the one with most new pairs is taken
_PAIRED = 1000  # cases, after which few pairs are left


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
    axes = dict.fromkeys(domain.names, 0) | joined(dice.pick(list(listed.rows.values())) for listed in domain.lists)
    # Sizes drawn each by itself would multiply to too much. So most draws share out some bits, or limit each size.
    all_bits = sum(_bits(axis.high, axis) for axis in domain.ranges)
    bits = dice.pick([all_bits, all_bits, dice.between(0, all_bits), dice.between(0, all_bits // 2)])
    most_each = dice.pick([all_bits, all_bits, dice.between(3, 12)])
    shared_style = dice.pick([None, None, None, *_STYLES])  # a fast path may need every size to be aligned
    for axis in dice.shuffled(domain.ranges):
        least = _bits(axis.low, axis)
        length = dice.between(least, max(least, min(_bits(axis.high, axis), max(bits, 2), most_each)))
        style = shared_style or dice.pick([*_STYLES, *_STYLES, *_STYLES, _anywhere])
        value = axis.at_least(min(axis.low, 0) + style(axis, length, dice))
        if value == 0 == axis.low and dice.between(0, 7):  # an empty case tests little else
            value = axis.at_least(dice.between(1, 7))
        axes = axis.moved(axes, value)
        bits -= length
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
    wanted: list[tuple[dict[Range, int], bool]] = []  # some values, and whether the other sizes should be least
    for axis in ranges:
        wanted += [({axis: axis.low}, False), ({axis: axis.at_least(axis.high)}, True)]
    wanted += [({axis: 1}, False) for axis in ranges if 1 in axis]
    wanted.append(({}, True))
    wanted += [({a: a.low, b: b.at_least(b.high)}, True) for a, b in itertools.permutations(ranges, 2)]
    wanted.append(({axis: axis.at_least(axis.high) for axis in ranges}, True))
    for turn, (fixed, is_least) in enumerate(wanted):
        if axes := corner(domain, dice, plan_of, fixed, is_least, turn):
            yield axes


def corner(
    domain: Domain,
    dice: Dice,
    plan_of: Callable[[Axes], Plan | None],
    fixed: Mapping[Range, int],
    is_least: bool = False,
    turn: int = 0,
) -> Axes | None:
    """A case with the `fixed` values, whose other sizes are ordinary ones, or the least above 0."""
    start: Axes = dict.fromkeys(domain.names, 0)
    for listed in domain.lists:
        rows = list(listed.rows.values())
        start |= rows[0 if all(map(variations.is_variation, listed.names)) else turn % len(rows)]

    def with_sizes(axes: Axes, sizes: Mapping[Range, int]) -> Axes:
        for axis, value in sizes.items():
            axes = axis.moved(axes, value)
        return axes

    allowed = None
    for usual in (1,) if is_least else _ORDINARY:
        # Unequal sizes show a mix-up of two axes.
        sizes = {axis: axis.at_least(usual + 2 * i * (usual > 2)) for i, axis in enumerate(domain.ranges)}
        if plan := plan_of(axes := with_sizes(start, {**sizes, **fixed})):
            allowed = axes
            if plan.most_elements <= _SMALL:
                break
    if allowed:
        return allowed

    # The conditions forbid those sizes, so take the best of some draws.
    def cost(axes: Axes, plan: Plan) -> tuple[int, ...]:
        values = [axis.value_in(axes) for axis in domain.ranges if axis not in fixed]
        if is_least:
            return values.count(0), plan.most_elements
        return values.count(0), max(plan.most_elements, _SMALL), values.count(1)

    drawn = (with_sizes(draw(domain, dice), fixed) for _ in range(_CORNER_DRAWS))
    found = itertools.islice(((axes, plan) for axes in drawn if (plan := plan_of(axes))), 10)
    return min(found, key=lambda pair: cost(*pair), default=[None])[0]


def options(domain: Domain, plan: Plan, ranks: Mapping[str, int] | None = None, is_complete: bool = True) -> Options:
    """The layouts and values that are valid for a case. `ranks` names the tensors that the kernel takes, if known.

    `generate: N` keeps its cases by choosing from fewer than the complete set.
    """
    plan = plan.forward
    tensors = {name: tensor for name, tensor in plan.tensors.items() if not tensor.scratch}
    if ranks is None:
        ranks = {name: len(tensor.shape) for name, tensor in tensors.items() if tensor.shape is not None}
    unfit = variations.NOT_FINITE if plan.has_integer_outputs and not is_complete else ()
    found = {}
    for name, tensor in tensors.items():
        if name in ranks and name not in plan.prepared and tensor.strides is None and tensor.align is None:
            is_read_only = name not in plan.outputs and tensor.ignore is None
            layouts = _layouts(tensor, ranks[name], is_read_only)
            if is_complete and variations.far_dimension(tensor.shape or (), 0) is not None:
                layouts.append("far")
            found[f"{name}.layout"] = [kind for kind in layouts if kind in domain.layouts]
        if is_complete and _may_hold_indices(plan, name, tensor) and "other_width" in domain.layouts:
            found.setdefault(f"{name}.layout", []).append("other_width")
        if name in plan.inputs and not tensor.fill and not tensor.source and tensor.dtype in PRECISIONS:
            has_infinity = "float8" not in tensor.dtype
            kinds = [kind for kind in variations.KINDS["values"][1:] if "masked" not in kind or has_infinity]
            found[f"{name}.values"] = [kind for kind in kinds if kind in domain.values and kind not in unfit]
            if is_complete and len(tensor.shape or ()) > 1 and variations.VALUES[0] in domain.values:
                mixtures = (kind for kind in variations.MIXTURES if kind not in domain.values)
                found[f"{name}.values"] += [
                    m for m in mixtures if variations.mixed_from(m, domain.values, tensor.dtype)
                ]
    return {name: kinds for name, kinds in found.items() if kinds and name not in domain.names}


def _layouts(tensor: TensorPlan, rank: int, is_read_only: bool) -> list[str]:
    kinds = ["offset", "sliced", "transposed", "strided"] if rank > 1 else ["offset", "strided"] if rank else ["offset"]
    # A table, or what a function computes, may be invalid once its rows are all the same.
    is_random = not tensor.source and not (tensor.fill and tensor.fill[0] == "values")
    return [*kinds, "broadcast"] if rank and is_read_only and is_random else kinds


def _may_hold_indices(plan: Plan, name: str, tensor: TensorPlan) -> bool:
    """Only the worker can tell whether it does."""
    is_read_only = name not in plan.outputs and name not in plan.prepared and tensor.ignore is None
    return is_read_only and tensor.index is not False and tensor.dtype in (*variations.INDEX_DTYPES, None)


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


def generate(domain: Domain, count: int) -> list[Axes]:
    """The cases of a grid with `generate: N`. A larger count gives the same cases, and then more."""
    return list(itertools.islice(_Generator(domain, count).cases(), count))


class _Generator:
    def __init__(self, domain: Domain, count: int) -> None:
        self.domain, self.count, self.dice = domain, count, Dice(domain.grid)
        self.ids: set[str] = set()
        self.pairs: set[tuple[str, str]] = set()
        self.draws = self.allowed = 0

    def cases(self) -> Iterator[Axes]:
        """Corners take turns with drawn cases, so that a small count has both."""
        untried = corners(self.domain, self.dice, self.domain.plan)
        for turn in itertools.count():
            at_corner = next(untried, None) if turn % 2 == 0 else None
            axes, plan = (at_corner, self.domain.plan(at_corner)) if at_corner else self._draw()
            assert plan
            # A kernel may refuse a layout, and then the shape is not tested. So many cases stay dense.
            wanted = [] if at_corner or turn % 8 == 3 else ["values"] if turn % 8 == 7 else ["layout", "values"]
            axes = self._varied(axes, plan, wanted)
            if (identifier := spelt(axes)) not in self.ids and self.domain.plan(axes):
                self.ids.add(identifier)
                yield axes

    def _draw(self) -> tuple[Axes, Plan]:
        while self.draws < _FIRST_DRAWS + _DRAWS_FOR_EACH * len(self.ids):
            self.draws += 1
            if plan := self.domain.plan(axes := draw(self.domain, self.dice)):
                self.allowed += 1
                return axes, plan
        raise self._too_few()

    def _varied(self, axes: Axes, plan: Plan, wanted: list[str]) -> Axes:
        domain, choices = self.domain, options(self.domain, plan, is_complete=False)
        candidates = []
        for _ in range(_CANDIDATES if len(self.ids) < _PAIRED else 1):
            candidate = dict(axes)
            for what in variations.KINDS:
                if what in wanted or is_required(domain, what):
                    candidate |= vary(domain, plan, choices, self.dice, what)
            candidates.append(candidate)
        best = max(candidates, key=lambda candidate: len(self._pairs_in(candidate) - self.pairs))
        self.pairs |= self._pairs_in(best)
        return best

    def _pairs_in(self, axes: Axes) -> set[tuple[str, str]]:
        """Of a layout or a kind of values, with another or with a class of sizes."""
        changed = variations.varied(axes)
        # Only one tensor of several counts, or varying them all would always win.
        kinds = {name.partition(".")[2]: f"{name}={kind}" for name, kind in changed.items()}
        own = [kinds.get(what, what) for what in variations.KINDS]
        others = [f"{name}={axes[name]}" for listed in self.domain.lists for name in listed.names]
        for axis in self.domain.ranges:
            size = axis.value_in(axes) or 0
            others.append(f"{axis} {'empty' if not size else size.bit_length() // 4} {size % 8 == 0}")
        return {(own[0], own[1]), *itertools.product(own, others)}

    def _too_few(self) -> SpecError:
        domain, grid = self.domain, self.domain.spec.grids[self.domain.grid]
        if self.allowed * 20 > self.draws:
            cause = f"the domain gives only {counted(len(self.ids))}, not {self.count:,}; lower `generate`, or widen it"
            return SpecError(grid.place("generate"), cause)
        kept = f"{self.allowed:,} of {self.draws:,} draws"
        if not domain.conditions:
            cause = f"only {kept} have no tensor of over {domain.most:,} elements; give the grid `large: true`"
            return SpecError(grid.place("generate"), cause)
        mend = "Give a range a `step`, list the values, or compute one axis from another under `params`"
        cause = f"`where` leaves the domain nearly empty: it keeps {kept}, too few for '{domain.grid}'. {mend}"
        return SpecError(domain.conditions[-1].place, cause)
