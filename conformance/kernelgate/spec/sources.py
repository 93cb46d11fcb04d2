"""Hash the Python files that define a case, by reading their import statements. Nothing is run."""

import ast
import functools
import hashlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from kernelgate.spec.plans import Function


@functools.cache
def own_source(path: Path) -> str:
    """A hash of a file and of the files that it imports relatively. It is part of `definition`."""
    return _hash(_reached([path], _relative_imports))


@functools.cache
def helpers_source(function: Function, spec_folder: Path) -> str:
    """A hash of the other files that the function may run, or nothing if there are none.

    These are the files that absolute imports find beside the function's file, beside the spec, or at the top of the
    spec's project. A version file is left out, since a build often writes it.
    """
    folders = [spec_folder, *project_folders(spec_folder)]
    if isinstance(function.module, Path):
        start, covered = [function.module], _reached([function.module], _relative_imports)
        folders.insert(0, function.module.parent)
    else:
        start, covered = [file for folder in folders for file in files_of(folder, function.module)], []

    def imports(file: Path) -> list[Path]:
        return [*_relative_imports(file), *_absolute_imports(file, [file.parent, *folders])]

    helpers = [file for file in _reached(start, imports) if file not in covered and file.stem.strip("_") != "version"]
    return _hash(helpers) if helpers else ""


def project_folders(folder: Path) -> list[Path]:
    """Where the packages of the project around this folder are. An installed package is in no project."""
    for above in (folder, *folder.parents):
        if above.name in ("site-packages", "dist-packages"):
            break
        if any((above / mark).exists() for mark in ("pyproject.toml", "setup.py", ".git")):
            return [above, above / "src"]
    return []


def _hash(files: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(file.read_bytes().replace(b"\r\n", b"\n") for file in files)).hexdigest()


def _reached(start: list[Path], imports: Callable[[Path], list[Path]]) -> list[Path]:
    files = list(start)
    for file in files:
        files += [other for other in dict.fromkeys(imports(file)) if other not in files]
    return files


@functools.cache
def _statements(file: Path) -> list[ast.Import | ast.ImportFrom]:
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        return []  # running the case reports it
    return [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]


def _relative_imports(file: Path) -> list[Path]:
    stems = []
    for node in _statements(file):
        if isinstance(node, ast.ImportFrom) and 0 < node.level <= len(file.parents):
            base = file.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            if node.module:
                stems.append(base)
            stems += [base / alias.name for alias in node.names]
    return [path for stem in stems for path in _files_at(stem)]


def _absolute_imports(file: Path, folders: list[Path]) -> Iterator[Path]:
    names = []
    for node in _statements(file):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif node.level == 0:
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    for name in names:
        if (top := name.partition(".")[0]) == "kernelgate":  # the bundled oracles lie inside it
            continue
        # oracles/norm.py may also reach its neighbour from above, as `oracles.helper`.
        above = [folder.parent for folder in file.parents if folder.name == top]
        for folder in dict.fromkeys([*folders, *above]):
            yield from files_of(folder, name)


def files_of(folder: Path, name: str) -> Iterator[Path]:
    """Those that importing a dotted name from this folder would run."""
    for part in name.split("."):
        folder /= part
        yield from _files_at(folder)


def _files_at(stem: Path) -> list[Path]:
    return [path for path in (Path(f"{stem}.py"), stem / "__init__.py") if path.is_file()]
