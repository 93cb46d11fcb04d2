"""Find the functions, methods and classes of torch that others have replaced, and switch them off and on."""

import functools
import inspect
import operator
import re
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import nn

from kernelgate.tensors import torch_private

ABSENT: Any = object()
_TORCH, _STANDARD = Path(torch.__file__).parent, Path(sysconfig.get_path("stdlib"))


class Namespace:
    """A module, a class or a table, and what it held when it was last looked at."""

    def __init__(self, label: str, owner: Any) -> None:
        self.label, self.owner = label, owner
        self.live: Mapping[Any, Any] = owner if isinstance(owner, dict) else vars(owner)
        self.known = dict(self.live)
        # Whether a new name overrides something too: a hook on all modules, or what `__getattr__` would have found.
        self.is_open = isinstance(owner, dict) or hasattr(type(owner), "__getattr__")

    def has_changed(self) -> bool:
        live, known = self.live, self.known
        return len(live) != len(known) or not all(map(operator.is_, live.values(), known.values()))

    def set(self, name: Any, value: Any) -> None:
        if isinstance(self.live, dict):
            self.live[name] = value
            if value is ABSENT:
                del self.live[name]
        elif value is not ABSENT:
            setattr(self.owner, name, value)
        elif name in self.live:
            delattr(self.owner, name)

    def inherited(self, name: Any) -> Any:
        bases = self.owner.__mro__[1:] if isinstance(self.owner, type) else ()
        return next((vars(base)[name] for base in bases if name in vars(base)), ABSENT)


class Patch(NamedTuple):
    namespace: Namespace
    name: Any
    value: Any

    def __str__(self) -> str:
        return f"{self.namespace.label}.{self.name}"


class Namespaces:
    """Those that an oracle, a `from` function or a comparison computes with."""

    def __init__(self) -> None:
        self.every = _torchs_namespaces()
        self._read_versions = torch_private.version_reader(namespace.live for namespace in self.every)
        self._versions = self._read_versions()

    def touched(self) -> list[Namespace]:
        """Those that something was written to since this was last asked."""
        before, self._versions = self._versions, self._read_versions()
        if before == self._versions:
            return []
        return [each for each, old, new in zip(self.every, before, self._versions, strict=True) if old != new]


def _torchs_namespaces() -> list[Namespace]:
    modules = [torch, torch.functional, torch.special, torch.linalg, torch.fft, torch.autograd, torch.testing]
    modules += [nn, nn.functional, nn.init]
    layers = [value for value in vars(nn).values() if isinstance(value, type) and issubclass(value, nn.Module)]
    roots: list[type] = [*layers, nn.Parameter]
    classes = dict.fromkeys(base for each in roots for base in each.__mro__)
    owners: dict[str, Any] = {module.__name__: module for module in modules} | {"torch.ops.aten": torch.ops.aten}
    owners |= {f"torch.nn.{each.__name__}": each for each in classes if each.__module__.startswith("torch.nn")}
    owners |= {"torch.Tensor": torch.Tensor, "torch.autograd.Function": torch.autograd.Function}
    return [Namespace(*item) for item in (owners | torch_private.hidden_namespaces()).items()]


@functools.cache
def _is_torchs_or_pythons(file: str) -> bool:
    path = Path(file)
    is_standard = file.startswith("<frozen") or (path.is_relative_to(_STANDARD) and "site-packages" not in path.parts)
    return is_standard or path.is_relative_to(_TORCH) or path.stem == "typing_extensions"


def foreign_code(value: Any) -> CodeType | None:
    """The Python code from outside torch that calling this runs. Of several layers, the innermost."""
    found = None
    for _ in range(16):
        if inspect.isfunction(value) and not _is_torchs_or_pythons(value.__code__.co_filename):
            found = value.__code__
        if (value := _inner(value)) is None:
            break
    return found


def _inner(value: Any) -> Any:
    if inspect.isfunction(value):
        return vars(value).get("__wrapped__")
    if isinstance(value, functools.partial | functools.partialmethod):
        return value.func
    if isinstance(value, property):
        return value.fget
    if inspect.ismethod(value) or isinstance(value, staticmethod | classmethod):
        return value.__func__
    kind = value if isinstance(value, type) else type(value)
    methods = (getattr(kind, name, None) for name in ("forward", "__call__"))
    return next(filter(inspect.isfunction, methods), None)


class Patches:
    """Whatever has changed in torch's namespaces since this was made."""

    def __init__(self) -> None:
        self._namespaces = Namespaces()
        self._values: dict[tuple[Namespace, Any], Any] = {}
        self._searched_modules = set(sys.modules)
        self._later_modules: list[ModuleType] = []
        self._aliases: list[tuple[dict[str, Any], str, Any, Any]] = []  # globals, a name, a patch and its original
        self.codes: dict[CodeType, str] = {}  # what the patches run, with their names

    def switch_on(self) -> None:
        for (namespace, name), value in self._values.items():
            namespace.set(name, value)
        _rebind([(where, name, original, value) for where, name, value, original in self._aliases])

    def switch_off(self, was_on: bool) -> None:
        """Also finds the new ones. One that has been undone while it `was_on` is forgotten."""
        if not (touched := self._namespaces.touched()) and not self._values and not self._aliases:
            return
        before, self._values = self._values, {} if was_on else dict(self._values)
        for namespace in filter(Namespace.has_changed, touched):
            self._values |= {(namespace, name): value for name, value in _restore(namespace).items()}
        is_same = len(before) == len(self._values) and all(map(operator.is_, before.values(), self._values.values()))
        if not is_same:
            patches = (Patch(*place, value) for place, value in self._values.items())
            self.codes = {code: str(patch) for patch in patches if (code := foreign_code(patch.value))}
        if self._values and not (is_same and len(sys.modules) == len(self._searched_modules)):
            self._find_aliases()
        _rebind(self._aliases)

    @contextmanager
    def without(self, methods: Collection[str]) -> Iterator[None]:
        """While they are on: leave out those of these methods of tensors."""
        lifted = [(where, name) for where, name in self._values if where.owner is torch.Tensor and name in methods]
        with ExitStack() as restoring:
            for namespace, name in lifted:
                restoring.callback(namespace.set, name, namespace.live.get(name, ABSENT))
                namespace.set(name, namespace.known.get(name, ABSENT))
            yield

    def stand_in_for(self, value: Any) -> Any:
        """The patch that has taken this function's place, or else the function."""
        patches = (patch for (namespace, name), patch in self._values.items() if _original(namespace, name) is value)
        return next(patches, value)

    def _find_aliases(self) -> None:
        """After `from torch import sigmoid`, a module that the oracle shares with the kernel may hold the patch."""
        modules = dict(sys.modules)
        self._later_modules += [
            m for n, m in modules.items() if n not in self._searched_modules and type(m) is ModuleType
        ]
        self._searched_modules = set(modules)
        originals = {
            id(value): original
            for (namespace, name), value in self._values.items()
            if callable(original := _original(namespace, name)) and not _is_torchs_own(value)
        }
        known = {(id(where), name) for where, name, _, _ in self._aliases}
        for where in map(vars, self._later_modules if originals else ()):
            for name, value in list(where.items()):
                if id(value) in originals and (id(where), name) not in known and not _is_defined_as(value, where, name):
                    self._aliases.append((where, name, value, originals[id(value)]))


def _restore(namespace: Namespace) -> dict[Any, Any]:
    """Undo its patches, and give them. What is merely added, as `torch.npu` is, stays."""
    live, known, patches = dict(namespace.live), namespace.known, {}
    names = [name for name, value in live.items() if value is not known.get(name, ABSENT)]
    for name in (*names, *(name for name in known if name not in live)):
        value, original = live.get(name, ABSENT), _original(namespace, name)
        is_state = isinstance(name, str) and name.startswith("_") and not callable(original)
        is_for_torch = getattr(name, "namespace", "aten") == "aten"  # and no decomposition of a custom operator
        if (namespace.is_open and is_for_torch and foreign_code(value)) or not (original is ABSENT or is_state):
            patches[name] = value
            namespace.set(name, known.get(name, ABSENT))
    namespace.known = dict(namespace.live)
    return patches


def _original(namespace: Namespace, name: Any) -> Any:
    return namespace.known[name] if name in namespace.known else namespace.inherited(name)


def _is_torchs_own(value: Any) -> bool:
    """If one of torch's functions is put in another's place, a name for it may well mean what it says."""
    module = getattr(value, "__module__", None) or getattr(getattr(value, "__objclass__", None), "__module__", "")
    return not foreign_code(value) and str(module).partition(".")[0] == "torch"


def _is_defined_as(value: Any, where: Mapping[str, Any], name: str) -> bool:
    return (getattr(value, "__module__", None), getattr(value, "__name__", None)) == (where.get("__name__"), name)


def _rebind(changes: Iterable[tuple[dict[str, Any], str, Any, Any]]) -> None:
    for where, name, old, new in changes:
        if where.get(name) is old:
            where[name] = new


def patches_in(namespace: Namespace) -> Iterator[Patch]:
    """For a process whose earlier state is unknown: what, by its looks, is not torch's own."""
    for name, value in list(namespace.live.items()):
        if (
            isinstance(name, str)
            and (foreign_code(value) or _is_misplaced(name, value))
            and _is_torchs(namespace, name)
        ):
            yield Patch(namespace, name, value)


def _is_misplaced(name: str, value: Any) -> bool:
    """Whether an operator's name stands for another function, as after `torch.sigmoid = torch.tanh`."""
    if isinstance(value, ModuleType | type) or not callable(value):
        return False
    is_alike = str(getattr(value, "__name__", "")).replace("_", "").endswith(name.replace("_", ""))
    is_as_expected = is_alike and _is_torchs_own(value)
    return not is_as_expected and not name.startswith("_") and torch_private.is_aten_operator(name)


def _is_torchs(namespace: Namespace, name: str) -> bool:
    """Whether torch has this name, so that it was replaced and not added."""
    if torch_private.is_aten_operator(name) or namespace.inherited(name) is not ABSENT:
        return True
    module = inspect.getmodule(namespace.owner)
    return bool(module and hasattr(module, "__file__") and re.search(rf"\b{name}\b", inspect.getsource(module)))
