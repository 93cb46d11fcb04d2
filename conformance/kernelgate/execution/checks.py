"""The checks. Each yields a message for what it finds wrong, or raises NotRun.

`run` is not in the table: it fails when any call that these make goes wrong.
"""

from collections.abc import Callable, Iterator

from kernelgate.execution.streams import graph, stream
from kernelgate.execution.trial import Trial, problems


def accuracy(trial: Trial) -> Iterator[str]:
    if problem := problems(trial.comparisons):
        yield problem


CHECKS: dict[str, Callable[[Trial], Iterator[str]]] = {
    "accuracy": accuracy,
    "stream": stream,
    "graph": graph,
}
