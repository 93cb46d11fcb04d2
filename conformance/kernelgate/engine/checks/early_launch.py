"""The part of `stream` that knows which tensors a kernel may not touch until the launch before it has ended."""

from collections.abc import Callable, Collection

from torch import Tensor

from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.memory.slots import Slot
from kernelgate.engine.outcomes import NotRun
from kernelgate.engine.usercode import functions
from kernelgate.model.verdict import INCONCLUSIVE
from kernelgate.spec.plans import Plan

_CAUSE = "With programmatic dependent launch, `griddepcontrol.wait` must come first."
_MOST_WORDS = 1 << 23  # of a tensor that are written late, since that takes a copy of them


def constant_slots(harness: Harness) -> set[str]:
    """Those that no work on the stream writes."""
    names = [name for name in harness.plan.inputs if _is_constant(name, harness.plan)]
    return harness.slots_of(names) - harness.arena.writable.keys()


def late_slots(harness: Harness) -> list[str]:
    """Those that the launch before the kernel's may still be using. A `plan` step has had its inputs before that."""
    plan, arena = harness.plan, harness.arena
    if not harness.device.can_launch_early:
        return []
    planned = functions.imported(plan.step).names if plan.step else ()
    settled = [name for name, tensor in plan.inputs.items() if tensor and (tensor.scratch or name in planned)]
    spared = constant_slots(harness) | harness.slots_of(settled)
    return [name for name, slot in arena.slots.items() if name not in spared and slot.layout.span]


def late_write(harness: Harness, slots: Collection[str]) -> Callable[[], None]:
    """Gives what to queue just before the kernel. A kernel that starts early then finds what the slots hold now."""
    if not slots:
        return lambda: None
    return harness.device.late_writer([_words(harness.arena.slots[name]) for name in slots])


def describe_fault(harness: Harness, touched: list[str]) -> str:
    """For a kernel that touches these slots early. Raises NotRun if it may be right to."""
    headline = f"it touches {' and '.join(touched)} before the launch ahead of it on its stream has ended. {_CAUSE}"
    if harness.plan.has_spec:
        return f"{headline} If no launch ever writes an input, as with weights, give that input `constant: true`."
    # With no spec, any input but the first may be a weight.
    advice = "If no launch ever writes an argument, as with weights, pass it as a torch.nn.Parameter."
    inputs = [name for name in late_slots(harness) if name in harness.plan.inputs]
    if {*inputs[:1], *harness.arena.writable}.isdisjoint(touched):
        raise NotRun(f"{INCONCLUSIVE}: {headline} {advice}")
    return f"{headline} {advice}"


def _is_constant(name: str, plan: Plan) -> bool:
    """So is an input that is computed from constant ones alone, such as packed weights."""
    if not (tensor := plan.inputs[name]):
        return False
    names = functions.imported(tensor.source).names if tensor.source else ()
    taken = [other for other in names if other != name and plan.inputs.get(other)]
    return tensor.constant or (bool(taken) and all(_is_constant(other, plan) for other in taken))


def _words(slot: Slot) -> Tensor:
    """The tensor's bytes, with the few guard bytes that round them to whole words."""
    return slot.words[slot.start // 8 : -(-slot.end // 8)][:_MOST_WORDS]
