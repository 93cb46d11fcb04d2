"""A check in kernelgate.model.catalog that makes calls of its own has a file here, with one function:

    def check(harness: Harness) -> Iterator[Finding]

- It yields a finding for each thing that is wrong. If it ends with none, the check has passed.
- It raises NotRun if it could not reach a conclusion.
- It calls the kernel only through the harness, which reports stray writes by itself. If the kernel raises, that
  fails this check. If it crashes, hangs or faults the device, that fails `run` too.
- It may read `harness.first` and `harness.baseline`, and must not rely on any other check having run.
"""

import importlib
from collections.abc import Iterable

from kernelgate.engine.calls.harness import Harness
from kernelgate.model.findings import Finding

# These need no calls but the shared ones, which inspect all memory and have another poison each.
SHOWN_BY_SHARED_CALLS = ("bounds", "inputs", "unwritten", "ignored")


def findings_of(check: str, harness: Harness) -> Iterable[Finding]:
    if check in SHOWN_BY_SHARED_CALLS:
        return harness.baseline.findings(check)
    found: Iterable[Finding] = importlib.import_module(f"{__name__}.{check}").check(harness)
    return found
