"""Join a caller's functions to the engine, in place of those that a spec would name."""

import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from kernelgate.capture import other_data, staleness
from kernelgate.capture.arguments import Copies, plain
from kernelgate.capture.planning import Given, plan_of
from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.calls.observations import Observation
from kernelgate.engine.calls.pending import Watch
from kernelgate.engine.device.devices import Device
from kernelgate.engine.differences import same_bits
from kernelgate.engine.journal import Journal
from kernelgate.engine.memory.arena import Arena, Draw, is_plain_tensor
from kernelgate.engine.memory.pages import Placement
from kernelgate.engine.memory.poison import Zone
from kernelgate.engine.memory.slots import Layout
from kernelgate.engine.oracle.reference import Reference, output_forms
from kernelgate.engine.oracle.spec_code import SpecCode
from kernelgate.engine.outcomes import CallFailed, Skip
from kernelgate.engine.overrides import watching
from kernelgate.engine.usercode.binding import Kernel
from kernelgate.engine.usercode.gradients import Forward
from kernelgate.model.errors import OracleError
from kernelgate.model.findings import Finding, Kind
from kernelgate.model.verdict import INCONCLUSIVE, Settings
from kernelgate.spec.plans import Function, Plan, TensorPlan, gradient_of, upstream_of
from kernelgate.tensors.bits import dense_copy
from kernelgate.tolerance.auto.following import Follower
from kernelgate.tolerance.comparison import has_judged_any


class GivenKernel(Kernel):
    def __init__(self, plan: Plan, given: Given) -> None:
        self.plan, self.given, self.settings = plan, given, {}
        self.forward, self.passes = plan.forward, given.training.passes if given.training else None
        self.names = {*given.arguments.tensors, *map(upstream_of, plan.upstreams)}
        self.returned = [*given.results.returned, *map(gradient_of, plan.differentiated)]
        self.written = given.results.written
        self.interruptions: list[BaseException] = []  # Ctrl-C, or pytest's skip: the caller's business
        self.last_objects = Copies({}, {})  # those of the latest call
        self.times_returned: weakref.WeakKeyDictionary[torch.UntypedStorage, int] = weakref.WeakKeyDictionary()

    def _bound_forward(self, arguments: Mapping[str, Any]) -> Callable[[], Any]:
        return lambda: self._run_forward(dict(arguments))[0]

    def _run_forward(self, arguments: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Objects are copied as part of the call, so that a graph's replay starts from their first state too."""
        given = self.given
        if self.interruptions:
            raise self.interruptions[0]
        copies = given.arguments.copies(arguments, self.plan.differentiated)
        watching.note_kernel(given.kernel)
        try:
            result = given.arguments.call(given.kernel, copies)
        except BaseException as error:
            self.interruptions += [] if isinstance(error, Exception | SystemExit) else [error]
            raise
        self.last_objects = Copies({}, copies.objects)
        tracked = given.results.by_name(result, copies)
        outputs = {name: given.results.as_output(name, value) for name, value in tracked.items()}
        returned = [outputs[name] for name in given.results.returned]
        for storage in {tensor.untyped_storage() for tensor in returned if is_plain_tensor(tensor)}:
            self.times_returned[storage] = self.times_returned.get(storage, 0) + 1
        return outputs, tracked | {name: copies.tensors[name] for name in self.written}


class _GivenOracle(SpecCode):
    def __init__(self, plan: Plan, draw: Draw, device: Device, given: Given) -> None:
        super().__init__(plan, draw, device)
        self.given = given

    def bound(
        self, reference: Function, outputs: Mapping[str, Tensor] | None, follower: Follower | None
    ) -> Callable[[], Any]:
        forward = self.forward()
        return lambda: forward({})[0]

    def watched(self, reference: Function) -> AbstractContextManager[None]:
        return watching.refusing_overrides()

    def forward(self) -> Forward:
        arguments, results, device = self.given.arguments, self.given.results, self.device.oracle_device
        values = {name: plain(arguments.tensors[name]) for name in results.buffers} | self.draw.inputs
        tensors = {name: arguments.laid_out(name, values[name].to(device)) for name in arguments.tensors}
        copies = arguments.copies(tensors, self.plan.differentiated)

        def call(tracked: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
            copies.tensors.update(arguments.dressed({name: tracked[name] for name in self.plan.differentiated}))
            result = arguments.call(self.given.oracle, copies)
            answers = results.by_name(result, copies) | {name: copies.tensors[name] for name in results.written}
            return answers, answers

        return call

    def private(self, name: str, value: Any) -> Any:
        copy = super().private(name, value)
        return self.given.arguments.laid_out(name, copy) if name in self.given.arguments.tensors else copy


class InlineHarness(Harness):
    kernel: GivenKernel

    def __init__(self, given: Given, device: Device, settings: Settings, journal: Journal) -> None:
        self.given, plan = given, plan_of(given)
        self._earlier_buffers = {id(buffer): buffer for buffer in device.kept_buffers}
        arena = Arena(plan, device.torch, Placement.GUARDED)
        for name, layout in given.arguments.layouts.items():
            contents = None if name in plan.inputs else Zone("unwritten", f"what {name} held before the call")
            arena.template[name] = arena.add(name, layout, contents)
        values = {name: tensor for name, tensor in given.arguments.values().items() if name in plan.inputs}
        for name, tensor in given.training.upstreams.items() if given.training else ():
            key = upstream_of(name)
            values[key], arena.template[key] = tensor, arena.add(key, Layout.of(TensorPlan(plan.oracle.place), tensor))
        super().__init__(GivenKernel(plan, given), device, arena, Draw(values, dict(values)), settings, journal)
        # An oracle may answer in a wider dtype, so the first call shows which one the kernel gives.
        self.forms = {name: (shape, None) for name, (shape, _) in self.forms.items()}

    def reference_after(self, first: Observation) -> Reference:
        for name in self.given.results.changed_on_the_host(self.kernel.last_objects):
            self.record_damage([Finding("inputs", Kind.CHANGED_INPUT, name, f"it changed its input {name}")], "")
        dtypes = {name: first.copies[name].dtype for name in self.given.results.returned}
        for name, dtype in dtypes.items():
            self.given.results.check_dtype(name, dtype)
        self.plan = plan_of(self.given, dtypes)
        self.forms = output_forms(self.plan, self.data)
        return self.reference_for(self.data)

    def reference_for(self, data: Draw, is_unusual: bool = False) -> Reference:
        return Reference(_GivenOracle(replace(self.plan, has_unusual_data=is_unusual), data, self.device, self.given))

    def spoil(self, outputs: Mapping[str, Tensor]) -> None:
        """An output whose memory outlives a call may be the caller's, as in a closure."""
        counts = self.kernel.times_returned
        super().spoil({name: t for name, t in outputs.items() if counts.get(t.untyped_storage(), 0) < 2})

    def is_larger_call_due(self) -> bool:
        """A crash would be the caller's too, so only if the kernel has made a buffer that it could regrow."""
        new = [buffer for buffer in self.device.kept_buffers if id(buffer) not in self._earlier_buffers]
        return any(buffer.is_alive for buffer in new) and not self.baseline.overwritten

    def larger(self) -> Harness | None:
        """The first way of lengthening the arguments that the oracle takes for valid."""
        given = self.given
        for arguments in given.arguments.lengthened(given.kernel):
            with suppress(OracleError, Skip):
                longer = Given.of(given.kernel, given.oracle, arguments, given.rules, given.skip_checks)
                other = InlineHarness(longer, self.device, self.settings, self.journal)
                other.is_judged = False
                return other
        return None

    def draw_other_data(self) -> list[Draw]:
        """The first candidate that both functions take for valid, or else the caller's own data."""
        for values in other_data.candidates(self.data.slots):
            draw = self.draw_of(values)
            if same_bits(draw.slots, self.data.slots, {}):
                continue
            with suppress(OracleError, CallFailed):
                _GivenOracle(self.plan, draw, self.device, self.given).answers()
                self.launch(draw, "a call on other data", watch=Watch.EVERYTHING).wait()
                return [draw]
        if any(tensor.numel() for tensor in self.data.slots.values()) or not self.data.slots:
            cause = "no other data could be made from the arguments, so a stale result would not show"
            self.journal.note_not_run("repeat", f"{INCONCLUSIVE}: {cause}")
        return [Draw(dict(self.data.slots), dict(self.data.inputs))]

    def draw_of(self, values: Mapping[str, Tensor]) -> Draw:
        slots = {name: self._stored(name, tensor) for name, tensor in values.items()}
        return Draw(slots, dict(slots))

    def judge_other_data(self, seen: Observation) -> Iterator[Finding]:
        """No second case follows, in which something that the kernel has kept would show."""
        if has_judged_any(self.first.comparisons) and not same_bits(seen.data.slots, self.data.slots, {}):
            yield from staleness.find_wrong_result(self, seen)

    def _stored(self, name: str, values: Tensor) -> Tensor:
        """Elements that share an address share a value."""
        if not (slot := self.arena.slots[name]).layout.overlaps:
            return values
        slot.write(values)
        return dense_copy(slot.tensor)
