"""Join a caller's functions to the engine, in place of those that a spec would name."""

import functools
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from torch import Tensor

from kernelgate.auto.following import Follower
from kernelgate.errors import OracleError
from kernelgate.execution.calling.binding import Kernel
from kernelgate.execution.calling.oracle import Reference, output_forms
from kernelgate.execution.calling.spec_code import SpecCode
from kernelgate.execution.device.devices import Device
from kernelgate.execution.harness import Harness, Watch
from kernelgate.execution.inline import other_data
from kernelgate.execution.inline.planning import Given, layout_of, plan_of
from kernelgate.execution.inline.results import as_output
from kernelgate.execution.journal import Journal
from kernelgate.execution.memory.arena import Arena, Draw
from kernelgate.execution.memory.pages import Placement
from kernelgate.execution.observations import Observation
from kernelgate.execution.outcomes import CallFailed
from kernelgate.numerics.bits import dense_copy
from kernelgate.spec.plans import Function, Plan
from kernelgate.verdict import Settings


class GivenKernel(Kernel):
    def __init__(self, plan: Plan, given: Given) -> None:
        self.plan, self.given, self.settings = plan, given, {}
        self.names, self.returned, self.written = set(plan.inputs), list(given.results.returned), given.results.written
        self.interruption: BaseException | None = None  # Ctrl-C, or pytest's skip: the caller's business
        self._objects = given.arguments.copy_objects()
        self._first_outputs: dict[str, Any] | None = None

    def bound(self, arguments: Mapping[str, Any]) -> Callable[[], Any]:
        return functools.partial(self._call, arguments)

    def _call(self, tensors: Mapping[str, Tensor]) -> dict[str, Any]:
        given = self.given
        if self.interruption:
            raise self.interruption
        try:
            result = given.arguments.call(given.kernel, tensors, self._objects)
        except BaseException as error:
            self.interruption = None if isinstance(error, Exception | SystemExit) else error
            raise
        outputs = given.results.by_name(result, tensors)
        outputs |= {name: as_output(outputs[name], given.results.device) for name in self.returned}
        if self._first_outputs is None:
            self._first_outputs = outputs
            return outputs
        # The checks poison outputs. One that outlives the call may be the caller's, as in a closure.
        return outputs | {name: outputs[name].clone() for name in self.returned if self._is_kept(name, outputs[name])}

    def _is_kept(self, name: str, output: Any) -> bool:
        assert self._first_outputs is not None
        first = self._first_outputs[name]
        return isinstance(output, Tensor) and isinstance(first, Tensor) and output.data_ptr() == first.data_ptr()


class _GivenOracle(SpecCode):
    def __init__(self, plan: Plan, draw: Draw, device: Device, given: Given) -> None:
        super().__init__(plan, draw, device)
        self.given = given

    def bound(
        self, reference: Function, outputs: Mapping[str, Tensor] | None, follower: Follower | None
    ) -> Callable[[], Any]:
        given, objects = self.given, self.given.arguments.copy_objects()
        tensors = {name: self.private(name, tensor) for name, tensor in self.draw.inputs.items()}

        def call() -> dict[str, Any]:
            result = given.arguments.call(given.oracle, tensors, objects)
            return given.results.by_name(result, tensors) | {name: tensors[name] for name in given.results.written}

        return call


class InlineHarness(Harness):
    kernel: GivenKernel

    def __init__(self, given: Given, device: Device, settings: Settings, journal: Journal) -> None:
        self.given, plan = given, plan_of(given)
        arena = Arena(plan, device.torch, Placement.GUARDED)
        for name, tensor in given.arguments.tensors.items():
            arena.template[name] = arena.add(name, layout_of(tensor))
        values = {
            name: dense_copy(t.detach().resolve_conj().resolve_neg()) for name, t in given.arguments.tensors.items()
        }
        super().__init__(GivenKernel(plan, given), device, arena, Draw(values, dict(values)), settings, journal)
        # An oracle may answer in a wider dtype, so the first call shows which one the kernel gives.
        self.forms = {name: (shape, None) for name, (shape, _) in self.forms.items()}

    def reference_after(self, first: Observation) -> Reference:
        dtypes = {name: first.copies[name].dtype for name in self.kernel.returned}
        for name, dtype in dtypes.items():
            self.given.results.check_dtype(name, dtype)
        self.plan = plan_of(self.given, dtypes)
        self.forms = output_forms(self.plan, self.data)
        return self.reference_for(self.data)

    def reference_for(self, data: Draw) -> Reference:
        return Reference(_GivenOracle(self.plan, data, self.device, self.given))

    def draw_other_data(self) -> list[Draw]:
        """The first candidate that both functions take for valid, or else the caller's own data."""
        for values in other_data.candidates(self.data.slots):
            draw = Draw({name: self._stored(name, tensor) for name, tensor in values.items()})
            draw = replace(draw, inputs=dict(draw.slots))
            with suppress(OracleError, CallFailed):
                _GivenOracle(self.plan, draw, self.device, self.given).answers()
                self.launch(draw, "a call on other data", watch=Watch.EVERYTHING).wait()
                return [draw]
        return [Draw(dict(self.data.slots), dict(self.data.inputs))]

    def _stored(self, name: str, values: Tensor) -> Tensor:
        """Elements that share an address share a value."""
        if not (slot := self.arena.slots[name]).layout.overlaps:
            return values
        slot.write(values)
        return dense_copy(slot.tensor)
