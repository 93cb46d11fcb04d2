"""Hash the Python files that define a case, by reading their import statements. Nothing is run."""

import ast
import functools
import hashlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from kernelgate.spec.plans import Function

SITES = ("site-packages", "dist-packages")


@functools.cache
def own_source(path: Path) -> str:
    """A hash of a file and of the files that it imports relatively. It is part of `definition`."""
    return _hash(_reached([path], _relative_imports))


@functools.cache
def helpers_source(function: Function, spec_folder: Path) -> str:
    """A hash of the other files that the function may run, or nothing if there are none.

    These are the files that absolute imports find beside the function's file, beside the spec, or at the top of the
    spec's project.
    """
    folders = [spec_folder, *project_folders(spec_folder)]
    if isinstance(function.module, Path):
        start, covered = [function.module], _reached([function.module], _relative_imports)
        folders.insert(0, function.module.parent)
    else:
        start, covered = [file for folder in folders for file in files_of(folder, function.module)], []

    def imports(file: Path) -> list[Path]:
        return [*_relative_imports(file), *_absolute_imports(file, [file.parent, *folders])]

    helpers = [file for file in _reached(start, imports) if file not in covered and not is_version_file(file)]
    return _hash(helpers) if helpers else ""


def project_folders(folder: Path) -> list[Path]:
    """Where the packages of the project around this folder are. An installed package is in no project."""
    for above in (folder, *folder.parents):
        if above.name in SITES:
            break
        if any((above / mark).exists() for mark in ("pyproject.toml", "setup.py", ".git")):
            return [above, above / "src"]
    return []


def _hash(files: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(file.read_bytes().replace(b"\r\n", b"\n") for file in files)).hexdigest()


def _reached(start: list[Path], imports: Callable[[Path], Iterable[Path]]) -> list[Path]:
    files = list(start)
    for file in files:
        files += [other for other in dict.fromkeys(imports(file)) if other not in files]
    return files


def imported_by(statement: ast.Import | ast.ImportFrom) -> list[tuple[int, str]]:
    """For each name, its number of leading dots and the rest of it: `from ..a import b` gives (2, "a.b")."""
    if isinstance(statement, ast.Import):
        return [(0, alias.name) for alias in statement.names]
    return [(statement.level, f"{statement.module or ''}.{alias.name}".lstrip(".")) for alias in statement.names]


@functools.cache
def _imports(file: Path) -> list[tuple[int, str]]:
    try:
        nodes = ast.walk(ast.parse(file.read_bytes()))
    except (SyntaxError, ValueError):
        return []  # running the case reports it
    return [name for node in nodes if isinstance(node, ast.Import | ast.ImportFrom) for name in imported_by(node)]


def _relative_imports(file: Path) -> Iterator[Path]:
    for level, name in _imports(file):
        if 0 < level <= len(file.parents):
            stem = file.parents[level - 1].joinpath(*name.split("."))
            yield from (*(_files_at(stem.parent) if "." in name else ()), *_files_at(stem))


def _absolute_imports(file: Path, folders: list[Path]) -> Iterator[Path]:
    for level, name in _imports(file):
        if not level and name.partition(".")[0] != "kernelgate":  # the bundled oracles lie inside it
            for folder in dict.fromkeys([*folders, *folders_above(file, name)]):
                yield from files_of(folder, name)


def folders_above(file: Path, name: str) -> list[Path]:
    """oracles/norm.py may also reach its neighbour from above, as `oracles.helper`."""
    return [folder.parent for folder in file.parents if folder.name == name.partition(".")[0]]


def is_version_file(file: Path) -> bool:
    """A build often writes it, so it counts in no hash."""
    return file.stem.strip("_") == "version"


def files_of(folder: Path, name: str) -> Iterator[Path]:
    """Those that importing a dotted name from this folder would run."""
    for part in name.split("."):
        folder /= part
        yield from _files_at(folder)


def _files_at(stem: Path) -> list[Path]:
    return [path for path in (Path(f"{stem}.py"), stem / "__init__.py") if path.is_file()]
