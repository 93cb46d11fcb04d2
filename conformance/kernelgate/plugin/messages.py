"""The text of a failure."""

import shlex
import shutil
import sys
import textwrap
from pathlib import Path

import pytest

from kernelgate.errors import printable, shown
from kernelgate.plugin import flags
from kernelgate.spec import loading
from kernelgate.spec.cases import Case
from kernelgate.spec.vocabulary import CHECKS, SANITIZERS
from kernelgate.verdict import Settings, Verdict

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


def reproduction(case: Case, config: pytest.Config, module: Path | None) -> str:
    """One shell command that runs this case again, from the same folder."""
    given = flags.values(config)
    program = "pytest" if module else "kernelgate"
    on_path = shutil.which(program)
    words = [program] if on_path and Path(on_path).parent == Path(sys.executable).parent else []
    words = words or [shown(Path(sys.executable)), "-m", program]
    if module:
        words.append(shown(module))
    else:
        bundled = loading.find(case.spec.name, Path.cwd()) if case.spec.path.parent == loading.BUNDLED else None
        words += ["run", case.spec.name if bundled == [case.spec.path] else shown(case.spec.path)]
    words += [flags.spelling(config, "case"), case.id]
    switches = {"large": case.large, "dry-run": given.dry_run, "bench": given.bench}
    words += [flags.spelling(config, name) for name, is_on in switches.items() if is_on]
    valued = {
        "kernel": [given.kernel] if given.kernel else [],
        "kernel-option": given.kernel_option,
        "require": given.require,
        "sanitize": given.sanitize,
        "case-seed": [given.case_seed] if given.case_seed != Settings.seed else [],
        "case-timeout": [f"{given.case_timeout:g}"] if given.case_timeout != Settings.timeout else [],
    }
    words += [f"{flags.spelling(config, name)}={value}" for name, values in valued.items() for value in values]
    return shlex.join(words)
