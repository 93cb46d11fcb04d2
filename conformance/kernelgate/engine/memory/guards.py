"""Find and describe writes to memory that a kernel should have left alone."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kernelgate.engine.differences import describe_difference
from kernelgate.engine.memory.arena import Arena, Draw
from kernelgate.engine.memory.poison import Poison
from kernelgate.engine.memory.regions import Region
from kernelgate.engine.memory.slots import Slot
from kernelgate.model.errors import counted
from kernelgate.model.findings import Finding, Kind
from kernelgate.spec.plans import Plan, upstream_of
from kernelgate.tensors.bits import name_of, pieces
from kernelgate.tensors.trees import is_plain_tensor, leaves


class Snapshot:
    """What an arena held just before a call. Taking one queues work and does not wait."""

    def __init__(self, arena: Arena, data: Draw, poison: Poison, table: Mapping[str, Sequence[Region]]) -> None:
        self.arena, self.data, self.poison, self.table = arena, data, poison, table
        self.copies = {
            slot.name: slot.words.clone().view(torch.uint8) if slot.size else slot.raw for slot in arena.to_copy
        }

    def regions(self) -> list[Region]:
        """Once the call has ended: all that it had no right to write. Looking leaves the arena as it is."""
        arena, found = self.arena, list[Region]()
        for name, slot in arena.slots.items():
            if (copy := self.copies.get(name)) is not None:
                for layout in arena.writable.get(name, ()):
                    slot.update_copy(copy, layout)
                found.append((slot.address, slot.size, copy.data_ptr(), 0))
            else:
                found += self.table.get(name, ())[: 2 if name in arena.written_whole else 3]
        return found

    def damage(self) -> Iterator[Finding]:
        """The writes to those regions, by plain torch."""
        for name, slot in self.arena.slots.items():
            if name in self.arena.written_whole:
                byte, size = self.poison.of(slot.around), slot.layout.dtype.itemsize
                yield from damaged_guards(name, slot.raw, byte, slot.start, slot.end, size)
                continue
            before = (
                self.copies[name] if name in self.copies else slot.as_loaded(self.poison, self.data.values_of(name))
            )
            if not torch.equal(slot.raw, before):
                yield from _describe(slot, before, self.arena)


def damage_by_preparing(plan: Plan, data: Draw) -> Iterator[Finding]:
    """The edits that an implementation's own `from` functions made to the case's inputs."""
    for name, edits in data.edits.items():
        tensor = plan.inputs[name]
        for slot, edited in edits.items():
            if (owner := plan.inputs.get(slot)) and owner.scratch:
                continue
            difference = describe_difference({slot: edited}, {slot: data.slots[slot]}, {})
            message = (
                f"{tensor and tensor.source}, which prepares {name}, edited {slot}. The oracle sees {slot} as it was. "
                f"If the edit is meant, skip the check `inputs`.\n{difference}"
            )
            yield Finding("inputs", Kind.CHANGED_INPUT, slot, message)


def _describe(slot: Slot, before: Tensor, arena: Arena) -> Iterator[Finding]:
    plan = arena.plan
    if text := describe_difference({slot.name: slot.tensor}, {slot.name: slot.in_copy(before, slot.layout)}, {}):
        hint = (plan.advice.in_an_object if slot.name in arena.persistent else plan.advice.in_place).format(
            name=slot.name
        )
        if slot.name in map(upstream_of, plan.upstreams):
            hint = "The backward pass overwrites its upstream gradient, which autograd may pass to other steps too."
            hint = f"{hint} {plan.advice.upstream.format(name=slot.name)}".strip()
        yield Finding("inputs", Kind.CHANGED_INPUT, slot.name, f"{text}\n{hint}")
        slot.update_copy(before, slot.layout)
        if plan.given and slot.name in arena.persistent:
            arena.persistent[slot.name] = None  # so that it is loaded again
    yield from _stray_writes(slot.name, slot.raw, before, slot.start, slot.end, slot.layout.dtype.itemsize)


def damaged_guards(name: str, raw: Tensor, byte: int, start: int, end: int, size: int) -> Iterator[Finding]:
    """For a tensor with no gaps, which spans the bytes `start` to `end` and had `byte` all around it."""
    if (torch.cat([raw[:start], raw[end:]]) != byte).any():
        yield from _stray_writes(name, raw, byte, start, end, size)


def _stray_writes(name: str, raw: Tensor, before: Tensor | int, start: int, end: int, size: int) -> Iterator[Finding]:
    """Describe the bytes that differ from a copy, or from a guard byte, in elements of `size` bytes."""
    regions = [(0, start, start, "before its start, at offset")]
    if isinstance(before, Tensor):
        regions.append((start, end, start, "in the gaps between its strides, at offset"))
    regions.append((end, len(raw), end - size, "past its end, at its last element +"))
    lines = []
    for low, high, origin, where in regions:
        count, first, last = 0, None, 0
        for [part] in pieces([high - low]):
            at = slice(low + part.start, low + part.stop)
            changed = (raw[at] != (before[at] if isinstance(before, Tensor) else before)).nonzero()[:, 0]
            if len(elements := ((changed + at.start - origin) // size).unique()):
                count, first, last = count + len(elements), elements[0] if first is None else first, int(elements[-1])
        if count:
            span = f"{last}" if count == 1 else f"{first} to {last}"
            lines.append(f"{name}: {counted(count, 'element')} written {where} {span}")
    if lines:
        yield Finding("bounds", Kind.STRAY_WRITE, name, "\n".join(lines))


class _Header(NamedTuple):
    address: int
    shape: torch.Size
    strides: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: Tensor) -> "_Header":
        return cls(tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype)


class Headers:
    """Where a call's tensors point, and their shapes, just before the call. `x.data = y` changes no byte.

    A kernel may reshape its scratch, and an object its own tensors.
    """

    def __init__(self, arguments: Mapping[str, Any], plan: Plan) -> None:
        self.containers = {name: value for name, value in arguments.items() if isinstance(value, list | dict)}
        self.before: dict[str, tuple[Tensor, _Header]] = {}
        for name, value in arguments.items():
            is_in_an_object = plan.given and name in plan.given and not plan.given[name].varies
            if not (is_in_an_object or ((declared := plan.inputs.get(name)) and declared.scratch)):
                found = {name: value} if isinstance(value, Tensor) else leaves(name, value)
                self.before |= {key: (leaf, _Header.of(leaf)) for key, leaf in found.items() if is_plain_tensor(leaf)}

    def damage(self) -> Iterator[Finding]:
        for name, (tensor, before) in self.before.items():
            if (now := _Header.of(tensor)) != before and (changes := list(_changes(before, now))):
                message = f"{name}: the kernel changed its caller's tensor: {', and '.join(changes)}"
                yield Finding("inputs", "rebound_argument", name, message)
        for name, container in self.containers.items():
            for key, leaf in leaves(name, container).items():
                if key in self.before and leaf is not self.before[key][0]:
                    yield Finding(
                        "inputs", "rebound_argument", key, f"{key}: the kernel replaced it in its caller's {name}"
                    )


def _changes(before: _Header, now: _Header) -> Iterator[str]:
    """An empty tensor's address and strides mean nothing, and nor does the stride of a dimension of size 1."""
    has_elements = 0 not in before.shape
    if has_elements and now.address != before.address:
        yield "it points to other memory"
    if now.shape != before.shape:
        yield f"its shape went from {list(before.shape)} to {list(now.shape)}"
    elif has_elements and any(a != b and n > 1 for a, b, n in zip(now.strides, before.strides, now.shape, strict=True)):
        yield f"its strides went from {list(before.strides)} to {list(now.strides)}"
    if now.dtype != before.dtype:
        yield f"its dtype went from {name_of(before.dtype)} to {name_of(now.dtype)}"
