"""The text of a failure."""

import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kernelgate.model.configs import Status, having
from kernelgate.model.errors import HEADLINE_ROOM, first_line, printable, shown
from kernelgate.model.verdict import Verdict
from kernelgate.spec.variations import varied_layouts

_LIMIT = 3000  # characters of one check's message
_TITLES = {
    Status.FAILED: "configs that fail",
    Status.PASSED: "configs that pass",
    Status.NOT_APPLICABLE: "configs that are not applicable",
    Status.UNJUDGED: "configs that were not judged",
}
_LAYOUTS = {
    "offset": "its address is not aligned to 16 bytes",
    "sliced": "it is cut from a wider tensor",
    "transposed": "its dimensions are stored in another order",
    "strided": "it is every other element of some memory",
    "broadcast": "it has a stride of 0",
    "far": "its rows lie past 2^31 elements, where a 32-bit offset wraps",
    "other_width": "it is int64 where the spec has int32, or the reverse",
}


def capped(text: str) -> str:
    half = _LIMIT // 2
    return text if len(text) <= _LIMIT else f"{text[:half]}\n[... {len(text) - _LIMIT} characters ...]\n{text[-half:]}"


def headline(verdict: Verdict) -> str:
    """It gives the grade and every check that failed, since dashboards often show no more than the first line."""
    if not (worst := verdict.first_finding()):
        return f"the kernel was not judged: {_shortened(str(verdict.error))}"
    where = {"hardware": f" on {verdict.device}", "emulated": " (emulated)"}.get(verdict.evidence, "")
    when = " after an earlier case" if verdict.after else ""
    return f"{worst.grade}: {', '.join(_worst_first(verdict))} failed{where}{when}: {_shortened(worst.message)}"


def _shortened(text: str) -> str:
    """Its first line, or as many of its words as there is room for. One that JUnit gives has been cut already."""
    if len(line := first_line(text)) < HEADLINE_ROOM:
        return line
    return f"{line.rpartition(' ')[0] or line} ..."


def _worst_first(verdict: Verdict) -> dict[str, str]:
    """The checks that failed, each with a title. That gives its grade, if it is milder than the case's."""
    graded = {check: grade for check in verdict.failed_checks if (grade := verdict.grade(check))}
    checks = sorted(graded, key=lambda check: graded[check].rank)
    return {check: check if graded[check] is verdict.grade() else f"{check} ({graded[check]})" for check in checks}


def _configs(verdict: Verdict) -> dict[str, str]:
    """Where a tuner's choice may matter."""
    parts = {"it failed with the config": "\n".join(verdict.config)} if "run" in verdict.failures else {}
    if "configs" in verdict.failures or having(verdict.configs, Status.FAILED):
        parts |= {title: "\n".join(having(verdict.configs, status)) for status, title in _TITLES.items()}
    return parts


def _layouts(axes: Mapping[str, Any]) -> str:
    varied = varied_layouts(axes).items()
    return "\n".join(f"{name.removesuffix('.layout')} is `{kind}`: {_LAYOUTS[kind]}" for name, kind in varied)


def failure(verdict: Verdict, command: str | None = None, axes: Mapping[str, Any] | None = None) -> str:
    """`axes` are those of the case as it was judged."""
    if verdict.bad_spec and not verdict.failures:
        return printable(str(verdict.error))
    parts = {title: verdict.failures[check] for check, title in _worst_first(verdict).items()}
    parts["error"] = verdict.error or ""
    parts |= _configs(verdict)
    parts["the layouts, which may be the cause"] = _layouts(axes or {}) if verdict.findings else ""
    if verdict.after:
        parts["it passes alone, and fails in a process that has first run"] = "\n".join(verdict.after)
    if verdict.stand_in:
        parts["the kernel does not take the case as it stands, so its shape was judged with"] = verdict.stand_in
    if verdict.is_flaky:
        parts["it did not fail again"] = "neither alone nor after the same cases. Suspect a race, and try several times"
    lines = [headline(verdict)]
    parts["the worker printed"] = verdict.printed
    for title, text in parts.items():
        if text:
            lines += [f"\n{title}:", textwrap.indent(capped(printable(text)), "  ")]
    if verdict.saved:
        lines.append(f"\nsaved: {shown(Path(verdict.saved))}")
    if command:
        lines.append(f"\nreproduce: {command}")
    return printable("\n".join(lines))
