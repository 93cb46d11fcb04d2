"""One call of a kernel, from loading its data to inspecting memory. Only a harness makes one."""

import enum
import functools
import operator
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from kernelgate.engine.calls.observations import Observation
from kernelgate.engine.differences import Outputs, table_of_equal
from kernelgate.engine.memory.allocations import Allocations
from kernelgate.engine.memory.arena import Arena, Draw
from kernelgate.engine.memory.guards import Headers, Snapshot
from kernelgate.engine.memory.poison import HIGH, LOW, SHARED_MEMORY, THREAD_ORDER, Poison
from kernelgate.engine.oracle.forms import check_forms
from kernelgate.engine.outcomes import KernelRaised, LeftOut, WrongForm
from kernelgate.engine.tuning.steering import Steering
from kernelgate.engine.usercode.binding import AlsoReturned
from kernelgate.engine.usercode.blame import blaming_kernel
from kernelgate.model.findings import Finding, Kind
from kernelgate.spec.plans import Function
from kernelgate.tensors import torch_private
from kernelgate.tensors.bits import dense_copy
from kernelgate.toolchains import interpreters
from kernelgate.toolchains.state import Emulation

if TYPE_CHECKING:
    from kernelgate.engine.calls.harness import Harness

Caller = Callable[[Callable[[], Any]], Any]  # calls the bound kernel, and gives its result


class Watch(enum.Enum):
    """Which memory is inspected after a call."""

    EVERYTHING = enum.auto()  # also what the wrapper allocates. This makes the host wait for the device
    ARGUMENTS = enum.auto()  # the case's tensors and their guards. The host does not wait
    NOTHING = enum.auto()  # for a call that is there for its result or its time alone, and for a capture


class Replay(NamedTuple):
    """Runs in the kernel's place, as a captured graph does."""

    run: Callable[[], None]
    outputs: Outputs  # the tensors that it writes


class Pending:
    """A call whose work may still be running. All that belongs to one call is held here."""

    def __init__(self, harness: "Harness", data: Draw, label: str, poison: Poison, arena: Arena) -> None:
        self.harness, self.data, self.label, self.poison, self.arena = harness, data, label, poison, arena
        self.live_outputs: Outputs = {}
        self._copies: Outputs | None = None
        self._also_returned: list[AlsoReturned] = []
        self._headers: Headers | None = None
        self._snapshot: Snapshot | None = None
        self._allocations: Allocations | None = None
        self._emulation = Emulation(schedule=int(poison.of(THREAD_ORDER) in (HIGH, LOW)))
        self._settings_changed: list[str] = []
        self._waited_for_load = 0.0
        self._began_at = self.queued_at = self._ended_at = time.perf_counter()

    def load(self, watch: Watch) -> None:
        harness = self.harness
        table = self.arena.load(self.data, self.poison)
        if watch is not Watch.NOTHING:
            self._snapshot = Snapshot(self.arena, self.data, self.poison, table)
        if watch is Watch.EVERYTHING:
            self._allocations = Allocations(
                harness.device, self.poison, harness.settings.guard_allocations, harness.buffer_sizes
            )
            harness.device.fill_shared_memory(self.poison.of(SHARED_MEMORY))  # last, as any launch may wipe some
            queued_at = time.perf_counter()
            harness.device.synchronize()
            self._waited_for_load = time.perf_counter() - queued_at

    def start(
        self,
        around: AbstractContextManager[object] | None = None,
        replay: Replay | None = None,
        extra_seconds: float = 0,
        caller: Caller = operator.call,
    ) -> Self:
        """Call the kernel on the current stream, and do not wait. `Harness.launch` explains the arguments."""
        self.run_step(extra_seconds)
        self.harness.journal.kernel_stage(self.label, self.harness.settings.timeout + extra_seconds)
        if replay:
            with blaming_kernel(self.label):
                replay.run()
            self.live_outputs = replay.outputs
        else:
            self._call_kernel([around] if around else [], caller)
        self.queued_at = time.perf_counter()
        return self

    def again(self) -> "Pending":
        """Another call on this one's tensors, watching nothing. They are loaded again if it may have written them."""
        pending = Pending(self.harness, self.data, self.label, self.poison, self.arena)
        if not self.harness.only_reads():
            pending.load(Watch.NOTHING)
        return pending

    def run_step(self, extra_seconds: float = 0) -> None:
        """Run the implementation's `plan`, unless it has this data already."""
        harness, kernel = self.harness, self.harness.kernel
        if harness.plan.step and self.arena.planned is not self.data:
            label, step = f"the plan step before {self.label}", kernel.bound_step(self.arena, self.data)
            harness.journal.kernel_stage(label, harness.settings.timeout + extra_seconds)
            self.arena.planned = None
            self._run(step, harness.plan.step, blaming_kernel(label), [])
            self.arena.planned = self.data

    def _call_kernel(self, around: list[AbstractContextManager[object]], caller: Caller) -> None:
        harness, kernel, allocations = self.harness, self.harness.kernel, self._allocations
        arguments = kernel.arguments(self.arena, self.data)
        function = functools.partial(caller, kernel.bound(arguments))
        self._headers = Headers(arguments, harness.plan) if self._snapshot else None
        if torch_private.may_compile():
            around.append(torch_private.recompiling_freely())
        if allocations or torch_private.may_compile():
            around.append(allocations.watching() if allocations else torch_private.allocation_hook(None))
        try:
            blame = blaming_kernel(self.label, case_bytes=self.arena.case_bytes)
            result = self._run(function, harness.plan.call.function, blame, around)
            self.live_outputs = kernel.outputs(self.arena, result)
            check_forms(self.live_outputs, harness.forms)
        except LeftOut:
            self.wait()  # a fault of this call still fails the case
            raise
        except WrongForm as error:
            error.call = self.label
            raise
        if harness.settings.in_process:
            for storage in {self.live_outputs[name].untyped_storage() for name in kernel.returned}:
                harness.times_returned[storage] = harness.times_returned.get(storage, 0) + 1
        self._also_returned = kernel.also_returned(self.arena, result, self.live_outputs)

    def _run(
        self,
        code: Callable[[], Any],
        reference: Function,
        blame: blaming_kernel,
        around: list[AbstractContextManager[object]],
    ) -> Any:
        tuning = self.harness.tuning
        code, around = tuning.with_its_tuner(code), [Steering(tuning, reference, self._emulation), *around]
        try:
            try:
                result, changes = self.harness.prepared.run(code, reference, blame, self._emulation, around)
            finally:
                if self._allocations:  # whatever the kernel made of that error
                    self._allocations.raise_own_error()
        except KernelRaised:
            self._note_emulation()
            self._inspect_after_failure()
            raise
        self._note_emulation()
        self._settings_changed += changes
        return result

    def read_now(self) -> None:
        """Queue the copying of the outputs behind the kernel, as a consumer on its stream would read them."""
        with self.harness.device.faults_left_for_later():
            self._copies = self.arena.collect(self.live_outputs, self.data, self.poison)

    @property
    def outputs_so_far(self) -> Outputs:
        """What `read_now` copied, or else the outputs themselves."""
        return self._copies or self.live_outputs

    def wait(self, likely: Outputs | None = None) -> list[Finding]:
        """Wait for the device, and inspect memory. Gives the damage.

        If the outputs have the bits of those that are `likely`, the same look shows it, and they need no copies.
        """
        with blaming_kernel(self.label):
            self.harness.device.synchronize()
        self._ended_at = time.perf_counter()
        with blaming_kernel(f"{self.label} left a CUDA error unchecked, so torch's next launch", Kind.UNCHECKED_ERROR):
            self.harness.device.raise_unchecked_error()
        self.harness.journal.kernel_stage(f"judging {self.label}")  # a stray write can still crash the process
        return self._inspect(likely)

    def observe(self) -> Observation:
        """Wait, and copy the outputs unless `read_now` has."""
        first = getattr(self.harness, "first", None)
        is_rerun = self._copies is None and self.data is self.harness.data and not self.data.untouched
        damage = self.wait(first.seen.copies if is_rerun and first and first.bitwise else None)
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
                self.harness.device.raise_unchecked_error()
            with suppress(RuntimeError):
                self._inspect()

    def _inspect(self, likely: Outputs | None = None) -> list[Finding]:
        if not self._snapshot:
            return []
        regions = self._snapshot.regions() + (self._allocations.regions() if self._allocations else [])
        backend, outputs = self.arena.backend, self.live_outputs
        if backend and likely and (table := table_of_equal(outputs, likely)) and backend.holds(regions + table):
            regions_hold, self._copies = True, {name: likely[name] for name in outputs}
        else:
            regions_hold = bool(backend and backend.holds(regions))
        damage: list[Finding] = []
        if self._allocations:
            damage += self._allocations.damage(self.live_outputs, regions_hold)
        if not regions_hold:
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
        is_the_cases = self.harness.is_judged and self.data is self.harness.data
        if is_the_cases and launched and launched != journal.verdict.kernels:
            journal.update(kernels=launched)
        if self._emulation.fault:
            self.harness.device.emulation_faulted = True
