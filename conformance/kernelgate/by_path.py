"""Import the Python files that specs name by path.

Such a file becomes a module below this one, and its folders become packages whose names end in `%`.
`/work/ops.py` is `kernelgate.by_path.%.work%.ops`. That gives four properties:

- Relative imports work, and two files called `ops.py` never clash.
- The name is enough to find the file, so a spawned process can unpickle the file's functions.
- `import helper` finds `helper.py` beside the file, unless a module of that name is installed.
- A file runs once, even if it is also imported by its ordinary name. torch refuses to register an operator twice.
"""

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
    if name := _name_in_installed_package(path):
        with contextlib.suppress(ImportError):
            return _import_with_package(name)
    folders = [_escaped(folder.name) + _FOLDER for folder in reversed(path.parents)]
    return importlib.import_module(".".join([__name__, *folders, _escaped(path.stem)]))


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


def _import_with_package(name: str) -> ModuleType:
    try:
        importlib.import_module(name.rpartition(".")[0] or name)
    except Exception as error:  # it may need a device, or a dependency, that the file itself does not
        raise ImportError(name) from error
    return importlib.import_module(name)


def _already_imported(file: str) -> ModuleType | None:
    wanted = Path(file).resolve()
    for module in list(sys.modules.values()):
        # Not by getattr, which would make a lazy module load.
        found = object.__getattribute__(module, "__dict__").get("__file__") if type(module) is ModuleType else None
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

    def exec_module(self, module: ModuleType) -> None:
        folder = module.__name__.rpartition(f"{_FOLDER}.")[0] + _FOLDER
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": functools.partial(_import_beside, folder)}
        super().exec_module(module)


def _import_beside(
    folder: str, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> ModuleType:
    top = name.partition(".")[0]
    if level == 0 and top not in sys.modules and not importlib.util.find_spec(top):
        sibling = importlib.util.find_spec(f"{folder}.{top}")
        # A bare `import triton` is not answered by a plain folder that happens to be called triton.
        if sibling and (sibling.origin or fromlist or name != top):
            return builtins.__import__(name, {"__package__": folder}, None, fromlist, 1)
    return builtins.__import__(name, globals, locals, fromlist, level)


class _Finder(MetaPathFinder):
    def __init__(self) -> None:
        self.names: set[str] = set()  # the last part of the ordinary name of each file that was imported by path

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.startswith(f"{__name__}."):
            spec = self._find_by_path(name, path or [])
        elif name.rpartition(".")[2] in self.names:
            others = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
            spec = next(filter(None, others), None)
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
            spec.loader = _SiblingLoader(name, spec.loader.path)
        self.names.add(place.parent.name if last == "__init__" else last)
        return spec


sys.meta_path.insert(0, _Finder())
