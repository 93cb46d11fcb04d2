"""The very first call meets the tolerance."""

from collections.abc import Iterator

from kernelgate.execution.harness import Harness
from kernelgate.findings import Finding, Kind


def check(harness: Harness) -> Iterator[Finding]:
    comparisons = harness.first.comparisons
    wrong = [name for name, result in comparisons.items() if result.problem]
    # That a loose rule is met helps to explain the failure of a strict one.
    met = [result.met for result in comparisons.values() if result.met]
    for name in wrong:
        lines = [str(comparisons[name].problem), *(met if name == wrong[-1] else [])]
        yield Finding("accuracy", Kind.WRONG_VALUES, name, "\n".join(lines))
