"""A clean run of a sanitizer stands for the other cases of its implementation that launch the same device kernels."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from kernelgate.release.records import Record
from kernelgate.spec.vocabulary import SANITIZERS


class Cover:
    def __init__(self, records: Iterable[Record]) -> None:
        self._clean = {
            (tool, _key(record))
            for record in records
            for tool in SANITIZERS
            if tool in record.run.checks
            and tool not in record.run.failed_checks
            and record.run.kernels
            and _did_work(record)
        }
        self.used: defaultdict[str, dict[str, None]] = defaultdict(dict)  # for each tool, the cases that relied on it

    def stands_in(self, tool: str, runs: Sequence[Record]) -> bool:
        """For the runs of one case, none of which had the tool."""
        if is_covered := all((tool, _key(record)) in self._clean for record in runs):
            self.used[tool][runs[0].id] = None
        return is_covered


def _did_work(record: Record) -> bool:
    """An empty case may launch the same kernels, and leave them nothing to do."""
    counts = [count for name, count in record.own.items() if name.endswith(".judged")]
    return set(counts) != {"0"}


def _key(record: Record) -> tuple[object, ...]:
    return *record.id.split("/")[:2], record.run.device, record.run.kernels
