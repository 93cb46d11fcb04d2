"""Make sure that an earlier run's green report cannot stand for a run that never finishes."""

import argparse
import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from kernelgate.report.targets import JUNIT, MARKDOWN, MERGED, PAGE

GATE = "kernelgate.gate"  # the classname of a testcase that speaks of the reports themselves, and is no case

_PROBLEM = "a run began to replace this report and did not finish: it was killed, or it stopped on an error"
_UNFINISHED = f"""<?xml version="1.0" encoding="utf-8"?>
<testsuites><testsuite name="kernelgate" tests="1" errors="1"><testcase classname="{GATE}" name="unfinished">
<properties><property name="problem.0" value="{_PROBLEM}"/></properties>
<error message="{_PROBLEM}"/></testcase></testsuite></testsuites>
"""


def outdate_pytests_report(arguments: Sequence[str]) -> None:
    """This reads pytest's arguments by itself, since it must work even if pytest refuses them."""
    paths, _ = _paths_after(arguments, "--junitxml", "--junit-xml")
    for path in paths[-1:]:  # the last overrides the others
        _outdate_junit(Path(os.path.expandvars(path)).expanduser())


def outdate_verdicts(arguments: Sequence[str]) -> None:
    """Likewise for what `gate` and `report` write. A file that is also one of their inputs is left alone."""
    paths, others = _paths_after(arguments, "--junitxml", "--markdown", "--output")
    for path in paths:
        is_input = any(path.resolve().is_relative_to(Path(word).resolve()) for word in others if word)
        if not is_input and MERGED.is_of(path):
            _outdate_junit(path)
        if MARKDOWN.is_of(path) or PAGE.is_of(path):
            with contextlib.suppress(OSError):
                path.write_bytes(b"")


def _paths_after(arguments: Sequence[str], *options: str) -> tuple[list[Path], list[str]]:
    """The values of these options, unless only help is asked for; and the other arguments."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument(*options, dest="paths", action="append", nargs="?", default=[])
    given, others = parser.parse_known_args(list(map(str, arguments)))
    is_a_run = {"-h", "--help", "-V", "--version", "--markers"}.isdisjoint(others)
    return [Path(path) for path in given.paths if path and is_a_run], others


def _outdate_junit(path: Path) -> None:
    """Replace a JUnit file by one that fails. Any other file is left, since its name may have been given by mistake."""
    if JUNIT.is_of(path):
        with contextlib.suppress(OSError):  # writing the real report will fail too, and say why
            path.write_text(_UNFINISHED)
