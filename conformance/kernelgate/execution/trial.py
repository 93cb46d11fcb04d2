"""The calls of one case, which its checks share.

1. the case's data, cold;
2. other data at new addresses, with zeros for poison: a stray `+=` leaves a huge value as it was;
3. the case's data at those addresses, under a second poison;
4. the same back at the first addresses, under a third;
5. if inputs have ignored regions, once more with ordinary data in them, as stale padding has.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property

from kernelgate.execution import shortage, state
from kernelgate.execution.allocations import Allocations
from kernelgate.execution.arena import Arena, Draw
from kernelgate.execution.binding import Kernel
from kernelgate.execution.damage import Damage
from kernelgate.execution.devices import Device
from kernelgate.execution.differences import Outputs, changed, same
from kernelgate.execution.drawing import draw_case, draw_other
from kernelgate.execution.memory import Placement
from kernelgate.execution.outcomes import KernelRaised, blaming
from kernelgate.execution.poison import HARMLESS, HIGH, LOW, NAN, THREAD_ORDER, Poison, Zone
from kernelgate.execution.reference import Reference
from kernelgate.numerics.comparison import Comparison
from kernelgate.spec.plans import Function, Plan
from kernelgate.toolchains.state import emulation
from kernelgate.verdict import Settings, Stage


@dataclass(frozen=True, eq=False)
class Result:
    outputs: Outputs
    poison: Poison
    seconds: float  # from loading the inputs to the end of the kernel's work


class Trial:
    def __init__(
        self,
        plan: Plan,
        kernel: Kernel,
        device: Device,
        settings: Settings,
        announce: Callable[[Stage], None],
        placement: Placement,
    ) -> None:
        self.plan, self.kernel, self.device = plan, kernel, device
        self.settings, self.announce = settings, announce
        self.damage: dict[tuple[str, str], list[str]] = {}  # by check and tensor, from the first call to do any
        self.wrong: Outputs | None = None  # the latest outputs of a later call that were not right
        self.causes: list[tuple[str, str]] | None = None  # why its results vary, once that is known
        self.abandoned = False  # a shared call failed, so no check can go on
        announce(Stage("making the inputs"))
        self.first_arena = Arena(plan, device.torch, placement)
        with device.stream_kept():
            self.draw = draw_case(self.first_arena, settings.seed)
        kernel.add_buffers(self.first_arena)
        kernel.bound(self.first_arena)  # so that a dry run finds a mistake in `args`

    def poison(self, byte: int = NAN, exceptions: Mapping[Zone, int] | None = None) -> Poison:
        return Poison(byte, exceptions or {}, frozenset(self.plan.skip_checks))

    @contextmanager
    def calling(self, label: str, check: str | None = None, delay: float = 0) -> Iterator[None]:
        """The kernel's code runs here: under the time limit, and answerable for whatever goes wrong."""
        self.announce(Stage(label, True, self.settings.timeout + delay, check))
        with blaming(label, kernel=True, check=check):
            yield
            self.device.synchronize()
            if emulation.fault:
                raise RuntimeError(emulation.fault)
        self.announce(Stage(f"judging {label}", True))

    def invoke(self, arena: Arena, allocations: Allocations | None = None) -> Outputs:
        """Call the kernel, and give its outputs where they lie."""
        call = self.kernel.bound(arena)
        watching = allocations.watching() if allocations else nullcontext()
        with state.applied(self.kernel.state), self.device.stream_kept(), watching:
            result = call()
        outputs = self.kernel.outputs(arena, result)
        self.reference.check_form(outputs)
        return outputs

    def call(self, arena: Arena, draw: Draw, poison: Poison, label: str, check: str | None = None) -> Result:
        """A plain call, with the device idle before it and waited for after it, and memory inspected."""
        start = time.perf_counter()
        arena.load(draw, poison)
        before = arena.remember(poison)
        allocations = Allocations(self.device, poison, self.settings.guard_allocations)
        emulation.schedule = int(poison.of(THREAD_ORDER) in (HIGH, LOW))
        self.device.synchronize()
        try:
            with self.calling(label, check):
                outputs = self.invoke(arena, allocations)
        except KernelRaised:
            with suppress(RuntimeError):  # unless the device is lost: a kernel that refuses may do no damage either
                self.device.synchronize()
                self._note([*allocations.damage({}), *arena.damage(before)])
            raise
        finally:
            emulation.schedule = 0
        seconds = time.perf_counter() - start
        # The copies of inputs go first, to make room for those of the outputs.
        self._note([*allocations.damage(outputs), *arena.damage(before, read_only=True)])
        result = Result(arena.collect(outputs, draw, poison, self.reference.untouched), poison, seconds)
        self._note(arena.damage(before))
        return result

    def _note(self, found: list[Damage]) -> None:
        known = set(self.damage)
        for check, tensor, message in found:
            if (check, tensor) not in known:
                self.damage.setdefault((check, tensor), []).append(message)

    @cached_property
    def reference(self) -> Reference:
        self.announce(Stage("running the oracle"))
        return Reference(self.plan, self.draw, self.device)

    @cached_property
    def first(self) -> Result:
        return self.call(self.first_arena, self.draw, self.poison(), "the first call")

    @cached_property
    def comparisons(self) -> dict[str, Comparison]:
        results = self.reference.judge(self.first.outputs)
        needed_later = self.settings.save_failures or self.settings.bench
        if self.bitwise and not needed_later:  # later calls are compared with the first
            self.reference.forget_values()
        return results

    @cached_property
    def arena(self) -> Arena:
        """Where every later call runs. Other data reaches it first, so a cache keyed by address goes stale."""
        arena = self.first_arena.twin()
        if not arena.holds_objects():  # an object may rightly refer to the tensors that it was made from
            self.first_arena.load(Draw(), self.poison())  # a pointer kept from the first call finds poison
        if shortage.declared_bytes(self.plan) > shortage.LARGE:
            self.first_arena = arena
        return arena

    @cached_property
    def other(self) -> Draw:
        self.announce(Stage("making other data"))
        with self.device.stream_kept():
            return draw_other(self.arena, self.draw, self.settings.seed)

    @cached_property
    def on_other(self) -> Result:
        return self.call(self.arena, self.other, self.poison(HARMLESS), "a call on other data")

    def rerun(self, poison: Poison, arena: Arena | None = None) -> Result:
        """The case's data again. A result with the first call's bits shares its memory."""
        self.on_other  # noqa: B018 (that call comes first)
        result = self.call(arena or self.arena, self.draw, poison, "a later call")
        steady = same(result.outputs, self.first.outputs, self.reference.masks)
        return Result(self.first.outputs, poison, result.seconds) if steady else result

    @cached_property
    def reruns(self) -> list[Result]:
        results = [self.rerun(self.poison(HIGH))]
        self.arena.load(Draw(), self.poison())  # a pointer kept from the last call finds poison
        results.append(self.rerun(self.poison(LOW), self.first_arena))
        return results + ([self.rerun(self.poison(HARMLESS))] if self.draw.input_masks else [])

    @property
    def bitwise(self) -> bool:
        return self.plan.deterministic and "repeat" not in self.plan.skip_checks

    def disagreement(self, outputs: Outputs, before: Outputs) -> str | None:
        """How two results on the case's data differ: in bits, or else in that just one meets the tolerance."""
        if outputs is before:
            return None
        if self.bitwise:
            found = changed(outputs, before, self.reference.masks)
        else:
            now, then = (
                problems(self.comparisons if side is self.first.outputs else self.reference.judge(side))
                for side in (outputs, before)
            )
            found = None if now and then else now or then
        if found:
            self.wrong = before if outputs is self.first.outputs else outputs
        return found

    def other_disagreement(self, outputs: Outputs) -> str | None:
        """Likewise for the other data, which no oracle has seen. A computed mask does not carry over to it."""
        plans = self.reference.outputs if self.bitwise else {}
        comparable = {name: outputs[name] for name, plan in plans.items() if not isinstance(plan.ignore, Function)}
        return changed(comparable, self.on_other.outputs, self.reference.masks)


def problems(comparisons: Mapping[str, Comparison]) -> str | None:
    return "\n".join(result.problem for result in comparisons.values() if result.problem) or None
