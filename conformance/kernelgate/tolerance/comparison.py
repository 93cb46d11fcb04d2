"""Judge one output against the oracle's answer, a piece at a time."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from kernelgate.model.verdict import EMPTY, Judged
from kernelgate.spec.plans import Tolerance
from kernelgate.spec.vocabulary import PLAIN_RULES
from kernelgate.tensors.bits import Index, name_of, pieces
from kernelgate.tensors.rounding import is_integer
from kernelgate.tolerance.expected import Expected, flat
from kernelgate.tolerance.mismatches import Mismatches
from kernelgate.tolerance.rules import ELEMENT_RULES, TOTAL_RULES, Piece, Totals


@dataclass(frozen=True)
class Comparison:
    problem: str | None
    margin: float  # the share of the tolerance that was used
    figures: dict[str, float] = field(default_factory=dict)
    met: str | None = None  # the whole-output rules of an output that passed, in words
    error_map: str | None = None
    judged: Judged | None = None  # None for an output with no rule
    closest: str = ""  # the rule that gives the margin, in words
    wrong_elements: int = 0  # by themselves
    only_drops_nan: bool = False  # the problem is that elements are finite which a NaN in the input should reach


class Ruling(NamedTuple):
    """What `auto`, which needs the oracle itself, made of an output."""

    margin: float
    bounded: int  # elements whose allowance rules out some other value
    lines: list[str]  # empty for a pass
    wrong: Mismatches
    title: str  # with the declared precision
    spread: float  # the mean, as a share of the values' mean size


def problems(comparisons: Mapping[str, Comparison]) -> str | None:
    """What is wrong with any of the outputs."""
    return "\n".join(result.problem for result in comparisons.values() if result.problem) or None


def has_judged_any(comparisons: Mapping[str, Comparison]) -> bool:
    """Whether some element of some output was compared."""
    return any(result.judged and result.judged.elements for result in comparisons.values())


def wrong_form(name: str, got: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> str | None:
    if got.shape != shape:
        return f"{name}: shape {list(got.shape)}, expected {list(shape)}"
    if got.dtype != dtype:
        return f"{name}: dtype {name_of(got.dtype)}, expected {name_of(dtype)}"
    return None


def compare(
    got: Tensor,
    expected: Expected,
    tolerance: Tolerance,
    ignored: Tensor | None = None,
    auto: Callable[[Tensor], Ruling] | None = None,
) -> Comparison:
    if problem := wrong_form(expected.name, got, expected.shape, expected.dtype):
        return Comparison(problem, math.inf)
    if not tolerance:
        return Comparison(None, 0.0)
    if chances := expected.chances:
        margin, problem = chances.judge(got[None], ignored)
        unignored = got.numel() - (0 if ignored is None else int(ignored.sum()))
        defined = int(chances.judged_rows(ignored).sum())
        count = _judged(got.numel(), unignored, defined, defined)
        return Comparison(
            problem and f"{expected.name}: {problem}", margin, judged=count, closest="the rule distribution"
        )
    if to_nearest := _has_different_answers(expected, tolerance, ignored):
        tolerance = {rule: limit for rule, limit in tolerance.items() if rule != "one_of"}
    # `auto` judges NaN and Inf itself, since a value may be on either side of an overflow.
    chosen = [keys for keys in ELEMENT_RULES if (tolerance.keys() & keys if keys else not auto)]
    rules = {_title(keys, tolerance): ELEMENT_RULES[keys] for keys in chosen}
    totals, wrong, unequal = Totals(), Mismatches(expected.shape), Mismatches(expected.shape)
    margins = dict.fromkeys(rules, 0.0)
    bounded = 0
    for index, judged, piece in _pieces(got, expected, ignored, to_nearest):
        if tolerance.keys() == {"bound"}:
            bounded += piece.bounded_count
        # With no error anywhere, no sum is needed. Under `auto` alone that is too rare to be worth a look.
        if rules and piece.got.numel() == got.numel() and piece.is_identical:
            finite = got.numel() if is_integer(got.dtype) else int(piece.finite_count)
            totals = Totals(count=got.numel(), equal=got.numel(), finite=finite)
            break
        totals.add(piece)
        if not rules or piece.is_identical:
            continue
        shares = torch.stack([rule(piece, tolerance) for rule in rules.values()])
        largest = shares.amax(1).tolist()
        margins = {title: max(margins[title], share) for title, share in zip(rules, largest, strict=True)}
        if max(largest) > 1:
            wrong.add(index, judged, shares.amax(0), piece.got, piece.candidates, allowed=piece.allowed(tolerance))

    bounded = bounded if tolerance.keys() == {"bound"} else totals.finite
    lines = []
    if broken := [title for title, share in margins.items() if share > 1]:
        lines += [f"{wrong.count:,} of {totals.count:,} elements are wrong ({'; '.join(broken)})", *wrong.lines()]
    verdicts = []
    for rule in filter(tolerance.__contains__, TOTAL_RULES):
        share, holds, figure = TOTAL_RULES[rule](totals, tolerance[rule])
        margins[_title((rule,), tolerance)] = min(share, 1.0) if holds else max(share, 1.001)
        verdicts.append(f"{figure}, which {'meets' if holds else 'misses'} {_title((rule,), tolerance)}")
    lines += verdicts if max(margins.values(), default=0) > 1 else []
    if lines and not wrong.count:  # no element is wrong by itself, so show those that differ most
        for index, judged, piece in _pieces(got, expected, ignored, to_nearest):
            unequal.add(index, judged, torch.where(piece.equal, 0, 2 + piece.difference), piece.got, [piece.expected])
        lines += [f"{unequal.count:,} of {totals.count:,} elements differ", *unequal.lines()]
    error_map = wrong.map() or unequal.map()
    figures = {
        "max_error": totals.largest_error,
        "match_rate": totals.match_rate,
        "cosine": totals.cosine,
        "relative_l2": totals.relative_l2,
        "mean_signed_error": totals.mean_signed_error,
    }
    wrong_count, has_infinite_error = wrong.count, wrong.has_infinite_error
    if auto:
        ruling = auto(got)
        wrong_count = max(wrong_count, ruling.wrong.count)
        margins[f"the rule {ruling.title}"], bounded = ruling.margin, min(bounded, ruling.bounded)
        lines, error_map = ruling.lines + lines, ruling.wrong.map() or error_map
        figures["spread"] = ruling.spread
        has_infinite_error |= ruling.wrong.has_infinite_error
    if has_infinite_error:  # the totals leave such elements out
        figures |= {"max_error": math.inf, "relative_l2": math.inf, "cosine": math.nan, "mean_signed_error": math.nan}
    closest = max(reversed(margins), key=margins.__getitem__)  # the first is about NaN, which only matters if broken
    problem = f"{expected.name}: " + "\n  ".join(lines) if lines else None
    met = f"{expected.name} passes: {'; '.join(verdicts)}" if verdicts and not lines else None
    judged_count = _judged(got.numel(), totals.count, totals.finite, bounded)
    return Comparison(problem, margins[closest], figures, met, error_map, judged_count, closest, wrong_count)


def within_limits(got: Tensor, expected: Expected, tolerance: Tolerance) -> Tensor:
    """Which elements meet the tolerance. None does by itself if a rule is about the whole output."""
    found = torch.zeros(expected.shape, dtype=torch.bool, device=expected.device)
    rules = [rule for keys, rule in ELEMENT_RULES.items() if not keys or tolerance.keys() & keys]
    for index, _, piece in () if tolerance.keys() & TOTAL_RULES else _pieces(got, expected, None):
        shares = torch.stack([rule(piece, tolerance) for rule in rules]).amax(0)
        found[index] = (shares <= 1).view(found[index].shape)
    return found


def _has_different_answers(expected: Expected, tolerance: Tolerance, ignored: Tensor | None) -> bool:
    """Whether the limits beside `one_of` would fail some candidate, which is then no mere rounding of the first."""
    rules = [ELEMENT_RULES[keys] for keys in (("lsb",), ("ulp", "atol", "rtol")) if tolerance.keys() & keys]
    if "one_of" not in tolerance or not rules or any(len(term) > 1 for term in expected.terms):
        return False
    for index in pieces(expected.shape):
        first, *others = expected.candidates(index, None if ignored is None else ~ignored[index].to(expected.device))
        if any((rule(Piece(other, [first], None), tolerance) > 1).any() for other in others for rule in rules):
            return True
    return False


def _judged(size: int, unignored: int, finite: int, bounded: int) -> Judged:
    """Only an element with a finite expected value and a finite allowance can tell a right kernel from a wrong one."""
    reasons = [
        (size, EMPTY),
        (unignored, "`ignore` covers all of it"),
        (finite, "the oracle gives only NaN or Inf"),
        (bounded, "the oracle's error bound allows any value"),
    ]
    return Judged(bounded, next((reason for count, reason in reasons if not count), ""))


def _pieces(
    got: Tensor, expected: Expected, ignored: Tensor | None, to_nearest: bool = False
) -> Iterator[tuple[Index, Tensor | None, Piece]]:
    got = got.to(expected.device)
    for index in pieces(expected.shape, in_cache=expected.device.type == "cpu"):
        judged = None if ignored is None else ~ignored[index].to(expected.device)
        if (values := flat(got, index, judged)).numel():
            interval = None if expected.error is None else expected.interval(index, judged)
            piece = Piece(values, expected.candidates(index, judged), interval)
            yield index, judged, piece.about_the_nearest() if to_nearest else piece


def _title(keys: tuple[str, ...], tolerance: Tolerance) -> str:
    if not keys:
        return "NaN and Inf must be where the oracle has them"
    given = [key for key in keys if key in tolerance]
    return "the rule " + ", ".join(key if key in PLAIN_RULES else f"{key}: {tolerance[key]:g}" for key in given)
