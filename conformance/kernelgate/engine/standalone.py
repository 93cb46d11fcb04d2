"""A case without its checks, in the caller's own process: for `audit` and the benchmarks."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from kernelgate.engine import preparing
from kernelgate.engine.calls.pending import Watch
from kernelgate.engine.data.drawing import draw_case
from kernelgate.engine.device import capacity, devices
from kernelgate.engine.differences import Outputs
from kernelgate.engine.journal import Journal, Report
from kernelgate.engine.memory.arena import Arena
from kernelgate.engine.memory.pages import Placement
from kernelgate.engine.memory.poison import HARMLESS
from kernelgate.engine.oracle.reference import Reference
from kernelgate.engine.oracle.spec_code import SpecCode
from kernelgate.engine.usercode import functions
from kernelgate.model.verdict import Settings
from kernelgate.spec.plans import Plan


def oracle_answer(plan: Plan, seed: int) -> Reference:
    """The case's data and the oracle's answer, on the CPU. None of the kernel's code is imported."""
    capacity.require_host_memory(plan)
    plan, device = _without_kernel(plan), devices.device_of("cpu")
    return Reference(SpecCode(plan, draw_case(Arena(plan, device.torch, Placement.BARE), seed), device))


@contextmanager
def plain_call(plan: Plan, settings: Settings, report: Report) -> Iterator[tuple[Outputs, Reference]]:
    """One call as an ordinary test makes it, with no guards or poison. The turn on the device lasts for the block."""
    journal = Journal(report)
    with ExitStack() as held:
        device = preparing.open_device(plan, settings, journal, held)
        harness = preparing.make_harness(plan, device, settings, journal, Placement.BARE)
        with harness.tuning.as_in_use():
            pending = harness.launch(harness.data, "the call", harness.poison(HARMLESS), watch=Watch.NOTHING)
        pending.wait()
        # The oracle comes second, so that its freed memory cannot lend the kernel an answer.
        yield pending.live_outputs, preparing.run_oracle(harness)


def _without_kernel(plan: Plan) -> Plan:
    """The plan, less the inputs that only the kernel needs, whose making would import its code."""
    own = {source for name in plan.prepared if (tensor := plan.inputs[name]) and (source := tensor.source)}
    needed = {name for f in (plan.oracle, *plan.functions) if f not in own for name in functions.imported(f).names}
    needed |= {*plan.outputs, *(output.against for output in plan.derived.values() if output.against)}
    for name, tensor in reversed(plan.inputs.items()):
        if name in needed and tensor and tensor.source in own:
            needed |= set(functions.imported(tensor.source).names)
    inputs = {name: tensor for name, tensor in plan.inputs.items() if name in needed or name not in plan.prepared}
    return replace(plan, inputs=inputs, prepared=frozenset())
