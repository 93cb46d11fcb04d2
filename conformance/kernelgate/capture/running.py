"""Run such a case, and leave the caller's process as it was."""

import functools
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch

from kernelgate.capture import self_test
from kernelgate.capture.arguments import Arguments
from kernelgate.capture.harness import InlineHarness
from kernelgate.capture.planning import Given, plan_of, rules_of
from kernelgate.engine.device import graphs
from kernelgate.engine.device.devices import Device
from kernelgate.engine.device.probes import require_placement
from kernelgate.engine.journal import Journal
from kernelgate.engine.outcomes import Skip
from kernelgate.engine.overrides import watching
from kernelgate.engine.run import CaseRun
from kernelgate.model.errors import OracleError
from kernelgate.model.findings import Kind
from kernelgate.model.verdict import Mode, Settings, Verdict
from kernelgate.spec.vocabulary import SKIPPABLE_CHECKS


def run_inline(
    kernel: Callable[..., Any],
    oracle: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    tolerance: str | Mapping[str, Any],
    skip_checks: dict[str, str],
) -> Verdict:
    """Raises SpecError if the rules do not suit the outputs."""
    rules, arguments = rules_of(tolerance), Arguments(kernel, args, kwargs)
    with _outside_inference_mode(), _random_state_kept(arguments.device):
        try:
            given = Given.of(kernel, oracle, arguments, rules, skip_checks)
        except OracleError as error:
            return Verdict(error=str(error))
        except Skip as skip:
            return Verdict(skip=str(skip))
        verdict = _run(given, Settings())
        if verdict.has_finding(Kind.RESIZED_BUFFER):  # a buffer with guard bytes behind it cannot grow
            verdict = _run(given, Settings(guard_allocations=False))
        if not verdict.failures and (names := watching.overridden()) and _is_blind(given.results.device):
            cause = f"with {', '.join(names)} overridden in this process, kernelgate's comparison misses errors"
            return Verdict(error=f"{cause}. Test the kernel with a spec, where overrides hold for its calls alone")
        return verdict


def _is_blind(device: torch.device) -> bool:
    skipped = dict.fromkeys(SKIPPABLE_CHECKS, "only the comparison is tried")
    for kernel, oracle, x in self_test.wrong_cases(device):
        verdict = _run(Given.of(kernel, oracle, Arguments(kernel, (x,), {}), rules_of("auto"), skipped), Settings())
        if not (verdict.failures or verdict.error):
            return True
    return False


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
def _random_state_kept(device: torch.device | None) -> Iterator[None]:
    """Either function may draw from a global generator, and is called many times."""
    with ExitStack() as restoring:
        restoring.callback(random.setstate, random.getstate())
        restoring.callback(np.random.set_state, np.random.get_state(legacy=False))
        restoring.callback(torch.set_rng_state, torch.get_rng_state())
        if device and hasattr(module := torch.get_device_module(device), "get_rng_state"):
            restoring.callback(_set_unless_faulted, module, module.get_rng_state(device), device)
        yield


def _set_unless_faulted(module: Any, state: torch.Tensor, device: torch.device) -> None:
    with suppress(RuntimeError):  # the verdict on that fault matters more
        module.set_rng_state(state, device)


@contextmanager
def _outside_inference_mode() -> Iterator[None]:
    """The engine writes to its tensors and counts edits, which inference mode forbids. The two functions keep it."""
    has_gradients = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(has_gradients):
        yield
