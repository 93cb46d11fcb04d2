"""Notice that an oracle uses an override which could not be switched off."""

import functools
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from types import CodeType, FrameType
from typing import Any

from kernelgate.engine.overrides import dispatcher, operators, patches, switching
from kernelgate.engine.overrides.dispatcher import Entry
from kernelgate.engine.overrides.libraries import Libraries
from kernelgate.engine.overrides.patches import Patch
from kernelgate.model.errors import OracleError
from kernelgate.tensors import torch_private


@contextmanager
def refusing_held_patches(label: object) -> Iterator[None]:
    """In a worker. A patch that is switched off is still reached by code that has stored it."""
    used: list[str] = []
    before = switching.overridden()
    with switching.running("the spec", under_test=False), _noticing_code(switching.patched_code(), used.append):
        yield
    if new := [name for name in switching.overridden() if name not in before]:
        raise OracleError(
            f"{new[0]} was overridden while {label} ran, so its answer may be a plug-in's. "
            "If it imports one, move that import to the top of its file"
        )
    if used:
        raise OracleError(
            f"{label} calls the function that the code under test put in the place of {used[0]}. "
            "It was stored while that patch was in force, as in a default argument; look it up in each call instead"
        )


@contextmanager
def refusing_overrides() -> Iterator[None]:
    """In the caller's process, whose overrides are not kernelgate's to switch off."""
    used: list[str] = []
    try:
        with _process().noticing(used.append):
            yield
    finally:
        if used:  # which also explains whatever the oracle raised
            raise OracleError(
                f"the oracle uses {', '.join(dict.fromkeys(used))}, which this process has overridden, so it cannot "
                "say what is right. Write the oracle without that, or test the kernel with a spec, where overrides "
                "hold for the kernel's calls alone"
            )


def overridden() -> list[str]:
    """The operators and functions that the caller's process has overridden."""
    return list(dict.fromkeys([*(entry.operator for entry in _process().entries()), *map(str, _process().patches())]))


def note_kernel(kernel: object) -> None:
    """It is about to run, and its first call may register compiled kernels."""
    _process().kernel = getattr(kernel, "__code__", None) or id(type(kernel))


class _Process:
    """Its overrides. Each part is read again only if it may have changed."""

    def __init__(self) -> None:
        self.kernel: Hashable = None
        self._libraries, self._namespaces = Libraries(), patches.Namespaces()
        self._patches = {namespace: list(patches.patches_in(namespace)) for namespace in self._namespaces.every}
        self._records: set[str] = set()
        self._suspects: set[str] = set()  # operators that have had an override

    def entries(self) -> list[Entry]:
        if new := torch_private.registered_from_python() - self._records:
            self._records |= new
            entries = filter(operators.can_be_overridden, map(dispatcher.entry_of, new))
            self._suspects |= {entry.operator for entry in entries}
        if self._libraries.may_have_registered(self.kernel):
            self._suspects |= {entry.operator for entry in operators.compiled_overrides()}
        return [each.entry for each in operators.overrides_of(self._suspects)]

    def patches(self) -> list[Patch]:
        for namespace in self._namespaces.touched():
            if namespace.has_changed():  # `noticing` writes there too, and puts it back
                namespace.known, self._patches[namespace] = dict(namespace.live), list(patches.patches_in(namespace))
        return [patch for some in self._patches.values() for patch in some]

    @contextmanager
    def noticing(self, notice: Callable[[str], None]) -> Iterator[None]:
        entries, found = self.entries(), self.patches()

        def notice_operator(name: str, arguments: Any) -> None:
            if any(entry.operator == name and operators.applies_to(entry, arguments) for entry in entries):
                notice(name)

        with ExitStack() as entered:
            if entries:
                entered.enter_context(dispatcher.noticing((e.operator for e in entries), notice_operator))
            for patch in found:
                if callable(patch.value) and not isinstance(patch.value, type | staticmethod):
                    entered.callback(patch.namespace.set, patch.name, patch.value)
                    patch.namespace.set(patch.name, _noticed(patch, notice))
            codes = {code: str(patch) for patch in found if (code := patches.foreign_code(patch.value))}
            entered.enter_context(_noticing_code(codes, notice))
            yield


_process = functools.cache(_Process)


def _noticed(patch: Patch, notice: Callable[[str], None]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        notice(str(patch))
        return patch.value(*args, **kwargs)

    return call


@contextmanager
def _noticing_code(codes: Mapping[CodeType, str], notice: Callable[[str], None]) -> Iterator[None]:
    """However it is reached. A profiler that is running is left alone."""
    if not codes or sys.getprofile():
        yield
        return

    def look(frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and frame.f_code in codes:
            notice(codes[frame.f_code])

    sys.setprofile(look)
    try:
        yield
    finally:
        sys.setprofile(None)
