"""Inputs keep their bytes, unless they are outputs. The harness compares them after every call."""

from collections.abc import Iterator

from kernelgate.engine.calls.harness import Harness
from kernelgate.model.findings import Finding


def check(harness: Harness) -> Iterator[Finding]:
    yield from harness.baseline.findings("inputs")
