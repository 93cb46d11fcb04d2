"""What an importer is given, and the files that it writes."""

import ast
import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kernelgate.examples.writing import flow, label, section, text
from kernelgate.model.errors import UsageError, shown
from kernelgate.spec import editing

MAY_REJECT = 'may_reject: {match: "."}'  # for a grid that the problem has not promised
OTHER_SIZES = ("other_sizes: true", MAY_REJECT)  # the keys of such a grid
# Fewer than `vary` tries, and of ordinary magnitude, since a problem promises no range.
VALUES = ("outliers", "clustered", "tied")
_STAMP = "# Written by `kernelgate import`, which replaces this file only while it is unchanged: "


@dataclass
class Job:
    problem: Path
    name: str  # of its spec
    folder: Path
    device: str
    wants_other_sizes: bool
    is_training: bool
    candidates: dict[str, Path] = field(default_factory=dict)

    @property
    def spec(self) -> Path:
        return self.folder / f"{self.name}.yaml"

    def reference(self, file: Path, name: str) -> str:
        """To a function, as the spec spells it."""
        return text(f"{os.path.relpath(file.resolve(), self.folder.resolve())}:{name}")

    def implementation(self, file: Path, name: str) -> dict[str, str]:
        if file.suffix != ".py":  # a spec can name no other file
            copy = self.folder / self.name / f"{label(file.name)}-{hash_of(str(file.resolve()))}.py"
            editing.replace(copy, file.read_text("utf-8", "replace"))
            file = copy
        needs_the_interpreter = self.device == "cpu" and b"import triton" in file.read_bytes()
        emulate = {"emulate": "true"} if needs_the_interpreter else {}
        return {"call": self.reference(file, name), "device": self.device} | emulate


def implementations(keys: Mapping[str, Mapping[str, str]]) -> list[str]:
    return section("implementations", (f"{text(name)}: {flow(each)}" for name, each in keys.items()))


def syntax_of(file: Path) -> list[ast.AST]:
    return nodes_of(file.read_bytes())


def nodes_of(source: str | bytes) -> list[ast.AST]:
    """Empty if it does not parse, which will show when it is loaded."""
    try:
        return list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return []


def write(files: Mapping[Path, Iterable[str]]) -> None:
    """All of them or none. A file that its user has edited or written is never replaced."""
    for path in filter(Path.exists, files):
        body, _, stamp = path.read_text("utf-8", "replace").rpartition(_STAMP)
        if stamp.strip() != hash_of(body):
            raise UsageError(f"{shown(path)} has edits of yours, so it is left as it is; delete it to start afresh")
    for path, lines in files.items():
        body = "\n".join([*lines, "", ""])
        editing.replace(path, f"{body}{_STAMP}{hash_of(body)}\n")


def hash_of(body: str) -> str:
    return hashlib.sha256(body.encode()).hexdigest()[:8]
