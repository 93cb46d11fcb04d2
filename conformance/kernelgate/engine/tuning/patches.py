"""Change another library for the length of a call."""

import importlib.util
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """If the code inside replaces it again, as a library may when it is imported, that change stays."""
    had_it, before = name in vars(owner), vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if vars(owner).get(name) is value:
            setattr(owner, name, before) if had_it else delattr(owner, name)


def knobs(group: str) -> Any:
    """Some of Triton's settings. A vendor's fork of an older Triton has none."""
    return getattr(sys.modules.get("triton.knobs"), group, None) or SimpleNamespace()


class on_import:
    """Inside, `action` is called as soon as this module has been imported. That imports nothing."""

    def __init__(self, module: str, action: Callable[[], None]) -> None:
        self._module, self._action, self._is_looking = module, action, False

    def __enter__(self) -> None:
        sys.meta_path.insert(0, self)

    def __exit__(self, *_: object) -> None:
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        if name != self._module or self._is_looking:
            return None
        self._is_looking = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_looking = False
        if spec and (loader := spec.loader):

            def execute(module: ModuleType) -> None:
                del vars(loader)["exec_module"]
                loader.exec_module(module)
                self._action()

            vars(loader)["exec_module"] = execute
        return spec
