"""The text of a failure."""

import textwrap
from pathlib import Path

from kernelgate.model.errors import printable, shown
from kernelgate.model.verdict import Verdict
from kernelgate.spec.vocabulary import CHECKS, SANITIZERS

_LIMIT = 3000  # characters of one check's message


def capped(text: str) -> str:
    half = _LIMIT // 2
    return text if len(text) <= _LIMIT else f"{text[:half]}\n[... {len(text) - _LIMIT} characters ...]\n{text[-half:]}"


def failure(verdict: Verdict, command: str | None = None) -> str:
    """The first line names every check that failed: dashboards often show no more."""
    if verdict.bad_spec and not verdict.failures:
        return printable(str(verdict.error))
    failed = sorted(verdict.failures, key=(CHECKS + SANITIZERS).index)
    parts = {check: verdict.failures[check] for check in failed} | {"error": verdict.error or ""}
    where = {"hardware": f" on {verdict.device}", "emulated": " (emulated)"}.get(verdict.evidence, "")
    first = next(filter(None, parts.values())).splitlines()[0][:200]
    if verdict.after:
        where += " after an earlier case"
        parts["it passes alone, and fails in a process that has first run"] = "\n".join(verdict.after)
    if verdict.stand_in:
        parts["the kernel does not take the case as it stands, so its shape was judged with"] = verdict.stand_in
    if verdict.is_flaky:
        parts["it did not fail again"] = "neither alone nor after the same cases. Suspect a race, and try several times"
    lines = [f"{', '.join(failed)} failed{where}: {first}" if failed else f"the kernel was not judged: {first}"]
    parts["the worker printed"] = verdict.printed
    for title, text in parts.items():
        if text:
            lines += [f"\n{title}:", textwrap.indent(capped(printable(text)), "  ")]
    if verdict.saved:
        lines.append(f"\nsaved: {shown(Path(verdict.saved))}")
    if command:
        lines.append(f"\nreproduce: {command}")
    return printable("\n".join(lines))
