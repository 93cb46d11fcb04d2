"""The same inputs give the same result, at other addresses and after other data. The shared calls show it."""

from collections.abc import Iterator

from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.device import capacity
from kernelgate.engine.outcomes import KernelRaised, NotRun
from kernelgate.engine.usercode import functions
from kernelgate.engine.usercode.blame import is_clean_refusal
from kernelgate.model.findings import Finding, Kind
from kernelgate.model.verdict import INCONCLUSIVE
from kernelgate.spec.plans import Plan


def check(harness: Harness) -> Iterator[Finding]:
    yield from harness.baseline.findings("repeat")
    yield from _later_returns(harness)
    if harness.plan.is_stateful and not (harness.baseline.causes or capacity.is_large(harness.plan)):
        yield from _at_other_addresses(harness)
    if frozen := _frozen_for_the_plan(harness.plan):
        raise NotRun(
            f"{INCONCLUSIVE}: {frozen} keeps its values, since an object is made from it `once`, so a stale plan would "
            "not show. If the object only needs a buffer of that shape, give it `persistent` scratch"
        )
    needs_oracle = harness.plan.is_stateful or not harness.plan.deterministic
    if needs_oracle and not all(other.reference for other in harness.baseline.on_other_data):
        raise NotRun(f"{INCONCLUSIVE}: the oracle could not judge other data; try another --case-seed")


def _at_other_addresses(harness: Harness) -> Iterator[Finding]:
    """A stateful kernel's tensors stay in place in the shared calls. Here the old places hold other data."""
    arena, moved = harness.arena, harness.arena.twin()
    moved.slots |= {name: arena.slots[name] for name in _known_to_objects(harness)}
    arena.load(harness.baseline.on_other_data[0].seen.data, harness.poison())
    arena.planned = None
    try:
        seen = harness.launch(harness.data, "a call on tensors at other addresses", arena=moved).observe()
    except KernelRaised as raised:
        if is_clean_refusal(raised, harness.device):
            return
        raise
    if difference := harness.compare(seen):
        headline = "with its tensors at other addresses, it is wrong: does it keep an address from an earlier call?"
        yield difference.finding("repeat", Kind.STALE, headline)


def _known_to_objects(harness: Harness) -> set[str]:
    """The slots that an object, or an input that the implementation prepares, is made from and may rightly point to."""
    plan = harness.plan
    made = [tensor for name, tensor in plan.inputs.items() if name in plan.prepared or harness.arena.is_object(name)]
    taken = {name for tensor in made if tensor and tensor.source for name in functions.imported(tensor.source).names}
    return harness.slots_of(taken & plan.inputs.keys())


def _frozen_for_the_plan(plan: Plan) -> str | None:
    """An input that both the plan step and the maker of an object take."""
    planned = functions.imported(plan.step).names if plan.step else ()
    makers = [tensor.source for tensor in plan.inputs.values() if tensor and tensor.once and tensor.source]
    taken = (name for maker in makers for name in functions.imported(maker).names if name in planned)
    return next(
        (name for name in taken if (tensor := plan.inputs.get(name)) and not (tensor.scratch or tensor.once)), None
    )


def _later_returns(harness: Harness) -> Iterator[Finding]:
    """If the first call returned just what it wrote, so must the others."""
    reference, baseline = harness.first.reference, harness.baseline
    if any(harness.first.seen.wrong_returns(reference)):
        return
    others = [other.seen for other in baseline.on_other_data if not reference.masks]  # masks may not carry over
    for seen in (*others, *baseline.reruns):
        for name, _, message in seen.wrong_returns(reference):
            yield Finding("repeat", "wrong_return", name, f"in a later call, {message}")
            return
