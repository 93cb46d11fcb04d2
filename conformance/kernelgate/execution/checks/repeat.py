"""The same inputs give the same result, at other addresses and after other data. The shared calls show it."""

from collections.abc import Iterator

from kernelgate.execution.harness import Harness
from kernelgate.findings import Finding


def check(harness: Harness) -> Iterator[Finding]:
    yield from harness.baseline.findings("repeat")
