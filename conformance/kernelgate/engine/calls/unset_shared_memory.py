"""The shared calls that poison shared memory where no other process can wipe it. What they find fails `repeat`.

The other calls poison it too. But on a GPU that others use, the device may turn to them between the poison and the
kernel. Here both are queued behind a delay, and run back to back. Every case does this, because timing cannot tell
whether the GPU is shared: a turn that wipes the poison can take under 0.3 ms.
"""

import functools
from collections.abc import Iterator, Sequence

from kernelgate.engine.calls.delaying import delay_to_cover
from kernelgate.engine.calls.diagnose import controls_for
from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.calls.observations import Difference, Observation
from kernelgate.engine.calls.pending import Watch
from kernelgate.engine.memory.poison import HARMLESS, HIGH, LOW, NAN, SHARED_MEMORY
from kernelgate.model.findings import Finding, Kind

_TRIES = 3
_FOR_A_BUSY_HOST = 0.005  # seconds


def find_dependence(harness: Harness, reruns: Sequence[Observation], causes: Sequence[Finding]) -> Iterator[Finding]:
    """`causes` are what the other shared calls found."""
    is_on_hardware = harness.device.can_fill_shared_memory and harness.journal.verdict.evidence == "hardware"
    is_explained = harness.damage or any(cause.kind != Kind.VARYING for cause in causes)
    if not is_on_hardware or is_explained or "repeat" in harness.plan.skip_checks:
        return
    calls = _DelayedCalls(harness, reruns)
    # A mask by multiplication lets only NaN through, and `max` and `min` each only one huge value.
    for byte in (HIGH, NAN, LOW):
        if not causes and not harness.compare(calls.after(byte)):
            continue
        # A turn on the GPU can end just between the poison and the kernel, so a pass does not rest on one try.
        for _ in range(1 if causes else _TRIES):
            if difference := calls.effect_of(byte):
                headline = f"the result depends on {SHARED_MEMORY.description}"
                yield difference.finding("repeat", Kind.DEPENDS_ON_POISON, headline)
                return


class _DelayedCalls:
    """A kernel that waits for the device sits out each delay in full, so a short one is tried first."""

    def __init__(self, harness: Harness, reruns: Sequence[Observation]) -> None:
        self.harness = harness
        self.short, self.long = (delay_to_cover(harness, reruns, is_roomy=room).seconds for room in (False, True))
        self.may_wait_for_the_device = False  # in which case no delay is long enough

    def effect_of(self, byte: int) -> Difference | None:
        """How this poison changes the result, if it does so in the same way twice, and zeros do not."""
        differ, after = self.harness.first.find_difference, functools.partial(self.after, is_settled=True)
        clean, spoilt = after(HARMLESS), after(byte)
        if not (difference := differ(spoilt, clean)):
            return None
        controls = range(controls_for(self.harness.first, difference))
        varies = any(differ(after(HARMLESS), clean) for _ in controls) or differ(after(byte), spoilt)
        return None if varies else difference

    def after(self, byte: int, is_settled: bool = False) -> Observation:
        """A call that finds this byte in shared memory. Another stream may miss inputs that have not settled."""
        seen, outlasted_host = self._attempt(byte, self.short, is_settled)
        if not outlasted_host and not self.may_wait_for_the_device:
            seen, outlasted_host = self._attempt(byte, self.long + _FOR_A_BUSY_HOST, is_settled)
            self.may_wait_for_the_device = not outlasted_host
        return seen

    def _attempt(self, byte: int, seconds: float, is_settled: bool) -> tuple[Observation, bool]:
        harness, device = self.harness, self.harness.device
        pending = harness.loaded(harness.data, "a later call", watch=Watch.NOTHING)
        pending.run_step()
        if is_settled:
            device.synchronize()
        end = device.start_delay(device.current_stream(), seconds)
        device.fill_shared_memory(byte)
        pending.start(extra_seconds=seconds)
        outlasted_host = device.finish_delay(end, 0)
        return pending.observe(), outlasted_host
