"""Import the Python files that specs name by path.

Such a file becomes a module below this one, and its folders become packages whose names end in `%`.
`/src/ops.py` is `kernelgate.by_path.%.src%.ops`. That gives four properties:

- Relative imports work, and two files called `ops.py` never clash.
- The name is enough to find the file, so a spawned process can unpickle the file's functions.
- `import helper` finds `helper.py` beside the file, unless a module of that name is installed.
- A file runs once, even if it is also imported by its ordinary name. torch refuses to register an operator twice.
"""

import ast
import builtins
import contextlib
import functools
import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import unquote

__path__: list[str] = []  # makes this module a package
_FOLDER = "%"


def import_file(path: Path) -> ModuleType:
    """`path` is absolute. A file of an installed package is imported as part of it, or alone if that fails."""
    folders = [_escaped(folder.name) + _FOLDER for folder in reversed(path.parents)]
    folder = ".".join([__name__, *folders])
    name = _name_in_installed_package(path)
    if name is None:
        return importlib.import_module(f"{folder}.{_escaped(path.stem)}")
    _FINDER.folders[name] = folder
    with contextlib.suppress(Exception):  # the package may need a device, or a dependency, that the file does not
        importlib.import_module(name.rpartition(".")[0] or name)
    if (name.rpartition(".")[0] or name) in sys.modules and not _imports_from_above(path, name):
        return importlib.import_module(name)
    return importlib.import_module(f"{folder}.{_escaped(path.stem)}")


def _imports_from_above(path: Path, name: str) -> bool:
    """Whether a relative import leaves the top package, which only a file that is imported alone may do."""
    imports = (node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.ImportFrom))
    return any(node.level > name.count(".") + (path.stem == "__init__") for node in imports)


def _escaped(name: str) -> str:
    return name.replace("%", "%25").replace(".", "%2E")


def _name_in_installed_package(path: Path) -> str | None:
    top = path
    while top.with_name("__init__.py").is_file() and top.parent.name.isidentifier():
        top = top.parent
    if top == path or not path.stem.isidentifier():
        return None
    found = importlib.util.find_spec(top.name)
    if not found or not found.origin or Path(found.origin).resolve().parent != top:
        return None
    return ".".join(path.relative_to(top.parent).with_suffix("").parts).removesuffix(".__init__")


def _already_imported(file: str) -> ModuleType | None:
    wanted = Path(file).resolve()
    for module in list(sys.modules.values()):
        found = vars(module).get("__file__") if type(module) is ModuleType else None  # a lazy module would load
        if isinstance(found, str) and found.endswith(wanted.name) and Path(found).resolve() == wanted:
            return module
    return None


class _Alias(Loader):
    """Gives a second name to a module that has run already."""

    def __init__(self, module: ModuleType) -> None:
        self.module = module

    def exec_module(self, module: ModuleType) -> None:
        if hasattr(module, "__path__"):  # an __init__.py that was imported as a plain file
            vars(self.module).setdefault("__path__", module.__path__)
        sys.modules[module.__name__] = self.module


class _SiblingLoader(SourceFileLoader):
    """Runs a file whose import statements also look in its folder. sys.path would show that folder to every file."""

    def __init__(self, name: str, path: str, folder: str) -> None:
        super().__init__(name, path)
        self.folder = folder  # the package that stands for it

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": functools.partial(_import_beside, self.folder)}
        super().exec_module(module)


def _import_beside(
    folder: str, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> ModuleType:
    top = name.partition(".")[0]
    if level == 0 and not _is_installed(top):
        sibling = importlib.util.find_spec(f"{folder}.{top}")
        # A bare `import triton` is not answered by a plain folder that happens to be called triton.
        if sibling and (sibling.origin or fromlist or name != top) and not _is_same_module(sibling, top):
            return builtins.__import__(name, {"__package__": folder}, None, fromlist, 1)
    return builtins.__import__(name, globals, locals, fromlist, level)


def _locations(name: str) -> list[Path] | None:
    """The folders or the file that an ordinary import finds, or None if it finds nothing."""
    spec = getattr(sys.modules[name], "__spec__", None) if name in sys.modules else importlib.util.find_spec(name)
    if spec is None:
        return [] if name in sys.modules else None
    return [Path(place) for place in spec.submodule_search_locations or ([spec.origin] if spec.has_location else [])]


def _is_installed(name: str) -> bool:
    """What is found only in the current folder does not count, or the result would depend on where one stands."""
    places = _locations(name)
    return places is not None and (not places or any(place.absolute().parent != Path.cwd() for place in places))


def _is_same_module(sibling: ModuleSpec, name: str) -> bool:
    own = sibling.submodule_search_locations or [str(sibling.origin)]
    return [str(place.resolve()) for place in _locations(name) or ()] == list(own)


class _Finder(MetaPathFinder):
    def __init__(self) -> None:
        self.names: set[str] = set()  # the last part of the ordinary name of each file that was imported by path
        self.folders: dict[str, str] = {}  # for such a file in an installed package, its folder's package

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.startswith(f"{__name__}."):
            spec = self._find_by_path(name, path or [])
        elif name.rpartition(".")[2] in self.names or name in self.folders:
            others = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
            spec = next(filter(None, others), None)
            if spec and name in self.folders and type(spec.loader) is SourceFileLoader:
                spec.loader = _SiblingLoader(name, spec.loader.path, self.folders[name])
        else:
            return None
        if spec and spec.origin and not target and (module := _already_imported(spec.origin)):
            spec.loader = _Alias(module)
        return spec

    def _find_by_path(self, name: str, folders: Sequence[str]) -> ModuleSpec | None:
        last = name.rpartition(".")[2]
        place = Path(folders[0] if folders else "/", unquote(last.removesuffix(_FOLDER)))
        if last.endswith(_FOLDER):
            package = ModuleSpec(name, None, is_package=True)
            package.submodule_search_locations = [str(place)]
            return package
        file = Path(f"{place}.py")
        spec = importlib.util.spec_from_file_location(name, file) if file.is_file() else None
        spec = spec or PathFinder.find_spec(name, folders)
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _SiblingLoader(name, spec.loader.path, name.rpartition(f"{_FOLDER}.")[0] + _FOLDER)
        self.names.add(place.parent.name if last == "__init__" else last)
        return spec


_FINDER = _Finder()
sys.meta_path.insert(0, _FINDER)
