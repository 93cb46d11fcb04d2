"""Score `run` and `explore` on the fault corpus, with each spec cut down to three typical shapes.

Exits 1 on a false alarm, or if `explore` catches under 95% of the faults.
"""

import argparse
import os
import queue
import re
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from benchmarks import corpus
from benchmarks.corpus import Entry
from benchmarks.score import is_mistake
from kernelgate.cases.expansion import Case
from kernelgate.cases.neighbours import complete_plan
from kernelgate.cases.sampling import Dice
from kernelgate.model.verdict import Settings
from kernelgate.report.failures import failure
from kernelgate.search.explore.search import Search, Stop
from kernelgate.worker.runner import Result, Runner
from kernelgate.worker.supervisor import Supervisor

_AIM = 0.95


@dataclass
class Score:
    entry: Entry
    ran: bool = False
    run_fails: bool = False
    found: Result | None = None  # the first failure or error of the search
    judged: int = 0

    @property
    def word(self) -> str:
        verdict = self.found.verdict if self.found else None
        if not self.ran:
            return "not run"
        if verdict and (not verdict.failures or any(map(is_mistake, verdict.findings))):
            return "BROKEN"
        if self.entry.kind:
            return "caught" if verdict else "survived"
        return "FALSE ALARM" if verdict or self.run_fails else "passed"


def explore(score: Score, cases: list[Case], runner: Runner, seconds: float, seed: int) -> None:
    """As `kernelgate explore -x` does, but with no shrinking. Only a fault that needs them gets the large cases."""
    deadline = float("inf")

    def report(result: Result) -> None:
        score.judged += 1
        if result.verdict.failures or result.verdict.error:
            score.found = result
            raise Stop

    def check_in() -> None:
        if time.monotonic() > deadline:
            raise Stop

    search = Search(cases, runner, Dice(f"{seed} None"), report, check_in)
    with suppress(Stop):
        if search.open() and score.entry.needs == "large":
            search.run_large()
        elif search.candidates:
            deadline = time.monotonic() + seconds
            search.run()


def totals(scores: list[Score]) -> list[str]:
    faults = [score for score in scores if score.ran and score.entry.kind]
    groups = {"all faults": faults, "those that hide": [score for score in faults if score.entry.hides]}
    lines = [
        f"{title}: run {sum(score.run_fails for score in some)} of {len(some)}; "
        f"explore {sum(score.word == 'caught' for score in some)} of {len(some)}"
        for title, some in groups.items()
    ]
    right = [score for score in scores if score.ran and not score.entry.kind]
    alarms = sum(score.word != "passed" for score in right)
    lines.append(f"false alarms: {alarms} of {len(right)} right kernels, in {sum(s.judged for s in right):,} cases")
    return [*lines, f"not run on this machine: {sum(not score.ran for score in scores)}"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression to find in 'SPEC: NAME'")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 8))
    parser.add_argument("--time", type=float, default=60, help="seconds of search for each kernel")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-domain", action="store_true", help="also take away each spec's domain")
    options = parser.parse_args()
    gpu = torch.cuda.is_available()
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    supervisors: queue.SimpleQueue[Supervisor] = queue.SimpleQueue()
    for _ in range(options.jobs):
        supervisors.put(Supervisor(Settings()))

    def judge(entry: Entry) -> Score:
        score, start = Score(entry), time.monotonic()
        with tempfile.TemporaryDirectory() as folder:
            cases = entry.plant_cut_down(Path(folder).resolve(), has_domain=not options.no_domain)
            if gpu or not entry.needs:
                supervisor = supervisors.get()
                supervisor.settings = Settings(options.seed, entry.timeout, trace=True)
                for verdict in map(supervisor.run, map(complete_plan, cases)):
                    score.ran, score.run_fails = score.ran or bool(verdict.checks), bool(verdict.failures)
                    if score.run_fails:
                        break
                supervisor.restart()
                if score.ran:
                    explore(score, cases, Runner(supervisor), options.time, options.seed)
                supervisor.restart()
                supervisors.put(supervisor)
        cells = [score.word, f"run {'fails' if score.run_fails else 'passes'}", f"{time.monotonic() - start:.0f} s"]
        cells += [f"{score.judged} cases", entry.title, score.found.case.id.split("/", 2)[2] if score.found else ""]
        print(" | ".join(cells), flush=True)
        if score.found and score.word.isupper():
            print(failure(score.found.verdict), flush=True)
        return score

    chosen = [entry for entry in corpus.entries() if entry.typical and re.search(options.pattern, entry.title)]
    with ThreadPoolExecutor(options.jobs) as pool:  # the longest first; the large last, since they need the GPU alone
        order = sorted(chosen, key=lambda entry: (entry.needs == "large", bool(entry.kind), not entry.hides))
        scores = list(pool.map(judge, order))
    while not supervisors.empty():
        supervisors.get().close()
    print(f"\nOn {torch.cuda.get_device_name() if gpu else 'the CPU, emulated'}", *totals(scores), sep="\n")
    caught = [score.word == "caught" for score in scores if score.ran and score.entry.kind]
    is_sound = any(score.ran for score in scores) and not any(score.word.isupper() for score in scores)
    return int(not is_sound or sum(caught) < _AIM * len(caught))


if __name__ == "__main__":
    sys.exit(main())
