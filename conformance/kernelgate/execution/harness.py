"""The one way to call a kernel. Every check, timing and the sanitizer go through `Harness.launch`."""

import enum
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from kernelgate import torch_private
from kernelgate.execution.calling import settings as torch_settings
from kernelgate.execution.calling.binding import AlsoReturned, Kernel
from kernelgate.execution.calling.blame import blaming_kernel
from kernelgate.execution.calling.oracle import Reference, check_forms, output_forms
from kernelgate.execution.calling.spec_code import SpecCode
from kernelgate.execution.device.devices import Device
from kernelgate.execution.differences import Outputs
from kernelgate.execution.inputs.other_data import draw_others
from kernelgate.execution.journal import Journal
from kernelgate.execution.memory.allocations import Allocations
from kernelgate.execution.memory.arena import Arena, Draw
from kernelgate.execution.memory.guards import Snapshot
from kernelgate.execution.memory.headers import Headers
from kernelgate.execution.memory.poison import HIGH, LOW, NAN, THREAD_ORDER, Poison, Zone
from kernelgate.execution.observations import Baseline, Difference, FirstCall, Observation
from kernelgate.execution.outcomes import KernelRaised
from kernelgate.findings import Finding
from kernelgate.numerics.bits import dense_copy
from kernelgate.toolchains import interpreters
from kernelgate.toolchains.state import Emulation
from kernelgate.verdict import Settings


class Watch(enum.Enum):
    """Which memory is inspected after a call."""

    EVERYTHING = enum.auto()  # also what the wrapper allocates. This makes the host wait for the device
    ARGUMENTS = enum.auto()  # the case's tensors and their guards. The host does not wait
    NOTHING = enum.auto()  # for timing, the sanitizer, and a capture, in which nothing runs


class Replay(NamedTuple):
    """Runs in the kernel's place, as a captured graph does."""

    run: Callable[[], None]
    outputs: Outputs  # the tensors that it writes


class Harness:
    """A kernel, joined to one case on its device."""

    first: FirstCall  # set before any check runs
    baseline: Baseline  # set before any check but `accuracy` runs

    def __init__(
        self, kernel: Kernel, device: Device, arena: Arena, data: Draw, settings: Settings, journal: Journal
    ) -> None:
        self.plan, self.kernel, self.device = kernel.plan, kernel, device
        self.arena = arena  # where a call's tensors are, unless it names another
        self.data = data  # the case's own
        self.settings, self.journal = settings, journal
        self.forms: Mapping[str, tuple[tuple[int, ...], torch.dtype | None]] = output_forms(self.plan, data)
        self.usual_settings = torch_settings.snapshot()
        self.has_called_on_side_stream = False
        self.damage: list[Finding] = []  # the first that any call did to each tensor

    def poison(self, byte: int = NAN, exceptions: Mapping[Zone, int] | None = None) -> Poison:
        return Poison(byte, exceptions or {}, frozenset(self.plan.skip_checks))

    def reference_for(self, data: Draw) -> Reference:
        """Runs the oracle."""
        return Reference(SpecCode(self.plan, data, self.device, self.journal.restart_clock))

    def draw_other_data(self) -> list[Draw]:
        return draw_others(self.arena, self.data, self.settings.seed)

    def call(self, data: Draw, label: str, poison: Poison | None = None, arena: Arena | None = None) -> Observation:
        """A plain call: the device is idle before it and waited for after it, and all memory is inspected."""
        return self.launch(data, label, poison, arena, Watch.EVERYTHING).observe()

    def launch(
        self,
        data: Draw,
        label: str,
        poison: Poison | None = None,
        arena: Arena | None = None,
        watch: Watch = Watch.ARGUMENTS,
        *,
        around: AbstractContextManager[object] | None = None,
        replay: Replay | None = None,
        extra_seconds: float = 0,
    ) -> "Pending":
        """Load the data and call the kernel, both on the current stream, and do not wait.

        `label` names the call in messages, as in "a later call". `around` encloses the kernel's code alone, as a
        capture must. `extra_seconds` lengthens the time limit, for a delay of the engine's own.
        Raises CallFailed if the kernel raises, or gives outputs of the wrong form.
        """
        pending = Pending(self, data, label, poison or self.poison(), arena or self.arena)
        pending.load(watch)
        self.journal.kernel_stage(label, self.settings.timeout + extra_seconds)
        if replay:
            with blaming_kernel(label):
                replay.run()
            pending.live_outputs = replay.outputs
        else:
            pending.call_kernel(around or nullcontext())
        pending.queued_at = time.perf_counter()
        return pending

    @contextmanager
    def on_side_stream(self) -> Iterator[None]:
        """Calls inside are made on the side stream. The device is idle before and after."""
        self.device.synchronize()
        with self.device.on(self.device.side_stream):
            yield
        self.device.synchronize()
        self.has_called_on_side_stream = True

    def compare(self, seen: Observation) -> Difference | None:
        """How a call's outputs differ from those of the plain call on the same data, if they do."""
        if seen.data is self.data:
            return self.first.find_difference(seen, self.first.seen)
        [earlier] = (other for other in self.baseline.on_other_data if other.seen.data is seen.data)
        return earlier.find_difference(seen)

    def record_damage(self, damage: list[Finding], label: str) -> None:
        """At once, whichever check made the call: a check cannot lose it, and nor can a crash in the next call."""
        for finding in damage:
            is_known = any((old.check, old.tensor) == (finding.check, finding.tensor) for old in self.damage)
            if is_known or finding.check in self.plan.skip_checks:
                continue
            if hasattr(self, "first"):
                finding = replace(finding, message=f"in {label}, {finding.message}")
            self.damage.append(finding)
            self.journal.add(finding)


class Pending:
    """A call whose work may still be running. All that belongs to one call is held here."""

    def __init__(self, harness: Harness, data: Draw, label: str, poison: Poison, arena: Arena) -> None:
        self.harness, self.data, self.label, self.poison, self.arena = harness, data, label, poison, arena
        self.live_outputs: Outputs = {}
        self._copies: Outputs | None = None
        self._also_returned: list[AlsoReturned] = []
        self._headers: Headers | None = None
        self._snapshot: Snapshot | None = None
        self._allocations: Allocations | None = None
        self._emulation = Emulation(schedule=int(poison.of(THREAD_ORDER) in (HIGH, LOW)))
        self._settings_changed: torch_settings.Values = {}
        self._waited_for_load = 0.0
        self._began_at = self.queued_at = self._ended_at = time.perf_counter()

    def load(self, watch: Watch) -> None:
        harness = self.harness
        self.arena.load(self.data, self.poison)
        if watch is not Watch.NOTHING:
            self._snapshot = Snapshot(self.arena, self.poison)
        if watch is Watch.EVERYTHING:
            self._allocations = Allocations(harness.device, self.poison, harness.settings.guard_allocations)
            queued_at = time.perf_counter()
            harness.device.synchronize()
            self._waited_for_load = time.perf_counter() - queued_at

    def call_kernel(self, around: AbstractContextManager[object]) -> None:
        harness, kernel = self.harness, self.harness.kernel
        arguments = kernel.arguments(self.arena, self.data)
        function = kernel.bound(arguments)
        self._headers = Headers(arguments, harness.plan)
        try:
            with self._emulation.active(), torch_settings.applied(kernel.settings, harness.usual_settings) as changed:
                result = self._run(function, around)
        except KernelRaised:
            self._note_emulation()
            self._inspect_after_failure()
            raise
        self._note_emulation()
        self._settings_changed = changed
        self.live_outputs = kernel.outputs(self.arena, result)
        check_forms(self.live_outputs, harness.forms)
        self._also_returned = kernel.also_returned(self.arena, result, self.live_outputs)

    def _run(self, function: Callable[[], Any], around: AbstractContextManager[object]) -> Any:
        """Setting a call up is the engine's work. Ending it is not: a capture ends badly if the kernel misused it."""
        allocations = self._allocations
        with ExitStack() as entered:
            entered.enter_context(around)
            entered.enter_context(self.harness.device.stream_kept())
            entered.enter_context(allocations.watching() if allocations else torch_private.allocation_hook(None))
            try:
                with blaming_kernel(self.label, case_bytes=self.arena.case_bytes), entered.pop_all():
                    result = function()
                    if self._emulation.fault:
                        raise RuntimeError(self._emulation.fault)
            finally:
                if allocations:  # whatever the kernel made of that error
                    allocations.raise_own_error()
        return result

    def read_now(self) -> None:
        """Queue the copying of the outputs behind the kernel, as a consumer on its stream would read them."""
        with self.harness.device.faults_left_for_later():
            self._copies = self.arena.collect(self.live_outputs, self.data, self.poison)

    def wait(self) -> list[Finding]:
        """Wait for the device, and inspect memory. Gives the damage."""
        with blaming_kernel(self.label):
            self.harness.device.synchronize()
        self._ended_at = time.perf_counter()
        self.harness.journal.kernel_stage(f"judging {self.label}")  # a stray write can still crash the process
        return self._inspect()

    def observe(self) -> Observation:
        """Wait, and copy the outputs unless `read_now` has."""
        damage = self.wait()
        if self._copies is None:
            self._copies = self.arena.collect(self.live_outputs, self.data, self.poison)
        return Observation(
            data=self.data,
            poison=self.poison,
            copies=self._copies,
            live_outputs=self.live_outputs,
            also_returned=tuple(extra._replace(tensor=dense_copy(extra.tensor)) for extra in self._also_returned),
            damage=tuple(damage),
            settings_changed=tuple(self._settings_changed),
            seconds=self._ended_at - self._began_at,
            seconds_waited=self._waited_for_load + self._ended_at - self.queued_at,
            emulated=self._emulation.used,
        )

    def _inspect_after_failure(self) -> None:
        """Even a kernel that refuses its input may do no damage."""
        if not self.harness.device.has_faulted() and not self.harness.device.capture_failed:
            with suppress(RuntimeError):  # the failure that is being reported matters more
                self._inspect()

    def _inspect(self) -> list[Finding]:
        damage: list[Finding] = []
        if self._allocations:
            damage += self._allocations.damage(self.live_outputs)
        if self._snapshot:
            damage += self._snapshot.damage()
        if self._headers:
            damage += self._headers.damage()
        self._snapshot = self._allocations = self._headers = None  # makes room for the copies of the outputs
        self.harness.record_damage(damage, self.label)
        return damage

    def _note_emulation(self) -> None:
        journal = self.harness.journal
        if journal.verdict.evidence == "hardware" and (self._emulation.used or interpreters.have_run()):
            journal.update(evidence="emulated")
        launched = tuple(sorted(self._emulation.launched))
        if launched and launched != journal.verdict.kernels and self.data is self.harness.data:
            journal.update(kernels=launched)
        if self._emulation.fault:
            self.harness.device.emulation_faulted = True
