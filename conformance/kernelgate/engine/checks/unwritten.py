"""Every judged element of an output is written. The shared calls show it, since each has another poison."""

from collections.abc import Iterator

from kernelgate.engine.calls.harness import Harness
from kernelgate.model.findings import Finding


def check(harness: Harness) -> Iterator[Finding]:
    yield from harness.baseline.findings("unwritten")
