"""The same inputs give the same result, at other addresses and after other data. The shared calls show it."""

from collections.abc import Iterator

from kernelgate.execution import returned
from kernelgate.execution.harness import Harness
from kernelgate.execution.outcomes import NotRun
from kernelgate.findings import Finding
from kernelgate.verdict import INCONCLUSIVE


def check(harness: Harness) -> Iterator[Finding]:
    yield from harness.baseline.findings("repeat")
    yield from _later_returns(harness)
    if not harness.plan.deterministic and not all(other.reference for other in harness.baseline.on_other_data):
        raise NotRun(f"{INCONCLUSIVE}: the oracle could not judge other data; try another --case-seed")


def _later_returns(harness: Harness) -> Iterator[Finding]:
    """If the first call returned just what it wrote, so must the others."""
    reference, baseline = harness.first.reference, harness.baseline
    if any(returned.disagreements(harness.first.seen, reference)):
        return
    others = [other.seen for other in baseline.on_other_data if not reference.masks]  # masks may not carry over
    for seen in (*others, *baseline.reruns):
        for name, _, message in returned.disagreements(seen, reference):
            yield Finding("repeat", "wrong_return", name, f"in a later call, {message}")
            return
