"""Find the files that an implementation is made of, by reading them. Nothing is run, so this errs toward too many."""

import ast
import functools
import glob
import importlib.util
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kernelgate.spec.model import Implementation, Tensor
from kernelgate.spec.sources import SITES, files_of, folders_above, imported_by, is_version_file, project_folders

NATIVE = (
    *(".cu", ".cuh", ".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".hxx", ".inl", ".inc", ".pyx"),
    *(".ptx", ".hip", ".cl", ".metal", ".cce", ".asc", ".mlir", ".jinja", ".j2"),
)
BINARY = (".so", ".cubin", ".fatbin", ".hsaco")
_NEVER_THE_KERNEL = {"kernelgate", "torch", *sys.stdlib_module_names}
_NOT_OWN_SOURCE = ("build", "dist", "third_party", "3rdparty", "node_modules", *SITES)
_INCLUDE = re.compile(rb'#\s*include\s*\\?["<]([^"<>\n\\\0]+)')
_LIKE_A_PATH = re.compile(r"[\w.*/+-][\w.*/+ -]{0,200}")


def entry_points(implementation: Implementation) -> list[Path | str]:
    """The files and modules that a spec names for it, the kernel's first."""
    inputs = [tensor.source for tensor in implementation.inputs.values() if isinstance(tensor, Tensor)]
    functions = [implementation.call, implementation.plan, implementation.tuner, *inputs]
    return [*(function.module for function in functions if function), *implementation.requires]


def import_folder(package: str) -> Path | None:
    """The folder from which this Python would import a top-level name. That imports nothing."""
    with suppress(ImportError, ValueError):
        if found := importlib.util.find_spec(package):
            places = [*(found.submodule_search_locations or ()), *([found.origin] if found.has_location else [])]
            return next((Path(place).resolve().parent for place in places if place and Path(place).exists()), None)
    return None


def checkout_folder(package: str, spec_folder: Path) -> Path | None:
    """The folder of the spec's project that holds a top-level package or module."""
    return next((folder for folder in project_folders(spec_folder) if any(files_of(folder, package))), None)


@functools.cache
def is_installed(folder: Path) -> bool:
    """Whether an import folder is one that an installer fills."""
    return folder.name in SITES or any(folder.glob("*.dist-info"))


class KernelFiles:
    def __init__(self, implementation: Implementation, spec_folder: Path) -> None:
        self.files: dict[Path, None] = {}
        self.packages: dict[Path, Path] = {}  # each top-level package on Python's path -> the folder of its source
        self._spec_folder = spec_folder
        self._seen: set[Path] = set()
        self._import_folder = functools.cache(self._find_package)
        self._pending: list[tuple[Path, Sequence[Path]]] = []  # a file, and where those that it includes may be
        self._named = [entry for entry in entry_points(implementation) if isinstance(entry, Path)]
        for entry in entry_points(implementation):
            self._add(self._with_package(entry) if isinstance(entry, Path) else self._imported(entry, [spec_folder]))
        for file, folders in self._pending:  # it grows
            if file.suffix == ".py":
                self._follow_python(file)
            elif file.suffix in BINARY:
                self._follow_binary(file)
            else:
                self._add(_included(file, folders), folders)

    def _add(self, files: Iterable[Path], folders: Sequence[Path] = ()) -> None:
        for file in (Path(os.path.normpath(file)) for file in files):
            if file in self._seen or is_version_file(file) or not (os.access(file, os.R_OK) and file.is_file()):
                continue
            self._seen.add(file)
            if not self._is_a_dependency(file):
                self.files[file] = None
                self._pending.append((file, folders))

    def _is_a_dependency(self, file: Path) -> bool:
        """The gate's machine may well have another version of it."""
        top = next((folder for folder in file.parents if folder.parent.name in SITES), None)
        return bool(top and top not in self.packages and not any(own.is_relative_to(top) for own in self._named))

    def _follow_binary(self, file: Path) -> None:
        copied = [source for top, source in self.packages.items() if file.is_relative_to(top) and source != top.parent]
        if copied:  # it is installed, and any that the checkout holds is of another build
            del self.files[file]
        folder = copied[0] if copied else file.parent
        self._add(_sources_of_a_binary(next(iter(project_folders(folder)), folder)))

    def _find_package(self, package: str) -> Path | None:
        """An installed package counts only if it is a copy of the project's own."""
        if not (folder := import_folder(package)):
            return None
        if not (source := checkout_folder(package, self._spec_folder) if is_installed(folder) else folder):
            return None
        self.packages[folder / package] = source
        return folder

    def _with_package(self, file: Path) -> list[Path]:
        """A file of a package that Python can import runs as a part of that package."""
        top = file
        while top.with_name("__init__.py").is_file() and top.parent.name.isidentifier():
            top = top.parent
        if top == file or import_folder(top.name) != top.parent:
            return [file]
        return [file, *files_of(top.parent, ".".join(file.parent.relative_to(top.parent).parts))]

    def _imported(self, name: str, nearby: Sequence[Path]) -> list[Path]:
        if (package := name.partition(".")[0]) in _NEVER_THE_KERNEL or not package.isidentifier():
            return []
        folders = dict.fromkeys([*filter(None, [self._import_folder(package)]), *nearby])
        found = [file for folder in folders for file in _modules(folder, name)]
        return found or [file for folder in project_folders(self._spec_folder) for file in _modules(folder, name)]

    def _follow_python(self, file: Path) -> None:
        mentions = _mentions(file)
        names = [text for text in mentions.texts if text.endswith((".py", *NATIVE, *BINARY))]
        included = _includes(file)
        is_searching = names or included or mentions.edits_path
        folders = _folders_named(file, mentions.texts) if is_searching else [file.parent]
        for level, name in mentions.imports:
            if not level:
                nearby = folders if mentions.edits_path else [file.parent]
                self._add(self._imported(name, [*nearby, *folders_above(file, name)]))
            elif level <= len(file.parents):
                self._add(_modules(file.parents[level - 1], name))
        named = [found for name in names for found in _files_named(name, file, folders)]
        if any(found.suffix in NATIVE for found in named):  # it builds its binaries itself, so they change as it runs
            named = [found for found in named if found.suffix not in BINARY]
        self._add([*named, *_included(file, folders)], folders)


class _Mentions(NamedTuple):
    imports: list[tuple[int, str]]  # the number of leading dots, and the rest of the name
    texts: list[str]  # that could be part of a path. `*` stands for what an f-string computes
    edits_path: bool


@functools.cache
def _mentions(file: Path) -> _Mentions:
    source, imports, texts = file.read_bytes(), [], []
    nodes: list[ast.AST] = []
    with suppress(SyntaxError, ValueError, RecursionError):  # running the case reports it
        nodes.append(ast.parse(source))
    for node in nodes:  # it grows
        if isinstance(node, ast.Import | ast.ImportFrom):
            imports += [(level, name.replace("*", "__init__")) for level, name in imported_by(node)]
            imports += [(node.level, "__init__")] if isinstance(node, ast.ImportFrom) and not node.module else []
        elif isinstance(node, ast.Constant | ast.JoinedStr):
            texts.append(_text(node))
        elif not isinstance(node, ast.Name):
            if isinstance(node, ast.Call) and node.args and _is_an_import(node.func):
                name = _text(node.args[0])
                imports.append((len(name) - len(name.lstrip(".")), name.lstrip(".")))
            nodes += ast.iter_child_nodes(node)
    paths = dict.fromkeys(text.removeprefix("-I").removeprefix("*/") for text in texts if _LIKE_A_PATH.fullmatch(text))
    return _Mentions(list(dict.fromkeys(imports)), list(paths), b"sys.path" in source)


def _is_an_import(function: ast.expr) -> bool:
    return getattr(function, "attr", getattr(function, "id", "")) in ("import_module", "__import__")


def _text(node: ast.expr) -> str:
    if isinstance(node, ast.JoinedStr):
        return re.sub(r"\*+", "*", "".join(_text(part) or "*" for part in node.values))
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _modules(folder: Path, name: str) -> list[Path]:
    """What importing a dotted name from this folder would run, compiled modules included."""
    found: list[Path] = []
    for part in filter(None, name.split(".")):
        if not folder.is_dir():
            break
        for pattern in (f"{part}.py", f"{part}/__init__.py", f"{part}.so", f"{part}.*.so"):
            found += _matching(folder, pattern)
        folder /= part
    return found


def _matching(folder: Path, pattern: str) -> list[Path]:
    return [folder / name for name in sorted(glob.glob(pattern, root_dir=folder, recursive=True))]  # noqa: PTH207


def _folders_named(file: Path, texts: Sequence[str]) -> list[Path]:
    """Where a Python file may look for others: beside it, above it, and in the folders that it names from there."""
    top = next(iter(project_folders(file.parent)), None)
    above = [folder for folder in file.parents if folder.is_relative_to(top)] if top else file.parents[:2]
    folders = dict.fromkeys([*above, *([Path.cwd()] if file.is_relative_to(Path.cwd()) else [])])
    names = [name for text in texts if "*" not in (name := text.strip("/")) and name.strip("./")]
    newest = list(folders)
    for _ in range(3):  # as in ROOT / "csrc" / "gemm" / "include"
        below = (Path(os.path.normpath(folder / name)) for folder in newest for name in names)
        newest = [folder for folder in below if folder not in folders and os.path.isdir(folder)]  # noqa: PTH112
        folders |= dict.fromkeys(newest)
    return list(folders)


def _files_named(name: str, file: Path, folders: Sequence[Path]) -> list[Path]:
    if name in (".py", *NATIVE, *BINARY):  # as in `with_suffix(".cu")`, or else `name + ".cu"`
        if file.with_suffix(name).is_file():
            return [file.with_suffix(name)]
        name = f"*{name}"
    if name.startswith("/") and os.path.isfile(name):  # noqa: PTH113
        return [] if name.startswith(("/usr/lib", "/usr/local/cuda", "/lib")) else [Path(name)]
    return [found for folder in folders for found in _matching(folder, name.lstrip("/"))]


def _includes(file: Path) -> list[str]:
    return [os.fsdecode(name) for name in _INCLUDE.findall(file.read_bytes())]


def _included(file: Path, folders: Sequence[Path]) -> list[Path]:
    return [folder / name for name in _includes(file) for folder in (file.parent, *folders)]


def _sources_of_a_binary(top: Path) -> Iterator[Path]:
    """Which of them it was built from cannot be told. Outside a project, only those beside it count."""
    is_project = bool(project_folders(top))
    for folder, below, names in os.walk(top):
        below[:] = sorted(name for name in below if is_project and name[0] != "." and name not in _NOT_OWN_SOURCE)
        if "pyvenv.cfg" in names or "conda-meta" in below:
            below.clear()
        yield from (Path(folder, name) for name in sorted(names) if name.endswith(NATIVE))
