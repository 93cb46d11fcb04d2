"""How a script gets at a module, a function or a class: by an import, or else by a copy of its source."""

import functools
import importlib.machinery
import inspect
import keyword
import site
import sys
import sysconfig
from pathlib import Path
from types import ModuleType
from typing import Any

from kernelgate.reproducers.script import Script, identifier
from kernelgate.spec.lookup import ADAPTERS

_BY_PATH = "kernelgate.by_path."
_HOMES = ("torch", "torch.nn.functional", "torch.nn", "torch.linalg", "torch.special", "torch.fft", "builtins")


@functools.cache
def _installed() -> list[Path]:
    folders = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    return [Path(folder).resolve() for folder in folders]


def file_of(module: ModuleType | None) -> Path | None:
    file = getattr(module, "__file__", None)
    return Path(file).resolve() if isinstance(file, str) else None


def is_kernelgates(file: Path) -> bool:
    """Whether it is one of the bundled adapters or oracles, which are not there once kernelgate is gone."""
    return file.is_relative_to(ADAPTERS) or file.is_relative_to(ADAPTERS.with_name("oracles"))


def must_be_copied(module: ModuleType | None) -> bool:
    """Importing a program or a file of tests would run or need much else."""
    if not module or module.__name__ == "__main__":
        return True
    file = file_of(module)
    is_of_tests = file and (file.match("test_*.py") or file.match("*_test.py") or file.name == "conftest.py")
    return bool(file and (is_of_tests or is_kernelgates(file)))


def locate(script: Script, module: ModuleType) -> str:
    """Gives the name by which the script can import it, and tells the script where."""
    file, name = file_of(module), module.__name__
    if not file:
        return name
    path = file.parent if file.stem == "__init__" else file.with_name(file.name.partition(".")[0])
    depth = _depth_in_its_package(file) if name.startswith(_BY_PATH) else name.count(".") + 1
    while name.startswith(_BY_PATH) and depth < len(path.parts) - 1 and _loses_to_an_installed_one(path, depth):
        depth += 1
    parts = path.parts[-depth:]
    if not name.startswith(_BY_PATH) and ".".join(parts) != name:  # it has given itself another name
        return name
    if (root := path.parents[depth - 1]) not in _installed():
        is_hidden = _is_installed(parts[0]) or script.folders.get(str(root), False)
        script.folders[str(root)] = is_hidden
        script.local_files[str(file)] = None
    return ".".join(parts)


def _depth_in_its_package(file: Path) -> int:
    """A file that was named by its path needs as many folders above it as its relative imports climb."""
    lines = (line.split() for line in file.read_text("utf-8", "replace").splitlines())
    levels = [len(words[1]) - len(words[1].lstrip(".")) for words in lines if words[:1] == ["from"] and words[1:]]
    depth = max(levels, default=0) + (file.stem != "__init__")
    packages = next(number for number, folder in enumerate(file.parents) if not (folder / "__init__.py").is_file())
    return max(depth, packages + (file.stem != "__init__"), 1)


def _loses_to_an_installed_one(path: Path, depth: int) -> bool:
    """A folder with no `__init__.py` does, wherever it is on the path."""
    top = Path(*path.parts[: len(path.parts) - depth + 1])
    return depth > 1 and not (top / "__init__.py").is_file() and _is_installed(top.name)


def _is_installed(name: str) -> bool:
    found = importlib.machinery.PathFinder.find_spec(name, [str(folder) for folder in _installed()])
    return found is not None and found.origin is not None


def import_module(script: Script, module: ModuleType) -> str:
    if _suits_a_statement(name := locate(script, module)):
        script.add_import(f"import {name}")
        return name
    script.add_import("import importlib")
    script.bind(variable := f"module_{identifier(name).lstrip('_')}", name)
    script.define(f"{variable} = importlib.import_module({name!r})")
    return variable


def _suits_a_statement(name: str) -> bool:
    """A file may have any name, such as 19_ReLU.py."""
    return all(part.isidentifier() and not keyword.iskeyword(part) for part in name.split("."))


def import_from(script: Script, module: ModuleType, path: str) -> str:
    """An expression for an attribute of a module, such as `Model.forward`."""
    name, (first, dot, rest) = locate(script, module), path.partition(".")
    if name == "builtins":
        return path
    if name in _HOMES:
        return f"{name}.{path}"
    statement = f"from {name} import {first}"
    if not (_suits_a_statement(name) and script.is_free_for(first, statement)):
        return f"{import_module(script, module)}.{path}"
    script.add_import(statement, first)
    return first + dot + rest


def home_of(value: Any) -> tuple[ModuleType, str] | None:
    """A module that has it, and its path there. The shortest public one is what a user would write."""
    own = str(getattr(value, "__module__", ""))
    packages = [own.rsplit(".", count)[0] for count in range(own.count("."), -1, -1)]
    paths = [str(getattr(value, key, "")) for key in ("__qualname__", "__name__")]
    modules = [module for name in (*_HOMES, *packages) if name != "kernelgate" and (module := sys.modules.get(name))]
    for module in modules:
        for path in paths:
            if functools.reduce(_attribute, path.split("."), module) is value:
                return module, path
    # Such as `compiled = torch.compile(f)`, or a function that another one made.
    found = ((name, item) for name, item in vars(sys.modules.get(own, sys)).items() if item is value)
    return next(((sys.modules[own], name) for name, _ in found if own in sys.modules), None)


def _attribute(owner: Any, name: str) -> Any:
    """Without waking a lazy module."""
    return getattr(owner, name, None) if inspect.isclass(owner) else getattr(owner, "__dict__", {}).get(name)
