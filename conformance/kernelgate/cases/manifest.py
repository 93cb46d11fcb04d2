"""The list of an implementation's files with their hashes, as a report gives it.

Each line is `HASH PATH`. A path starts from the folder of the kernel's file, or of the spec if the kernel is named by
module. In a file that Python found by its package's name, `//` comes before that name.
"""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from kernelgate.cases.expansion import Case
from kernelgate.model.errors import printable
from kernelgate.spec.kernel_files import BINARY, KernelFiles, checkout_folder, import_folder, is_installed
from kernelgate.spec.loading import Spec
from kernelgate.spec.sources import project_folders

_SHORT = 500  # characters


class Manifests:
    """Those of one run. Each is made once, since a kernel is imported once."""

    def __init__(self) -> None:
        self._made: dict[tuple[Spec, str], tuple[str, str]] = {}
        self._first_cases: dict[str, str] = {}

    def take(self, case: Case) -> tuple[str, str]:
        """The manifest's own hash, and its text."""
        if (key := (case.spec, case.implementation)) not in self._made:
            text = printable("\n".join(_lines(case)))
            self._made[key] = hashlib.sha256(text.encode()).hexdigest()[:16] if text else "none", text
        return self._made[key]

    def for_report(self, case: Case) -> tuple[str, str]:
        """A long manifest is written with one case, and the others refer to it by its hash."""
        digest, text = self.take(case)
        is_written = len(text) <= _SHORT or self._first_cases.setdefault(digest, case.id) == case.id
        return digest, text if is_written else ""


def file_hash(file: Path) -> str | None:
    """None if it is not there to read."""
    try:
        with file.open("rb") as opened:
            if file.suffix in BINARY:
                return hashlib.file_digest(opened, "sha256").hexdigest()[:12]
            return hashlib.sha256(opened.read().replace(b"\r\n", b"\n")).hexdigest()[:12]
    except OSError:
        return None


def files_in(text: str, case: Case) -> dict[Path, str]:
    """Where each file of a manifest would be on this machine, with the hash that it had."""
    origin = _origin(case)
    folders: dict[tuple[str, str], Path] = {}
    files: dict[Path, str] = {}
    for line in text.splitlines():
        recorded, _, path = line.partition(" ")
        folder, _, name = path.rpartition("//")
        package = name.partition("/")[0].partition(".")[0] if folder else ""
        if (folder, package) not in folders:
            folders[folder, package] = _package_folder(package, origin / folder, case) if package else origin
        file = Path(os.path.normpath(folders[folder, package] / name))
        files[file] = recorded if files.get(file, recorded) == recorded else "unlike its installed copy"
    return files


def _package_folder(package: str, before: Path, case: Case) -> Path:
    """The checkout that is being gated comes first. An installed copy may be of any release, so it never counts."""
    before, spec_folder = Path(os.path.normpath(before)), case.spec.path.parent
    is_still_there = (before / package).is_dir() or (before / f"{package}.py").is_file()
    if is_still_there and any(map(before.is_relative_to, project_folders(spec_folder))):
        return before
    if folder := checkout_folder(package, spec_folder) or (before if is_still_there else None):
        return folder
    folder = import_folder(package)
    return folder if folder and not is_installed(folder) else before


def _origin(case: Case) -> Path:
    kernel = case.kernel.call.module
    return (kernel if isinstance(kernel, Path) else case.spec.path).parent


def _lines(case: Case) -> Iterator[str]:
    implementation, origin = case.kernel, _origin(case)
    found = KernelFiles(implementation, case.spec.path.parent)
    for file in found.files:
        tops = (file.with_name(file.name.partition(".")[0]), *file.parents)
        top = next((top for top in tops if top in found.packages and file != implementation.call.module), None)
        if top:
            path = f"{os.path.relpath(found.packages[top], origin)}//{file.relative_to(top.parent)}"
        else:
            path = os.path.relpath(file, origin)
        yield f"{file_hash(file)} {path}"
