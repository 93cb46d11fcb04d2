"""Read which parameters a function takes, and how each must be passed."""

import functools
import inspect
import sys
import types
from collections.abc import Iterator
from inspect import Parameter
from typing import Any

import torch

from kernelgate.tensors import torch_private

_VARIABLE = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)

if sys.version_info >= (3, 14):  # it would evaluate annotations, which may name imports under TYPE_CHECKING
    from annotationlib import Format

    _signature = functools.partial(inspect.signature, annotation_format=Format.STRING)
else:
    _signature = inspect.signature


def parameters_of(target: Any) -> tuple[Parameter, ...] | None:
    """The named parameters, or None if the signature says nothing."""
    if torch_private.is_operator(target):
        arguments = torch_private.operator_arguments(target)
        return None if arguments is None else tuple(map(_from_schema, arguments))
    if isinstance(target, torch.nn.Module):
        target = target.forward
    try:
        every = _signature(target).parameters
    except (TypeError, ValueError):
        return None
    named = [parameter for parameter in every.values() if parameter.kind not in _VARIABLE]
    if every and not named:
        return None
    return _as_decorators_take_them(named, target)


def _from_schema(argument: Any) -> Parameter:
    return Parameter(
        "from_" if argument.name == "from" else argument.name,
        Parameter.KEYWORD_ONLY if argument.kwarg_only else Parameter.POSITIONAL_OR_KEYWORD,
        default=argument.default_value if argument.has_default_value() else Parameter.empty,
    )


def _as_decorators_take_them(parameters: list[Parameter], target: Any) -> tuple[Parameter, ...]:
    """`functools.wraps` shows the inner function's signature, but a `wrapper(*args)` takes no keywords.

    The last parameter that some wrapper cannot take by name, and all those before it, are passed by position.
    """
    by_position = 0
    for wrapper in _wrappers(target):
        own = _signature(wrapper, follow_wrapped=False).parameters
        names = {name for name, parameter in own.items() if parameter.kind != Parameter.POSITIONAL_ONLY}
        takes_any_keyword = any(parameter.kind == Parameter.VAR_KEYWORD for parameter in own.values())
        required = [p for p in own.values() if p.kind <= Parameter.POSITIONAL_OR_KEYWORD and p.default is p.empty]
        for count, parameter in enumerate(parameters, 1):
            can_be_named = parameter.name in names or (takes_any_keyword and count > len(required))
            if parameter.kind == Parameter.POSITIONAL_OR_KEYWORD and not can_be_named:
                by_position = max(by_position, count)
    first = [parameter.replace(kind=Parameter.POSITIONAL_ONLY) for parameter in parameters[:by_position]]
    return (*first, *parameters[by_position:])


def _wrappers(target: Any) -> Iterator[Any]:
    """The Python functions that a call passes through on its way to the one whose signature is shown."""
    if isinstance(target, functools.partial):
        yield from _wrappers(target.func)
        return
    entered = target if inspect.isroutine(target) else type(target).__call__
    if (inner := getattr(target, "__wrapped__", getattr(entered, "__wrapped__", None))) is None:
        return
    if inspect.isfunction(entered) or inspect.ismethod(entered):
        yield types.MethodType(entered, target) if entered is not target else entered
    yield from _wrappers(inner)
