"""Repeat, with many seeds, the checks whose verdicts could depend on timing. Needs a GPU.

Each fault must fail its own check in every run, and no right kernel may fail. Exits 1 otherwise.
"""

import argparse
import os
import queue
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch

from benchmarks import corpus
from benchmarks.corpus import Entry
from kernelgate.cases.expansion import Case, expand
from kernelgate.cases.neighbours import complete_plan
from kernelgate.model.verdict import INCONCLUSIVE, Settings
from kernelgate.report.failures import failure
from kernelgate.spec import loading
from kernelgate.worker.supervisor import Supervisor

Job = Callable[[Supervisor, int], tuple[bool, str]]  # given the number of seeds: whether all went well, and a line
_CASES = 4  # of each bundled kernel


def fault(entry: Entry, cases: list[Case], supervisor: Supervisor, seeds: int) -> tuple[bool, str]:
    """Each run is of the spec's first case, in a fresh process."""
    messages = []
    for seed in range(seeds):
        supervisor.restart()
        supervisor.settings = Settings(seed)
        verdict = supervisor.run(complete_plan(cases[0]))
        messages.append(verdict.failures.get(str(entry.fails), "").partition("\n")[0])
    counts = Counter(re.sub(r"\d[\d,]*", "N", message) or "MISSED" for message in messages)
    lines = [f"{entry.title}: {entry.fails} in {sum(map(bool, messages))} of {seeds}"]
    return all(messages), "\n".join([*lines, *(f"    {count}: {text}" for text, count in counts.items())])


def right(title: str, cases: list[Case], supervisor: Supervisor, seeds: int) -> tuple[bool, str]:
    alarms, inconclusive = [], Counter[str]()
    supervisor.restart()
    for seed in range(seeds):
        supervisor.settings = Settings(seed)
        for case in cases:
            verdict = supervisor.run(complete_plan(case))
            if verdict.failures or verdict.error or verdict.skip:
                alarms.append(f"{case.id}, seed {seed}: {verdict.skip or failure(verdict)}")
            inconclusive.update(name for name, why in verdict.not_run.items() if why.startswith(INCONCLUSIVE))
    line = f"{title}: {len(alarms)} alarms in {seeds * len(cases)} cases; inconclusive: {dict(inconclusive) or 'none'}"
    return not alarms, "\n".join([line, *alarms[:1]])


def _spread(cases: list[Case]) -> list[Case]:
    accepted = [case for case in cases if not case.large and not case.plan().rejections]
    return accepted[:: -(-len(accepted) // _CASES)]


def jobs(folder: Path) -> Iterator[tuple[str, Job]]:
    for path in [Path(__file__).with_name("specs") / "libraries.yaml", *sorted(loading.BUNDLED.glob("*.yaml"))]:
        every = [case for case in expand(loading.load(path)) if case.device == "cuda"]
        for name in dict.fromkeys(case.implementation for case in every):
            cases = _spread([case for case in every if case.implementation == name])
            yield (title := f"right: {path.stem}/{name}"), partial(right, title, cases)
    for number, entry in enumerate(corpus.entries()):
        if entry.fails and entry.suite == loading.BUNDLED.parent:
            yield f"fault: {entry.title}", partial(fault, entry, entry.plant(folder / str(number)))
        elif not entry.kind and entry.needs == "gpu":
            title = f"right: {entry.title}"
            yield title, partial(right, title, _spread(entry.plant(folder / str(number))))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression, such as '^fault' or '^right'")
    parser.add_argument("--jobs", type=int, default=8, help="workers that share the GPU")
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a CUDA GPU")
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    supervisors: queue.SimpleQueue[Supervisor] = queue.SimpleQueue()
    for _ in range(options.jobs):
        supervisors.put(Supervisor(Settings()))

    def run(job: Job) -> bool:
        is_well, text = job(supervisor := supervisors.get(), options.seeds)
        supervisors.put(supervisor)
        print(text, flush=True)
        return is_well

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(options.jobs) as pool:
        chosen = [job for title, job in jobs(Path(folder).resolve()) if re.search(options.pattern, title)]
        results = list(pool.map(run, chosen))
    while not supervisors.empty():
        supervisors.get().close()
    return int(not results or not all(results))


if __name__ == "__main__":
    sys.exit(main())
