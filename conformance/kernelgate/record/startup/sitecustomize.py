"""`kernelgate record` puts this folder on PYTHONPATH, so each Python process of its command starts here.

It only waits for the modules that define the kernels. A process that imports none of them imports no torch.
"""

from __future__ import annotations  # the command may start an older Python too

import importlib
import importlib.machinery
import importlib.util
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

_HERE = Path(__file__).parent
_SETTINGS = json.loads(os.environ.get("KERNELGATE_RECORD", "null"))
_LISTED = ["torch", "triton.runtime.jit", "triton.runtime.interpreter"]


def _recorder() -> Any:
    """The program's Python need not have kernelgate installed."""
    if "kernelgate" not in sys.modules:
        spec = importlib.machinery.PathFinder.find_spec("kernelgate", [str(_HERE.parents[2])])
        assert spec and spec.loader
        sys.modules["kernelgate"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    return importlib.import_module("kernelgate.record.watching")


class _Waiter:
    def __init__(self, kernels: dict[str, list[str]]) -> None:
        self.kernels = kernels  # each has its module's name or file, and its own name
        self.modules = {module for module, _ in kernels.values()} or set(_LISTED)
        self.stems = {Path(each).stem if each.endswith(".py") else each.rpartition(".")[2] for each in self.modules}
        self.stems |= {Path(each).parent.name for each in self.modules if each.endswith("__init__.py")}
        self.imported: set[str | None] = set()  # the files that `find_spec` has seen to

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> Any:
        if name.rpartition(".")[2] not in self.stems:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and spec.origin and spec.loader and (known := {name, os.path.realpath(spec.origin)} & self.modules):
            self.imported.add(spec.origin)
            execute = spec.loader.exec_module

            def execute_and_watch(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:  # a loader may serve other modules too
                    self.watch(known, vars(module))

            spec.loader.exec_module = execute_and_watch
        return spec

    def watch(self, known_as: set[str], namespace: dict[str, Any]) -> None:
        try:
            if not self.kernels:
                _recorder().count_all(_SETTINGS, *known_as)
            for label, (module, name) in self.kernels.items():
                if module in known_as:
                    _recorder().watch(_SETTINGS, label, namespace, name)
        except Exception as error:  # the program goes on as it would
            print(f"kernelgate cannot record in this process: {type(error).__name__}: {error}", file=sys.stderr)

    def notice_script(self, event: str, arguments: tuple[Any, ...]) -> None:
        """A script, or a test module, is run and not imported. Its lines are followed until it defines the kernel."""
        if event != "exec" or (file := getattr(arguments[0], "co_filename", None)) in self.imported:
            return
        if not file or Path(file).stem not in self.stems or _HERE.parents[1] in Path(file).parents:
            return
        path, earlier = Path(file).resolve(), sys.gettrace()
        known = {each for each in self.modules if each == str(path) or _is_module(path, each)}
        names = [name for module, name in self.kernels.values() if module in known]

        def follow(frame: FrameType, event: str, _: Any) -> Any:
            if frame.f_code is not arguments[0]:
                return None
            if event == "return" or all(name.partition(".")[0] in frame.f_globals for name in names):
                sys.settrace(earlier)
                frame.f_trace = None
                if all(name.partition(".")[0] in frame.f_globals for name in names):
                    self.watch(known, frame.f_globals)
                return None
            return follow

        if names:
            sys.settrace(follow)


def _is_module(path: Path, name: str) -> bool:
    """Whether that name would import this file."""
    return any(Path(folder, *name.split(".")).with_suffix(".py").resolve() == path for folder in ("", *sys.path))


def _run_the_hidden_one() -> None:
    """Python imports only the first sitecustomize on its path."""
    others = [folder for folder in sys.path if Path(folder) != _HERE]
    if (spec := importlib.machinery.PathFinder.find_spec("sitecustomize", others)) and spec.loader:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if _SETTINGS:
    sys.meta_path.insert(0, _waiter := _Waiter(_SETTINGS["kernels"]))
    if _waiter.kernels:
        sys.addaudithook(_waiter.notice_script)
_run_the_hidden_one()
