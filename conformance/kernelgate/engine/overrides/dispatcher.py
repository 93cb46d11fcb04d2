"""Read which kernels an operator has in torch's dispatcher, and add one."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from kernelgate.tensors import torch_private

_LINE = re.compile(r"^(?!debug)(\w+)(?:\[alias\])?( \(inactive\))?: (.*) :: .*$", re.MULTILINE)


class Entry(NamedTuple):
    """A place in the dispatcher's table."""

    operator: str  # such as aten::add.Tensor
    key: str  # such as CPU

    @property
    def name(self) -> str:
        return self.operator.partition("::")[2].partition(".")[0]

    def __str__(self) -> str:
        return f"{self.operator} for {self.key}"


class Registration(NamedTuple):
    entry: Entry
    origin: str  # "registered at FILE:LINE"
    is_active: bool  # or a later one has replaced it

    @property
    def is_from_python(self) -> bool:
        return ".cpp:" not in self.origin and bool(re.search(r"(\.py|>):\d+$", self.origin))


def registrations(operator: str) -> list[Registration]:
    found = _LINE.findall(torch_private.describe_kernels(operator))
    return [Registration(Entry(operator, key), origin, not inactive) for key, inactive, origin in found]


def may_have_foreign_kernels(operator: str) -> bool:
    """A quick look at whether any of its kernels comes from outside torch's own sources."""
    text = torch_private.describe_kernels(operator)
    own = text.count("/ATen/") + text.count("torch/csrc/") + text.count("torch/_meta_registrations.py")
    return own != text.count(" :: ") + 1  # the schema has an origin too


def entry_of(record: str) -> Entry:
    namespace, name, key = record.split("/")
    return Entry(f"{namespace}::{name}", key or "CompositeImplicitAutograd")


def operator_named(name: str) -> Any:
    namespace, packet, overload = re.split(r"::|\.", f"{name}.default")[:3]
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload)


def register(entry: Entry, kernel: Callable[..., Any], with_keyset: bool = False) -> Any:
    """Gives a handle, whose `reset()` takes the kernel away again."""
    return torch_private.register_kernel(entry.operator, entry.key, kernel, with_keyset)


@contextmanager
def noticing(operators: Iterable[str], notice: Callable[[str, Any], None]) -> Iterator[None]:
    """Pass each use of these operators to `notice`, with its arguments. It also sees uses inside other operators."""

    def kernel_for(name: str) -> Callable[..., Any]:
        def kernel(*args: Any, **kwargs: Any) -> Any:
            notice(name, (args, kwargs))
            with torch_private.past_the_hook_key():
                return operator_named(name)(*args, **kwargs)

        return kernel

    names = set(operators) - {"aten::empty.memory_format", "aten::empty_strided"}  # those are the allocation hook's
    handles = [register(Entry(name, torch_private.HOOK_KEY_NAME), kernel_for(name)) for name in names]
    try:
        with torch_private.allocation_hook(lambda _: None):
            yield
    finally:
        for handle in handles:
            handle.reset()
