"""A case without its checks, in the caller's own process: for `audit` and the benchmarks."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from kernelgate.execution import preparing
from kernelgate.execution.calling import functions
from kernelgate.execution.calling.oracle import Reference
from kernelgate.execution.calling.spec_code import SpecCode
from kernelgate.execution.device import capacity, devices
from kernelgate.execution.differences import Outputs
from kernelgate.execution.inputs.drawing import draw_case
from kernelgate.execution.journal import Journal, Report
from kernelgate.execution.memory.arena import Arena
from kernelgate.execution.memory.pages import Placement
from kernelgate.execution.memory.poison import HARMLESS
from kernelgate.execution.pending import Watch
from kernelgate.spec.plans import Plan
from kernelgate.verdict import Settings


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
