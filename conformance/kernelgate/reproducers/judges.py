"""The lines of a script that hold an output to the oracle's answer."""

import math

import torch
from torch import Tensor

from kernelgate.engine.oracle.reference import Reference
from kernelgate.engine.usercode import functions
from kernelgate.reproducers import bounds
from kernelgate.reproducers.calls import Call
from kernelgate.reproducers.draft import Draft
from kernelgate.reproducers.literals import MOST_INLINE, carrier, literal
from kernelgate.reproducers.order import NoScript
from kernelgate.reproducers.recipe import Scene, Test
from kernelgate.reproducers.script import call_of, identifier, joined
from kernelgate.reproducers.values import Code
from kernelgate.spec.plans import Function, upstream_of
from kernelgate.tensors.rounding import is_integer, round_once
from kernelgate.tolerance.auto.measuring import Errors
from kernelgate.tolerance.auto.spread import as_real
from kernelgate.tolerance.distributions import FALSE_ALARMS

_CPU = torch.device("cpu")
_NAMED_DIGITS = 0.01  # of an allowance: what an expected value may lose by being written short
_WRONG = """
if $wrong.any():
    $at = tuple($wrong.nonzero()[0].tolist())
    print(f"FAULT: $what in {$wrong.sum()} of {$wrong.numel()} elements.")
    sys.exit(f"At {list($at)} it is {$got[$at]}, not {$expected[$at]}")
"""


def wrong_elements(draft: Draft, what: str, expected: str) -> str:
    """Once `wrong` and `got` are defined."""
    return draft.code(_WRONG, what=what, expected=expected)


def on_the_host(draft: Draft, expression: str, dtype: torch.dtype, is_wide: bool = True) -> str:
    """In a form that torch can compare."""
    expression += ".detach()" * bool(draft.harness.kernel.passes or draft.subject.arguments)
    expression += ".cpu()" * (draft.harness.device.torch.type != "cpu")
    if carrier(dtype) != dtype and dtype.itemsize == 1 and is_integer(dtype):
        expression += ".view(torch.uint8)"
    return (f"torch.view_as_real({expression})" if dtype.is_complex else expression) + ".double()" * is_wide


def reference_of(call: Call) -> Reference:
    """For the upstream gradients that arrive in that call."""
    subject, data = call.subject, call.data
    if not (call.way and (passes := call.way.plainly)):
        return subject.reference_for(data)
    return subject.reference_with(
        passes,
        {upstream_of(name): passes.arriving(name, data.inputs[upstream_of(name)]) for name in call.plan.upstreams},
    )


def _got(draft: Draft, call: Call, name: str, is_wide: bool = True) -> str:
    """The lines that define `got`, in its right shape. A derived output comes from a copy of the spec's function."""
    reference = reference_of(call)
    if reference.rates and name not in reference.rates:
        raise NoScript(f"{name} depends on the kernel's random picks")
    if source := name in reference.derived and reference.derived[name].source:
        return draft.script.name("got", on_the_host(draft, _derived(call, source), _dtype(reference, name), is_wide))
    if name not in call.outputs:
        raise NoScript(f"the call gives no {name}")
    got = draft.script.name("got", on_the_host(draft, call.outputs[name], _dtype(reference, name), is_wide))
    return joined(f"assert {call.outputs[name]}.shape == {tuple(reference.forms[name][0])}", got)


def _dtype(reference: Reference, name: str) -> torch.dtype:
    return reference.forms[name][1] if name in reference.forms else reference.targets[name].dtype


def _derived(call: Call, source: Function) -> str:
    callee, script = functions.imported(source), call.script
    inputs = {
        name: Code(literal(script, name, value, value.device)) if isinstance(value, Tensor) else value
        for name, value in call.data.inputs.items()
        if name in callee.names
    }
    variables = {name: Code(each.text) for name, each in call.tensors.by_name.items() if name in inputs}
    untouched = {name: code for name, code in variables.items() if name not in call.harness.arena.writable}
    outputs = {name: Code(text) for name, text in call.outputs.items()}
    scope = {"device": call.harness.device.torch} | (call.data.plan or call.plan).values | inputs | untouched | outputs
    bound = callee.bound(scope | {name: None for name, output in call.plan.outputs.items() if not output})
    arguments = [call.values.spell(each, "") for each in bound.args]  # type: ignore[attr-defined]
    arguments += call.values.keywords(bound.keywords)  # type: ignore[attr-defined]
    return call_of(call.draft.function(source, call.values, is_under_test=False), arguments)


def _define(draft: Draft, name: str, output: str, values: Tensor, slack: Tensor | None = None) -> tuple[str, str]:
    """A variable, and its definition."""
    variable = draft.script.variable(name if len(draft.recipe.judged) == 1 else f"{name}_{output}")
    return variable, f"{variable} = {literal(draft.script, variable, values, _CPU, slack)}"


def _upward(values: Tensor) -> Tensor:
    """To two digits."""
    unit = 10 ** (values.clamp(min=1e-300).log10().floor() - 1)
    return torch.where(values > 0, (values / unit).ceil() * unit, 0)


def _masked(draft: Draft, call: Call, name: str, judged: Tensor) -> tuple[str, str]:
    """The statement that leaves some elements out of `wrong`, and the definition that it needs."""
    if call.memory.poisons_ignored and name in call.data.untouched:  # where the poison may stay
        judged = judged & ~call.data.untouched[name].cpu()
    if judged.all():
        return "", ""
    variable, definition = _define(draft, "judged", name, judged)
    return draft.code("$wrong &= $it  # the rest is not judged here", it=variable), definition


def each_element(draft: Draft, scene: Scene, name: str) -> Test:
    call, reference = scene.call, reference_of(scene.call)
    if name in reference.rates or bounds.expected_of(reference, name).chances:
        return _a_possible_draw(draft, scene, name)
    expected, allowed, judged, may_be_nan = bounds.bounds(reference, name)
    dtype, is_exact = _dtype(reference, name), not allowed.any()
    # In its own dtype a value needs fewer digits, and an int64 keeps them all.
    is_whole = (
        is_exact and carrier(dtype) == dtype and not dtype.is_complex and (is_integer(dtype) or dtype.itemsize > 1)
    )
    got = _got(draft, call, name, is_wide=not is_whole)
    if is_whole:
        expected = torch.where(judged, bounds.expected_of(reference, name).first().cpu(), torch.zeros((), dtype=dtype))
    if draft.recipe.has_one_bound and not is_exact:
        allowed = allowed.max().expand(allowed.shape)
    slack = allowed * _NAMED_DIGITS if expected.numel() <= MOST_INLINE and not is_whole else None
    right, definition = _define(draft, "expected", name, expected, slack)
    before, test = [definition], "$got != $right"
    if not is_exact:
        limits = _upward(allowed * (1 + _NAMED_DIGITS))
        if (limits == limits.max()).all():
            limit = f"{float(limits.max()):.2g}"
        else:
            limit, definition = _define(draft, "allowed", name, limits, limits * 1e-9)
            before.append(definition)
        test = f"~(($got - $right).abs() <= {limit})" + " & ($got != $right)" * bool(expected.isinf().any())
    if expected.isnan().any():
        test = f"({test}) & ~($got.isnan() & $right.isnan())"
    lines = [got, draft.code(f"$wrong = {test}", right=right)]
    if may_be_nan.any():
        variable, definition = _define(draft, "may_be_nan", name, may_be_nan)
        lines.append(draft.code("$wrong &= ~($got.isnan() & $it)", it=variable))
        before.append(definition)
    mask, definition = _masked(draft, call, name, judged)
    return Test(
        joined(*lines, mask, wrong_elements(draft, f"{identifier(name)} is wrong", right)), joined(*before, definition)
    )


def among_the_answers(draft: Draft, scene: Scene, name: str) -> Test:
    """Where a value between two right ones is wrong, or the sign of a zero matters."""
    reference = reference_of(scene.call)
    expected, tolerance = bounds.expected_of(reference, name), bounds.plan_of(reference, name).tolerance
    if not tolerance or not tolerance.keys() <= {"exact", "one_of", "fma"} or is_integer(expected.dtype):
        raise NoScript(f"{name} has no list of right answers")
    answers = torch.stack(list(map(bounds.wide, bounds.candidates(expected))))
    is_signed = "exact" in tolerance and name in reference.outputs
    if len(answers) == 1 and not (is_signed and (answers == 0).any()):
        raise NoScript(f"{name} has just one right answer")
    right, definition = _define(draft, "answers", name, answers)
    test = "($got == $right)" + " & ($got.signbit() == $right.signbit())" * is_signed
    test = f"$wrong = ~({test} | $got.isnan() & $right.isnan()).any(0)"
    mask, masking = _masked(draft, scene.call, name, bounds.judged_in(reference, name, answers[0]))
    ending = wrong_elements(draft, f"{identifier(name)} is wrong", f"{right}[0]")
    return Test(
        joined(_got(draft, scene.call, name), draft.code(test, right=right), mask, ending), joined(definition, masking)
    )


def nan_is_kept(draft: Draft, scene: Scene, name: str) -> Test:
    owed = reference_of(scene.call).must_be_nan(name)
    if owed is None or not owed.any():
        raise NoScript(f"no NaN need reach {name}")
    variable, definition = _define(draft, "reached", name, owed.cpu())
    test = """
        if $lost := int(($reached & $got.isfinite()).sum()):
            sys.exit(f"FAULT: a NaN in the input must reach {$lost} more elements of $name, which are finite")
    """
    return Test(
        joined(_got(draft, scene.call, name), draft.code(test, reached=variable, name=identifier(name))), definition
    )


_TOTALS = {
    "relative_l2": ("the relative L2 error", "($got - $right).norm() / $right.norm()", "<="),
    "cosine": ("the cosine", "($got * $right).sum() / $got.norm() / $right.norm()", ">="),
    "exact_fraction": ("the share of equal elements", "($got == $right).double().mean()", ">="),
}


def as_a_whole(draft: Draft, scene: Scene, name: str) -> Test:
    reference = reference_of(scene.call)
    tolerance, expected = (
        bounds.plan_of(reference, name).tolerance,
        bounds.wide(bounds.expected_of(reference, name).first()),
    )
    if not (rules := [rule for rule in _TOTALS if rule in tolerance]):
        raise NoScript(f"no rule judges {name} as a whole")
    lines, before = [_got(draft, scene.call, name)], []
    if not (judged := bounds.judged_in(reference, name, expected) & expected.isfinite()).all():
        variable, definition = _define(draft, "judged", name, judged)
        lines.append(draft.code("$got = $got[$it]", it=variable))
        expected, before = expected[judged], [definition]
    right, definition = _define(draft, "expected", name, expected)
    for rule in rules:
        words, figure, sign = _TOTALS[rule]
        test = f"""
            if not ($figure := float({figure})) {sign} $limit:
                sys.exit(f"FAULT: {words} of $name is {{$figure}}, and its limit is $limit")
        """
        limit = tolerance[rule] - 1e-14 * (rule == "cosine")
        lines.append(draft.code(test, right=right, limit=f"{limit:.15g}", name=identifier(name)))
    return Test(joined(*lines), joined(*before, definition))


def errors_together(draft: Draft, scene: Scene, name: str) -> Test:
    """For `auto`, where no element is wrong by itself. The limits are those by which the case's own call failed."""
    call, reference = scene.call, reference_of(scene.call)
    if name not in reference.auto_rules or name not in reference.outputs or reference is not draft.subject.reference:
        raise NoScript(f"`auto` does not judge {name}")
    estimate = next(bounds.estimates(reference, name))
    estimate.allowed(name)  # which makes every run
    got = as_real(draft.subject.outputs[name].to(estimate.places[name][0]))
    shares, spread, _ = estimate.judge(name, got, is_strict=False)
    errors = Errors(got, spread, (), None)
    exact, own, short = bounds.wide(errors.values), bounds.wide(got), identifier(name)
    judged = bounds.bounds(reference, name).judged & exact.isfinite() & own.isfinite()
    exact, rounding = exact.masked_fill(~judged, 0), bounds.wide(errors.step) / 2
    right, definition = _define(draft, "expected", name, exact)
    if shares.typical > 1:
        usual = bounds.wide(errors.spread).masked_fill(~judged, math.inf)
        limit = float(((own - exact).abs().sub(rounding).clamp(min=0) / usual).nan_to_num(0).norm()) / shares.typical
        (step, steps), (unit, units) = _define(draft, "rounding", name, rounding), _define(draft, "usual", name, usual)
        test = """
            # Beyond its final rounding, each element's error is measured in the error that is usual for it.
            $error = ((($got - $right).abs() - $step).clamp(min=0) / $unit).nan_to_num(0).norm()
            if $error > $limit:
                sys.exit(f"FAULT: the errors of $name together are {$error / $limit:.3g} times what rounding explains")
        """
        text = draft.code(test, right=right, step=step, unit=unit, limit=f"{limit:.4g}", name=short)
        return Test(joined(_got(draft, call, name), text), joined(definition, steps, units))
    return _leaning(draft, call, name, (right, definition), exact, judged, shares.lean)


def _leaning(
    draft: Draft, call: Call, name: str, expected: tuple[str, str], exact: Tensor, judged: Tensor, lean: float
) -> Test:
    """Its errors are mostly toward zero, or mostly away from it."""
    got, (right, definition) = draft.subject.outputs[name], expected
    rounded = bounds.wide(round_once(exact, got.dtype.to_real()))
    if lean > 1:
        sign, signs = _define(draft, "outward", name, exact.sign() * judged)
        near, nears = _define(draft, "nearest", name, rounded)
        limit = abs(float(((bounds.wide(got) - rounded) * exact.sign() * judged).nan_to_num(0).sum())) / lean
        test = """
            if abs($lean := (($got - $near) * $sign).nan_to_num(0).sum()) > $limit:
                sys.exit(f"FAULT: the errors of $name away from zero add up to {$lean:.3g}. Chance explains $limit")
        """
        text = draft.code(test, near=near, sign=sign, limit=f"{limit:.4g}", name=identifier(name))
        return Test(joined(_got(draft, call, name), text), joined(nears, signs))
    if (telling := judged & (rounded.abs() > exact.abs())).sum() < 20:
        raise NoScript(f"too few elements of {name} show how they were rounded")
    upward, upwards = _define(draft, "upward", name, telling)
    test = """
        # These elements are nearer to the value above them in size than to the one below.
        if ($share := ($got.abs() < $right.abs())[$upward].double().mean()) > 0.9:
            sys.exit(f"FAULT: $name is rounded toward zero, and not to nearest, in {$share:.0%} of those")
    """
    text = draft.code(test, right=right, upward=upward, name=identifier(name))
    return Test(joined(_got(draft, call, name), text), joined(definition, upwards))


def _a_possible_draw(draft: Draft, scene: Scene, name: str) -> Test:
    call, reference = scene.call, reference_of(scene.call)
    if rates := reference.rates.get(name):
        answers = torch.stack(rates.values).cpu()
        right, definition = _define(draft, "answers", name, answers)
        limit = rates.near + 4 * torch.finfo(rates.dtype).eps * float(answers.abs().nan_to_num(0, 0, 0).max())
        test = f"$wrong = ~(($got - $right).abs() <= {limit:.3g}).any(0) & $right.isfinite().all(0)"
        mask, masking = _masked(draft, call, name, bounds.judged_in(reference, name, answers[0]))
        ending = wrong_elements(draft, f"{identifier(name)} is none of its right values", f"{right}[-1]")
        return Test(
            joined(_got(draft, call, name), draft.code(test, right=right), mask, ending), joined(definition, masking)
        )
    chances = reference.expected[name].chances
    assert chances
    is_possible = (chances.most > 0) | ~chances.judged_rows(reference.masks.get(name))[:, None]
    possible, definition = _define(draft, "possible", name, is_possible.cpu())
    test = """
        for $row, $choice in enumerate($got.flatten().tolist()):
            if not (0 <= $choice < $size and $possible[$row, $choice]):
                sys.exit(f"FAULT: in row {$row}, $name is {$choice}, which has no chance at all")
    """
    text = draft.code(test, possible=possible, size=is_possible.shape[1], name=identifier(name))
    return Test(joined(_got(draft, call, name, is_wide=False), text), definition)


def frequencies(draft: Draft, scene: Scene, name: str) -> Test:
    """Over all the calls of the scene, each choice comes as often as it should, by Bernstein's inequality."""
    call, reference = scene.call, reference_of(scene.call)
    got = _got(draft, call, name, is_wide=name in reference.rates)
    if rates := reference.rates.get(name):
        shown = rates.shows_its_pick.cpu() & bounds.judged_in(reference, name, rates.values[0].cpu())
        least = most = torch.tensor([rates.rates], dtype=torch.float64)
        answers, first = _define(draft, "answers", name, torch.stack(rates.values).cpu()[:, shown])
        counted, second = _define(draft, "counted", name, shown)
        count = "$counts[0] += ($got[$counted] - $answers).abs().argmin(0).bincount(minlength=$size)"
        count = draft.code(count, counted=counted, answers=answers, size=len(rates.rates))
        draws, before, rows = scene.times * int(shown.sum()), joined(first, second), torch.ones(1, dtype=torch.bool)
    elif chances := reference.expected[name].chances:
        least, most, rows = (
            chances.least.cpu(),
            chances.most.cpu(),
            chances.judged_rows(reference.masks.get(name)).cpu(),
        )
        count = draft.code(
            "$counts[range(len($counts)), $got.flatten().long().clamp(0, $last)] += 1", last=most.shape[1] - 1
        )
        draws, before = scene.times, ""
    else:
        raise NoScript(f"{name} is not random")
    if not draws:
        raise NoScript(f"no element of {name} shows what was drawn")
    surprise = math.log(2 * max(most.numel(), 1) / FALSE_ALARMS) / draws
    chance = ((2 * most.clamp(max=0.25) * surprise).sqrt() + surprise + 2.0**-15) * (most > 0)
    limits = _upward(((most - least) / 2 + chance).masked_fill(~rows[:, None], 1) * (1 + _NAMED_DIGITS))
    right, rights = _define(draft, "chances", name, (least + most) / 2, limits * _NAMED_DIGITS / 2)
    allowed, allowances = _define(draft, "allowed", name, limits, limits * 1e-9)
    ending = draft.code(
        "$got = $counts / $draws\n$wrong = ($got - $right).abs() > $allowed", draws=draws, right=right, allowed=allowed
    )
    ending = joined(ending, wrong_elements(draft, f"the share of each choice of {identifier(name)} is wrong", right))
    before = joined(before, rights, allowances, draft.code("$counts = torch.zeros_like($right)", right=right))
    return Test(joined(got, count), before, ending)
