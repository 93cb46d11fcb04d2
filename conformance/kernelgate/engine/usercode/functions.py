"""Import the functions that a spec names, and call them with what their signatures ask for."""

import functools
import importlib
import multiprocessing
import types
import warnings
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from inspect import Parameter
from pathlib import Path
from typing import Any, NamedTuple

import torch

from kernelgate.by_path import import_file
from kernelgate.engine.overrides import switching
from kernelgate.engine.usercode import settings
from kernelgate.engine.usercode.blame import blaming_kernel, blaming_spec
from kernelgate.engine.usercode.signatures import parameters_of
from kernelgate.model.errors import SpecError, suggestion
from kernelgate.model.findings import Kind
from kernelgate.spec.plans import Function
from kernelgate.spec.vocabulary import DTYPES

# By reference and `under_test`, since `torch:sigmoid` may be a plug-in's for the kernel, and is torch's for the oracle.
_loaded: dict[tuple[Function, bool], tuple[Callable[..., Any], tuple[Parameter, ...] | None]] = {}


class _Keyword(NamedTuple):
    """A parameter whose name need be no identifier."""

    name: str
    kind: Any = Parameter.KEYWORD_ONLY
    default: Any = Parameter.empty


@dataclass(frozen=True)
class Callee:
    reference: Function
    function: Callable[..., Any]
    parameters: tuple[Parameter | _Keyword, ...] | None  # None if the signature says nothing
    under_test: bool = False

    @functools.cached_property
    def names(self) -> list[str]:
        return [parameter.name for parameter in self.parameters or ()]

    def select(
        self, available: Collection[str], after: int = 0, given: Collection[str] = ()
    ) -> list[Parameter | _Keyword]:
        """The parameters to fill by name, when `after` positional arguments and the keywords `given` are passed too."""
        chosen = []
        for position, parameter in enumerate(self.parameters or ()):
            if position < after and parameter.kind != Parameter.KEYWORD_ONLY:
                continue
            is_known = parameter.name in available or parameter.name in given
            if not is_known and parameter.default is Parameter.empty:
                hint = suggestion(parameter.name, available) or f"; it can have {', '.join(available)}"
                cause = f"{self.reference.name} asks for '{parameter.name}', which the spec does not give it{hint}"
                raise SpecError(self.reference.place, cause)
            if is_known or parameter.kind == Parameter.POSITIONAL_ONLY:
                chosen.append(parameter)
        # A default is passed only to reach a later position, since a decorator may supply that argument itself.
        positional = [parameter for parameter in chosen if parameter.kind == Parameter.POSITIONAL_ONLY]
        while positional and positional[-1].name not in available and positional[-1].name not in given:
            chosen.remove(positional.pop())
        return chosen

    def bound(
        self,
        scope: Mapping[str, Any],
        args: Collection[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        chosen: list[Parameter | _Keyword] | None = None,
    ) -> Callable[[], Any]:
        """The function with these arguments, and with its other parameters filled from the scope.

        A caller that binds it often can pass what `select` has `chosen`.
        """
        positional, named = list(args), dict(kwargs or {})
        for parameter in self.select(scope, len(args), named) if chosen is None else chosen:
            named.setdefault(parameter.name, scope.get(parameter.name, parameter.default))
            if parameter.kind == Parameter.POSITIONAL_ONLY:
                positional.append(named.pop(parameter.name))
        keywords = {name: _with_dtypes(value) for name, value in named.items()}
        # A `from` or `plan` function may have patched it since it was looked up.
        may_be_patched = self.under_test and str(self.reference.module).partition(".")[0] == "torch"
        function = switching.stand_in_for(self.function) if may_be_patched else self.function
        return functools.partial(function, *map(_with_dtypes, positional), **keywords)


def _with_dtypes(value: Any) -> Any:
    """The value, with each dtype's name turned into the dtype. A param's list is copied."""
    if type(value) is torch.Tensor:
        return value
    if type(value) is list and not any(isinstance(item, torch.Tensor) for item in value):
        return [_with_dtypes(item) for item in value]
    return getattr(torch, value) if isinstance(value, str) and value in DTYPES else value


def imported(reference: Function, under_test: bool = False) -> Callee:
    """Load a function, leaving torch's settings as they were. A failure is the spec's, unless it is `under_test`."""
    if reference.given or (reference, under_test) in _loaded:
        return load(reference, under_test)
    label = f"importing {reference}"
    blaming = blaming_kernel(label, Kind.IMPORT_ERROR) if under_test else blaming_spec(label)
    with blaming, settings.Applied(), switching.running("importing", under_test, keeps_modes=True):
        return load(reference, under_test)


@functools.cache
def names_of_another(reference: Function) -> list[str]:
    """The parameters of another implementation's function. A fork imports it, so that what it overrides stays there."""
    with (
        warnings.catch_warnings(action="ignore", category=DeprecationWarning),  # of forking a process with threads
        ProcessPoolExecutor(1, multiprocessing.get_context("fork"), torch.set_num_threads, (1,)) as fork,
    ):
        return fork.submit(_names, reference).result()


def _names(reference: Function) -> list[str]:
    return imported(reference, under_test=True).names


def load(reference: Function, under_test: bool = False) -> Callee:
    """Raises SpecError if there is no such function, or whatever importing its module raises."""
    if reference.given:
        return Callee(reference, reference.given, tuple(map(_Keyword, reference.takes)))
    if (reference, under_test) not in _loaded:
        target = _find(reference)
        _loaded[reference, under_test] = target, parameters_of(target)
    return Callee(reference, *_loaded[reference, under_test], under_test)


def _find(reference: Function) -> Any:
    target: Any = import_file(reference.module) if isinstance(reference.module, Path) else _import_name(reference)
    for part in reference.name.split("."):
        if not hasattr(target, part):
            hint = "; list the module or file that registers it under `requires`" if reference.module == "torch" else ""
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
