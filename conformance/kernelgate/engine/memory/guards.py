"""Find and describe writes to memory that a kernel should have left alone."""

from collections.abc import Iterator

import torch
from torch import Tensor

from kernelgate.engine.device.fused import Region
from kernelgate.engine.differences import describe_difference
from kernelgate.engine.memory.arena import Arena, Draw
from kernelgate.engine.memory.poison import Poison
from kernelgate.engine.memory.slots import Slot
from kernelgate.model.errors import counted
from kernelgate.model.findings import Finding, Kind
from kernelgate.spec.plans import Plan, upstream_of
from kernelgate.tensors.bits import pieces


class Snapshot:
    """What an arena held just before a call. Taking one queues work and does not wait."""

    def __init__(self, arena: Arena, data: Draw, poison: Poison) -> None:
        self.arena, self.data, self.poison = arena, data, poison
        self.copies = [torch.cat([slot.words for slot in group]) for group in arena.copied_groups]

    def regions(self) -> Iterator[Region]:
        """What must still be as it was loaded, in the slots that a fused launch inspects."""
        for slot in self.arena.fused_slots:
            before, own, behind = slot.regions(self.poison, self.data.values_or_none(slot.name))
            yield from (before, behind) if slot.name in self.arena.writable else (before, own, behind)

    def damage(self, regions_hold: bool) -> Iterator[Finding]:
        """The writes since then that the kernel had no right to make. Looking leaves the arena as it is."""
        for slot in () if regions_hold else self.arena.fused_slots:
            yield from self._inspect([slot], self._as_loaded(slot))
        for group, before in zip(self.arena.copied_groups, self.copies, strict=True):
            yield from self._inspect(group, before)
        for slot in self.arena.uncopied_slots:
            byte, size = self.poison.of(slot.around), slot.layout.dtype.itemsize
            yield from damaged_guards(slot.name, slot.raw, byte, slot.start, slot.end, size)

    def _as_loaded(self, slot: Slot) -> Tensor:
        copy = torch.full_like(slot.raw, self.poison.of(slot.around))
        if self.data.has_values_for(slot.name) and slot.layout.span:
            copy[slot.start : slot.end] = self.data.bytes_of(slot.name)
        elif slot.contents:
            copy[slot.start : slot.end] = self.poison.of(slot.contents)
        return copy.view(slot.words.dtype) if slot.size else copy

    def _inspect(self, group: list[Slot], before: Tensor) -> Iterator[Finding]:
        def copy_of(index: int) -> Tensor:
            start = sum(len(slot.words) for slot in group[:index])
            return before[start : start + len(group[index].words)].view(torch.uint8)

        for index, slot in enumerate(group):
            for layout in self.arena.writable.get(slot.name, ()):
                slot.update_copy(copy_of(index), layout)
        now = torch.cat([slot.words for slot in group]) if len(group) > 1 else group[0].words
        if not torch.equal(now, before):
            for index, slot in enumerate(group):
                yield from _describe(slot, copy_of(index), self.arena)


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
