"""Find the kernels that others have registered for torch's own operators, and switch them off and on."""

import re
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from kernelgate.engine.overrides import dispatcher
from kernelgate.engine.overrides.dispatcher import Entry, Registration
from kernelgate.model.errors import OracleError
from kernelgate.tensors import torch_private

_BACKENDS = ("CPU", "CUDA", "XPU", "MPS")
_ADDED_BACKEND = re.compile("PrivateUse.|XLA|HPU|Lazy|MTIA|MAIA|IPU")
# A kernel that a plug-in registers through `torch.library.impl` is put down to torch's library.py.
_TORCHS_SOURCE = re.compile(r"/ATen/|torch/csrc/|/torch/(?!library\.py|_library/)[\w/]+\.py:")


def can_be_overridden(entry: Entry) -> bool:
    """A device that is written in Python has only such kernels to run on, and those for `Meta` compute nothing."""
    if not entry.operator.startswith("aten::") or entry.key in ("Meta", torch_private.HOOK_KEY_NAME):
        return False
    return not (backend := _ADDED_BACKEND.search(entry.key)) or _is_compiled(backend[0])


def _is_compiled(backend: str) -> bool:
    found = dispatcher.registrations("aten::empty.memory_format")
    return any(each.entry.key == backend and not each.is_from_python for each in found)


def overrides_of(operators: Iterable[str]) -> list[Registration]:
    """Those in force. The compiled kernels that make up a vendor's own device override nothing."""
    found = []
    for operator in operators:
        every = dispatcher.registrations(operator)
        replaced = {each.entry for each in every if not each.is_active}
        for each in every:
            is_the_device = _ADDED_BACKEND.search(each.entry.key) and not (
                each.is_from_python or each.entry in replaced
            )
            is_foreign = not _TORCHS_SOURCE.search(each.origin) and not is_the_device
            if each.is_active and is_foreign and can_be_overridden(each.entry):
                found.append(each)
    return found


def compiled_overrides() -> list[Entry]:
    suspects = filter(dispatcher.may_have_foreign_kernels, torch_private.aten_operators())
    return [each.entry for each in overrides_of(suspects) if not each.is_from_python]


@dataclass(eq=False)
class _Kernel:
    """One that can be registered and taken away again."""

    entry: Entry
    function: Callable[..., Any]
    with_keyset: bool = False
    handle: Any = None

    def switch(self, on: bool) -> None:
        if on and not self.handle:
            self.handle = dispatcher.register(self.entry, self.function, self.with_keyset)
        elif self.handle and not on:
            self.handle.reset()
            self.handle = None


class Operators:
    """What Python code registers is taken away. What compiled code registers cannot be, so it is covered."""

    def __init__(self) -> None:
        self.is_on = False
        self.kernels: list[_Kernel] = []
        self._covers: list[_Kernel] = []
        every, backends = torch_private.aten_operators(), list(filter(_is_compiled, _BACKENDS))
        keys = [*backends, *(f"Autograd{backend}" for backend in backends)]
        self._originals = {key: torch_private.current_kernels(every, key) for key in keys}
        torch_private.wrap_new_libraries(self._wrapped)

    def _wrapped(self, handle: Any, namespace: str) -> Any:
        return _Library(handle, self) if namespace == "aten" else handle

    def switch(self, on: bool) -> None:
        self.is_on = on
        leaving, coming = (self._covers, self.kernels) if on else (self.kernels, self._covers)
        for kernel in list(leaving):
            kernel.switch(on=False)
        for kernel in list(coming):
            kernel.switch(on=True)

    @property
    def covered(self) -> list[Entry]:
        return [cover.entry for cover in self._covers]

    @contextmanager
    def without(self, names: Collection[str]) -> Iterator[None]:
        """While they are on: cover those of these operators. One that is running must not be taken away."""
        with ExitStack() as restoring:
            for entry in [kernel.entry for kernel in (*self.kernels, *self._covers) if kernel.entry.name in names]:
                if original := self._originals.get(entry.key, {}).get(entry.operator):
                    restoring.callback(dispatcher.register(entry, _calling(original, entry), True).reset)
            yield

    def cover_compiled_overrides(self) -> None:
        """While all is switched off."""
        while self._covers:
            self._covers.pop().switch(on=False)
        overrides = compiled_overrides()
        # One registration can move several entries: a composite operator's for autograd gives way to one for a device.
        for key, originals in self._originals.items():
            now = torch_private.current_kernels({entry.operator for entry in overrides}, key)
            for operator, kernel in now.items():
                if repr(kernel) != repr(original := originals.get(operator)):
                    self._cover(Entry(operator, key), original)
        for entry in overrides:
            if entry.key not in self._originals and not re.fullmatch(r"Composite\w+|Autograd", entry.key):
                self._cover(entry, None)

    def _cover(self, entry: Entry, original: Any) -> None:
        cover = _Kernel(entry, _calling(original, entry) if original else _refusing(entry), with_keyset=True)
        cover.switch(on=True)
        self._covers.append(cover)


class _Library:
    """Stands for the handle of a `torch.library.Library`."""

    def __init__(self, handle: Any, operators: Operators) -> None:
        self._handle, self._operators = handle, operators
        self._kernels: list[_Kernel] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._handle, name)

    def impl(self, name: str, key: Any, function: Callable[..., Any], with_keyset: bool = False) -> None:
        entry = Entry(f"aten::{name.removeprefix('aten::')}", getattr(key, "name", key))
        if not can_be_overridden(entry):
            self._handle.impl(name, key, function, with_keyset)
            return
        kernel = _Kernel(entry, function, with_keyset)
        kernel.switch(on=True)  # so that a mistake in it is raised to its author
        kernel.switch(self._operators.is_on)
        self._kernels.append(kernel)
        self._operators.kernels.append(kernel)

    def reset(self) -> None:
        while self._kernels:
            (kernel := self._kernels.pop()).switch(on=False)
            self._operators.kernels.remove(kernel)
        self._handle.reset()


def _calling(original: Any, entry: Entry) -> Callable[..., Any]:
    """Of `x * 2`, a kernel in Python gets a plain 2. Only inside `torch.ops` does that turn into a tensor again."""
    operator, state = dispatcher.operator_named(entry.operator), threading.local()
    arguments = torch_private.operator_arguments(operator) or ()
    tensors = [place for place, argument in enumerate(arguments) if str(argument.type) == "Tensor"]

    def kernel(keyset: Any, *args: Any, **kwargs: Any) -> Any:
        has_number = any(isinstance(args[place], int | float | complex) for place in tensors if place < len(args))
        if not has_number or getattr(state, "is_inside", False):
            return original.call_boxed(keyset, *args, **kwargs)
        state.is_inside = True
        try:
            return operator(*args, **kwargs)
        finally:
            state.is_inside = False

    return kernel


def _refusing(entry: Entry) -> Callable[..., Any]:
    def kernel(*_: Any, **__: Any) -> None:
        raise OracleError(
            f"compiled code overrides {entry}, which the oracle or the comparison needs, and torch's own kernel for it "
            "cannot be reached. Register that override from Python, or write the oracle without that operator"
        )

    return kernel


def applies_to(entry: Entry, arguments: Any) -> bool:
    """Whether a call with these arguments reaches that entry, as far as their devices and layouts tell."""
    leaves = torch_private.leaves(arguments)
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    if entry.key.startswith(("Sparse", "Quantized", "Nested", "Mkldnn")):
        return any(t.layout != torch.strided or t.is_quantized or t.is_nested for t in tensors)
    if not (backend := re.search("|".join([*_BACKENDS, _ADDED_BACKEND.pattern]), entry.key)):
        return True
    kinds = {tensor.device.type for tensor in tensors} | {leaf.type for leaf in leaves if type(leaf) is torch.device}
    kind = next(iter(kinds - {"cpu"}), "cpu")
    if entry.key.startswith("Autocast") and not torch.is_autocast_enabled(kind):
        return False
    return backend[0] == torch_private.key_of_device(kind)
