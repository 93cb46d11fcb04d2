"""The part of `repeat` that poisons shared memory where no other process can wipe it.

The shared calls poison it too. But on a GPU that others use, the device may turn to them between the poison and the
kernel. Here both are queued behind a delay, and run back to back. Every case does this, because timing cannot tell
whether the GPU is shared: a turn that wipes the poison can take under 0.3 ms.
"""

import functools
from collections.abc import Iterator

from kernelgate.execution.delaying import first_delay
from kernelgate.execution.harness import Harness
from kernelgate.execution.memory.poison import HARMLESS, HIGH, NAN, SHARED_MEMORY
from kernelgate.execution.observations import Observation
from kernelgate.execution.pending import Watch
from kernelgate.findings import Finding, Kind


def find_dependence(harness: Harness) -> Iterator[Finding]:
    baseline, differ = harness.baseline, harness.first.find_difference
    is_explained = baseline.damage or any(cause.kind != Kind.VARYING for cause in baseline.causes)
    if is_explained or not harness.device.can_fill_shared_memory or harness.journal.verdict.evidence != "hardware":
        return
    call = functools.partial(_call, harness)
    if not baseline.causes and not harness.compare(call(HIGH)):
        return
    clean = call(HARMLESS)
    for byte in (HIGH, NAN):
        difference = differ(spoilt := call(byte), clean)
        if difference and not differ(call(HARMLESS), clean) and not differ(call(byte), spoilt):
            yield difference.finding(
                "repeat", Kind.DEPENDS_ON_POISON, f"the result depends on {SHARED_MEMORY.description}"
            )
            return


def _call(harness: Harness, byte: int) -> Observation:
    device, seconds = harness.device, first_delay(harness).seconds
    pending = harness.loaded(harness.data, "a later call", watch=Watch.NOTHING)
    pending.run_step()
    end = device.start_delay(device.current_stream(), seconds)
    device.fill_shared_memory(byte)
    pending.start(extra_seconds=seconds)
    device.finish_delay(end, 0)
    return pending.observe()
