"""Shrink a failure, and have a worker write its reproducer."""

import bisect
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kernelgate.cases.expansion import Case
from kernelgate.cases.neighbours import complete_plan
from kernelgate.model.errors import SpecError, first_line
from kernelgate.model.findings import Kind
from kernelgate.model.verdict import Verdict
from kernelgate.reproducers.markdown import write_report
from kernelgate.reproducers.order import SCRIPT, Order, Reproducer, clear, folder_for
from kernelgate.search.shrink.shrinker import Shrinker, Spent, pins_for
from kernelgate.search.shrink.space import domain_around
from kernelgate.spec.lookup import ADAPTERS
from kernelgate.worker.runner import Result, Runner

_MOST_RUNS, _MOST_SECONDS = 200, 30.0  # to shrink one failure
_MARGINS = (1, 4, 1000)  # a failure near the first only just shows. One under the last may look like a last digit


def write_reproducer(runner: Runner, failure: Result, siblings: Sequence[Case] | None, parent: Path) -> Reproducer:
    """`siblings` are the cases of its implementation, or None if it is as small as it gets."""
    supervisor, usual = runner.supervisor, runner.supervisor.settings
    finding = failure.verdict.first_finding()
    assert finding
    tools = tuple(tool for tool in usual.sanitize if tool == finding.check)
    supervisor.settings = replace(usual, save_failures=None, bench=False, trace=False, sanitize=tools)
    try:
        with runner.narrator.about(f"a reproducer of {failure.case.id}"):
            smallest = failure if siblings is None else _shrunk(runner, failure, siblings)
            title, identity = f"{failure.case.id.rsplit('/', 2)[0]} {finding.check}", (failure.case.id, usual.seed)
            folder = folder_for(parent, title, (*identity, failure.verdict.symptom()))
            supervisor.settings = replace(supervisor.settings, configs=())
            reproducer = _written(runner, smallest, folder)
            return (
                _written(runner, failure, folder)
                if reproducer.why_no_script and smallest is not failure
                else reproducer
            )
    finally:
        supervisor.settings = usual


def clarity(verdict: Verdict) -> int:
    """How plainly wrong its values are. A maintainer would put a faint failure down to rounding."""
    return bisect.bisect(_MARGINS, verdict.margin or 0) if "accuracy" in verdict.failures else len(_MARGINS)


def _shrunk(runner: Runner, start: Result, siblings: Sequence[Case]) -> Result:
    verdict, supervisor = start.verdict, runner.supervisor
    if verdict.is_flaky or verdict.has_finding(Kind.TIMEOUT):
        return start

    def is_same_failure(other: Verdict) -> bool:
        is_clear = clarity(other) >= clarity(verdict)
        return (other.symptom(), other.grade()) == (verdict.symptom(), verdict.grade()) and is_clear

    supervisor.settings = replace(supervisor.settings, configs=pins_for(verdict) or supervisor.settings.configs)
    with suppress(SpecError):
        domain, deadline = domain_around(start.case, siblings), time.monotonic() + _MOST_SECONDS
        shrinker = Shrinker(runner, start, domain, is_same_failure, _MOST_RUNS, deadline)
        with suppress(Spent):
            shrinker.run()
        return shrinker.best
    return start


def _written(runner: Runner, result: Result, folder: Path) -> Reproducer:
    plan = complete_plan(result.case)
    function = plan.call.function
    is_an_adapter = isinstance(function.module, Path) and function.module.is_relative_to(ADAPTERS)
    kernel = (
        result.case.spec.name
        if is_an_adapter
        else f"{getattr(function.module, 'name', function.module)}:{function.name}"
    )
    order = Order(folder, kernel, result.verdict, plan.id, tuple(map(complete_plan, result.after)))
    clear(folder)
    answer = runner.supervisor.write_reproducer(plan, order)
    if answer.failures or answer.error:
        reason = f"the worker that was writing it failed: {answer.error or next(iter(answer.failures.values()))}"
    elif not (reason := answer.skip or "") and (folder / SCRIPT).is_file():
        return Reproducer(folder)
    clear(folder)
    write_report(order, reason)
    return Reproducer(folder, first_line(reason))
