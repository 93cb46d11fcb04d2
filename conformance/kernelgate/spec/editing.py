"""Add to a spec file, and keep every line that its user wrote."""

import itertools
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

import yaml

from kernelgate.model.errors import UsageError, shown


def text_of(target: Path) -> str:
    return target.read_bytes().decode()


def with_grids(text: str, grids: Sequence[Sequence[str]], stem: str, inherited: Iterable[str], target: Path) -> str:
    """The text, with more grids after its last. Each is given as its lines, and is named after `stem`."""
    root = yaml.compose(text, yaml.BaseLoader)
    assert isinstance(root, yaml.MappingNode)  # it has loaded as a spec
    own = next((value for key, value in root.value if key.value == "grids"), None)
    if root.flow_style or (own and own.flow_style):
        raise UsageError(f"cannot add to {shown(target)}: write its `grids` one below another, with no braces")
    taken = {*inherited, *(key.value for key, _ in (own.value if own else ()))}
    names = (f"{stem}-{number}" if number > 1 else stem for number in itertools.count(1))
    margin = " " * root.value[0][0].start_mark.column
    indent = " " * own.value[0][0].start_mark.column if own else f"{margin}  "
    added = [] if own else [f"{margin}grids:"]
    for lines, name in zip(grids, (name for name in names if name not in taken), strict=False):
        added += [f"{indent}{name}:", *(f"{indent}  {line}" for line in lines)]
    # A mapping ends where the next key starts, so step back over the comments that belong to that key.
    old, end = re.findall(r".*\n|.+", text), (own or root).end_mark
    line = len(old) if end.index >= len(text) else end.line
    while own and line < len(old) and old[line - 1].startswith(("#", "\n", "\r")):
        line -= 1
    newline = "\r\n" if "\r\n" in text else "\n"
    head = "".join(old[:line])
    return head + ("" if head.endswith("\n") else newline) + newline.join([*added, ""]) + "".join(old[line:])


def replace(target: Path, text: str) -> None:
    """In one step, so that a full disk or an interrupt leaves the old file whole."""
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(text.encode())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise UsageError(f"cannot write {shown(target)}: {error.strerror}") from None
    finally:
        draft.unlink(missing_ok=True)
