"""Score the standard specs on wrong kernels that aim between their cases. Exits 1 unless every one is caught.

The faults were written by a model that had read the cases, ten for each spec and all before any was run. So the score
is that against an adversary, and says little of how often a real fault gets through. Each kernel is right unless its
trigger holds, and has a witness: a case of the domain that it fails, and that the right kernel passes.
The cases are those of a run without --large.
"""

import argparse
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from benchmarks.aimed import attention, choices, norms, products, reach, rows
from benchmarks.aimed.faults import Fault, Operation
from kernelgate.cases import domain
from kernelgate.cases.expansion import Case, expand, explored_case
from kernelgate.model.findings import Kind
from kernelgate.model.verdict import Settings, Verdict
from kernelgate.spec import loading
from kernelgate.spec.axes import parts_of
from kernelgate.spec.loading import Spec
from kernelgate.spec.variations import varied
from kernelgate.worker.runner import Runner
from kernelgate.worker.supervisor import Supervisor

OPERATIONS = [operation for group in (products, attention, norms, rows, choices) for operation in group.OPERATIONS]
_WRONG_ANSWER = {"accuracy", "distribution"}  # checks


class Broken(Exception):
    """A mistake in the benchmark, which is no catch."""


def with_kernel(spec: Spec, kernel: Callable[..., object]) -> Spec:
    return spec.with_candidate(loading.candidate(f"{kernel.__module__}:{kernel.__name__}@cpu", Path.cwd()))


def witness_of(fault: Fault, operation: Operation, spec: Spec) -> Case:
    axes = {part.partition("=")[0]: part for part in parts_of(f"{operation.usual},{fault.witness}")}
    case = explored_case(spec, f"{spec.name}/candidate/{loading.EXPLORED}/{','.join(axes.values())}")
    declared = domain.declared(spec, "candidate")
    kinds = {*declared.layouts, *declared.values}
    if not (case and declared.has(case.axes) and declared.plan(case.axes) and kinds >= {*varied(case.axes).values()}):
        raise Broken("its witness is outside the domain")
    return case


def fails(case: Case, verdict: Verdict) -> bool:
    """No fault is meant to raise, so an exception is a slip."""
    slips = [finding.message for finding in verdict.findings if finding.kind in (Kind.EXCEPTION, Kind.IMPORT_ERROR)]
    if verdict.error or slips:
        raise Broken(f"{case.id}: {verdict.error or slips[0]}")
    return bool(verdict.failures)


class Scorer:
    """For one spec. The right kernel has a worker of its own, which stays warm."""

    def __init__(self, operation: Operation, wrong: Runner, right: Runner, every_case: bool) -> None:
        self.operation, self.wrong, self.right, self.every_case = operation, wrong, right, every_case
        self.spec = with_kernel(loading.load(loading.BUNDLED / f"{operation.right.__name__}.yaml"), operation.right)
        small = (case for case in expand(self.spec) if not case.large)
        self.cases = sorted(small, key=lambda case: case.plan().most_elements)

    def score(self, fault: Fault) -> tuple[str, str]:
        """A word, and what led to it."""
        spec = with_kernel(self.spec, fault.mistake)
        witness = witness_of(fault, self.operation, spec)
        if not fails(witness, shown := self.wrong.run(witness)) or not _WRONG_ANSWER & shown.failures.keys():
            raise Broken("its answer to its witness is not wrong")
        self._require_right(witness)
        reaching = reach.reaching(fault, self.cases)
        for case in self.cases if self.every_case else reaching:
            judged, verdict, _ = self.wrong.judge_its_shape(replace(case, spec=spec))
            if fails(case, verdict):
                self._require_right(judged)
                if case not in reaching:
                    raise Broken(f"it fails {case.id}, where its trigger was thought not to hold")
                how = f", as {verdict.stand_in}" if verdict.stand_in else ""
                return "caught", f"{', '.join(verdict.failures)} in {case.id.split('/', 2)[2]}{how}"
        return "SURVIVED", f"its trigger holds in {len(reaching)} cases; it fails {witness.id.split('/', 2)[2]}"

    def _require_right(self, case: Case) -> None:
        verdict = self.right.run(replace(case, spec=self.spec))
        if fails(case, verdict):
            raise Broken(f"the right kernel fails {case.id} too: {verdict.failures}")


def scores(pattern: str, wrong: Runner, right: Runner, every_case: bool) -> Iterator[tuple[str, str, str]]:
    for operation in OPERATIONS:
        titled = {f"{operation.right.__name__}: {fault.mistake.__name__}": fault for fault in operation.faults}
        if not (chosen := [title for title in titled if re.search(pattern, title)]):
            continue
        scorer = Scorer(operation, wrong, right, every_case)
        for title in chosen:
            try:
                word, detail = scorer.score(titled[title])
            except Broken as error:
                word, detail = "BROKEN", str(error)
            yield word, title, detail


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression to find in 'SPEC: NAME'")
    parser.add_argument("--every-case", action="store_true", help="also judge those in which the trigger does not hold")
    options = parser.parse_args()
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    words: Counter[str] = Counter()
    with closing(Supervisor(Settings())) as wrong, closing(Supervisor(Settings())) as right:
        for word, title, detail in scores(options.pattern, Runner(wrong), Runner(right), options.every_case):
            words[word] += 1
            print(word, title, detail, sep=" | ", flush=True)
    print(f"\ncaught {words['caught']} of {words.total()}; survived {words['SURVIVED']}; broken {words['BROKEN']}")
    return int(words.keys() != {"caught"})


if __name__ == "__main__":
    sys.exit(main())
