"""How much of what an implementation promises was really judged. `run`, `explore` and the gate share this.

Something of each output must be compared, and half of the shapes judged.
A *shape* is the values of the domain's ranges. It counts as judged if any case of that shape was.
"""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from kernelgate.cases.expansion import Case
from kernelgate.cases.planner import Scope
from kernelgate.model import configs
from kernelgate.model.errors import SpecError, abridged, counted
from kernelgate.model.verdict import Verdict
from kernelgate.spec import variations
from kernelgate.spec.axes import Range, as_yaml
from kernelgate.spec.loading import Spec
from kernelgate.spec.vocabulary import DTYPES

JUDGED, DECLINED, NOT_COUNTED = "judged", "declined", "not counted"
_MEND = "If the kernel is not meant to take the rest, say so with `where`, `lacks`, or a `when` in `may_reject`"
_MOST_SHOWN = 8  # values of one axis


class Tally:
    """The elements of each output that one implementation's cases judged. An empty case judges none; a spec must."""

    def __init__(self) -> None:
        self._judged: Counter[str] = Counter()
        self._reasons: defaultdict[str, Counter[str]] = defaultdict(Counter)  # why a case judged none of an output
        self._answers_were_counted: set[bool] = set()

    def add(self, verdict: Verdict) -> None:
        for output, (count, why_none) in verdict.judged.items():
            self._judged.update(dict.fromkeys({output, output.partition("[")[0]}, count))  # an item counts for its list
            if not count:
                self._reasons[output][why_none or "no reason is given"] += 1
        if verdict.digest:  # the kernel gave outputs of the right form
            self._answers_were_counted.add(bool(verdict.judged))

    def problems(self, never_present: Mapping[str, str], due: Iterable[str] = ()) -> list[str]:
        """A line for each output of which nothing was judged.

        `never_present` is from `missing_outputs`. The outputs that are `due` must have been met in some case.
        """
        if self._answers_were_counted != {True}:
            return []
        causes = {output: "no case that has it gave an answer" for output in due if output not in self._judged}
        for output, reasons in self._reasons.items():
            if not self._judged[output]:
                causes[output] = "; ".join(f"in {counted(count)}, {reason}" for reason, count in reasons.items())
        return [f"no element of {name} was judged: {cause}" for name, cause in {**causes, **never_present}.items()]


def absent_outputs(cases: Sequence[Case]) -> dict[str, str]:
    """The outputs that none of an implementation's cases has, each with the cause."""
    spec = cases[0].variant
    absent = {}
    for name, output in spec.outputs.items():
        conditions = [tensor.when for tensor in (output, spec.inputs.get(name)) if tensor and tensor.when]
        if not output.scratch and not any(case.meets(*conditions) for case in cases):
            absent[name] = (
                f"`when: {conditions[0].text}` ({conditions[0].place}) is false in every case; "
                f"mend it, or remove the output with `{name}: null` in a spec that extends this one"
            )
    return absent


def missing_outputs(cases: Sequence[Case]) -> dict[str, str]:
    """Of those, the ones that are owed. A `where` may rule out an output that comes only with a feature."""
    spec, absent = cases[0].variant, absent_outputs(cases)
    if not cases[0].kernel.where:
        return absent
    of_features = {condition.text for condition in spec.features.values()}
    optional = {name for name, output in spec.outputs.items() if output.when and output.when.text in of_features}
    return {name: cause for name, cause in absent.items() if name not in optional}


def by_implementation(cases: Sequence[Case]) -> dict[str, list[Case]]:
    """Under names such as `rope/cuda`."""
    groups: defaultdict[str, list[Case]] = defaultdict(list)
    for case in cases:
        groups[f"{case.spec.name}/{case.implementation}"].append(case)
    return groups


class Promise(NamedTuple):
    """What an implementation is meant to take. Like a Trial, it is plain data, which xdist can send."""

    ranges: dict[str, list[int]]  # the least and the greatest size; neither, if there is no domain
    lists: dict[str, list[str]]
    exceptions: list[str]

    @classmethod
    def of(cls, case: Case) -> "Promise":
        return _promise(case.spec, case.implementation)


@functools.lru_cache(256)
def _promise(spec: Spec, implementation: str) -> Promise:
    """With no domain, the axes that shapes use stand for its ranges."""
    own = spec.implementations[implementation]
    exceptions = [f"`where: {own.where.text}`"] if own.where else []
    exceptions += [f"`lacks: [{', '.join(own.lacks)}]`"] if own.lacks else []
    if not spec.domain:
        sizes = spec.variants[implementation].shape_names
        return Promise({name: [] for name in spec.axes if name in sizes and name != "dtype"}, {}, exceptions)
    ranges: dict[str, list[int]] = {}
    lists: dict[str, list[str]] = {}
    for axis in spec.domain.axes:
        if isinstance(axis, Range):
            ranges[axis.name] = [axis.low, axis.at_least(axis.high)]
        else:
            lists |= {name: [_spelt(row[name]) for row in axis.rows.values()] for name in axis.names}
    return Promise(ranges, lists, exceptions)


class Trial(NamedTuple):
    """What one result adds."""

    values: dict[str, Any]  # of the case's axes, and of any axis of the domain that a param stands in for
    outcome: str
    is_in_another_form: bool = False  # only its shape was judged
    excuse: str = ""
    configs: tuple[tuple[str, str], ...] = ()  # each with its status

    @classmethod
    def of(cls, case: Case, verdict: Verdict) -> "Trial":
        promise = Promise.of(case)
        values = {name: value for name, value in case.axes.items() if name not in verdict.unused_layouts}
        defaults = {name for name, param in case.variant.params.items() if not param.names} & {*case.spec.axes}
        if missing := {*promise.ranges, *promise.lists, *defaults} - values.keys():
            scope = Scope(values, case.variant.params)
            with suppress(SpecError):
                values = values | {name: scope[name] for name in missing if name in scope}
        if verdict.has_compared:
            return cls(values, JUDGED, configs=tuple((name, str(status)) for name, status in verdict.configs.items()))
        is_declined = verdict.evidence == "rejected" or bool(verdict.left_out and verdict.skip)
        excuse = _excuse(case, verdict) if is_declined else ""
        if verdict.is_shape_judged:
            return cls(values, JUDGED, True, excuse)
        # A failure, an error and a skip are reported as such, and block a release by themselves.
        is_unproved = is_declined or ("accuracy" in verdict.checks and not verdict.findings)
        return cls(values, DECLINED if is_unproved and not excuse else NOT_COUNTED, False, excuse)


def _excuse(case: Case, verdict: Verdict) -> str:
    """What in the spec singles this case out as one that the kernel need not take."""
    spec, grid = case.spec, case.spec.grid(case.grid)
    own = case.kernel
    if not set(verdict.left_out).isdisjoint(own.lacks):
        return "`lacks`"
    if any(rule and case.meets(rule.when) for rule in (grid.must_reject, own.must_reject)):
        return "`must_reject`"
    for rule in (section.may_reject for section in (spec.domain, grid, own) if section):
        if rule and rule.when and case.meets(rule.when):
            return f"`may_reject` when {rule.when.text}"
    if not spec.domain and grid.explored is not None:
        return "the lack of a `domain`"
    if not spec.domain and grid.may_reject and not all(other.may_reject for other in spec.grids.values()):
        return "" if grid.may_reject.when else f"the `may_reject` of the grid '{case.grid}'"
    return ""


class Coverage:
    """Of one implementation's shapes."""

    def __init__(self, promise: Promise, trials: Iterable[Trial]) -> None:
        self.promise = promise
        self._shapes: dict[str, bool] = {}  # whether each was judged
        self._values: defaultdict[str, dict[Any, bool]] = defaultdict(dict)  # likewise, for each axis
        self._excuses: Counter[str] = Counter()
        self._configs: dict[tuple[str, str], None] = {}
        for trial in trials:
            self._add(trial)

    def _add(self, trial: Trial) -> None:
        ranges, is_judged = self.promise.ranges, trial.outcome == JUDGED
        if trial.outcome != NOT_COUNTED:
            shape = repr([trial.values.get(name) for name in ranges])
            self._shapes[shape] = is_judged or self._shapes.get(shape, False)
        self._configs |= dict.fromkeys(trial.configs)
        if trial.excuse:
            self._excuses[trial.excuse] += 1
        for name, value in trial.values.items():
            key, seen = value if name in ranges and type(value) is int else _spelt(value), self._values[name]
            seen[key] = seen.get(key, False) or (is_judged and (name in ranges or not trial.is_in_another_form))

    @property
    def problem(self) -> str | None:
        judged, count = sum(self._shapes.values()), len(self._shapes)
        if 2 * judged >= count or not judged:  # to have judged nothing is reported in other words
            return None
        return f"only {judged:,} of its {counted(count, 'shape')} were judged, which is under half. {_MEND}"

    def lines(self) -> list[str]:
        """Empty if nothing was judged. The first is a headline."""
        if not any(self._shapes.values()):
            return []
        judged: list[str] = []
        unjudged: list[str] = []
        for name in dict.fromkeys([*self.promise.ranges, *self.promise.lists, *sorted(self._values)]):
            seen: dict[Any, bool] = dict.fromkeys(self.promise.lists.get(name, ()), False)
            seen |= sorted(self._values[name].items(), key=str)  # results arrive in any order
            if variations.is_variation(name):  # most cases have its default, and do not say so
                seen.pop(variations.default_of(name), None)
            if seen and all(type(value) is int for value in seen):
                yes, no = _spans(seen, self.promise.ranges[name])
            else:
                yes, no = ([str(value) for value in seen if seen[value] == wanted] for wanted in (True, False))
                yes = yes if name in self.promise.ranges or DTYPES.keys() >= set(yes) else []
            judged += [f"{name} = {abridged(yes, _MOST_SHOWN)}"] if yes else []
            unjudged += [f"{name} = {abridged(no, _MOST_SHOWN)}"] if no else []
        excused = [f"{excuse} ({counted(count)})" for excuse, count in self._excuses.items() if excuse != "`lacks`"]
        parts = {"judged": judged, "not judged": unjudged, "excused": [*self.promise.exceptions, *excused]}
        headline = f"{sum(self._shapes.values()):,} of {counted(len(self._shapes), 'shape')} judged"
        tuned = configs.summary(
            configs.merged({name: configs.Status(status)} for name, status in sorted(self._configs))
        )
        return [headline, *(f"{title}: {'; '.join(items)}" for title, items in parts.items() if items), *tuned]


def _spelt(value: Any) -> str:
    return value if isinstance(value, str) else as_yaml(value, "")


def _spans(seen: Mapping[int, bool], ends: list[int]) -> tuple[list[str], list[str]]:
    """Of sizes that were judged, and that were not. A span is broken only where a whole octave was left unjudged."""
    judged = sorted(size for size, is_judged in seen.items() if is_judged)
    others = {*seen, *ends}.difference(judged)
    if not judged:
        return [], [_span(others)]
    runs = [[judged[0]]]
    for below, size in itertools.pairwise(judged):
        is_promised = bool(ends) or any(below < other < size for other in others)
        if below > 0 and size.bit_length() - below.bit_length() > 1 and is_promised:
            runs.append([])
        runs[-1].append(size)
    gaps = [[a[-1] + 1, b[0] - 1] for a, b in itertools.pairwise(runs) if not ends or a[-1] < ends[1]]
    before = [min(others), judged[0] - 1] if min(others, default=judged[0]) < judged[0] else []
    after = [judged[-1] + 1, max(others)] if max(others, default=judged[-1]) > judged[-1] else []
    return [*map(_span, runs)], [*map(_span, filter(None, [before, *gaps, after]))]


def _span(sizes: Iterable[int]) -> str:
    low, high = min(sizes := list(sizes)), max(sizes)
    return str(low) if low == high else f"{low} to {high}"
