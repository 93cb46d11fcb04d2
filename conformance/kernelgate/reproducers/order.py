"""What a reproducer is asked for with, and what comes of it. This module imports no torch."""

import hashlib
import re
from pathlib import Path
from typing import NamedTuple

from kernelgate.model.errors import printable, shown
from kernelgate.model.verdict import Verdict
from kernelgate.spec.plans import Plan

SCRIPT, REPORT = "reproduce.py", "report.md"
DATA = ".bin"  # ends the name of a file of raw values


class NoScript(Exception):
    """No script can show this fault. Its text follows "no script: "."""


class Order(NamedTuple):
    folder: Path  # the reproducer's own
    kernel: str  # as a report names it
    verdict: Verdict  # its worst finding is the fault
    case: str = ""  # the id, if it has one
    earlier: tuple[Plan, ...] = ()  # the cases that must run first


class Reproducer(NamedTuple):
    folder: Path | None  # None if nothing could be written
    why_no_script: str = ""

    @property
    def lines(self) -> list[str]:
        reason, folder = self.why_no_script, self.folder
        first = f"no script: {reason}" if reason or not folder else f"script: {shown(folder / SCRIPT)}"
        return list(map(printable, [first, *([f"report: {shown(folder / REPORT)}"] if folder else [])]))


def folder_for(parent: Path, title: str, identity: object) -> Path:
    """The same fault in the same case gets the same folder in every run."""
    words = "-".join(re.findall(r"[A-Za-z0-9_]+", title))[:100]
    return parent / f"{words}-{hashlib.sha256(ascii(identity).encode()).hexdigest()[:8]}"


def clear(folder: Path) -> None:
    """Make it, or take an earlier run's reproducer out of it."""
    folder.mkdir(parents=True, exist_ok=True)
    for file in (folder / SCRIPT, folder / REPORT, *folder.glob(f"*{DATA}")):
        file.unlink(missing_ok=True)
