"""Ignored regions of inputs do not affect the result. The shared calls fill them differently each time."""

from collections.abc import Iterator

from kernelgate.engine.calls.harness import Harness
from kernelgate.model.findings import Finding


def check(harness: Harness) -> Iterator[Finding]:
    yield from harness.baseline.findings("ignored")
