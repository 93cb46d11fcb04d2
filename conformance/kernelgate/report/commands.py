"""The shell commands that reports hold."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

from kernelgate.model.errors import shown
from kernelgate.model.records import Record


def program(name: str, folder: Path) -> list[str]:
    """The words that start `pytest` or `kernelgate` in this Python, from the folder."""
    on_path = shutil.which(name)
    if on_path and Path(on_path).parent == Path(sys.executable).parent:
        return [name]
    return [shown(Path(sys.executable), folder), "-m", name]


def split(command: str) -> tuple[list[str], list[str]]:
    """Its program with the files that it names, and its options. Both are empty if it is no command."""
    try:
        words = shlex.split(command) if re.search(r"""['"\\]""", command) else command.split()  # shlex is slow
    except ValueError:
        return [], []
    first_option = next((place for place, word in enumerate(words) if word.startswith("--")), len(words))
    return words[:first_option], words[first_option:]


def folder_of(record: Record) -> Path | None:
    """That of a failure's run, if it is on this machine."""
    return Path(record.folder) if os.path.isdir(record.folder) else None  # noqa: PTH112


def within(folder: Path, command: str) -> str:
    """One that runs there, and leaves its user's shell where it was."""
    return command if folder == Path.cwd() else f"(cd {shlex.quote(shown(folder))} && {command})"


def from_here(record: Record) -> str:
    """A failure's command, for the current folder as far as that can be done."""
    folder = None if record.folder == os.getcwd() else folder_of(record)  # noqa: PTH109
    return within(folder, record.reproduce) if folder else record.reproduce
