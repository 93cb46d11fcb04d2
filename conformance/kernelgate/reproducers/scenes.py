"""The calls that a script makes, for faults that need no streams."""

import functools
from dataclasses import replace

from kernelgate.engine.data.slices import Slice, draw_slice
from kernelgate.engine.memory.arena import Draw
from kernelgate.engine.memory.poison import HARMLESS
from kernelgate.reproducers.calls import Call
from kernelgate.reproducers.draft import Draft
from kernelgate.reproducers.order import NoScript
from kernelgate.reproducers.recipe import Scene
from kernelgate.reproducers.script import joined
from kernelgate.reproducers.subject import Subject
from kernelgate.reproducers.values import Code
from kernelgate.spec.plans import Plan
from kernelgate.spec.vocabulary import SEED

_TIMES = 100
_RING = 64  # buffers that a kernel may hand out in turn
_DRAWS, _ELEMENTS = 20_000, 2**26  # the most calls of a random kernel, and what they may read


def other_data(draft: Draft, number: int = 0) -> Draw:
    if number >= len(draft.subject.others):
        raise NoScript("there is no more other data")
    return draft.subject.others[number]


def copies(draft: Draft, call: Call, prefix: str) -> tuple[dict[str, str], str]:
    """Variables for a call's outputs as they are now, and the statements that define them."""
    variables = {name: draft.script.variable(prefix + name) for name in call.outputs if name in draft.recipe.judged}
    return variables, joined(*(f"{variable} = {call.outputs[name]}.clone()" for name, variable in variables.items()))


def once(draft: Draft) -> Scene:
    call = Call(draft)
    if not (call.passes and call.passes.meanwhile):
        return Scene(call.inputs, call.run, call)
    other = Call(draft, other_data(draft), prefix="other_", after=call, is_usual=True)
    between = joined("# Another forward pass comes before the backward pass.", other.preparation, other.forward)
    return Scene(
        joined(call.inputs, other.inputs), joined(call.preparation, call.forward, between, call.backward), call
    )


def on_other_data(draft: Draft, number: int = 0) -> Scene:
    call = Call(draft, other_data(draft, number))
    return Scene(call.inputs, call.run, call)


def twice(draft: Draft) -> Scene:
    """On one plan. The first backward pass is called in the usual way."""
    if draft.recipe.way:
        first = Call(draft, prefix="first_", is_judged=False, is_usual=True)
        call = Call(draft, after=first)
        return Scene(joined(first.inputs, call.inputs), joined(first.run, call.run), call)
    first = Call(draft, is_judged=False)
    call = Call(draft, after=first, in_place=True, prefix="second_")
    preparation = "" if call.plan.step and not call.plan.prepared else call.preparation
    return Scene(joined(first.inputs, call.inputs), joined(first.run, call.refill, preparation, call.launch), call)


def after_other_data(draft: Draft, number: int = 0, in_place: bool = False, is_reversed: bool = False) -> Scene:
    """Two calls in the same shapes, of which the second is judged."""
    both = [other_data(draft, number), draft.harness.data]
    earlier, later = reversed(both) if is_reversed else both
    first = Call(draft, earlier, prefix="" if in_place else "first_", is_judged=False)
    call = Call(draft, later, prefix="new_" if in_place else "", after=first, in_place=in_place)
    calls = joined("# The fault shows in the second call, and only after the first.", first.run, call.run)
    return Scene(joined(first.inputs, call.inputs), calls, call)


def many_times(draft: Draft) -> Scene:
    call = Call(draft)
    if not call.writes_an_input:
        return Scene(call.inputs, call.run, call, _TIMES)
    again = Call(draft, after=call, in_place=True, prefix="new_")
    return Scene(joined(call.inputs, again.inputs), again.run, again, _TIMES)


def many_times_alike(draft: Draft) -> Scene:
    first = Call(draft)
    earlier, keeping = copies(draft, first, "first_")
    call = Call(draft, after=first, in_place=True, prefix="later_")
    inputs = joined(first.inputs, call.inputs, first.run, keeping)
    return Scene(inputs, call.run, call, _TIMES, earlier, "differs from the first call's, on the same inputs,")


def without_and_with_poison(draft: Draft) -> Scene:
    memory = replace(draft.recipe.memory, poison=HARMLESS, poisons_ignored=False)
    first = Call(draft, prefix="clean_", memory=memory)
    earlier, keeping = copies(draft, first, "first_")
    call = Call(draft, after=first)
    words = "depends on memory that it should not read,"
    return Scene(joined(first.inputs, call.inputs, first.run, keeping), call.run, call, 1, earlier, words)


def result_held(draft: Draft, later_calls: int = 1) -> Scene:
    call = Call(draft)
    earlier, keeping = copies(draft, call, "copy_of_")
    later = Call(draft, other_data(draft), prefix="other_", after=call, is_judged=False)
    action = (
        later.run if later_calls == 1 else draft.code("for _ in range($count):\n    $run", count=_RING, run=later.run)
    )
    words = "was overwritten by a later call"
    return Scene(joined(call.inputs, later.inputs), joined(call.run, keeping, action), call, 1, earlier, words)


def on_a_thread(draft: Draft, is_first: bool = True) -> Scene:
    first = None if is_first else Call(draft, other_data(draft), prefix="first_", is_judged=False)
    call = Call(draft, after=first)
    draft.script.add_import("from concurrent.futures import ThreadPoolExecutor", "ThreadPoolExecutor")
    returned = ", ".join(call.assigned)
    action = """
        $first
        def $work():
            $run
            $returning
        $assigningThreadPoolExecutor().submit($work).result()
    """
    text = draft.code(
        action,
        first=first.run if first else "",
        run=call.run,
        returning=f"return {returned}" * bool(returned),
        assigning=f"{returned} = " * bool(returned),
    )
    return Scene(joined(first.inputs if first else "", call.inputs), text, call)


def with_many_seeds(draft: Draft) -> Scene:
    plan, data = draft.harness.plan, draft.harness.data
    _ = draft.subject.reference
    if SEED in plan.values:
        data = replace(data, plan=replace(plan, values=plan.values | {SEED: Code(draft.code("$attempt"))}))
    call = Call(draft, data)
    call.data = draft.harness.data
    if call.writes_an_input:
        raise NoScript("a random kernel that writes its inputs would need new ones for each of thousands of calls")
    return Scene(call.inputs, call.run, call, min(max(_ELEMENTS // max(plan.most_elements, 1), _TIMES), _DRAWS))


def slices_alone(draft: Draft, plan: Plan) -> Scene:
    """Each slice of one length, along the axis of `batch_invariant`, beside that part of the whole result."""
    harness, whole = draft.harness, Call(draft)
    axis = str(harness.plan.batch_axis)
    part = Slice(0, plan.values[axis], harness.plan.values[axis])
    alone = Subject(harness.neighbour(plan, functools.partial(draw_slice, harness.data, part)))
    start = draft.code("$start")

    def cut(text: str, shape: tuple[int, ...], wanted: tuple[int, ...]) -> str:
        for dimension, (size, length) in enumerate(zip(shape, wanted, strict=True)):
            each = size // part.whole
            text += f".narrow({dimension}, {start}{f' * {each}' * (each > 1)}, {length})" * (size != length)
        return text

    shapes = {name: slot.layout.shape for name, slot in alone.harness.arena.slots.items()}
    given = {name: each for name, each in whole.tensors.by_name.items() if name in shapes}
    if whole.writes_an_input:
        raise NoScript("its inputs are gone after the call on the whole batch")
    stand_ins = {
        name: text if (text := cut(each.text, tuple(each.live.shape), shapes[name])) == each.text else f"{text}.clone()"
        for name, each in given.items()
        if name in harness.data.slots
    }
    call = Call(draft, subject=alone, prefix="alone_", stand_ins=stand_ins)
    forms = {name: (harness.forms[name][0], alone.harness.forms[name][0]) for name in whole.outputs}
    earlier = {name: cut(whole.outputs[name], *pair) for name, pair in forms.items() if pair[0] != pair[1]}
    times = -(-part.whole // part.length)
    first = draft.code("$start = min($attempt * $length, $last)", length=part.length, last=part.whole - part.length)
    words = f"of a slice of {part.length} alone is not that of the whole batch,"
    return Scene(
        joined(whole.inputs, call.inputs, whole.run), joined(first, call.run), call, max(times, 2), earlier, words
    )
