"""The table of `kernelgate bench`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from kernelgate.model.verdict import Timing, duration


def table(timings: Mapping[tuple[str, str], Timing]) -> Iterator[str]:
    """From times by case id and device. Cases with the same grid and axes stand together, whatever their spec."""
    groups: defaultdict[str, dict[str, Timing]] = defaultdict(dict)
    for (identifier, device), timing in timings.items():
        spec, implementation, rest = identifier.split("/", 2)
        groups[f"{rest} on {device}"][f"{spec}/{implementation}"] = timing
    width = max(len(name) for group in groups.values() for name in group)
    yield f"  {'':{width}}  {'time':>9}  {'spread':>6}  {'GB/s':>8}  {'of the copy rate':>20}  time / best"
    for title, group in groups.items():
        yield title
        best = min(timing.seconds for timing in group.values())
        for name, (seconds, spread, size, copy_rate) in group.items():
            share = f"{size / seconds / copy_rate:.0%} of {copy_rate / 1e9:,.0f} GB/s"
            cells = f"{duration(seconds):>9}  {spread:6.1%}  {size / seconds / 1e9:8,.1f}  {share:>20}"
            yield f"  {name:{width}}  {cells}  {seconds / best:11.2f}"
