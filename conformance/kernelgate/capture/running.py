"""Run a caller's case, and leave the caller's process as it was."""

import itertools
import random
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from kernelgate.capture.arguments import Arguments
from kernelgate.capture.description import Description, rules_of
from kernelgate.engine.memory import heap
from kernelgate.engine.outcomes import Skip
from kernelgate.engine.overrides import watching
from kernelgate.engine.run import run_in_process
from kernelgate.model.errors import OracleError
from kernelgate.model.findings import Finding, Grade, Kind
from kernelgate.model.narrator import narrating
from kernelgate.model.verdict import INCONCLUSIVE, Settings, Verdict
from kernelgate.spec.vocabulary import SKIPPABLE_CHECKS
from kernelgate.toolchains import triton_bfloat16

_VALUES = [(-1) ** index * (1 + index / 7) for index in range(16)]
_PLANTED = 1e-4  # a relative error, in one of them


def run_call(
    kernel: Callable[..., Any],
    oracle: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    tolerance: str | Mapping[str, Any],
    skip_checks: dict[str, str],
    may_overwrite: Collection[str] = (),
    is_varied: bool = False,
) -> Verdict:
    """Raises SpecError if the rules do not suit the outputs."""
    try:
        with described(kernel, oracle, args, kwargs, tolerance, skip_checks, may_overwrite, is_varied) as call:
            verdict = _run(call)
            # Only a call of the kernel tells whether its parameters are due gradients, and no call may go unjudged.
            if _is_right(verdict) and not (verdict.error or verdict.skip) and (parameters := call.parameters()):
                verdict = _run_with(parameters, call, verdict)
            if _is_right(verdict) and (names := watching.overridden()) and _is_blind(call.results.device):
                cause = f"with {', '.join(names)} overridden in this process, kernelgate's comparison misses errors"
                mend = "Test the kernel with a spec, where overrides hold for its calls alone"
                return Verdict(error=f"{cause}. {mend}")
            return verdict
    except OracleError as error:
        return Verdict(error=str(error))
    except Skip as skip:
        return Verdict(skip=str(skip))


@contextmanager
def described(
    kernel: Callable[..., Any],
    oracle: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    tolerance: str | Mapping[str, Any],
    skip_checks: dict[str, str],
    may_overwrite: Collection[str] = (),
    is_varied: bool = False,
) -> Iterator[Description]:
    """Inside, the kernel and the oracle may be called. Afterwards the caller's process is as it was."""
    rules, in_inference_mode = rules_of(tolerance), torch.is_inference_mode_enabled()
    with _outside_inference_mode(), ExitStack() as restoring:
        arguments = Arguments(kernel, oracle, args, kwargs, in_inference_mode)
        restoring.callback(arguments.modules.restart)
        _keep_random_state(arguments.device, restoring)
        restoring.enter_context(triton_bfloat16.mended())
        on_the_cpu = sum(tensor.nbytes for tensor in arguments.tensors.values() if tensor.is_cpu)
        restoring.enter_context(heap.reusing_large_blocks(on_the_cpu))
        with narrating("check: running the oracle, to find its outputs"):
            call = Description(arguments, rules, skip_checks, may_overwrite, is_varied)
        yield call


def _is_right(verdict: Verdict) -> bool:
    return verdict.grade() in (None, Grade.LIMITED)


def _run(call: Description, parameters: Collection[str] = ()) -> Verdict:
    plan = call.plan(parameters)
    if parameters and set(parameters).isdisjoint(plan.differentiated):
        raise Skip("the oracle's outputs do not depend on them")
    verdict = run_in_process(plan, Settings(in_process=True), call.results.device)
    if verdict.has_finding(Kind.RESIZED_BUFFER):  # a buffer with guard bytes behind it cannot grow
        verdict = run_in_process(plan, Settings(in_process=True, guard_allocations=False), call.results.device)
    if call.interruption:
        raise call.interruption
    changed = [name for name in call.changed_on_the_host if name not in call.overwritten]
    for name in changed if "inputs" not in plan.skip_checks else ():
        verdict = verdict.with_finding(Finding("inputs", Kind.CHANGED_INPUT, name, f"it changed its input {name}"))
    return verdict


def _run_with(parameters: list[str], call: Description, earlier: Verdict) -> Verdict:
    """The oracle need not have a backward pass for them, since the caller has not asked for one."""
    try:
        verdict = _run(call, parameters)
    except Skip:
        return earlier
    except OracleError as error:
        verdict = Verdict(error=str(error))
    if not _is_right(verdict) or not (cause := verdict.error or verdict.skip):
        return verdict if verdict.failures else replace(verdict, findings=earlier.findings)
    reason = f"{INCONCLUSIVE}: the gradients of {parameters[0]} and any other parameters were not judged: {cause}"
    return replace(earlier, not_run=earlier.not_run | {"grad": reason})


def _is_blind(device: torch.device) -> bool:
    """In a process that has overrides, kernelgate compares with them too. It must show that it still sees an error."""
    x = torch.tensor(_VALUES, dtype=torch.float32, device=device)
    skipped = dict.fromkeys(SKIPPABLE_CHECKS, "only the comparison is tried")

    def misses(error: float, tolerance: str | dict[str, float]) -> bool:
        values = [*_VALUES[:5], _VALUES[5] * (1 + error), *_VALUES[6:]]  # torch does not compute them
        arguments = Arguments(lambda x: torch.tensor(values, dtype=x.dtype, device=x.device), lambda x: x, (x,), {})
        verdict = _run(Description(arguments, rules_of(tolerance), skipped))
        return not (verdict.failures or verdict.error)

    return any(itertools.starmap(misses, itertools.product((_PLANTED, -_PLANTED), ("auto", {"atol": _PLANTED / 10}))))


@contextmanager
def as_the_caller_left_it(device: torch.device | None) -> Iterator[None]:
    """For other runs of the caller's oracle than a case's."""
    with _outside_inference_mode(), ExitStack() as restoring:
        _keep_random_state(device, restoring)
        yield


def _keep_random_state(device: torch.device | None, restoring: ExitStack) -> None:
    """Either function may draw from a global generator, and is called many times."""
    restoring.callback(random.setstate, random.getstate())
    restoring.callback(np.random.set_state, np.random.get_state(legacy=False))
    restoring.callback(torch.set_rng_state, torch.get_rng_state())
    if device and hasattr(module := torch.get_device_module(device), "get_rng_state"):
        restoring.callback(_set_unless_faulted, module, module.get_rng_state(device), device)


def _set_unless_faulted(module: Any, state: torch.Tensor, device: torch.device) -> None:
    with suppress(RuntimeError):  # the verdict on that fault matters more
        module.set_rng_state(state, device)


@contextmanager
def _outside_inference_mode() -> Iterator[None]:
    """The engine writes to its tensors and counts edits, which inference mode forbids. The two functions keep it."""
    has_gradients = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(has_gradients):
        yield
