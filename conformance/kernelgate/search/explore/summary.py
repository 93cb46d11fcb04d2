"""What a search found, in words."""

import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path as FilePath

from kernelgate.model.errors import abridged, counted, shown
from kernelgate.model.findings import without_numbers
from kernelgate.report.failures import failure
from kernelgate.search.explore.causes import Cause
from kernelgate.search.explore.paths import Mark, Path, Switch
from kernelgate.search.explore.search import Findings
from kernelgate.spec.axes import spelt
from kernelgate.worker.runner import Result

_SHOWN = 20  # lines of each list, without -v
_EXAMPLE = "; for example, at "
_MARKS = 4  # kernels and lines that describe one path


def progress(findings: Findings) -> str:
    verdicts = [result.verdict for result in findings.results.values()]
    unjudged = sum(bool(verdict.skip or verdict.error) and not verdict.failures for verdict in verdicts)
    refused = sum(bool(verdict.refusal) for verdict in verdicts)
    counts = [
        f"{counted(len(verdicts) - unjudged)} judged",
        counted(findings.probes, "probe"),
        counted(len(findings.paths), "path"),
        f"{sum(bool(verdict.failures) for verdict in verdicts):,} failed",
    ]
    counts += [f"{count:,} {word}" for count, word in ((refused, "refused"), (unjudged, "not judged")) if count]
    return ", ".join(counts)


def lines(
    findings: Findings, causes: Sequence[Cause], command: Callable[[Result], str], is_verbose: bool
) -> Iterator[str]:
    for number, cause in enumerate(causes, 1):
        how = "The smallest" if cause.is_shrunk else "The smallest so far"
        yield f"Failure {number} of {len(causes)}, in {counted(len(cause.members))}. {how}:"
        yield f"  {cause.smallest.case.id}"
        yield textwrap.indent(failure(cause.smallest.verdict, command(cause.smallest)), "    ")
        yield ""
    verdicts = [result.verdict for result in findings.results.values()]
    lists = {
        "Errors": _tally(verdict.error for verdict in verdicts if verdict.error),
        "The kernel refused": _tally(_refusals(findings)),
        "Dropped, since the oracle or this machine could not take them": _tally(findings.dropped),
        _reach(findings): list(_paths(findings)),
        "Switches": list(_switches(findings.switches)),
    }
    for title, items in lists.items():
        if items:
            yield f"{title}:"
            yield from (f"  {item}" for item in (items if is_verbose else items[:_SHOWN]))
        if len(items) > _SHOWN and not is_verbose:
            yield f"  and {len(items) - _SHOWN:,} more; -v shows all"
    yield from findings.notes


def _tally(reasons: Iterable[str]) -> list[str]:
    """Reasons that differ only in their numbers count as one."""
    groups: dict[str, list[str]] = {}
    for reason in reasons:
        groups.setdefault(without_numbers(reason.partition(_EXAMPLE)[0]), []).append(reason)
    return [f"{counted(len(group))}: {group[0]}" for group in groups.values()]


def _refusals(findings: Findings) -> Iterator[str]:
    for case, verdict, _ in findings.results.values():
        if verdict.refusal:
            yield f"{verdict.refusal[:200]}{_EXAMPLE}{spelt(case.axes)}"


def _own_paths(findings: Findings) -> set[Path]:
    return {path for path in findings.listed_paths.values() if path is not None and path in findings.paths}


def _reach(findings: Findings) -> str:
    own = _own_paths(findings)
    all_kernels, own_kernels = (len(_kernels(frozenset().union(*paths))) for paths in (findings.paths, own))
    untried = sum(case.id not in findings.listed_paths and not case.large for case in findings.listed)
    text = f"{counted(len(findings.paths), 'path')} found; the spec's own grids reach {len(own):,}"
    if untried:
        text += f" ({untried:,} of their cases were not tried)"
    if all_kernels:
        text += f". {counted(all_kernels, 'device kernel')} launched; those grids reach {own_kernels:,}"
    return text


def _paths(findings: Findings) -> Iterator[str]:
    """Those that the spec misses come first."""
    own = _own_paths(findings)
    common = frozenset.intersection(*findings.paths) if len(findings.paths) > 1 else frozenset()
    for path in sorted(findings.paths, key=own.__contains__):
        results = findings.paths[path]
        marks = _described(path - common if common else _kernels(path)) or "the main path"
        example = spelt(simplest(results, findings).case.axes)
        yield f"{'listed' if path in own else 'new   '}  {marks}: {counted(len(results))}, such as {example}"


def simplest(results: Iterable[Result], findings: Findings) -> Result:
    """The case that best stands for some others: one that judged something, with the usual data, and small."""

    def cost(result: Result) -> tuple[object, ...]:
        point, has_judged = findings.points.get(result.case.id), any(j.elements for j in result.verdict.judged.values())
        if not point:
            return not has_judged, True, True, 0
        return not has_judged, point.plan.has_unusual_data, len(result.case.axes), point.plan.most_elements

    return min(results, key=cost)


def _switches(switches: Sequence[Switch]) -> Iterator[str]:
    """One line for each value, whichever other axes it was found with."""
    distinct = {(str(switch.axis), switch.above.value): switch for switch in reversed(switches)}
    for _, switch in sorted(distinct.items(), key=lambda item: item[0]):
        side = switch.alone or switch.above
        other = switch.below if side is switch.above else switch.above
        where = f"from {switch.axis} = {side.value}"
        if switch.alone:
            where = f"at {switch.axis} = {side.value}, but not on either side"
        rest = {name: value for name, value in side.point.case.axes.items() if name != str(switch.axis)}
        change = _described(side.path - other.path) or f"no longer {_described(other.path - side.path)}"
        yield f"{where}: {change}" + (f" (with {spelt(rest)})" if rest else "")


def _kernels(path: Path) -> Path:
    return frozenset(mark for mark in path if isinstance(mark, str))


def _described(marks: Iterable[Mark]) -> str:
    """Device kernels by name, and each run of the wrapper's lines by its first."""
    kernels = sorted(mark for mark in marks if isinstance(mark, str))
    places = {(mark.file, mark.line) for mark in marks if not isinstance(mark, str)}
    starts = sorted((file, line) for file, line in places if (file, line - 1) not in places)
    return abridged([*kernels, *(f"{shown(FilePath(file))}:{line}" for file, line in starts)], _MARKS)
