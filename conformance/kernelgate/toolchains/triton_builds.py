"""Tell the builds of one Triton kernel apart, as `rotate<#3fa2c1>`.

The hash is of its constants and its specialisation, and not of its source, so an edit to the kernel renames no path.
"""

import hashlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

_OPTIONS = ("num_warps", "num_stages", "num_ctas")
_ALIGNED = 16  # Triton specialises on whether this divides a whole number or an address


@contextmanager
def noting_launches(builds: list[Any]) -> Iterator[None]:
    """Adds each build that is launched inside. Every launch asks its build for `launch_metadata`."""
    kind: Any = getattr(sys.modules.get("triton.compiler.compiler"), "CompiledKernel", None)
    if not (usual := getattr(kind, "launch_metadata", None)):
        yield
        return

    def noting(self: Any, *args: Any, **kwargs: Any) -> Any:
        builds.append(self)
        return usual(self, *args, **kwargs)

    kind.launch_metadata = noting
    try:
        yield
    finally:
        kind.launch_metadata = usual


def told_apart(kernels: Iterable[str], builds: list[Any]) -> tuple[str, ...]:
    """The names of device kernels, with those of these builds in place of the bare ones."""
    named = {_name_of(build): build.name for build in builds if hasattr(build.src, "constants")}
    return tuple(sorted({*kernels}.difference(named.values()).union(named)))


def _name_of(build: Any) -> str:
    source, options = build.src, [getattr(build.metadata, name, None) for name in _OPTIONS]
    return _name(build.name, [source.signature, source.attrs, options, *map(_constant, source.constants.values())])


def name_when_interpreted(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    """The interpreter builds nothing, so this follows the compiler's rules."""
    given, constants = dict(zip(kernel.arg_names, args, strict=False)) | kwargs, constants_of(kernel.fn)
    general = kernel.kwargs.get("do_not_specialize") or ()
    traits = [given.get(name) for name in _OPTIONS]
    for place, name in enumerate(kernel.arg_names):
        if name in constants:
            traits.append(_constant(given.get(name)))
        else:
            traits.append(_specialisation(given.get(name), is_general=name in general or place in general))
    return _name(kernel.fn.__name__, traits)


def constants_of(function: Any) -> list[str]:
    """Its parameters that are `tl.constexpr`."""
    return [name for name, annotation in function.__annotations__.items() if "constexpr" in str(annotation)]


def _specialisation(value: Any, is_general: bool) -> object:
    if hasattr(value, "data_ptr"):
        return str(value.dtype), is_general or value.data_ptr() % _ALIGNED == 0
    if type(value) is int:
        return abs(value) < 2**31, is_general or (value == 1, value % _ALIGNED == 0)
    return type(value).__name__


def _constant(value: Any) -> str:
    return str(getattr(value, "__name__", value))


def _name(kernel: str, traits: list[Any]) -> str:
    return f"{kernel}<#{hashlib.sha256(ascii(traits).encode()).hexdigest()[:6]}>"
