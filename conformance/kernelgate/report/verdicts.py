"""`run --json`: one line for each implementation, with its grade and its faults."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, cast

from pydantic import BaseModel, ConfigDict

from kernelgate.cases import examples
from kernelgate.cases.expansion import Case
from kernelgate.model.errors import shown
from kernelgate.model.findings import Kind
from kernelgate.model.records import Outcome, Record
from kernelgate.model.verdict import Verdict
from kernelgate.report import groups
from kernelgate.report.failures import headline

Failing = Literal["wrong", "imprecise", "limited", "error"]
_WORST_FIRST: tuple[Failing, ...] = ("wrong", "imprecise", "error", "limited")  # an error may hide any fault


class Context(NamedTuple):
    """What a record does not say of its case. It is plain data, which xdist can send."""

    has_other_sizes: bool = False
    did_not_load: bool = False
    call: int | None = None  # if it is a recorded call as it stands
    layer: str = ""
    guessed_oracle: str = ""  # the file that `record --extends` wrote

    @classmethod
    def of(cls, case: Case, verdict: Verdict) -> "Context":
        grid, number = case.spec.grid(case.grid), case.axes.get(examples.CALL)
        is_recorded = case.spec.examples and examples.LAYER in case.axes and type(number) is int
        call = (number, str(case.axes[examples.LAYER])) if is_recorded else (None, "")
        oracle = case.spec.oracle if is_recorded else None
        guessed = shown(file) if oracle and oracle.module == (file := examples.guessed_oracle(case.spec.path)) else ""
        return cls(grid.other_sizes, verdict.has_finding(Kind.IMPORT_ERROR), *call, guessed)


class Result(NamedTuple):
    record: Record
    context: Context

    @property
    def grade(self) -> Failing:
        """Of a case that has failed."""
        grade = self.record.verdict.grade()
        return "error" if self.context.did_not_load or not grade else cast(Failing, grade.value)


class _Model(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, defer_build=True)


class Fault(_Model):
    grade: Failing
    cause: str
    """In words that do not change with the sizes."""
    checks: list[str]
    """Those that failed in any of its cases."""
    cases: int
    smallest: str
    """The id of its smallest case."""
    message: str
    """The first line of that case's message."""
    reproduce: str


class Call(_Model):
    call: int
    """Its place in the order of the recorded program."""
    layer: str
    case: str


class Line(_Model):
    """One implementation's verdict."""

    spec: str
    implementation: str
    grade: Literal["passed", "wrong", "imprecise", "limited", "error"]
    """The worst of `faults`. It is `error` if the kernel did not load, or if not enough of it was judged."""
    cases: dict[Outcome, int]
    faults: list[Fault]
    """The worst first."""
    faults_at_other_sizes: list[Fault]
    """Those that only grids with `other_sizes: true` show. They do not count for the grade."""
    not_judged: list[str]
    """Why cases were skipped, or what else keeps the implementation from passing."""
    first_failing_call: Call | None
    """In a recorded spec."""


def line_for(name: str, results: Sequence[Result], problems: Sequence[str]) -> Line:
    """`problems` keep it from passing, though no case may have failed."""
    spec, _, implementation = name.partition("/")
    by_record = {result.record: result for result in results}
    faults: tuple[list[Fault], list[Fault]] = [], []
    for group in groups.by_fault(by_record, ()):
        promised = [record for record in group.records if not by_record[record].context.has_other_sizes]
        faults[not promised].append(_fault(group, by_record[(promised or group.records)[0]]))
    own = [result.record for result in results if not result.context.has_other_sizes] or list(by_record)
    if not any(record.has_failed or record.verdict.has_compared for record in own):
        problems = [*problems, "no answer of the kernel was judged"]
    skipped = [record for record in own if record.verdict.skip]
    is_short = problems or not all(record.is_left_out for record in skipped)
    grades: list[Failing] = [fault.grade for fault in faults[0]] + (["error"] if is_short else [])
    first = first_failing_call(results)
    return Line(
        spec=spec,
        implementation=implementation,
        grade=min(grades, key=_WORST_FIRST.index, default="passed"),
        cases=Counter(result.record.outcome for result in results),
        faults=faults[0],
        faults_at_other_sizes=faults[1],
        not_judged=[*dict.fromkeys(str(record.verdict.skip) for record in skipped), *problems],
        first_failing_call=first
        and Call(call=first.context.call or 0, layer=first.context.layer, case=first.record.id),
    )


def _fault(group: groups.Group, smallest: Result) -> Fault:
    return Fault(
        grade=smallest.grade,
        cause=group.fault.cause,
        checks=list(dict.fromkeys(check for record in group.records for check in record.verdict.failed_checks)),
        cases=len(group.records),
        smallest=smallest.record.id,
        message=headline(smallest.record.verdict),
        reproduce=smallest.record.reproduce,
    )


def first_failing_call(results: Iterable[Result]) -> Result | None:
    """In the recorded program's order. A `limited` kernel's answers are right, so any other failure comes first."""
    failed = [result for result in results if result.context.call is not None and result.record.verdict.findings]
    return min(failed, key=lambda result: (result.grade == "limited", result.context.call), default=None)
