"""Ask the oracle what may change in an example: which sizes go together, how far each may go, and which values.

An oracle takes much that a kernel rightly does not. So whatever may be part of a contract that it does not enforce
stays as it is: lengths and offsets, sizes that are also passed as numbers, and data with a pattern.
"""

import itertools
import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kernelgate.capture.arguments import PLACE
from kernelgate.capture.example import Example
from kernelgate.capture.parameters import corner_of, is_constant
from kernelgate.cases.examples import KEPT
from kernelgate.engine.data.nudging import has_pattern
from kernelgate.engine.data.objects import private_copy
from kernelgate.engine.oracle.reads import unread
from kernelgate.engine.usercode import settings
from kernelgate.engine.usercode.blame import blaming_spec
from kernelgate.model.errors import OracleError
from kernelgate.spec.plans import TensorPlan
from kernelgate.tensors import torch_private, views
from kernelgate.tensors.bits import name_of
from kernelgate.tensors.trees import leaves_of_result

Place = tuple[str, int]  # a tensor's name, and one of its dimensions

_MOST_GROUPS = 200  # of one number of places, that are tried
_STEPS = (1, 2, 4, 8, 16, 32, 64, 128)
_SMALL = range(7, 17)  # sizes at which the search goes on
_LEAST_REACH = 130  # past two tiles of 64


class Size(NamedTuple):
    """An axis."""

    places: tuple[Place, ...]
    usual: int  # in the example
    low: int
    high: int
    step: int


@dataclass(frozen=True)
class Freedom:
    tensors: dict[str, TensorPlan]  # those that may change at all, as they are in the example
    sizes: dict[str, Size]
    free: list[str]  # the floats among them that may take any values
    kept: list[str]  # the other floats
    unread: list[str]  # if the oracle ignores a tensor, the others may have to agree with it. Only layouts are free
    is_random: bool  # whether the oracle gives another answer each time


def of(oracle: Callable[..., Any], example: Example) -> Freedom:
    """Raises OracleError if the oracle does not take the example itself."""
    with torch_private.without_compiling(), warnings.catch_warnings(action="ignore"):
        if example.accelerator:
            with suppress(OracleError):  # on a GPU, a size that sends an index astray would end the process
                return _Search(oracle, example, _on_the_cpu).run()
        return _Search(oracle, example, lambda value: value).run()


def _on_the_cpu(value: Any) -> Any:
    """A module is moved in place, so it must be a copy."""
    if isinstance(module := getattr(value, "__self__", value), torch.nn.Module):
        module.cpu()
    return value.cpu() if isinstance(value, Tensor) else value


class _Search:
    """Once an axis is found it stays small, so that the oracle's later runs are cheap."""

    def __init__(self, oracle: Callable[..., Any], example: Example, move: Callable[[Any], Any]) -> None:
        self.oracle = move(private_copy(oracle))
        self.example = example.mapped(lambda leaf: move(leaf if isinstance(leaf, Tensor) else private_copy(leaf)))
        groups = [group for group in views.by_storage(example.tensors) if len(group) > 1]
        entangled = {name for group in groups if views.share_elements([*group.values()]) for name in group}
        self.tensors = {n: t for n, t in example.tensors.items() if n not in entangled and t.numel() and not vars(t)}
        self.usual = {n: TensorPlan(PLACE, tuple(t.shape), name_of(t.dtype)) for n, t in self.tensors.items()}
        self.floats = {n: t for n, t in self.tensors.items() if t.is_floating_point() and t.itemsize > 1}
        self.patterned = [n for n, t in self.floats.items() if not is_constant(t) and has_pattern(corner_of(t))]
        self.plans = self.usual | {name: replace(self.usual[name], fill=KEPT) for name in self.patterned}
        self.limits = dict(self._limits())
        self.ranks: list[int] | None = None  # of the outputs

    def run(self) -> Freedom:
        self._cut_down()
        first = self._answer(self.plans)
        self.ranks = [output.dim() for output in first]
        again = self._answer(self.plans)
        is_random = not all(map(are_close, first, again))
        if ignored := self._unread():
            return Freedom(self.usual, {}, [], list(self.floats), ignored, is_random)
        groups = sorted(self._groups(), key=lambda group: [*self.limits].index(group[0]))
        sizes = {f"{group[0][0]}_dim{group[0][1]}": self._size(group) for group in groups}
        kept = [name for name in self.floats if not self._takes_any_values(name)]
        return Freedom(self.usual, sizes, [name for name in self.floats if name not in kept], kept, [], is_random)

    def _limits(self) -> Iterator[tuple[Place, tuple[int, float]]]:
        """The dimensions that might change, each with the least and the most that is safe whatever the oracle says."""
        fixed = {leaf for leaf in self._numbers() if leaf > 1}
        indices = {name: t for name, t in self.tensors.items() if _is_wide_integer(t)}
        for tensor in indices.values():
            fixed |= {int(tensor.sum())}  # they may be lengths
            if tensor.numel() > 2 and bool((tensor.flatten().diff() >= 0).all()):  # or offsets
                fixed |= {*tensor.shape, tensor.numel() - 1, int(tensor.max())}
        fixed |= {int(t.max()) for t in indices.values() if t.numel() <= 2}
        reaches = [int(tensor.max()) + 1 for tensor in indices.values()]
        for name, tensor in self.tensors.items():
            is_unique = (
                name in indices and len(tensor.unique()) == tensor.numel()
            )  # as a scatter's places may have to be
            for dimension, size in enumerate(tensor.shape):
                is_in_a_number = any(math.prod(tensor.shape[start:]) in fixed for start in range(dimension + 1))
                is_a_row = (
                    tensor.dim() > 1 and dimension >= tensor.dim() - 2 and size == tensor.shape[-1]
                )  # or a square
                is_in_a_pattern = name in self.patterned and is_a_row
                if size not in fixed and not (is_in_a_number or is_in_a_pattern or self._is_broadcast(name, dimension)):
                    indexed = [min(reach, size) for reach in reaches if reach <= size + 1 and name not in indices]
                    yield (name, dimension), (max([1, *indexed]), size if is_unique else math.inf)

    def _numbers(self) -> Iterator[int]:
        for leaf in self.example.leaves.values():
            yield from leaf if isinstance(leaf, torch.Size) else [leaf] if type(leaf) is int else []

    def _is_broadcast(self, name: str, dimension: int) -> bool:
        """A size of 1 may be, unless it is plainly a batch of one."""
        tensor, others = self.tensors[name], [each for key, each in self.tensors.items() if key != name]
        is_batch = dimension == 0 and tensor.dim() > max([1, *(other.dim() for other in others)])
        return tensor.shape[dimension] == 1 and not is_batch

    def _cut_down(self) -> None:
        """So that even the first run is cheap: all the sizes at once, or else the batch and then each of the others."""
        by_size = {size: places for size, places in self._by_size().items() if size > _SMALL[-1]}
        small = dict(zip(by_size, (size for size in _SMALL if size not in self._sizes()), strict=False))
        cuts = [dict.fromkeys(by_size[size], other) for size, other in small.items()]
        everything = {place: size for cut in cuts for place, size in cut.items()}
        batch = [{place: size for place, size in cut.items() if place[1] == 0} for cut in cuts[:1]]
        before = self.plans
        for cut in (everything, *batch, *cuts):
            if (plans := self._with(cut)) != self.plans and self._takes_all(cut):
                self.plans = plans
        # A height may equal a number of channels, which cannot change.
        alone = ({place: size} for place, size in reversed(everything.items()) if self._present(place) > size)
        if self.plans == before and (first := next(filter(self._takes_all, alone), None)):
            self.plans = self._with(first)

    def _by_size(self) -> dict[int, list[Place]]:
        found: defaultdict[int, list[Place]] = defaultdict(list)
        for place in self.limits:
            found[self._usual(place)].append(place)
        return found

    def _sizes(self) -> set[int]:
        return {size for plan in self.plans.values() for size in plan.shape or ()}

    def _present(self, place: Place) -> int:
        return (self.plans[place[0]].shape or ())[place[1]]

    def _groups(self) -> Iterator[tuple[Place, ...]]:
        """The smallest sets of dimensions that can change together. Two that are equal by chance come out apart."""
        for places in self._by_size().values():
            for count in range(1, len(places) + 1):
                groups = itertools.combinations(list(places), count)
                for group in groups if math.comb(len(places), count) <= _MOST_GROUPS else ():
                    if self._may_be_an_axis(group, places) and (other := self._other_size(group)):
                        if other < self._present(group[0]):
                            self.plans = self._with(dict.fromkeys(group, other))
                        places[:] = [place for place in places if place not in group]
                        yield group

    def _may_be_an_axis(self, group: Sequence[Place], places: Sequence[Place]) -> bool:
        """Indices go with the rows beside them, though `gather` would take fewer."""
        indexed = {dimension for name, dimension in places if _is_wide_integer(self.tensors[name])}
        tied = ({place for place in places if place[1] == dimension} for dimension in indexed)
        return set(group) <= set(places) and all(some <= set(group) or some.isdisjoint(group) for some in tied)

    def _other_size(self, group: Sequence[Place]) -> int | None:
        """One that no other dimension has, or the two would seem tied."""
        size, taken = self._present(group[0]), self._sizes() | {1}
        small, larger = (next(n for n in itertools.count(start) if n not in taken) for start in (3, size + 1))
        others = [each for each in (small, size // 2, larger, 2 * size) if each not in taken]
        return next((other for other in others if self._takes(group, other)), None)

    def _size(self, group: tuple[Place, ...]) -> Size:
        usual = self._usual(group[0])
        least, most = max(self.limits[place][0] for place in group), min(self.limits[place][1] for place in group)
        near = self._present(group[0]) if most > usual else usual
        steps = (step for step in _STEPS if self._takes(group, near + (step if most > usual else -step)))
        step = next(steps, usual // 2 if self._takes(group, usual // 2) and usual % 2 == 0 else usual)
        lows = sorted({max(least, each) + (usual - max(least, each)) % step for each in (*_STEPS, 3, near)})
        low = next((each for each in lows if each < usual and self._takes(group, each)), usual)
        high = usual + (max(4 * usual, _LEAST_REACH) - usual) // step * step
        return Size(group, usual, low, high if most > usual and self._takes(group, high) else usual, step)

    def _takes_any_values(self, name: str) -> bool:
        """Not if they bring NaN or Inf, as a negative variance does."""
        if name in self.patterned or self.floats[name].numel() == 1:
            return False
        try:
            drawn = self._answer(self.plans | {name: replace(self.plans[name], fill=("normal", ()))})
            return _are_finite(drawn) or not _are_finite(self._answer(self.plans))
        except OracleError:
            return False

    def _usual(self, place: Place) -> int:
        return self.tensors[place[0]].shape[place[1]]

    def _with(self, sizes: Mapping[Place, int]) -> dict[str, TensorPlan]:
        return {
            name: replace(plan, shape=tuple(sizes.get((name, i), n) for i, n in enumerate(plan.shape or ())))
            for name, plan in self.plans.items()
        }

    def _takes(self, group: Sequence[Place], size: int) -> bool:
        return self._takes_all(dict.fromkeys(group, size))

    def _takes_all(self, sizes: Mapping[Place, int]) -> bool:
        """Not if an output loses a dimension, as with `squeeze`."""
        if not all(self.limits[place][0] <= size <= self.limits[place][1] for place, size in sizes.items()):
            return False
        try:
            ranks = [output.dim() for output in self._answer(self._with(sizes))]
        except OracleError:
            return False
        return self.ranks in (None, ranks)

    def _call(self, plans: Mapping[str, TensorPlan]) -> tuple[Example, Callable[[], Any]]:
        """On copies, since the oracle may change its arguments or its module."""
        example = self.example.changed(plans).mapped(private_copy)
        oracle = private_copy(self.oracle, self._weights())

        def call() -> Any:
            with blaming_spec("the oracle"), settings.Applied():
                return oracle(*example.args, **example.kwargs)

        return example, call

    def _weights(self) -> dict[int, Tensor]:
        """Those of the search's own copy. They are too large to copy for each run."""
        module = getattr(self.oracle, "__self__", self.oracle)
        return {id(each): each for each in module.parameters()} if isinstance(module, torch.nn.Module) else {}

    def _answer(self, plans: Mapping[str, TensorPlan]) -> list[Tensor]:
        example, call = self._call(plans)
        returned = [leaf for leaf in leaves_of_result(call()).values() if isinstance(leaf, Tensor)]
        return returned or list(example.tensors.values())

    def _unread(self) -> list[str]:
        example, call = self._call(self.plans)
        return unread({name: tensor for name, tensor in example.tensors.items() if tensor.numel()}, call)


def _is_wide_integer(tensor: Tensor) -> bool:
    return tensor.dtype in (torch.int16, torch.int32, torch.int64)


def _are_finite(tensors: Iterable[Tensor]) -> bool:
    return all(tensor.double().isfinite().all() for tensor in tensors if tensor.is_floating_point())


def are_close(a: Tensor, b: Tensor, limit: float = 1e-3) -> bool:
    """As two answers by one formula are, though their last bits differ."""
    if a.shape != b.shape or not a.is_floating_point():
        return a.equal(b)
    a, b = a.double().nan_to_num(0, 0, 0), b.double().nan_to_num(0, 0, 0)
    return bool((a - b).norm() <= limit * a.norm())
