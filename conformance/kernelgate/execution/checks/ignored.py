"""Ignored regions of inputs do not affect the result. The shared calls fill them differently each time."""

from collections.abc import Iterator

from kernelgate.execution.harness import Harness
from kernelgate.findings import Finding


def check(harness: Harness) -> Iterator[Finding]:
    yield from harness.baseline.findings("ignored")
