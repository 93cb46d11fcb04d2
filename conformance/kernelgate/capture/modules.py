"""A kernel or an oracle that is a module. For the length of a call, stand-ins take the places of its tensors.

The modules themselves are used, and not copies, since they may be compiled, hold handles, or be known to a closure.
"""

import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from kernelgate.tensors import torch_private
from kernelgate.tensors.trees import is_plain_tensor

_Table = dict[Any, Any] | list[Any]


class Modules:
    def __init__(self, kernel: Callable[..., Any], oracle: Callable[..., Any]) -> None:
        own, other = _parts_of(kernel), _parts_of(oracle)
        self._parts = list({id(part): part for part in (*own.values(), *other.values())}.values())
        self.has_the_oracle = bool(other)
        self.tensors = _tensors_of(own)  # the kernel's, by names such as `self.weight`
        known = set(map(id, self.tensors.values()))
        self._oracles = {name: tensor for name, tensor in _tensors_of(other).items() if id(tensor) not in known}
        self._twins = _twins_of(self._oracles, self.tensors)
        self.restart = self.checkpoint()  # puts back the attributes that they came with
        self.has_lost_a_tensor = False  # some call has put another in a stand-in's place
        # Tensors in attributes, which are no parameters or buffers. They are not inputs, and may be caches.
        registered = known | set(map(id, self._oracles.values()))
        items = [item for item in self._attributes() if id(item) not in registered]
        self._loose = [item for item in items if is_plain_tensor(item) and not item.requires_grad]

    def checkpoint(self) -> Callable[[], None]:
        saved = [(table, table.copy()) for table in self._tables()]

        def restore() -> None:
            for table, items in saved:
                table.clear()
                table.extend(items) if isinstance(table, list) else table.update(items)

        return restore

    def for_the_oracle(self, stand_ins: Mapping[int, Tensor]) -> dict[int, Tensor]:
        """Adds its module's own tensors. One that matches a tensor of the kernel's is the same input."""
        added = self.copies_of_loose_tensors()
        for name, tensor in self._oracles.items():
            if (twin := stand_ins.get(id(self._twins[name]))) is not None:
                added[id(tensor)] = twin.to(tensor.dtype)
            elif not isinstance(tensor, nn.Parameter):
                added[id(tensor)] = tensor.clone()
        return added | dict(stand_ins)

    @contextmanager
    def holding(self, stand_ins: Mapping[int, Tensor]) -> Iterator[None]:
        """`stand_ins` go by the ids of the tensors that they replace. An RNN also knows those by weak references."""
        swaps = []
        for table in self._tables():
            for key, item in _items(table):
                is_weak = type(item) is weakref.ref
                if (stand_in := stand_ins.get(id(item() if is_weak else item))) is not None:
                    swaps.append((table, key, item, weakref.ref(stand_in) if is_weak else stand_in))
        for table, key, _, new in swaps:
            table[key] = new
        try:
            yield
        finally:
            for table, key, old, new in swaps:
                if dict(_items(table)).get(key) is new:
                    table[key] = old
                elif not any(old is loose for loose in self._loose):
                    self.has_lost_a_tensor = True

    def copies_of_loose_tensors(self) -> dict[int, Tensor]:
        """Stand-ins, for a call that must leave the modules as they came."""
        return {id(tensor): tensor.clone() for tensor in self._loose}

    def watch(self) -> Callable[[], bool]:
        """Gives a function that tells whether an attribute has been replaced or written since now."""

        def state() -> list[tuple[Any, int]]:
            return [(item, torch_private.edit_count(item) if _is_counted(item) else 0) for item in self._attributes()]

        before = state()
        return lambda: [(id(item), edits) for item, edits in before] != [(id(item), edits) for item, edits in state()]

    def holds_a_graph(self) -> bool:
        """Whether an attribute has been computed from a parameter, such as a cached transpose."""
        return any(isinstance(item, Tensor) and item.grad_fn for item in self._attributes())

    def _attributes(self) -> Iterator[Any]:
        return (item for table in self._tables() for _, item in _items(table))

    def _tables(self) -> Iterator[_Table]:
        for part in self._parts:
            yield vars(part)
            yield from (value for value in vars(part).values() if type(value) in (dict, list))


def _is_counted(item: Any) -> bool:
    return isinstance(item, Tensor) and not item.is_inference()


def _items(table: _Table) -> list[tuple[Any, Any]]:
    return list(enumerate(table) if isinstance(table, list) else table.items())


def _parts_of(function: Callable[..., Any]) -> dict[str, nn.Module]:
    """None of a lazy module, which is yet to make its parameters."""
    module = getattr(function, "__self__", function)
    if not isinstance(module, nn.Module) or any(map(nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
        return {}
    return dict(module.named_modules(prefix="self"))


def _tensors_of(parts: Mapping[str, nn.Module]) -> dict[str, Tensor]:
    """TorchScript keeps its own in C++, where they cannot be replaced."""
    tables = [(path, vars(part).get(table)) for path, part in parts.items() for table in torch_private.MODULE_TABLES]
    return {
        f"{path}.{name}".replace("._orig_mod", ""): item  # which torch.compile adds
        for path, table in tables
        if type(table) is dict
        for name, item in table.items()
        if is_plain_tensor(item) and not item.is_meta
    }


def _twins_of(tensors: Mapping[str, Tensor], others: Mapping[str, Tensor]) -> dict[str, Tensor | None]:
    """Constants under other names may agree by chance. They count only if all the parameters then pair off."""
    found = {name: _twin_of(name, tensor, others, may_be_constant=False) for name, tensor in tensors.items()}
    learnt = {name: tensor for name, tensor in others.items() if isinstance(tensor, nn.Parameter)}
    bolder = {
        name: _twin_of(name, tensor, learnt, may_be_constant=True) if found[name] is None else found[name]
        for name, tensor in tensors.items()
        if isinstance(tensor, nn.Parameter)
    }
    return found | bolder if sorted(map(id, bolder.values())) == sorted({*map(id, learnt.values())}) else found


def _twin_of(name: str, tensor: Tensor, others: Mapping[str, Tensor], may_be_constant: bool) -> Tensor | None:
    """The one with its values: under its name, or else the only one."""

    def is_twin(other: Tensor) -> bool:
        is_wider = isinstance(other, nn.Parameter) and other.is_floating_point() and other.itemsize < tensor.itemsize
        is_alike = (other.shape, other.device) == (tensor.shape, tensor.device)
        return is_alike and (other.dtype == tensor.dtype or is_wider) and torch.equal(other.to(tensor.dtype), tensor)

    if name in others and is_twin(others[name]):
        return others[name]
    twins = list({id(other): other for other in others.values() if is_twin(other)}.values())
    if len(twins) != 1:
        return None
    return twins[0] if may_be_constant or (tensor.numel() > 1 and (tensor != tensor.flatten()[0]).any()) else None
