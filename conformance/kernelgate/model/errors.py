"""Errors that are not the kernel's fault, and the words for them."""

import difflib
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

BAD_SPEC, BAD_USAGE, NOTHING_JUDGED = 2, 4, 5  # exit statuses
HEADLINE_ROOM = 200  # characters

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


class Place(NamedTuple):
    """A line of a file, or else the name of a command-line option."""

    file: Path
    line: int

    def __str__(self) -> str:
        is_option = not self.line or str(self.file).startswith("--")
        return str(self.file) if is_option else f"{shown(self.file)}:{self.line}"


class SpecError(Exception):
    """A mistake in a spec."""

    def __init__(self, place: Place, cause: str) -> None:
        super().__init__(place, cause)
        self.place, self.cause = place, cause

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}"


class UsageError(Exception):
    """A mistake on the command line."""


class OracleError(Exception):
    """The oracle, or another function that defines a case, is broken."""


def counted(count: int, noun: str = "case") -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def abridged(items: Sequence[str], most: int) -> str:
    """Such as "a, b and 3 more"."""
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def told_from(value: float, other: float = 1) -> str:
    """Three digits, or as many as tell it from the other: a margin of 1.003 fails, and one of 0.9996 passes."""
    digits = 3
    while (text := f"{value:.{digits}g}") == f"{other:.{digits}g}" and abs(value - other) > 0:
        digits += 1
    return text


def first_line(text: str) -> str:
    """As much as a headline has room for."""
    return text.partition("\n")[0][:HEADLINE_ROOM]


def shown(path: Path, folder: Path | None = None) -> str:
    """The path as a user would type it from the folder, which by default is the current one."""
    folder = folder or Path.cwd()
    return os.path.relpath(path, folder) if path.is_relative_to(folder) else str(path)


def suggestion(name: str, known: Iterable[str]) -> str:
    """A clause that offers the nearest known name, or nothing."""
    nearest = difflib.get_close_matches(name, sorted(known), n=1)
    return f"; did you mean '{nearest[0]}'?" if nearest else ""


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """Say that a name is none of the known ones, and help to find the right one."""
    names = list(known)
    return f"unknown {kind} {name!r}" + (suggestion(str(name), names) or f"; choose from {', '.join(names)}")


def printable(text: str) -> str:
    """Text that is safe in a terminal and in XML."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def compilers_complaint(error: BaseException) -> str:
    """Empty unless it is Triton's, whose first line is only a place, and whose complaint follows lines of source."""
    while not (complaint := getattr(error, "error_message", None)) and hasattr(error, "src") and error.__cause__:
        error = error.__cause__  # in a function that the kernel calls
    return first_line(complaint) if isinstance(complaint, str) and hasattr(error, "src") else ""
