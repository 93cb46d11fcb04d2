"""Score the bundled specs on the fault corpus, beside `assert_close`.

Exits 1 on a survivor, a false alarm, or a mistake of logic that is graded `imprecise`.
Faults that hide from listed cases are for `benchmarks.explore`.
"""

import argparse
import multiprocessing
import os
import queue
import re
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch

from benchmarks import baseline, corpus
from benchmarks.corpus import Entry
from kernelgate.cases.expansion import Case
from kernelgate.cases.neighbours import complete_plan
from kernelgate.model.findings import Finding, Grade, Kind
from kernelgate.model.verdict import Settings
from kernelgate.report.failures import failure
from kernelgate.spec.plans import Plan
from kernelgate.worker.supervisor import Supervisor

_SLIPS = (
    "CompilationError",
    "NameError",
    "TypeError",
    "AttributeError",
    "SyntaxError",
    "UnboundLocalError",
    "KeyError",
)
# The kinds whose formula is right. No other may be graded `imprecise`.
_OF_PRECISION = ("extra rounding", "narrow accumulator", "cancellation", "overflow in 16 bits", "near-ties")


@dataclass
class Score:
    entry: Entry
    ran: bool = False
    failure: str = ""  # the checks and the case
    broken: str = ""
    is_imprecise: bool = False
    baseline_fails: bool | None = None

    @property
    def word(self) -> str:
        if self.broken or not self.ran:
            return "BROKEN" if self.broken else "not run"
        if self.is_imprecise and self.entry.kind not in (None, *_OF_PRECISION):
            return "MISGRADED"
        if self.entry.kind:
            return "caught" if self.failure else "SURVIVED"
        return "FALSE ALARM" if self.failure else "passed"


def is_mistake(finding: Finding) -> bool:
    """An edit that does not even run is a mistake in the corpus, and no catch."""
    if finding.kind in (Kind.IMPORT_ERROR, Kind.COMPILE_ERROR):
        return True
    return finding.origin is not None and finding.origin.type in _SLIPS


def with_suite(score: Score, cases: list[Case], supervisor: Supervisor, seed: int = 0) -> None:
    supervisor.settings = Settings(seed, score.entry.timeout)
    for plan in map(complete_plan, cases):
        verdict = supervisor.run(plan)
        score.ran |= bool(verdict.checks)
        mistakes = [finding.message for finding in verdict.findings if is_mistake(finding)]
        if verdict.error or mistakes:
            score.broken = f"{plan.id}: {verdict.error or mistakes[0]}"
        elif verdict.failures:
            score.failure = f"{', '.join(verdict.failures)} in {plan.id.split('/', 2)[2]}"
            score.is_imprecise = any(finding.grade is Grade.IMPRECISE for finding in verdict.findings)
            if score.entry.fails and score.entry.fails not in verdict.failures:
                score.broken = f"it should fail {score.entry.fails}, but fails {score.failure}"
            if not score.entry.kind:
                score.failure += f"\n{failure(verdict)}"
        if verdict.error or verdict.failures:
            return


def with_baseline(score: Score, plans: list[Plan]) -> None:
    arguments = (plans, score.entry.limits, score.entry.timeout, bool(score.entry.kind))  # a false alarm is shown
    process = multiprocessing.get_context("forkserver").Process(target=baseline.run, args=arguments)
    process.start()
    process.join()
    score.baseline_fails = process.exitcode != 0
    if process.exitcode == baseline.BROKEN:
        score.broken = "the baseline itself went wrong"


def totals(scores: list[Score]) -> list[str]:
    lines = []
    for label, faulty in (("faults caught", True), ("false alarms", False)):
        some = [score for score in scores if score.ran and bool(score.entry.kind) == faulty]
        line = f"{label}: kernelgate {sum(bool(score.failure) for score in some)} of {len(some)}"
        if any(score.baseline_fails is not None for score in some):
            line += f"; assert_close {sum(bool(score.baseline_fails) for score in some)} of {len(some)}"
        lines.append(line)
    return [*lines, f"not run on this machine: {sum(not score.ran for score in scores)}"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression to find in 'SPEC: NAME'")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 8))
    parser.add_argument("--no-baseline", action="store_true")
    parser.add_argument(
        "--sample", action="store_true", help="one fault of each spec, which needs no GPU and no long axis"
    )
    options = parser.parse_args()
    gpu = torch.cuda.is_available()
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    multiprocessing.set_forkserver_preload(["benchmarks.baseline"])
    supervisors: queue.SimpleQueue[Supervisor] = queue.SimpleQueue()
    for _ in range(options.jobs):
        supervisors.put(Supervisor(Settings()))

    def judge(entry: Entry) -> Score:
        score, start = Score(entry), time.monotonic()
        with tempfile.TemporaryDirectory() as folder:
            cases = entry.plant(Path(folder).resolve())
            if gpu or not entry.needs:
                with_suite(score, cases, supervisor := supervisors.get())
                supervisor.restart()
                supervisors.put(supervisor)
            if score.ran and not options.no_baseline:
                with_baseline(score, [case.plan() for case in cases])
        other = {None: "-", True: "fails", False: "passes"}[score.baseline_fails]
        cells = (score.word, f"assert_close {other}", f"{time.monotonic() - start:.0f} s", entry.kind or "right")
        print(" | ".join([*cells, entry.title, score.broken or score.failure]), flush=True)
        return score

    chosen = [entry for entry in corpus.entries() if re.search(options.pattern, entry.title) and not entry.hides]
    if options.sample:
        quick = [entry for entry in chosen if entry.kind not in (None, "axis on grid y or z") and not entry.needs]
        chosen = list({entry.spec: entry for entry in reversed(quick)}.values())
    with ThreadPoolExecutor(options.jobs) as pool:  # the longest first; the large last, since they need the GPU alone
        scores = list(pool.map(judge, sorted(chosen, key=lambda entry: (entry.needs == "large", bool(entry.kind)))))
    while not supervisors.empty():
        supervisors.get().close()
    print(f"\nOn {torch.cuda.get_device_name() if gpu else 'the CPU, emulated'}", *totals(scores), sep="\n")
    return int(any(score.word.isupper() for score in scores) or not any(score.ran for score in scores))


if __name__ == "__main__":
    sys.exit(main())
