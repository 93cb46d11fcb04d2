"""Decide whether a kernel that misses its tolerance is only `imprecise`.

That a coarser precision would pass is no evidence: a wrong eps fits under `steps: bfloat16` too.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

import torch

from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.calls.observations import Baseline, FirstCall, Observation
from kernelgate.engine.calls.pending import Watch
from kernelgate.engine.differences import Outputs, same_bits
from kernelgate.engine.evidence import torch_code, trials, triton_code
from kernelgate.engine.evidence.signs import Sign
from kernelgate.engine.oracle.reference import Reference
from kernelgate.engine.outcomes import CallFailed
from kernelgate.model.errors import OracleError
from kernelgate.model.findings import Finding, Grade, Kind
from kernelgate.spec.plans import TensorPlan
from kernelgate.spec.vocabulary import CHAIN
from kernelgate.tensors import torch_private
from kernelgate.tensors.bits import pieces
from kernelgate.tensors.rounding import widen
from kernelgate.tolerance.auto.diagnosis import Keys
from kernelgate.tolerance.auto.precision import format_of
from kernelgate.tolerance.auto.rule import FEW
from kernelgate.tolerance.comparison import Comparison, problems

_GROSS = 0.25  # a relative error that leaves no digit to speak of
_FAR = 100  # rounding does not put a few of the elements so many times past their limit
_CLEAR = 2  # a margin at which a mistake outweighs the rounding that is allowed
_ROUNDING, _MISTAKE = 0.9, 0.97  # a correlation under the first, or over the second, shows that
_STEADY = 0.8  # one over this: the part of the error that stays is twice the part that is drawn afresh
_DRAWS = 5  # of nudged inputs. One rounding that all elements share errs alike in one draw of five
_MOST_SIGNS = 6
_CHAINED: Keys = {"sums": CHAIN}
_TF32: Keys = {"operands": "tf32"}
_IN_FLOAT64 = "its formula is right, since it passes when it is run in float64"


class Explanation(NamedTuple):
    lines: list[str]
    declared: Reference | None  # which judges by the declaration that the lines give, if they give one


class _Code(NamedTuple):
    """What one watched call showed."""

    signs: Sequence[Sign] = ()
    may_be_followed: bool = False  # in float64
    is_partial: bool = True
    is_all_torch: bool = False
    has_overflowed: bool = False
    is_steady: bool = False  # it gave the first call's bits
    has_only_products: bool = False


def explain(harness: Harness) -> Explanation | None:
    """Why the first call missed its tolerance. None without evidence that rounding is all that is wrong."""
    first = harness.first
    missed = {name: result for name, result in first.comparisons.items() if result.problem}
    if not missed or not all(map(_may_be_rounding, missed.values())):
        return None
    copies = first.seen.copies
    if any(_is_finite_elsewhere(copies[name], first.reference, name) for name in missed if name in copies):
        return None
    others = (seen.copies for seen in harness.baseline.reruns if seen.copies is not copies)
    if not all(problems(first.reference.judge(outputs)) for outputs in others):
        return None  # a kernel's precision is the same in every call
    names, code = list(missed), _read(harness)
    if code.has_overflowed:
        return None
    if code.may_be_followed and (wide := trials.in_float64(harness)):
        harness.journal.engine_stage("judging a call in float64")
        results = [result for result in first.reference.judge(wide).values() if result.problem]
        if not results:
            return _for_a_right_formula(harness, names, code)
        # Compiled code is not followed. It gives the same bits as before, or nonsense.
        is_followed = code.is_all_torch or (not same_bits(wide, first.seen.copies, {}) and all(map(_is_near, results)))
        if is_followed and (code.signs or not code.is_partial):
            return None

    found = _correlations(harness, names, _DRAWS if code.signs else 1)
    is_mistake = found and any(min(each) > _MISTAKE for each in found)
    signs = code.signs
    if is_mistake and any(_TF32 in sign.declarations for sign in signs):  # it truncates, and so may err steadily too
        is_mistake = not trials.comes_from_tf32(harness, names)
    if _is_steady(found):
        signs = [steady for sign in signs if (steady := sign.for_steady_errors()).declarations]
    if not is_mistake and (explanation := _by_signs(harness, names, signs, [])):
        return explanation
    if _CHAINED in (candidates := _candidates(harness, names)) and trials.matches_a_chain(harness, names):
        cause = "its error matches that of adding a long sum's terms one by one. To stop that, add them in blocks"
        return _by_trying(harness, names, [_CHAINED], [cause])
    # A narrow output's own rounding changes with the inputs, and could pass for the cause of a small mistake's errors.
    is_wide = all(output.itemsize >= 4 for name, output in first.seen.copies.items() if name in missed)
    is_clear = is_wide and all(result.margin > _CLEAR for result in missed.values())
    if not (is_clear and _is_like_rounding(found) and (passing := _first_that_passes(harness, names, candidates))):
        return None
    # A mistake in a steep function changes too, but not under so small a move as this precision would notice.
    keys, declared = passing
    bits = min((format_of(value).bits for value in keys.values() if value != CHAIN), default=0)
    if bits > 8 and not _is_like_rounding(trials.correlations(harness, names, bits)):
        return None
    return Explanation(
        ["its errors change as rounding's do when the inputs move a little", _advice(harness, keys)], declared
    )


def on_other_data(
    harness: Harness, seen: Observation, reference: Reference, results: Mapping[str, Comparison]
) -> Finding | None:
    """An `imprecise` finding, given evidence that a call on other data misses its tolerance only by rounding."""
    other = harness.with_kernel(harness.kernel)
    other.data, other.first = seen.data, FirstCall(seen, reference, results, harness.first.bitwise)
    with suppress(OracleError, CallFailed):
        # What is kept from the call before is right the second time.
        again = other.launch(seen.data, "a call on other data", watch=Watch.NOTHING).observe()
        other.baseline = Baseline((), (again,), (), (), overwritten=None, holds_results=False)
        if explanation := explain(other):
            message = "\n  ".join([f"on other data, {problems(results)}", *explanation.lines])
            return Finding("repeat", Kind.WRONG_ON_OTHER_DATA, None, message, grade=Grade.IMPRECISE)
    return None


def _correlations(harness: Harness, names: list[str], draws: int) -> list[trials.Correlation] | None:
    """Errors count as steady only if they stay in every draw. Those of a few roundings may stay in one, by chance."""
    first = trials.correlations(harness, names)
    later = (trials.correlations(harness, names, draw=draw) for draw in range(1, draws if _is_steady(first) else 1))
    return next(itertools.filterfalse(_is_steady, later), first)


def _is_steady(found: list[trials.Correlation] | None) -> bool:
    return any(each.whole > _STEADY for each in found or ())


def _is_like_rounding(found: list[trials.Correlation] | None) -> bool:
    return found is not None and all(abs(each.whole) < _ROUNDING for each in found)


def _is_near(result: Comparison) -> bool:
    return result.figures.get("relative_l2", math.inf) < _GROSS


def _is_finite_elsewhere(got: torch.Tensor, reference: Reference, name: str) -> bool:
    """Whether it has a NaN or an Inf that the oracle lacks, or lacks one of the oracle's."""
    expected, ignored = reference.expected[name].first(), reference.masks.get(name)
    for index in pieces(got.shape):
        differs = widen(got[index].to(expected.device)).isfinite() != widen(expected[index]).isfinite()
        if (differs if ignored is None else differs & ~ignored[index].to(expected.device)).any():
            return True
    return False


def _may_be_rounding(result: Comparison) -> bool:
    is_isolated = result.judged and result.wrong_elements < FEW * result.judged.elements and result.margin > _FAR
    return _is_near(result) and not (is_isolated and result.wrong_elements)


def _read(harness: Harness) -> _Code:
    first, launched = harness.first, list[str]()
    reader = torch_code.Reader(8 if any(t.dtype == torch.float64 for t in first.seen.copies.values()) else 4)

    @contextmanager
    def reading() -> Iterator[None]:
        with torch_private.without_compiling(), triton_code.noting_launches(launched), reader:
            yield

    with suppress(Exception):
        seen = harness.launch(harness.data, "a watched call", watch=Watch.NOTHING, around=reading()).observe()
        is_steady = same_bits(seen.copies, first.seen.copies, first.reference.masks)
        if not is_steady and first.bitwise and not harness.baseline.causes:
            return _Code()  # other code ran, as it does in place of torch.compile's
        signs = [sign for code in dict.fromkeys(launched) for sign in triton_code.signs_in(code)]
        signs += reader.signs(seen.live_outputs.values())
        return _Code(
            signs,
            may_be_followed=not launched,
            is_partial=reader.is_partial,
            is_all_torch=reader.is_all_torch,
            has_overflowed=reader.has_overflowed,
            is_steady=is_steady,
            has_only_products=reader.has_only_products,
        )
    return _Code()


def _for_a_right_formula(harness: Harness, names: list[str], code: _Code) -> Explanation | None:
    if explanation := _by_signs(harness, names, code.signs, [_IN_FLOAT64]):
        return explanation
    deeds = _described(code.signs) or [
        "a step loses digits, as a long chain of additions or a difference of close values does"
    ]
    has_exact_operands = code.is_all_torch and not (code.signs or code.is_partial)
    candidates = [keys for keys in _candidates(harness, names) if not (has_exact_operands and "operands" in keys)]
    place = next((index for index, keys in enumerate(candidates) if "steps" in keys), 0)
    candidates[place:place] = [{"steps": 20}, {"steps": 16}]  # algebra that loses a few bits needs no 16-bit format
    if explanation := _by_trying(harness, names, candidates, [_IN_FLOAT64, *deeds]):
        return explanation
    # A bare product has no step to lose digits in, and in float64 its library takes another kernel.
    if code.has_only_products and not code.signs and harness.first.reference.auto_rules.keys() >= set(names):
        return None
    # With no declaration to bound them, errors that vary could as well come from a race.
    return Explanation([_IN_FLOAT64, *deeds], None) if code.is_steady else None


def _by_signs(harness: Harness, names: list[str], signs: Sequence[Sign], lines: list[str]) -> Explanation | None:
    """Each sign's declarations alone, the narrowest first, and then one of each sign together."""
    alone = sorted((keys for sign in signs for keys in sign.declarations), key=_breadth)
    usual = [sign.declarations[min(1, len(sign.declarations) - 1)] for sign in signs]
    together = {key: value for keys in usual for key, value in keys.items()}
    if not (found := _first_that_passes(harness, names, [*alone, together] if signs else [])):
        return None
    keys, declared = found
    deeds = _described(sorted(signs, key=lambda sign: keys not in sign.declarations))  # it may cover another's too
    return Explanation([*lines, *deeds, _advice(harness, keys)], declared)


def _by_trying(harness: Harness, names: list[str], candidates: list[Keys], lines: list[str]) -> Explanation | None:
    found = _first_that_passes(harness, names, candidates)
    return Explanation([*lines, _advice(harness, found[0])], found[1]) if found else None


def _breadth(keys: Keys) -> tuple[int, int]:
    return len(keys), ["operands", "functions", "steps", "sums"].index(next(iter(keys)))


def _candidates(harness: Harness, names: list[str]) -> list[Keys]:
    rule = harness.first.reference.auto_rules.get(names[0])
    return rule.coarser_declarations(names[0]) if rule else []


def _first_that_passes(harness: Harness, names: list[str], candidates: Iterable[Keys]) -> tuple[Keys, Reference] | None:
    """Every output is judged, as it would be with that declaration. No clock ends this, as the grade hangs on it."""
    first, tried = harness.first, list[Keys]()
    rules, outputs = first.reference.auto_rules, first.seen.copies
    for keys in candidates if rules.keys() >= set(names) else ():
        if keys in tried:
            continue
        harness.journal.engine_stage("seeking the precision that it works in")
        tried.append(keys)
        with suppress(OracleError):
            if all(rules[name].may_pass_with(name, outputs[name], keys) for name in names if name in outputs):
                declared = _declaring(harness, keys)
                if _passes(declared, outputs, names):
                    return keys, declared
    return None


def _passes(reference: Reference, outputs: Outputs, names: list[str]) -> bool:
    results = reference.judge(outputs)
    return not problems(results) and all((judged := results[name].judged) and judged.elements for name in names)


def _declaring(harness: Harness, keys: Keys) -> Reference:
    def declared(output: TensorPlan) -> TensorPlan:
        rules = output.tolerance
        return replace(output, tolerance=rules | {"auto": {**rules["auto"], **keys}}) if "auto" in rules else output

    return harness.reference_for(replace(harness.data, plan=harness.plan.with_outputs(declared)))


def _described(signs: Sequence[Sign]) -> list[str]:
    """The first few that have one remedy."""
    if not signs:
        return []
    deeds = list(dict.fromkeys(sign.deed for sign in signs if sign.remedy == signs[0].remedy))
    more = [f"and {len(deeds) - _MOST_SIGNS} more"] if len(deeds) > _MOST_SIGNS else []
    return ["; ".join([*deeds[:_MOST_SIGNS], *more]) + f". To stop that, {signs[0].remedy}"]


def _advice(harness: Harness, keys: Keys) -> str:
    words = ", ".join(f"{key}: {value}" for key, value in keys.items())
    how = harness.plan.advice.precision.format(words=words, keys=dict(keys))
    return f"this passes with `{words}`. If the kernel is meant to round so, {how}"
