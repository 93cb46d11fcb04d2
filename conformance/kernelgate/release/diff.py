"""What changed between the reports of two releases."""

from collections import defaultdict
from collections.abc import Iterator

from kernelgate.model.errors import counted
from kernelgate.model.verdict import Timing, duration
from kernelgate.release.decisions import Remark
from kernelgate.release.records import Record
from kernelgate.release.reports import Reports
from kernelgate.report.proof import judged_elements

REGRESSIONS = ("new failures", "gone", "newly skipped", "less evidence", "slower")
CHANGES = (
    "fixed",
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
    for identifier in {**before, **after}:
        then, now = before.get(identifier, {}), after.get(identifier, {})
        # One model may replace another, but the case must not run on fewer.
        had, has = (
            [r for r in side.values() if r.run.outcome != "skipped" and not r.run.emulated] for side in (then, now)
        )
        lost = [r for r in had if r.run.device not in now] if 0 < len(has) < len(had) else []
        lines["gone"] += [_line(record, "") for record in (lost if now else then.values())]
        for device, record in now.items():
            counterpart = then.get(device) or max(then.values(), key=_rank, default=None)
            for kind, detail in _changes(counterpart, record, alone=len(now) == 1):
                lines[kind].append(_line(record, detail))
            for kind, detail in (*_speed(counterpart, record, allowance), *_path(counterpart, record)):
                lines[kind].append(_line(record, detail))

    def remarks(kinds: tuple[str, ...]) -> list[Remark]:
        return [Remark(f"{kind}: {counted(len(lines[kind]))}", tuple(lines[kind])) for kind in kinds if lines[kind]]

    return remarks(REGRESSIONS), remarks(CHANGES)


def _rank(record: Record) -> tuple[bool, int]:
    return not record.run.emulated and record.run.judged, _WORST_LAST.index(record.run.outcome)


def _by_case(reports: Reports) -> dict[str, dict[str, Record]]:
    """Each case's most telling record on each device. A skip for want of a device yields to any other."""
    cases: defaultdict[str, dict[str, Record]] = defaultdict(dict)
    for record in sorted(
        reports.records, key=lambda r: (_WORST_LAST.index(r.run.outcome), "time.seconds" in r.properties)
    ):
        found = cases[record.id]
        if record.run.device != "none" and "none" in found and found["none"].run.outcome == "skipped":
            del found["none"]
        if record.run.device != "none" or record.run.outcome != "skipped" or not found:
            found[record.run.device] = record
    return cases


def _line(record: Record, detail: str) -> str:
    return f"{record.id}{record.run.where}: {detail}" if detail else f"{record.id}{record.run.where}"


def _changes(old: Record | None, new: Record, alone: bool) -> Iterator[tuple[str, str]]:
    def troubles(record: Record | None) -> list[str]:
        return [] if not record else ["error"] if record.run.outcome == "error" else record.run.failed_checks

    if fresh := [check for check in troubles(new) if check not in troubles(old)]:
        yield "new failures", ", ".join(fresh)
    elif not old:
        yield "added", new.run.outcome
    elif new.run.outcome == "skipped" and old.run.outcome != "skipped":
        yield "newly skipped", new.message.partition("\n")[0]
    elif new.run.outcome == "rejected" and old.run.outcome not in ("rejected", "skipped"):
        yield (
            "less evidence",
            "now rejected" if old.run.outcome == "passed" else f"now rejected; before, {old.run.outcome}",
        )
    elif new.run.judged and old.run.judged and new.run.emulated and not old.run.emulated:
        if alone:
            yield "less evidence", "no longer on hardware"
    elif new.run.outcome == "passed" and (
        dropped := [check for check in old.run.checks if check not in new.run.checks]
    ):
        yield "less evidence", f"no longer runs {', '.join(dropped)}"
    elif new.run.outcome == "passed" and (unjudged := _no_longer_judged(old, new)):
        yield "less evidence", f"no longer judges any of {', '.join(unjudged)}"
    elif troubles(old) and not troubles(new):
        yield "fixed", ""
    elif old.run.outcome == new.run.outcome == "passed":
        yield from _drift(old, new)


def _no_longer_judged(old: Record, new: Record) -> list[str]:
    before = judged_elements(old.properties)
    was_judged = not before and "accuracy" in old.run.failed_checks  # release 0.1.0 did not count
    return [
        name for name, count in judged_elements(new.properties).items() if not count and before.get(name, was_judged)
    ]


def _drift(old: Record, new: Record) -> Iterator[tuple[str, str]]:
    """Bits and margins mean something only for the same data and rules, on the same model."""
    helpers = {record.run.properties.get("helpers", "") for record in (old, new)} - {""}
    if old.definition != new.definition or len(helpers) > 1:
        yield "definition changed", ""
    elif all(old.properties.get(name) == new.properties.get(name) for name in ("seed", "device")):
        if old.properties.get("digest") != new.properties.get("digest"):
            yield "bits changed, still passing", ""
        if old.margin is not None and new.margin is not None and new.margin > old.margin * _GROWTH:
            yield "margin grew", f"{old.margin:.3g} to {new.margin:.3g}"


def _path(old: Record | None, new: Record) -> Iterator[tuple[str, str]]:
    """Another model rightly has other kernels, and a report from before they were recorded has none."""
    if (
        old
        and old.run.device == new.run.device
        and old.run.kernels
        and new.run.kernels
        and old.run.kernels != new.run.kernels
    ):
        changes = {
            "now launches": new.run.kernels - old.run.kernels,
            "no longer launches": old.run.kernels - new.run.kernels,
        }
        yield (
            "path changed",
            "; ".join(f"{verb} {', '.join(sorted(names))}" for verb, names in changes.items() if names),
        )


def _speed(old: Record | None, new: Record, allowance: float) -> Iterator[tuple[str, str]]:
    """A change must pass the allowance and every sign of noise, all together."""
    if not old or not (then := Timing.of(old.properties)):
        return
    if not (now := Timing.of(new.properties)) or (old.run.device, then.bytes) != (new.run.device, now.bytes):
        yield "times not compared", "another device or size" if now else "no longer timed"
        return
    machine = max(then.copy_rate, now.copy_rate) / min(then.copy_rate, now.copy_rate) - 1
    share = allowance + machine + (_CPU_DRIFT if new.run.device == "cpu" else 0)
    noise = _RESOLUTION + then.seconds * then.spread + now.seconds * now.spread
    if abs(now.seconds - then.seconds) > share * min(then.seconds, now.seconds) + noise:
        change = f"{duration(then.seconds)} to {duration(now.seconds)} ({now.seconds / then.seconds - 1:+.0%})"
        yield "slower" if now.seconds > then.seconds else "faster", change
