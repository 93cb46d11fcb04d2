"""In a worker, overrides are in force only while the code under test runs.

A worker has one implementation, and a module runs once in a process, so the overrides belong to the process. In any
other process, nothing here has an effect.
"""

from collections.abc import Callable, Hashable, Mapping
from types import CodeType
from typing import Any

from torch import Tensor

from kernelgate.engine.overrides.libraries import Libraries
from kernelgate.engine.overrides.operators import Operators
from kernelgate.engine.overrides.patches import Patches
from kernelgate.tensors import torch_private

_USED_BY_HOOKS = ("new_empty", "set_", "fill_")


class _Overrides:
    def __init__(self) -> None:
        self.libraries, self.operators, self.patches = Libraries(), Operators(), Patches()
        self.libraries.may_have_registered("the start")
        self.modes: list[Any] = []  # function and dispatch modes that were entered for good


_overrides: _Overrides | None = None


def keep_overrides_apart() -> None:
    """Take torch as it is now for the one that oracles are to see. Then load the devices that it would by itself."""
    global _overrides
    _overrides = _Overrides()
    with running("importing", keeps_modes=True):
        torch_private.import_device_backends()


class running:
    """Whatever the block overrides is off once it ends, and on again in each block that is `under_test`.

    `occasion` says which code runs. With `keeps_modes`, a mode that it leaves entered counts as an override too.
    """

    def __init__(self, occasion: Hashable, under_test: bool = True, keeps_modes: bool = False) -> None:
        self.occasion, self.under_test, self.keeps_modes = occasion, under_test, keeps_modes

    def __enter__(self) -> None:
        self._switched = overrides = None if not _overrides or _overrides.operators.is_on else _overrides
        if overrides and self.under_test:
            overrides.operators.switch(on=True)
            overrides.patches.switch_on()
            torch_private.push_modes(overrides.modes)

    def __exit__(self, *_: object) -> None:
        if not (overrides := self._switched):
            return
        if self.keeps_modes or overrides.modes:
            _leave_modes(overrides.modes, self.keeps_modes)
        overrides.patches.switch_off(was_on=self.under_test)
        overrides.operators.switch(on=False)
        if overrides.libraries.may_have_registered(self.occasion):
            overrides.operators.cover_compiled_overrides()


def plainly(hook: Callable[[Tensor], None]) -> Callable[[Tensor], None]:
    """An allocation hook runs inside the kernel's call, but must place and fill memory by torch's own operators."""

    def plain_hook(tensor: Tensor) -> None:
        assert _overrides
        with _overrides.operators.without(_USED_BY_HOOKS), _overrides.patches.without(_USED_BY_HOOKS):
            hook(tensor)

    return plain_hook if overridden() or (_overrides and _overrides.operators.kernels) else hook


def overridden() -> list[str]:
    """What is known to be patched, or overridden by compiled code."""
    return [*_overrides.patches.codes.values(), *map(str, _overrides.operators.covered)] if _overrides else []


def enter_modes() -> None:
    """torch keeps them for each thread."""
    torch_private.push_modes(_overrides.modes if _overrides else ())


def _leave_modes(own: list[Any], keeps_new_ones: bool) -> None:
    modes = torch_private.take_modes()
    if keeps_new_ones:
        own += [mode for mode in modes if mode not in own and not torch_private.is_default_device_mode(mode)]
    torch_private.push_modes(mode for mode in modes if mode not in own)


def stand_in_for(function: Any) -> Any:
    """What the code under test finds in the place of one of torch's functions."""
    return _overrides.patches.stand_in_for(function) if _overrides else function


def patched_code() -> Mapping[CodeType, str]:
    return _overrides.patches.codes if _overrides else {}
