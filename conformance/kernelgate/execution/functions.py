"""Import the functions that a spec names, and call them with what their signatures ask for."""

import functools
import importlib
import inspect
import sys
import types
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

import torch

from kernelgate.errors import SpecError, suggestion
from kernelgate.execution import state
from kernelgate.execution.outcomes import blaming
from kernelgate.spec.plans import Function
from kernelgate.spec.vocabulary import DTYPES

_Parameter = inspect.Parameter
_loaded: dict[Function, tuple[Callable[..., Any], tuple[_Parameter, ...] | None]] = {}


@dataclass(frozen=True)
class Callee:
    reference: Function
    function: Callable[..., Any]
    parameters: tuple[_Parameter, ...] | None  # None if the signature says nothing

    @property
    def names(self) -> list[str]:
        return [parameter.name for parameter in self.parameters or ()]

    def select(self, available: Collection[str], after: int = 0, given: Collection[str] = ()) -> list[_Parameter]:
        """The parameters to fill by name, when `after` positional arguments and those `given` are passed too."""
        chosen = []
        for position, parameter in enumerate(self.parameters or ()):
            if parameter.name in given or (position < after and parameter.kind != _Parameter.KEYWORD_ONLY):
                continue
            if parameter.name in available or parameter.kind == _Parameter.POSITIONAL_ONLY:
                chosen.append(parameter)
            if parameter.name not in available and parameter.default is _Parameter.empty:
                hint = suggestion(parameter.name, available) or f"; it can have {', '.join(available)}"
                cause = f"{self.reference.name} asks for '{parameter.name}', which the spec does not give it{hint}"
                raise SpecError(self.reference.place, cause)
        return chosen

    def arguments(
        self, scope: Mapping[str, Any], args: Collection[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> tuple[list[Any], dict[str, Any]]:
        positional, named = list(args), dict(kwargs or {})
        for parameter in self.select(scope, len(args), named):
            value = scope.get(parameter.name, parameter.default)
            if parameter.kind == _Parameter.POSITIONAL_ONLY:
                positional.append(value)
            else:
                named[parameter.name] = value
        return [with_dtypes(value) for value in positional], {name: with_dtypes(v) for name, v in named.items()}

    def bound(self, scope: Mapping[str, Any]) -> Callable[[], Any]:
        args, kwargs = self.arguments(scope)
        return functools.partial(self.function, *args, **kwargs)


def with_dtypes(value: Any) -> Any:
    """The value, with each dtype's name turned into the dtype. Lists are copied."""
    if type(value) is list:
        return [with_dtypes(item) for item in value]
    return getattr(torch, value) if isinstance(value, str) and value in DTYPES else value


def imported(reference: Function, kernel: bool = False) -> Callee:
    """Load a function. What goes wrong is the kernel's fault, or else the spec's, and no setting stays changed."""
    if reference in _loaded:
        return load(reference)
    with blaming(f"importing {reference}", kernel), state.applied():
        return load(reference)


def load(reference: Function) -> Callee:
    """Raises SpecError if there is no such function, or whatever importing its module raises."""
    if reference not in _loaded:
        _loaded[reference] = (target := _find(reference)), _parameters(target)
    return Callee(reference, *_loaded[reference])


def _find(reference: Function) -> Any:
    target: Any = _import_path(reference.module) if isinstance(reference.module, Path) else _import_name(reference)
    for part in reference.name.split("."):
        if not hasattr(target, part):
            hint = "; name the module that registers it under `requires`" if reference.module == "torch" else ""
            raise SpecError(reference.place, f"{reference} does not exist{suggestion(part, dir(target)) or hint}")
        target = getattr(target, part)
    if not callable(target):
        raise SpecError(reference.place, f"{reference} is a {type(target).__name__}, which cannot be called")
    return target


def is_missing(error: BaseException, module: str) -> bool:
    """Whether importing `module` failed because it is not installed, rather than because it is broken."""
    return isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}.")


def _import_name(reference: Function) -> types.ModuleType:
    try:
        return importlib.import_module(name := str(reference.module))
    except ModuleNotFoundError as error:
        if not is_missing(error, name):
            raise
        cause = f"there is no module '{error.name}'; install it, or list it under `requires` to skip without it"
        raise SpecError(reference.place, cause) from None


def _import_path(path: Path) -> types.ModuleType:
    """Import a file with its folders as private packages, so that relative imports work and no name leaks."""
    name = "_kernelgate_files"
    for folder in reversed(path.parents):
        name += f".{folder.name.replace('.', '%')}" if folder.name else ""
        if name not in sys.modules:
            package = ModuleSpec(name, None, is_package=True)
            package.submodule_search_locations = [str(folder)]
            sys.modules[name] = module_from_spec(package)
    name += f".{path.stem.replace('.', '%')}"
    if name not in sys.modules:
        spec = spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _parameters(target: Any) -> tuple[_Parameter, ...] | None:
    if isinstance(target, torch._ops.OpOverloadPacket):
        overloads = target.overloads()
        if "default" not in overloads and len(overloads) != 1:
            return None
        target = getattr(target, "default" if "default" in overloads else overloads[0])
    target = getattr(target, "_opoverload", target)  # what torch.library.custom_op returns
    if isinstance(target, torch._ops.OpOverload):
        return tuple(
            _Parameter(
                f"{argument.name}_" if argument.name == "from" else argument.name,
                _Parameter.KEYWORD_ONLY if argument.kwarg_only else _Parameter.POSITIONAL_OR_KEYWORD,
                default=argument.default_value if argument.has_default_value() else _Parameter.empty,
            )
            for argument in target._schema.arguments
        )
    try:
        every = inspect.signature(target.forward if isinstance(target, torch.nn.Module) else target).parameters
    except (TypeError, ValueError):
        return None
    named = tuple(p for p in every.values() if p.kind not in (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD))
    return named if named or not every else None
