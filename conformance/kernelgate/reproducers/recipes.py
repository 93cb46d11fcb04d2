"""The scripts that may show a finding, with the simplest first; and the ways to make one simpler still."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial

from kernelgate.engine.memory import allocations
from kernelgate.engine.memory.poison import HIGH, LOW, NAN
from kernelgate.model.configs import Status, having
from kernelgate.model.findings import Finding, Grade, Kind
from kernelgate.model.verdict import Verdict
from kernelgate.reproducers import damage, endings, judges, scenes, settings, streams
from kernelgate.reproducers.memory import MARK, Allocations, Guard, Memory
from kernelgate.reproducers.order import NoScript
from kernelgate.reproducers.recipe import Gradients, Recipe
from kernelgate.reproducers.subject import Subject

_IMPOSSIBLE = {
    "starts_early": "it shows only behind a launch that lets the next one start early, which plain torch cannot make",
    Kind.IMPORT_ERROR: "the kernel cannot be imported or constructed",
}
_WITH_VALUES = (
    *(judges.each_element, judges.among_the_answers, judges.nan_is_kept),
    *(judges.as_a_whole, judges.errors_together, judges.frequencies),
)
_BLIND = (  # to the outputs
    *(damage.stray_write, damage.write_outside_a_buffer, damage.changed_input, damage.rebound_argument),
    *(damage.changed_setting, damage.sound_operators, streams.memory_stops_growing),
)
_LATER = [
    Recipe(partial(scene, number=number))
    for number in range(3)
    for scene in (
        scenes.on_other_data,
        scenes.after_other_data,
        partial(scenes.after_other_data, in_place=True),
        partial(scenes.after_other_data, is_reversed=True),
        partial(scenes.after_other_data, in_place=True, is_reversed=True),
    )
]


def require_possible(finding: Finding) -> None:
    if reason := _IMPOSSIBLE.get(finding.kind):
        raise NoScript(reason)


class Recipes:
    def __init__(self, subject: Subject, verdict: Verdict) -> None:
        finding = verdict.first_finding()
        assert finding
        self.subject, self.verdict, self.finding, self.harness = subject, verdict, finding, subject.harness
        self.slots = tuple(self.harness.arena.slots)

    def __iter__(self) -> Iterator[Recipe]:
        if endings.ends_the_call(self.finding):
            return self._for_a_fatal_call()
        return (
            replace(each, reads_outputs=each.judge not in _BLIND)
            for each in self._special() or self._for_wrong_values()
        )

    def _scenes(self) -> Iterator[Recipe]:
        """Those in which the check makes its calls."""
        check, kind, plan = self.finding.check, self.finding.kind, self.harness.plan
        if check == "grad":
            yield from self._in_other_ways()
        elif check == "compile":
            options = ['backend="inductor", dynamic=False'] * (plan.compiler == "inductor")
            options += [f"backend={'aot_eager' if options else plan.compiler!r}, dynamic=True"]
            yield from (Recipe(scenes.once, compiler=each) for each in options)
        elif check == "thread":
            yield from (Recipe(partial(scenes.on_a_thread, is_first=is_first)) for is_first in (True, False))
        elif check == "stream":
            both = [Recipe(streams.inputs_come_late), Recipe(streams.other_streams_are_late)]
            yield from both[::-1] if kind == "runs_too_late" else both
        elif check == "overlap":
            yield from [Recipe(streams.in_a_queue)] * (kind != "wrong_at_once")
            yield from (Recipe(partial(streams.on_two_streams, is_first=is_first)) for is_first in (True, False))
        elif check == "graph" and kind == "freed_memory":
            yield Recipe(streams.replayed_after_a_larger_call)
        elif check == "graph":
            yield from (Recipe(partial(streams.replayed, times=times)) for times in (1, 3))
        elif check == "batch":
            yield from (Recipe(partial(scenes.slices_alone, plan=each)) for each in plan.neighbours.slices or ())
        elif check == "repeat" and kind != Kind.DEPENDS_ON_POISON:
            yield from [*_LATER, Recipe(scenes.twice), Recipe(scenes.many_times)][:: -1 if kind == Kind.VARYING else 1]
        else:
            yield from [Recipe(scenes.once), Recipe(scenes.twice), *_LATER[:3], Recipe(scenes.many_times)]
            yield from self._in_other_ways() if check in ("bounds", "inputs", "configs") else ()

    def _in_other_ways(self) -> Iterator[Recipe]:
        """Only the way that the failure names, if it names one."""
        ways = [way for way in self.subject.ways if f"a call {way.words}" in self.finding.message] or self.subject.ways
        yield from (Recipe(scenes.once, way=way) for way in ways)
        yield from (Recipe(scenes.twice, way=way) for way in ways if way.plainly)

    def _for_a_fatal_call(self) -> Iterator[Recipe]:
        """The backward pass comes last. Writing it takes a real forward pass, which is by then known to be safe."""
        check, has_gradients = self.finding.check, bool(self.harness.kernel.passes)
        memories = [Memory()]
        if check == "bounds" or self.finding.kind == Kind.CRASH or "illegal" in str(self.finding.origin):
            memories += [Memory(guarded=(slot,), guard=Guard.FENCE) for slot in self.slots]
        memories += [Memory(HIGH, self.slots, Guard.AROUND, True, Allocations.GUARDED)]
        levels = list(Gradients) if has_gradients and check != "grad" else [Gradients.COMPUTED]
        for recipe in self._scenes():
            for gradients, memory in itertools.product(levels, memories):
                yield replace(recipe, gradients=gradients, memory=memory, reads_outputs=False)

    def _special(self) -> Iterator[Recipe] | None:
        """For the kinds that are not a matter of wrong values."""
        finding, once = self.finding, partial(Recipe, scenes.once)
        tensor, outputs = (finding.tensor or "",), tuple(self.harness.kernel.returned)
        match finding.kind:
            case Kind.STRAY_WRITE:
                return self._for_a_stray_write()
            case Kind.CHANGED_INPUT | "rebound_argument":
                judge = damage.changed_input if finding.kind == Kind.CHANGED_INPUT else damage.rebound_argument
                return (replace(each, judge=judge, judged=tensor) for each in self._with_one_set_of_inputs())
            case Kind.WRONG_FORM:
                return (replace(each, judge=damage.right_form, gradients=Gradients.REQUIRED) for each in self._scenes())
            case "overwritten_result":
                held = (partial(scenes.result_held, later_calls=count) for count in (1, 64))
                return (Recipe(scene, damage.same_as_before, outputs) for scene in held)
            case "shared_memory":
                return iter([once(damage.shared_memory, tensor)])
            case "changed_setting":
                flipped = ["", *(each.read for each in (*settings.SWITCHES, settings.GRAD_MODE))]
                return (once(damage.changed_setting, (each,)) for each in flipped)
            case "bad_operator":
                return iter([once(damage.sound_operators, gradients=Gradients.NONE)])
            case "leaked_memory":
                counters = ["torch", "driver"]
                return (Recipe(streams.on_new_tensors, streams.memory_stops_growing, (each,)) for each in counters)
        return None

    def _with_one_set_of_inputs(self) -> Iterator[Recipe]:
        yield from (Recipe(scenes.once), Recipe(scenes.on_other_data))
        yield from (Recipe(scenes.once, way=way) for way in self.subject.ways)

    def _for_a_stray_write(self) -> Iterator[Recipe]:
        """A tensor that is none of the case's is a buffer of the kernel's own."""
        named = tuple(slot for slot in self.slots if slot == self.finding.tensor)
        in_a_buffer = Memory(MARK, allocations=Allocations.GUARDED)
        for recipe in self._with_one_set_of_inputs():
            for slot in named or self.slots * (self.finding.check == "configs"):
                for guarded, guard in (((slot,), Guard.BEHIND), (self.slots, Guard.AROUND)):
                    yield replace(recipe, judge=damage.stray_write, judged=(slot,), memory=Memory(MARK, guarded, guard))
            if not named:
                yield replace(recipe, judge=damage.write_outside_a_buffer, memory=in_a_buffer)

    def _for_wrong_values(self) -> Iterator[Recipe]:
        finding, plan = self.finding, self.harness.plan
        outputs = tuple(name for name, each in (plan.outputs | plan.derived).items() if each and each.tolerance)
        outputs = tuple(name for name in (*outputs, *self.harness.kernel.written) if name in self._judged)
        named_first = sorted(dict.fromkeys(outputs), key=lambda name: name not in self._named)
        outputs = (finding.tensor,) if finding.tensor in outputs else tuple(named_first)
        is_bitwise = plan.deterministic and finding.check != "accuracy"
        if finding.check == "distribution":
            yield from (Recipe(scenes.with_many_seeds, judges.frequencies, (name,)) for name in outputs)
        if finding.kind == "freed_memory":
            yield Recipe(streams.replayed_after_a_larger_call, streams.freed_memory_is_intact)
        if finding.check == "batch":
            yield from (
                replace(each, judge=damage.same_as_before, judged=(name,))
                for each in self._scenes()
                for name in outputs
            )
            return
        is_thorough = finding.check not in ("stream", "overlap", "graph", "thread", "compile")  # which poison nothing
        alike = [Recipe(scenes.many_times_alike, damage.same_as_before, (name,)) for name in self._stored]
        yield from alike if finding.grade is Grade.LIMITED and finding.kind == Kind.VARYING else ()
        if finding.check == "grad":  # it is the way of calling that shows these, and seldom the memory
            plain = next(self._memories(is_thorough=True))
            yield from (
                replace(each, judge=judges.each_element, judged=outputs[:1], memory=plain) for each in self._scenes()
            )
        for number, recipe in enumerate(self._scenes()):
            for judge, memory in itertools.product(
                _WITH_VALUES[:-1], self._memories(is_thorough=is_thorough and not number)
            ):
                yield from (replace(recipe, judge=judge, judged=(name,), memory=memory) for name in outputs)
            if not number and finding.kind == Kind.DEPENDS_ON_POISON and is_bitwise:
                for memory, name in itertools.product(self._memories(is_thorough=True), self._stored):
                    yield Recipe(scenes.without_and_with_poison, damage.same_as_before, (name,), memory)
            if not number and finding.check == "configs":
                yield from self._for_a_stray_write()
                yield from (Recipe(scenes.once, damage.changed_input, (name,)) for name in self._read_only)
        yield from alike if is_bitwise and is_thorough else ()

    @cached_property
    def _named(self) -> list[str]:
        """The outputs that the failure says are wrong."""
        lines = self.verdict.failures[self.finding.check].splitlines()
        starts = {line.strip().partition(": ")[0].split(", ")[-1] for line in lines}
        return sorted(starts & self._judged)

    @property
    def _judged(self) -> set[str]:
        reference = self.subject.reference
        return {name for name, each in (reference.outputs | reference.derived).items() if each.tolerance}

    @property
    def _stored(self) -> list[str]:
        return [*self.harness.kernel.returned, *self.harness.kernel.written]

    @property
    def _read_only(self) -> list[str]:
        return [name for name in self.slots if name not in self.harness.arena.writable]

    def _memories(self, is_thorough: bool) -> Iterator[Memory]:
        """What the case's other findings say is needed comes first. Without it, the fault would show only by chance."""
        failed = self.verdict.failures
        around = [name for name, slot in self.harness.arena.slots.items() if self._is_blamed(slot.around.description)]
        guarded = tuple(around or self.slots) * (
            "bounds" in failed and self.verdict.has_finding(Kind.DEPENDS_ON_POISON)
        )
        is_allocated = ("unwritten" in failed and bool(self.harness.kernel.returned)) or "configs" in failed
        hostile = [Memory(byte, self.slots, Guard.AROUND, True, Allocations.GUARDED) for byte in (HIGH, LOW, NAN)]
        if self.finding.kind != Kind.DEPENDS_ON_POISON:  # which got past the first call, and so past NaN
            filling = Allocations.NAN if is_allocated else Allocations.NOTHING
            yield Memory(NAN, guarded, Guard.BEHIND, "ignored" in failed, filling)
        yield from hostile if is_thorough or self.finding.kind == Kind.DEPENDS_ON_POISON else ()

    def _is_blamed(self, zone: str) -> bool:
        return any(line.endswith(zone) for line in self.verdict.failures.get("bounds", "").splitlines())

    def simplifications(self, recipe: Recipe) -> list[Callable[[Recipe], Recipe]]:
        """Each is kept if the fault still shows."""
        failed, memory = self.verdict.failures, recipe.memory
        steps: list[Callable[[Recipe], Recipe]] = []

        def change(**fields: object) -> None:
            steps.append(partial(replace, **fields))

        def change_memory(**fields: object) -> None:
            steps.append(lambda old: replace(old, memory=replace(old.memory, **fields)))  # type: ignore[arg-type]

        if recipe.judge in _WITH_VALUES:  # or a kernel that is half mended would pass
            change(judged=tuple(dict.fromkeys([*recipe.judged, *self._named])))
        if recipe.judge is judges.each_element:
            change(has_one_bound=True)
        if recipe.judge not in _WITH_VALUES and recipe.scene is not scenes.without_and_with_poison:
            change(has_random_data=True)
        if self.harness.kernel.passes and not recipe.way and recipe.judge not in (None, damage.right_form):
            change(gradients=Gradients.REQUIRED)
            change(gradients=Gradients.NONE)
        if memory.poisons_ignored and "ignored" not in failed:
            change_memory(poisons_ignored=False)
        if memory.allocations is not Allocations.NOTHING and recipe.judge is not damage.write_outside_a_buffer:
            if not (failed.keys() & {"unwritten", "configs"} or self._is_blamed(allocations.AROUND.description)):
                change_memory(allocations=Allocations.NOTHING)
            elif memory.poison == NAN and "bounds" not in failed:
                change_memory(allocations=Allocations.NAN)
        if memory.guard is Guard.AROUND:
            blamed = tuple(
                name for name, slot in self.harness.arena.slots.items() if self._is_blamed(slot.around.description)
            )
            if blamed or "bounds" not in failed:
                change_memory(guarded=blamed)
            change_memory(guard=Guard.BEHIND)
        configs = self.verdict.configs
        if self.finding.check != "configs" and not any(
            having(configs, each) for each in (Status.PASSED, Status.DEFERRED)
        ):
            change(pins_configs=False)
        return steps
