"""The very first call meets the tolerance."""

from collections.abc import Iterator

from kernelgate.engine.calls.harness import Harness
from kernelgate.model.findings import Finding, Grade, Kind
from kernelgate.tolerance.comparison import problems


def check(harness: Harness) -> Iterator[Finding]:
    first, comparisons = harness.first, harness.first.comparisons
    wrong = [name for name, result in comparisons.items() if result.problem]
    # That a loose rule is met helps to explain the failure of a strict one.
    met = [result.met for result in comparisons.values() if result.met]
    for name in wrong:
        lines = [str(comparisons[name].problem), *(met if name == wrong[-1] else [])]
        grade = Grade.LIMITED if comparisons[name].only_drops_nan else Grade.WRONG
        yield Finding("accuracy", Kind.WRONG_VALUES, name, "\n".join(lines), grade=grade)
    for name, tensor, message in first.seen.wrong_returns(first.reference):
        if problems(first.reference.judge(first.seen.copies | {name: tensor})):
            yield Finding("accuracy", "wrong_return", name, message)
