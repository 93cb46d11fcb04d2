"""The one way to call a kernel. Every check, timing and the sanitizer go through `Harness.launch`."""

import copy
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Self
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from kernelgate.engine.calls.observations import Baseline, Difference, FirstCall, Observation
from kernelgate.engine.calls.pending import Caller, Pending, Replay, Watch
from kernelgate.engine.data.drawing import draw_case, is_made_alike
from kernelgate.engine.device.devices import Device
from kernelgate.engine.journal import Journal
from kernelgate.engine.memory.arena import Arena, Draw, Placed
from kernelgate.engine.memory.pages import Placement
from kernelgate.engine.memory.poison import NAN, Poison, Zone, spoil
from kernelgate.engine.oracle.forms import output_forms
from kernelgate.engine.oracle.reference import Reference
from kernelgate.engine.oracle.spec_code import SpecCode
from kernelgate.engine.tuning.choices import Tuning
from kernelgate.engine.usercode.binding import Kernel
from kernelgate.engine.usercode.calling import Call
from kernelgate.model.findings import Finding
from kernelgate.model.verdict import Settings
from kernelgate.spec.axes import spelt
from kernelgate.spec.plans import Plan
from kernelgate.tensors.bits import name_of
from kernelgate.tensors.trees import leaves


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
        self.forms: Mapping[str, tuple[tuple[int, ...], torch.dtype | None]] = {
            name: (shape, None if name in self.plan.open_dtypes else dtype)
            for name, (shape, dtype) in output_forms(self.plan, data).items()
        }
        self.prepared = Call(device, kernel.settings)
        self.tuning = Tuning(self.plan, settings, journal)
        self.declared: Reference | None = None  # judges by the precision that an `imprecise` kernel is told to declare
        self.is_judged = True  # false for a neighbour
        self.inherited_buffers = device.live_buffers()  # those that the wrapper has kept from earlier cases
        self.buffer_sizes: list[int] = []  # of those that it allocated in the last call that watched them
        self.spare_arena: Arena | None = None  # that of the first call, once the shared calls have left it
        self.has_called_on_side_stream = False
        self.damage: list[Finding] = []  # the first that any call did to each tensor
        self.times_returned: WeakKeyDictionary[torch.UntypedStorage, int] = WeakKeyDictionary()  # in a caller's process

    def settle_dtypes(self, first: Observation) -> None:
        """Outputs whose dtypes were open must keep those of this call."""
        outputs = dict(self.plan.outputs)
        for name in self.plan.open_dtypes:
            outputs[name] = (output := outputs[name]) and replace(output, dtype=name_of(first.copies[name].dtype))
        self.plan = replace(self.plan, outputs=outputs, open_dtypes=())
        self.forms = output_forms(self.plan, self.data)

    def poison(self, byte: int = NAN, exceptions: Mapping[Zone, int] | None = None) -> Poison:
        return Poison(byte, exceptions or {}, frozenset(self.plan.skip_checks))

    def reference_for(self, data: Draw, is_unusual: bool = False) -> Reference:
        """Runs the oracle. `is_unusual` is for data of another kind than the tolerance was chosen for."""
        plan = replace(self.plan, has_unusual_data=True) if is_unusual else data.plan or self.plan
        return Reference(SpecCode(plan, data, self.device, self.journal.restart_clock))

    def slots_of(self, inputs: Iterable[str]) -> set[str]:
        """Those in which these inputs' tensors lie."""
        found = leaves("", [self.arena.template[name] for name in inputs]).values()
        return {leaf.slot for leaf in found if isinstance(leaf, Placed)}

    def only_reads(self) -> bool:
        """Whether the kernel leaves all its arguments as they are, so that two calls may share them."""
        return not (self.arena.writable or self.damage or "inputs" in self.plan.skip_checks)

    def describe(self, other: Draw) -> str:
        """Other data, for a message."""
        return spelt(self.plan.changes_in(other.plan)) or "other data"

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
        caller: Caller = operator.call,
    ) -> Pending:
        """Load the data and call the kernel, both on the current stream, and do not wait.

        `label` names the call in messages, as in "a later call". `around` encloses the kernel's code alone, as a
        capture must. `extra_seconds` lengthens the time limit, for a delay of the engine's own.
        Raises CallFailed if the kernel raises, or gives outputs of the wrong form.
        """
        return self.loaded(data, label, poison, arena, watch).start(around, replay, extra_seconds, caller)

    def loaded(
        self,
        data: Draw,
        label: str,
        poison: Poison | None = None,
        arena: Arena | None = None,
        watch: Watch = Watch.ARGUMENTS,
    ) -> Pending:
        """The first half of `launch`, for a call that is to `start` later."""
        pending = Pending(self, data, label, poison or self.poison(), arena or self.arena)
        pending.load(watch)
        return pending

    def plan_for(self, data: Draw) -> None:
        """Run any `plan` step now. One that waits for the device would use up a delay."""
        if self.plan.step and self.arena.planned is not data:
            self.loaded(data, "a later call", watch=Watch.NOTHING).run_step()

    def spoil(self, outputs: Mapping[str, Tensor]) -> None:
        """Once freed, right outputs would lend their answer to a later call that does not write its own in time.

        But one whose memory outlives a call may be the caller's, as in a closure.
        """
        for tensor in outputs.values():
            if self.times_returned.get(tensor.untyped_storage(), 0) < 2:
                spoil(tensor, NAN)

    def neighbour(
        self, plan: Plan, draw: Callable[[Arena, int], Draw] = draw_case, placement: Placement | None = None
    ) -> "Harness":
        """The same kernel on another case, or on this one with tensors and objects of its own."""
        self.journal.engine_stage("making the inputs of another case")
        kernel, arena = Kernel(plan), Arena(plan, self.device.torch, placement or self.arena.placement)
        kernel.passes = self.kernel.passes if plan.outputs.keys() == self.plan.outputs.keys() else kernel.passes
        with self.device.stream_kept():
            data = draw(arena, self.settings.seed)
        kernel.add_buffers(arena, data)
        other = Harness(kernel, self.device, arena, data, self.settings, self.journal)
        other.is_judged, other.tuning = False, self.tuning
        self.arena.planned = None  # the two may share an object
        return other

    def with_kernel(self, kernel: Kernel) -> Self:
        """This case, for another form of its kernel, which may give fewer outputs."""
        other = copy.copy(self)
        other.kernel, other.is_judged = kernel, False
        other.forms = {name: form for name, form in self.forms.items() if name in (*kernel.returned, *kernel.written)}
        return other

    def larger(self) -> "Harness | None":
        """A neighbour with larger tensors. It has this case's objects, where those suit it."""
        neighbours = self.plan.neighbours
        if not (plan := neighbours.find_larger() if neighbours.find_larger else neighbours.larger):
            return None
        # Its call is not judged, so quick data will do, and an overrun need not cost the process.
        placement = Placement.GUARDED if self.settings.in_process else Placement.ROOMY
        other = self.neighbour(plan, functools.partial(draw_case, is_probe=True), placement)
        for name in filter(self.arena.is_object, self.plan.prepared & other.arena.template.keys()):
            if is_made_alike(name, self.plan, plan):
                other.arena.template[name] = self.arena.template[name]
        return other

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
