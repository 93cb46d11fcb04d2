"""The lines of a script that find what needs no oracle: damage, a wrong form, or results that disagree."""

import torch

from kernelgate.engine.calls.pending import Watch
from kernelgate.engine.checks.compile import operator_calls
from kernelgate.reproducers import bounds, settings
from kernelgate.reproducers.calls import Call
from kernelgate.reproducers.draft import Draft
from kernelgate.reproducers.judges import on_the_host, wrong_elements
from kernelgate.reproducers.literals import literal
from kernelgate.reproducers.memory import GUARD
from kernelgate.reproducers.order import NoScript
from kernelgate.reproducers.recipe import Scene, Test
from kernelgate.reproducers.script import call_of, identifier, joined
from kernelgate.reproducers.tensors import Tensors, Variable
from kernelgate.reproducers.values import Values
from kernelgate.spec.plans import gradient_of


def _variable(call: Call, name: str) -> Variable:
    if name not in call.tensors.by_name:
        raise NoScript(f"the call is given no {name}")
    return call.tensors.by_name[name]


def stray_write(draft: Draft, scene: Scene, name: str) -> Test:
    variable = _variable(scene.call, name)
    if not (place := variable.place):
        raise NoScript(f"{name} has no guards")
    places = [each.place for each in scene.call.tensors.by_name.values() if each.place]
    own = [f"{place.vector}{each.view}.fill_({place.filling})" for each in places if each.vector == place.vector]
    test = """
        $own  # so that only what lies outside $name can differ
        if $written := ($vector != $filling).nonzero().flatten().tolist():
            sys.exit(f"FAULT: it wrote {len($written)} elements outside $name, such as {$written[:8]} of $memory")
    """
    vector = place.vector + ".float()" * (place.dtype.is_floating_point and place.dtype.itemsize == 1)
    values = {"own": joined(*own), "vector": vector, "memory": place.vector, "filling": place.filling}
    return Test(draft.code(test, name=variable.text, **values))


def write_outside_a_buffer(draft: Draft, scene: Scene, _: str) -> Test:
    """One that the kernel has allocated."""
    test = """
        for $shape, $memory in list($allocated):
            for $side, $guard in (("before the start", $memory[:$size]), ("past the end", $memory[-$size:])):
                if $count := int(($guard != $byte).sum()):
                    sys.exit(f"FAULT: it wrote {$count} bytes {$side} of its own buffer of the shape {$shape}")
    """
    return Test(draft.code(test, size=4 * GUARD, byte=draft.recipe.memory.poison))


def _difference(draft: Draft, now: str, earlier: str, dtype: torch.dtype, what: str, mask: str = "") -> str:
    test = """
        $got, $was = $now, $earlier
        $wrong = ($got != $was) & ~($got.isnan() & $was.isnan())$mask
    """
    text = draft.code(test, now=on_the_host(draft, now, dtype), earlier=on_the_host(draft, earlier, dtype), mask=mask)
    return joined(text, wrong_elements(draft, what, draft.code("$was")))


def changed_input(draft: Draft, scene: Scene, name: str) -> Test:
    variable = _variable(scene.call, name)
    before = draft.script.variable(f"{variable.text}_before")
    text = _difference(draft, variable.text, before, variable.live.dtype, f"it changed its input {variable.text}")
    return Test(text, f"{before} = {variable.text}{'.detach()' * variable.needs_gradient}.clone()")


def rebound_argument(draft: Draft, scene: Scene, name: str) -> Test:
    text = _variable(scene.call, name).text
    form = f"({text}.data_ptr(), {text}.shape, {text}.stride(), {text}.dtype)"
    test = """
        if ($now := $form) != $before:
            sys.exit(f"FAULT: the address, shape, strides and dtype of $name went from {$before} to {$now}")
    """
    return Test(draft.code(test, form=form, name=text), draft.code("$before = $form", form=form))


def same_as_before(draft: Draft, scene: Scene, name: str) -> Test:
    """The scene has values that the output should equal, bit for bit."""
    call = scene.call
    if not scene.earlier or name not in scene.earlier or name not in call.outputs:
        raise NoScript(f"there is nothing to compare {name} with")
    mask, definition, reference = "", "", call.subject.reference
    if name in reference.masks:
        if call.data is not draft.harness.data:
            raise NoScript(f"the ignored region of {name} is known only for the case's own data")
        variable = draft.script.variable("judged")
        judged = bounds.judged_in(reference, name, bounds.wide(reference.expected[name].first()))
        mask, definition = f" & {variable}", f"{variable} = {literal(draft.script, variable, judged, judged.device)}"
    what = f"{identifier(name)} {scene.words}"
    return Test(
        _difference(draft, call.outputs[name], scene.earlier[name], reference.forms[name][1], what, mask), definition
    )


def shared_memory(draft: Draft, scene: Scene, name: str) -> Test:
    call = scene.call
    others = {each.text: None for each in call.tensors.by_name.values()} | dict.fromkeys(call.outputs.values())
    test = """
        for $name, $other in $others.items():
            $fresh.detach().fill_(1)
            $before = $other.detach().double().nan_to_num().clone()
            $fresh.detach().fill_(0)
            if not torch.equal($other.detach().double().nan_to_num(), $before):
                sys.exit(f"FAULT: $output shares memory with {$name}: a write to one changes the other")
    """
    listed = call_of("dict", [f"{identifier(text)}={text}" for text in others if text != call.outputs[name]])
    return Test(draft.code(test, others=listed, fresh=call.outputs[name], output=identifier(name)))


def right_form(draft: Draft, scene: Scene, _: str) -> Test:
    """Each tensor that it should return is there, with its shape and dtype."""
    call, harness = scene.call, draft.harness
    names = [name for name in harness.plan.forward.outputs if name in harness.kernel.returned]
    if not (call.result and not call.outputs and names):
        return _gradients_are_there(draft, call)
    found = list(draft.subject.result.leaves)
    paths = found if len(found) == len(names) else [""] if len(names) == 1 and len(found) < 2 else []
    if not paths and len(found) > len(names):
        raise NoScript("there is no telling which of the values that it returns are the outputs")
    if not paths:
        test = """
            if not isinstance($result, tuple | list | dict) or len($result) < $count:
                sys.exit(f"FAULT: it returned {$result}, and not $count tensors")
        """
        return Test(draft.code(test, result=call.result, count=len(names)))
    test = """
        $form = (list($it.shape), $it.dtype, $it.device.type) if isinstance($it, torch.Tensor) else type($it)
        if $form not in $right:
            sys.exit(f"FAULT: $name is {$form}, and not {$right[0]}")
    """
    lines, arguments = [], draft.subject.arguments
    for name, path in zip(names, paths, strict=True):
        output = harness.plan.outputs[name]
        assert output
        dtypes = [harness.forms[name][1] or getattr(torch, str(output.dtype))]
        dtypes += arguments.floats[:1] if arguments and name in harness.plan.open_dtypes else []
        forms = [(list(harness.forms[name][0]), dtype, harness.device.torch.type) for dtype in dict.fromkeys(dtypes)]
        right = draft.script.variable("expected")
        lines += [f"{right} = {forms}", draft.code(test, it=call.result + path, right=right, name=identifier(name))]
    return Test(joined(*lines))


def _gradients_are_there(draft: Draft, call: Call) -> Test:
    passes = call.way.passes if call.way else call.subject.passes
    wanted = [name for name in passes.wanted if gradient_of(name) in passes.joined] if passes else []
    if not (passes and wanted):
        raise NoScript("what it returns has the right form in a plain call")
    cut_off = """
        if not all($each.requires_grad for $each in [$outputs]):
            sys.exit("FAULT: an output is cut off from autograd's graph")
    """
    missing = """
        $roots = [$each for $each in [$outputs] if $each.requires_grad]
        $upstreams = [torch.randn_like($each) for $each in $roots]
        $found = torch.autograd.grad($roots, [$leaves], $upstreams, allow_unused=True) if $roots else [None]
        if $missing := [$name for $name, $each in zip($names, $found) if $each is None]:
            sys.exit(f"FAULT: the backward pass gave no gradient for {$missing}")
    """
    due = ", ".join(call.outputs[name] for name in passes.used if name in passes.joined)
    outputs = ", ".join(call.outputs[name] for name in passes.used)
    leaves, names = ", ".join(call.leaves[name] for name in wanted), repr(list(map(identifier, wanted)))
    first = draft.code(cut_off, outputs=due) if due else ""
    return Test(joined(first, draft.code(missing, outputs=outputs, leaves=leaves, names=names)))


def changed_setting(draft: Draft, scene: Scene, flipped: str) -> Test:
    """`flipped` is how to read a switch that is given its other value first, or nothing."""
    switch = next((each for each in (*settings.SWITCHES, settings.GRAD_MODE) if each.read == flipped), None)
    flip = switch.write.format(not switch.usual) if switch else ""
    setting = switch or _setting_that_changes(draft)
    if setting.read.startswith("os."):
        draft.script.add_import("import os")
    test = """
        if ($now := $read) != $before:
            sys.exit(f"FAULT: the call changed `$words` from {$before} to {$now}")
    """
    text = draft.code(test, read=setting.read, words=setting.read.replace('"', "'"))
    return Test(text, joined(flip, draft.code("$before = $read", read=setting.read)))


def _setting_that_changes(draft: Draft) -> settings.Setting:
    twin, changed = draft.subject.twin(), list[settings.Setting]()

    def watch(function: object) -> object:
        results: list[object] = []
        changed.extend(settings.changed_by(lambda: results.append(function())))  # type: ignore[operator]
        return results[0]

    twin.launch(twin.data, "a call whose settings are watched", watch=Watch.NOTHING, caller=watch).wait()
    if not changed and not twin.device.has_streams:
        raise NoScript("no setting that a script can read is changed")
    return changed[0] if changed else settings.Setting(f"{draft.api}.current_stream()")


def sound_operators(draft: Draft, scene: Scene, _: str) -> Test:
    """Each custom operator that the call reaches passes opcheck, on the arguments that it gets there."""
    script, lines = draft.script, []
    tensors = Tensors(script, draft.recipe.memory, "operand_")
    values = Values(script, draft.excerpts, lambda *given: tensors.variable(*given).text, draft.known)
    for operator, args, kwargs in operator_calls(draft.subject.twin()):
        given = [values.spell(operator, ""), values.spell(args, ""), values.spell(kwargs, "")]
        given += ['test_utils=("test_schema", "test_faketensor")', "raise_exception=False"]
        test = """
            for $test, $outcome in $opcheck.items():
                if isinstance($outcome, Exception) and "not implemented for 'Float8" not in str($outcome):
                    sys.exit(f"FAULT: opcheck's {$test} says: {$outcome}")
        """
        lines.append(draft.code(test, opcheck=call_of("torch.library.opcheck", given)))
    return Test(joined(tensors.definitions(), *values.statements, *lines))
