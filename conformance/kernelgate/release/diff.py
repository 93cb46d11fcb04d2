"""What changed between the reports of two releases."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from kernelgate.model.errors import counted, told_from
from kernelgate.model.findings import Fault
from kernelgate.model.records import Record
from kernelgate.model.verdict import duration
from kernelgate.release.decision import Remark
from kernelgate.report.groups import rank
from kernelgate.report.junit import Reports

REGRESSIONS = ("new failures", "gone", "newly skipped", "less evidence", "slower")
CHANGES = (
    "fixed",
    "fault changed",
    "faster",
    "path changed",
    "bits changed, still passing",
    "margin grew",
    "definition changed",
    "times not compared",
    "added",
)
_WORST_LAST = ("skipped", "rejected", "passed", "error", "failed")
_GROWTH = 1.01
_RESOLUTION = 1e-6  # seconds, of device events
_CPU_DRIFT = 0.25  # a CPU's speed varies between runs far more than within one


def compare(old: Reports, new: Reports, allowance: float = 0.05) -> tuple[list[Remark], list[Remark]]:
    """The regressions, and the other changes."""
    before, after = _by_case(old), _by_case(new)
    lines: defaultdict[str, list[str]] = defaultdict(list)
    for identifier in sorted({**before, **after}, key=lambda each: _worst(after.get(each, {}).values())):
        then, now = before.get(identifier, {}), after.get(identifier, {})
        # One model may replace another, but the case must not run on fewer.
        had, has = ([r for r in side.values() if r.outcome != "skipped" and not r.is_emulated] for side in (then, now))
        lost = [r for r in had if r.device not in now] if 0 < len(has) < len(had) else []
        lines["gone"] += [_line(record, "") for record in (lost if now else then.values())]
        for device, record in now.items():
            counterpart = then.get(device) or max(then.values(), key=_rank, default=None)
            changes = [*_changes(counterpart, record, alone=len(now) == 1)]
            changes += [*_speed(counterpart, record, allowance), *_path(counterpart, record)] if counterpart else []
            for kind, detail in changes:
                lines[kind].append(_line(record, detail))

    def remarks(kinds: tuple[str, ...]) -> list[Remark]:
        return [Remark(f"{kind}: {counted(len(lines[kind]))}", tuple(lines[kind])) for kind in kinds if lines[kind]]

    return remarks(REGRESSIONS), remarks(CHANGES)


def _worst(records: Iterable[Record]) -> float:
    return min((rank(fault) for record in records if (fault := record.fault)), default=math.inf)


def _graded(fault: Fault) -> str:
    return f"{fault.grade}: {fault.cause}" if fault.grade else fault.cause


def _rank(record: Record) -> tuple[bool, int]:
    return not record.is_emulated and record.is_judged, _WORST_LAST.index(record.outcome)


def _by_case(reports: Reports) -> dict[str, dict[str, Record]]:
    """Each case's most telling record on each device. A skip for want of a device yields to any other."""
    cases: defaultdict[str, dict[str, Record]] = defaultdict(dict)
    for record in sorted(reports.records, key=lambda r: (_WORST_LAST.index(r.outcome), bool(r.verdict.timing))):
        found = cases[record.id]
        if record.device != "none" and "none" in found and found["none"].outcome == "skipped":
            del found["none"]
        if record.device != "none" or record.outcome != "skipped" or not found:
            found[record.device] = record
    return cases


def _line(record: Record, detail: str) -> str:
    return f"{record.id}{record.where}: {detail}" if detail else f"{record.id}{record.where}"


def _changes(old: Record | None, new: Record, alone: bool) -> Iterator[tuple[str, str]]:
    then, now = _faults(old) if old else {}, _faults(new)
    outcome = new.outcome
    if new.is_tolerated and not old:  # as in a new test that a wrong kernel is caught
        now = {}
    if old and old.is_tolerated and not new.is_tolerated and now:
        then = {}
    if fresh := [fault for check, fault in now.items() if check not in then or rank(fault) < rank(then[check])]:
        yield "new failures", "; ".join(map(_graded, sorted(fresh, key=rank)))
    elif not old:
        yield "added", "tolerated" if new.is_tolerated else outcome
    elif outcome == "skipped" != old.outcome:
        yield "newly skipped", new.message.partition("\n")[0]
    elif outcome == "rejected" and old.outcome not in ("rejected", "skipped"):
        yield "less evidence", "now rejected" if old.outcome == "passed" else f"now rejected; before, {old.outcome}"
    elif new.is_judged and old.is_judged and new.is_emulated and not old.is_emulated:
        if alone:
            yield "less evidence", "no longer on hardware"
    elif outcome == "passed" and (dropped := [name for name in old.verdict.checks if name not in new.verdict.checks]):
        yield "less evidence", f"no longer runs {', '.join(dropped)}"
    elif outcome == "passed" and (unjudged := _no_longer_judged(old, new)):
        yield "less evidence", f"no longer judges any of {', '.join(unjudged)}"
    elif then and not now:
        yield "fixed", ""
    elif changed := [check for check, fault in now.items() if fault != then[check]]:
        yield "fault changed", f"{_graded(now[changed[0]])}; before, {_graded(then[changed[0]])}"
    elif old.outcome == outcome == "passed" and not new.test:  # a test may draw other data each time
        yield from _drift(old, new)


def _faults(record: Record) -> dict[str | None, Fault]:
    """Of each check that failed, or else of the error."""
    faults = [record.verdict.fault(record.id, check) for check in record.verdict.failed_checks] or [record.fault]
    return {fault.symptom.check: fault for fault in faults if fault}


def _no_longer_judged(old: Record, new: Record) -> list[str]:
    """A failure of `accuracy` shows that something was judged, even where that was not counted."""
    before = {name: count for name, (count, _) in old.verdict.judged.items()}
    was_judged = not before and "accuracy" in old.verdict.failures
    return [name for name, (count, _) in new.verdict.judged.items() if not count and before.get(name, was_judged)]


def _drift(old: Record, new: Record) -> Iterator[tuple[str, str]]:
    """Bits and margins mean something only for the same data and rules, on the same model."""
    then, now = old.verdict, new.verdict
    if old.definition != new.definition or len({old.helpers, new.helpers} - {""}) > 1:
        yield "definition changed", ""
    elif (old.seed, old.device) == (new.seed, new.device):
        if then.digest != now.digest:
            yield "bits changed, still passing", ""
        if then.margin is not None and now.margin is not None and now.margin > then.margin * _GROWTH:
            yield "margin grew", f"{told_from(then.margin)} to {told_from(now.margin)}"


def _path(old: Record, new: Record) -> Iterator[tuple[str, str]]:
    """Another model rightly has other kernels, and a report from before they were recorded has none."""
    then, now = set(old.verdict.kernels), set(new.verdict.kernels)
    now = {bare if (bare := name.partition("<#")[0]) in then else name for name in now}  # 0.2.0 told no builds apart
    if old.device == new.device and then and now and then != now:
        changes = {"now launches": sorted(now - then), "no longer launches": sorted(then - now)}
        yield "path changed", "; ".join(f"{verb} {', '.join(names)}" for verb, names in changes.items() if names)


def _speed(old: Record, new: Record, allowance: float) -> Iterator[tuple[str, str]]:
    """A change must pass the allowance and every sign of noise, all together."""
    if not (then := old.verdict.timing):
        return
    if not (now := new.verdict.timing) or (old.device, then.bytes) != (new.device, now.bytes):
        yield "times not compared", "another device or size" if now else "no longer timed"
        return
    machine = max(then.copy_rate, now.copy_rate) / min(then.copy_rate, now.copy_rate) - 1
    share = allowance + machine + (_CPU_DRIFT if new.device == "cpu" else 0)
    noise = _RESOLUTION + then.seconds * then.spread + now.seconds * now.spread
    if abs(now.seconds - then.seconds) > share * min(then.seconds, now.seconds) + noise:
        change = f"{duration(then.seconds)} to {duration(now.seconds)} ({now.seconds / then.seconds - 1:+.0%})"
        yield "slower" if now.seconds > then.seconds else "faster", change
