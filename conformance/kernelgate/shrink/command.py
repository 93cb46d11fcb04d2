"""`kernelgate shrink`."""

import sys
import textwrap
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from kernelgate.errors import BAD_SPEC, NOTHING_JUDGED, printable
from kernelgate.failures import failure
from kernelgate.findings import Kind, Origin
from kernelgate.shrink.search import Point, Search
from kernelgate.shrink.space import Space, rows
from kernelgate.spec.cases import Case
from kernelgate.spec.vocabulary import CHECKS
from kernelgate.verdict import Settings, Verdict
from kernelgate.worker.supervisor import Supervisor

NOT_FAILING = 1


class _Spent(Exception):
    """The limit on runs is reached."""


def shrink(chosen: Sequence[Case], cases: Sequence[Case], settings: Settings, check: str | None, limit: int) -> int:
    """Shrink the first of the `chosen` cases that fails, and print it. Gives the exit status."""
    with closing(Supervisor(settings)) as supervisor:
        verdicts = []
        for case in chosen:
            verdicts.append(verdict := supervisor.run(case.plan()))
            if verdict.bad_spec:
                print(failure(verdict), file=sys.stderr)
                return BAD_SPEC
            if failed := [name for name in CHECKS if name in verdict.failures and check in (None, name)]:
                siblings = [c for c in cases if (c.spec, c.implementation) == (case.spec, case.implementation)]
                _Shrinker(supervisor, Space(case, siblings), verdict, failed[0], limit).run()
                return 0
    for case, verdict in zip(chosen[:10], verdicts, strict=False):
        state = f"fails only {', '.join(verdict.failures)}" if verdict.failures else verdict.error or verdict.skip
        print(printable(f"{case.id}: {state or ('is rejected' if verdict.evidence == 'rejected' else 'passes')}"))
    print(f"Nothing to shrink: no case fails {check}." if check else "Nothing to shrink: no case fails.")
    return NOT_FAILING if any(verdict.checks for verdict in verdicts) else NOTHING_JUDGED


class _Shrinker:
    def __init__(self, supervisor: Supervisor, space: Space, verdict: Verdict, check: str, limit: int) -> None:
        self.supervisor, self.space, self.check, self.limit = supervisor, space, check, limit
        self.verdict, self.symptom = verdict, _symptom(verdict, check)
        self.runs = 0

    def run(self) -> None:
        space, ending = self.space, "The smallest case found"
        search = Search(space.start, space.steps, space.allows, self._fails)
        print(f"shrinking {space.case.id}, which fails {self.check}", file=sys.stderr)
        try:
            search.run()
        except (_Spent, KeyboardInterrupt) as reason:
            ending = f"{'Stopped at --max-runs' if isinstance(reason, _Spent) else 'Interrupted'}. The smallest so far"
        case = space.at(search.best)
        grid = case.spec.grids[case.grid]
        lines = [f"{ending} that fails {self.check}, after {self.runs} runs:", f"  {case.id}", ""]
        lines += [textwrap.indent(failure(replace(self.verdict, printed="")), "  "), ""]
        lines += [f"{name} stays a multiple of {n}, as in every case." for name, n in space.units.items() if n > 1]
        lines += [f"Its rows, for the grid '{case.grid}' ({grid.place()}), whose name decides the data:", ""]
        print(printable("\n".join([*lines, *(f"      {row}" for row in rows(case))])))

    def _fails(self, point: Point) -> bool:
        """A failure counts only if it shows in a fresh process too, as it must when its row is run alone."""
        if self.runs == self.limit:
            raise _Spent
        self.runs += 1
        case = self.space.at(point)
        warm, verdict = self.supervisor.is_warm, self.supervisor.run(case.plan())
        if warm and _symptom(verdict, self.check) == self.symptom:
            self.supervisor.restart()
            verdict = self.supervisor.run(case.plan())
        if _symptom(verdict, self.check) != self.symptom:
            return False
        print(f"  still fails: {case.id.split('/', 3)[3]}", file=sys.stderr)
        self.verdict = verdict
        return True


def _symptom(verdict: Verdict, check: str) -> tuple[str, Origin | None] | None:
    """What must stay the same. `run` fails in many ways: a refusal of a small size is not the crash being hunted."""
    finding = next((finding for finding in verdict.findings if finding.check == check), None)
    if finding is None:
        return None
    if check == "run" or finding.kind == Kind.WRONG_FORM:
        return finding.kind, finding.origin
    return check, None
