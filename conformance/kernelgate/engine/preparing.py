"""From a plan to a harness: open the device, import the kernel, draw the data and run the oracle."""

import math
from contextlib import ExitStack
from dataclasses import replace

from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.calls.observations import Observation
from kernelgate.engine.data import lodgers
from kernelgate.engine.data.drawing import draw_case
from kernelgate.engine.device import capacity, devices, locks, probes
from kernelgate.engine.device.devices import Device
from kernelgate.engine.journal import Journal
from kernelgate.engine.memory.arena import Arena
from kernelgate.engine.memory.guards import damage_by_preparing
from kernelgate.engine.memory.pages import Placement
from kernelgate.engine.oracle import indices
from kernelgate.engine.oracle.reference import Reference
from kernelgate.engine.oracle.spec_code import SpecCode
from kernelgate.engine.usercode import binding, features, importing
from kernelgate.model.verdict import Settings
from kernelgate.spec.plans import Plan


def open_device(plan: Plan, settings: Settings, journal: Journal, held: ExitStack) -> Device:
    """Waits for a turn on the device, which lasts until `held` is closed."""
    journal.kernel_stage("importing the kernel")
    importing.import_requirements(plan)  # one of them may be what adds the device type to torch
    if settings.dry_run:
        return devices.device_of("cpu")
    journal.engine_stage("opening the device")
    kind = devices.choose(plan, plan.device in settings.require)
    alone = settings.alone or settings.bench or plan.large or capacity.is_large(plan)
    if alone or kind != "cpu":
        name = devices.identity(kind)
        journal.engine_stage("waiting for its turn on the device", limit=math.inf)
        held.enter_context(locks.turn(name, alone))
        journal.engine_stage("opening the device")
    device = devices.device_of(kind)
    evidence = "hardware" if kind == plan.device else "emulated"
    journal.update(device=device.model, evidence=evidence, versions=device.versions)
    device.require_capability(plan.min_capability, plan.max_capability)
    probes.require_placement(device)
    return device


def make_harness(
    plan: Plan, device: Device, settings: Settings, journal: Journal, placement: Placement, is_probe: bool = False
) -> Harness:
    journal.kernel_stage("importing the kernel")
    with device.stream_kept():
        kernel = binding.Kernel(plan)
        features.require_arguments(plan, kernel.names, kernel.unfilled)
    journal.engine_stage("importing the oracle")
    binding.refuse_unused(plan, kernel)
    if device.torch.type == "cpu":
        capacity.require_host_memory(plan)
    journal.engine_stage("making the inputs")
    arena = Arena(plan, device.torch, placement)
    with device.stream_kept():
        data = draw_case(arena, settings.seed, is_probe)
    kernel.add_buffers(arena, data)
    for name in indices.in_other_width(SpecCode(plan.forward, data, device, journal.restart_clock), arena):
        arena.add_other_width(name, data.inputs[name])
    kernel.bound(kernel.arguments(arena, data))  # so that a dry run finds a mistake in `args`
    if plan.step:
        kernel.bound_step(arena, data)
    harness = Harness(kernel, device, arena, data, settings, journal)
    harness.tuning.compiles_ahead &= not is_probe  # which launches only the first config
    harness.record_damage(list(damage_by_preparing(plan, data)), "")
    return harness


def run_oracle(harness: Harness, first: Observation | None = None) -> Reference:
    """Also tells the harness's data which regions the oracle leaves untouched. Open dtypes need the `first` call."""
    if first:
        harness.settle_dtypes(first)
    harness.journal.engine_stage("running the oracle")
    reference = harness.reference_for(harness.data)
    if harness.arena.placement is not Placement.BARE:
        lodgers.lodge(harness.arena, reference.code.changed_in_objects)
    if harness.kernel.passes:
        # An output that the oracle does not differentiate gets no upstream gradient in the kernel either.
        used = tuple(filter(reference.code.joined.__contains__, harness.plan.upstreams))
        harness.kernel.passes = replace(harness.kernel.passes, used=used, joined=reference.code.joined)
    harness.data.untouched = reference.untouched
    return reference
