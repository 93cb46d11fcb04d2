"""The files that commands write. A slip on the command line must cost neither a file nor a run, and an earlier
run's green report must not stand for a run that never finishes.
"""

import argparse
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from kernelgate.model.errors import UsageError, shown

_OF_INPUTS = (".yaml", ".yml", ".py", ".cu", ".cuh", ".so")


class Format(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    opening: bytes  # a pattern for how such a file of ours begins

    def is_of(self, path: Path) -> bool:
        return bool(re.match(self.opening, _start_of(path), re.DOTALL))


_PROLOGUE = rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?"
JUNIT = Format("a JUnit report", (".xml",), _PROLOGUE + rb"<testsuite")
MERGED = JUNIT._replace(opening=_PROLOGUE + rb'<testsuites name="kernelgate"')
MARKDOWN = Format("Markdown", (".md", ".markdown", ""), rb"## kernelgate: (DO NOT )?SHIP")  # a job's summary has none
VERDICTS = Format("lines of JSON", (), rb'\{"spec":')
PAGE = Format("an HTML page", (".html", ".htm"), rb"\s*<!doctype html>.{0,500}<title>kernelgate: ")


def _start_of(path: Path) -> bytes:
    """Nothing, unless it is a plain file that can be read."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(2**16)
    return b""


def check(option: str, path: Path, kind: Format, inputs: Iterable[Path] = ()) -> None:
    """Raises UsageError unless the file can be written, and nothing else would be lost by that."""
    with _writing(f"{option}: cannot write {path}"):
        if path.is_fifo() or path.is_char_device() or str(path).startswith(("/dev/std", "/dev/fd/")):
            return
        existed, real = path.exists(), path.resolve()
        is_input = existed and any(other.is_file() and path.samefile(other) for other in inputs)
        if is_input or real.suffix.lower() in _OF_INPUTS:
            cause = "is one of the inputs" if is_input else "is named like a spec or a kernel's source"
            raise UsageError(f"{option}: {path} {cause}, so it was not overwritten; name a file for {kind.name}")
        if _start_of(path) and real.suffix.lower() not in kind.suffixes and not kind.is_of(path):
            raise UsageError(f"{option}: {path} exists and is not {kind.name}, so it was not overwritten")
        if kind is MERGED and b'name="report_version"' in _start_of(path) and not kind.is_of(path):
            # As in `gate --junitxml 1.xml 2.xml`, where the merged file's name was forgotten.
            raise UsageError(f"{option}: {path} is the report of a run, so it was not overwritten")
        if not real.parent.exists():
            real.parent.mkdir(parents=True, exist_ok=True)
        real.open("ab").close()
        if not existed:
            real.unlink(missing_ok=True)


def check_folder(option: str, folder: Path) -> None:
    """It is made when there is something to store, but a mistake should show before the run."""
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise UsageError(f"{option}: {shown(existing)} is not a folder that can be written")


def write(path: Path, data: bytes) -> None:
    with _writing(f"cannot write {path}"):
        path.write_bytes(data)


@contextmanager
def _writing(words: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"{words}: {error.strerror}") from None
    except RuntimeError as error:  # a loop of symbolic links
        raise UsageError(f"{words}: {error}") from None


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
            with suppress(OSError):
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
        from kernelgate.report import junit  # a command that has no report starts sooner without it

        with suppress(OSError):  # writing the real report will fail too, and say why
            path.write_bytes(junit.unfinished())
