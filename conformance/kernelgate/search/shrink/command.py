"""`kernelgate shrink`."""

import sys
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace

from kernelgate.cases.expansion import Case
from kernelgate.model.errors import BAD_SPEC, NOTHING_JUDGED, printable
from kernelgate.model.verdict import Settings
from kernelgate.report.failures import failure
from kernelgate.search.shrink.shrinker import Shrinker, Spent, pins_for
from kernelgate.search.shrink.space import Space, domain_around, is_listed, rows
from kernelgate.spec.vocabulary import CHECKS
from kernelgate.worker.runner import Result, Runner, distance
from kernelgate.worker.supervisor import Supervisor

NOT_FAILING = 1
_EARLIER = 32  # of the cases before one that passes alone, the most similar, which are run first


def shrink(chosen: Sequence[Case], cases: Sequence[Case], settings: Settings, check: str | None, limit: int) -> int:
    """Shrink the first of the `chosen` cases that fails, and print it. Gives the exit status."""
    with closing(Supervisor(settings, keeps_a_spare=True)) as supervisor:
        runner, results = Runner(supervisor), []
        for result in _results(runner, chosen, cases):
            results.append(result)
            if result.verdict.bad_spec:
                print(failure(result.verdict), file=sys.stderr)
                return BAD_SPEC
            if failed := [name for name in CHECKS if name in result.verdict.failures and check in (None, name)]:
                _shrink(runner, result, _siblings(result.case, cases), failed[0], limit)
                return 0
    for case, verdict, _ in results[: min(len(chosen), 10)]:
        state = f"fails only {', '.join(verdict.failures)}" if verdict.failures else verdict.error or verdict.skip
        print(printable(f"{case.id}: {state or ('is rejected' if verdict.evidence == 'rejected' else 'passes')}"))
    print(f"Nothing to shrink: no case fails {check}." if check else "Nothing to shrink: no case fails.")
    return NOT_FAILING if any(result.verdict.checks for result in results) else NOTHING_JUDGED


def _siblings(case: Case, cases: Sequence[Case]) -> list[Case]:
    return [other for other in cases if (other.spec, other.implementation) == (case.spec, case.implementation)]


def _results(runner: Runner, chosen: Sequence[Case], cases: Sequence[Case]) -> Iterator[Result]:
    """A single case that passes is tried again after those that come before it in a run."""
    result = None
    for case in chosen:
        yield (result := runner.judge_its_shape(case))
    if result and len(chosen) == 1 and "accuracy" in result.verdict.checks and not result.verdict.failures:
        case, siblings = chosen[0], _siblings(result.case, cases)
        before = [other for other in siblings[: siblings.index(case)] if not other.large]
        nearest = sorted(before, key=lambda other: distance(other, case))[:_EARLIER]
        if nearest:
            print(f"it passes alone; trying it after {len(nearest)} of the cases before it", file=sys.stderr)
            yield runner.judge_after([other for other in before if other in nearest], case)


def _shrink(runner: Runner, start: Result, siblings: Sequence[Case], check: str, limit: int) -> None:
    symptom, domain = start.verdict.symptom(check), domain_around(start.case, siblings)
    if pins := pins_for(start.verdict, check):
        runner.supervisor.settings = replace(runner.supervisor.settings, configs=pins)
    shrinker = Shrinker(runner, start, domain, lambda verdict: verdict.symptom(check) == symptom, limit)
    shrinker.on_progress = lambda case: print(f"  still fails: {case.id.split('/', 3)[3]}", file=sys.stderr)
    print(f"shrinking {start.case.id}, which fails {check}", file=sys.stderr)
    ending = "The smallest case found"
    try:
        with runner.narrator.about("shrinking"):
            shrinker.run()
    except (Spent, KeyboardInterrupt) as reason:
        ending = f"{'Stopped at --max-runs' if isinstance(reason, Spent) else 'Interrupted'}. The smallest so far"
    case, verdict, after = shrinker.best
    lines = [f"{ending} that fails {check}, after {shrinker.runs} runs:", f"  {case.id}", ""]
    lines += [textwrap.indent(failure(replace(verdict, printed="")), "  "), ""]
    space = Space(start.case, domain)
    steps = {size.name: step for size, step in zip(space.sizes, space.steps, strict=True) if step > 1}
    lines += [f"{name} stays a multiple of {step}, as the spec has it." for name, step in steps.items()]
    for earlier in after:
        lines += [f"First, in the same process: {earlier.id}", *_as_rows(earlier), ""]
    print(printable("\n".join([*lines, *_as_rows(case)])))


def _as_rows(case: Case) -> list[str]:
    if is_listed(case):
        where = f"the grid '{case.grid}' ({case.spec.grids[case.grid].place()}), whose name decides the data"
    else:
        where = f"a grid with `explored: {case.implementation}`, which keeps the data"
    return [f"Its rows, for {where}:", "", *(f"      {row}" for row in rows(case))]
