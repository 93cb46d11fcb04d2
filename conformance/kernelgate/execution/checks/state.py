"""A call leaves torch's global settings as it found them. The harness compares them after every call."""

from collections.abc import Iterator

from kernelgate.execution.harness import Harness
from kernelgate.findings import Finding


def check(harness: Harness) -> Iterator[Finding]:
    baseline = harness.baseline
    calls = [harness.first.seen, *(other.seen for other in baseline.on_other_data), *baseline.reruns]
    if changes := dict.fromkeys(change for seen in calls for change in seen.settings_changed):
        message = f"a call left a global setting changed, which affects all code that follows: {'; '.join(changes)}"
        yield Finding("state", "changed_setting", None, message)
