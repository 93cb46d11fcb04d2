"""Run such a case, and leave the caller's process as it was."""

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from kernelgate.errors import OracleError
from kernelgate.execution.device import graphs
from kernelgate.execution.device.devices import Device
from kernelgate.execution.device.probes import require_placement
from kernelgate.execution.inline.arguments import Arguments
from kernelgate.execution.inline.harness import InlineHarness
from kernelgate.execution.inline.planning import Given, plan_of
from kernelgate.execution.journal import Journal
from kernelgate.execution.outcomes import Skip
from kernelgate.execution.run import CaseRun
from kernelgate.findings import Kind
from kernelgate.spec.expressions import Expression
from kernelgate.verdict import Mode, Settings, Verdict


def run_inline(
    kernel: Callable[..., Any],
    oracle: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    rules: Mapping[str, Expression],
    skip_checks: dict[str, str],
) -> Verdict:
    """Raises SpecError if the rules do not suit the outputs."""
    arguments = Arguments(kernel, args, kwargs)
    with _outside_inference_mode():
        try:
            given = Given.of(kernel, oracle, arguments, rules, skip_checks)
        except OracleError as error:
            return Verdict(error=str(error))
        except Skip as skip:
            return Verdict(skip=str(skip))
        verdict = _run(given, Settings())
        if verdict.has_finding(Kind.RESIZED_BUFFER):  # a buffer with guard bytes behind it cannot grow
            verdict = _run(given, Settings(guard_allocations=False))
        return verdict


def _run(given: Given, settings: Settings) -> Verdict:
    journal, harness = Journal(), None
    case = CaseRun(plan_of(given), settings, Mode.JUDGE, journal)
    case.device = device = _device(given.results.device)
    journal.update(device=device.model, evidence="hardware")
    with _selected(device), case.early_endings():
        require_placement(device)
        harness = InlineHarness(given, device, settings, journal)
        case.run_checks(harness, harness.reference_after)
    if harness and harness.kernel.interruptions:
        raise harness.kernel.interruptions[0]
    return journal.verdict


@functools.cache
def _device(device: torch.device) -> Device:
    return Device(device.type, torch.get_device_module(device.type), device)


@contextmanager
def _selected(device: Device) -> Iterator[None]:
    """There is no fresh process for the next case, so what this one broke is mended."""
    with ExitStack() as entered:
        if device.torch.index is not None and hasattr(device.module, "device"):
            entered.enter_context(device.module.device(device.torch.index))
        try:
            yield
        finally:
            if device.capture_failed and not device.faulted:
                graphs.recover(device)
            device.emulation_faulted = device.capture_failed = False
            device.last_graph = None


@contextmanager
def _outside_inference_mode() -> Iterator[None]:
    """The engine writes to its tensors and counts edits, which inference mode forbids. The two functions keep it."""
    has_gradients = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(has_gradients):
        yield
