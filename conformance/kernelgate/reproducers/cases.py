"""Write the reproducer of a spec's case, in a worker; or of a call of `check`, in its caller's process."""

import functools
import os
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from kernelgate.capture.description import Description
from kernelgate.capture.example_cases import described, seeded
from kernelgate.engine import preparing
from kernelgate.engine.device import devices
from kernelgate.engine.device.devices import Device
from kernelgate.engine.journal import Journal, Report
from kernelgate.engine.memory.pages import Placement
from kernelgate.engine.outcomes import CallFailed, Skip
from kernelgate.model.errors import OracleError, SpecError, first_line
from kernelgate.model.narrator import narrating
from kernelgate.model.verdict import Done, Settings, Verdict
from kernelgate.reproducers import imports, markdown, recipes, writing
from kernelgate.reproducers.order import NoScript, Order, Reproducer, clear, folder_for
from kernelgate.reproducers.subject import Subject, unwrapped
from kernelgate.reproducers.trials import IN_A_TRIAL
from kernelgate.spec.plans import Plan, gradient_of


def of_a_case(plan: Plan, settings: Settings, order: Order, report: Report) -> Done:
    """If there is no script, the verdict's `skip` says why, and the report is left to the caller."""
    journal = Journal(report)

    def write() -> None:
        with ExitStack() as held:
            device = preparing.open_device(plan, settings, journal, held)
            *earlier, subject = (
                held.enter_context(_subject(each, device, settings, journal)) for each in (*order.earlier, plan)
            )
            writing.write(subject, earlier, order)

    return Done(Verdict(skip=_why_not(write, order) or None), needs_restart=True, faulted=False)


def of_a_call(kernel: Any, describe: Callable[[ExitStack], Description], verdict: Verdict, parent: Path) -> Reproducer:
    """`describe` sets the call up again, for as long as the stack that it is given stays open."""
    name, finding = _name_of(unwrapped(kernel)[0]), verdict.first_finding()
    assert finding
    identity = name, finding.message, os.environ.get("PYTEST_CURRENT_TEST")
    folder = folder_for(parent, f"{name.rpartition('.')[2]} {finding.check}", identity)
    is_on_the_host = verdict.device == "cpu" or not (accelerator := torch.accelerator.current_accelerator())
    device = devices.device_of("cpu" if is_on_the_host else str(accelerator))
    order = Order(folder, name, replace(verdict, versions=device.versions))

    def write() -> None:
        if IN_A_TRIAL in os.environ:
            raise NoScript("this process is itself a script that is being tried")
        if device.has_faulted():
            raise NoScript("the device has faulted, so the arguments cannot be read. A spec's case would get one")
        with ExitStack() as held:
            call = describe(held)
            held.enter_context((own := devices.device_at(call.results.device)).selected())
            settings, journal = Settings(in_process=True), Journal()
            held.enter_context(narrating("check: a reproducer", journal.stage_label))
            harness = preparing.make_harness(_plan_of(call, order), own, settings, journal, Placement.GUARDED)
            writing.write(Subject(harness, call.arguments), [], order)

    try:
        clear(folder)
        if reason := _why_not(write, order):
            markdown.write_report(order, reason)
    except OSError as error:
        return Reproducer(None, f"it could not be written: {error}")
    return Reproducer(folder, first_line(reason))


def _name_of(kernel: Any) -> str:
    if isinstance(kernel, functools.partial):
        return _name_of(kernel.func)
    named = kernel if hasattr(kernel, "__name__") else type(kernel)
    home = imports.home_of(named)
    return f"{home[0].__name__}.{home[1]}" if home else str(named.__name__)


def _plan_of(call: Description, order: Order) -> Plan:
    """With the gradients of the parameters, if they were judged, or if the call ended before anything was."""
    judged = order.verdict.judged
    parameters = [name for name in call.trainable() if name in call.arguments.enclosed]
    with suppress(OracleError):
        return call.plan([name for name in parameters if not judged or gradient_of(name) in judged])
    return call.plan()


@contextmanager
def _subject(plan: Plan, device: Device, settings: Settings, journal: Journal) -> Iterator[Subject]:
    """There is room behind each tensor, so that a call which overruns one does not end this process."""
    if not plan.example:
        yield Subject(preparing.make_harness(plan, device, settings, journal, Placement.ROOMY))
        return
    with described(plan, settings.seed, device, journal) as (whole, arguments):
        init = plan.example.init
        known = {type(arguments.kernel): seeded(init, settings.seed)} if init else {}
        harness = preparing.make_harness(
            replace(whole, example=plan.example), device, settings, journal, Placement.ROOMY
        )
        yield Subject(harness, arguments, known)


def _why_not(write: Callable[[], None], order: Order) -> str:
    """The verdict matters more than its attachment, so nothing that goes wrong here is raised."""
    finding = order.verdict.first_finding()
    assert finding
    try:
        recipes.require_possible(finding)
        write()
    except NoScript as reason:
        return str(reason)
    except (CallFailed, OracleError, SpecError, Skip) as error:
        return f"the case could not be set up: {error}"
    except Exception as error:
        return f"kernelgate could not write one: {type(error).__name__}: {error}\n{traceback.format_exc()}"
    return ""
