"""Experiments on a kernel whose first call missed its tolerance."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.calls.pending import Watch
from kernelgate.engine.data import given
from kernelgate.engine.differences import Outputs
from kernelgate.engine.memory.arena import Draw
from kernelgate.engine.oracle.reference import Reference
from kernelgate.engine.oracle.spec_code import SpecCode
from kernelgate.tensors import torch_private
from kernelgate.tensors.seeds import seed_for
from kernelgate.tolerance.auto.following import Follower

_LEAST_ELEMENTS = 32  # that share the error. The correlation of fewer is chance
_ALIKE = 2  # the errors of two calls may differ in size by this factor
_MATCH = 0.1  # of its error, by which a kernel may differ from a chain
_TF32 = -(1 << 13)  # the bits of a float32 that it keeps
_LEFT = 0.05  # of its errors, once their cause is gone


def in_float64(harness: Harness) -> Outputs | None:
    """Its outputs when each of its torch operators works in float64, as `auto` runs an oracle. None if it cannot."""
    with suppress(Exception):
        following = Follower(quantizes=False, only_widens=True).following()
        pending = harness.launch(harness.data, "a call in float64", watch=Watch.NOTHING, around=following)
        return pending.observe().copies
    return None


class Correlation(NamedTuple):
    """Of the errors on two sets of nearly equal inputs. That draws each rounding afresh, and barely moves a mistake."""

    whole: float
    unscaled: float  # without the part that a common factor explains, as it does much of truncation's


def correlations(harness: Harness, names: Sequence[str], bits: int = 8, draw: int = 0) -> list[Correlation] | None:
    """The inputs move by a few steps of a format with so many bits. None if that would tell nothing."""
    first = harness.first
    outputs = [first.seen.copies.get(name) for name in names]
    if not all(output is not None and output.is_floating_point() and output.itemsize > 1 for output in outputs):
        return None
    if any(values.is_floating_point() and values.itemsize == 1 for values in harness.data.slots.values()):
        return None  # these cannot move a little, so their products would err alike
    with suppress(Exception):
        moved, reference = _call_on(harness, _nudged(harness, 2.0 ** (2 - bits), draw), "nudged inputs")
        pairs = [(_errors(name, first.seen.copies, first.reference), _errors(name, moved, reference)) for name in names]
        if all(_are_comparable(before[0], after[0]) for before, after in pairs):
            return [Correlation(*map(_cosine, before, after)) for before, after in pairs]
    return None


def _nudged(harness: Harness, nudge: float, draw: int) -> Draw:
    data, generator = harness.data, torch.Generator().manual_seed(seed_for("nudged inputs") + draw)
    moved = {}
    for name, values in data.slots.items():
        if values.is_floating_point():
            size = max(nudge, 2 * torch.finfo(values.dtype).eps)
            shares = 2 * torch.rand(values.shape, generator=generator, device="cpu") - 1
            factors = 1 + size * (shares + shares.sign()) / 2  # by at least half, so that no value rounds back
            moved[name] = (values * factors.to(values.device)).to(values.dtype)
    return _data_with(harness, moved)


def comes_from_tf32(harness: Harness, names: Sequence[str]) -> bool:
    """Whether its errors all but vanish on inputs that TF32 holds exactly. A mistake's would stay."""
    first = harness.first
    singles = {name: values for name, values in harness.data.slots.items() if values.dtype == torch.float32}
    with suppress(Exception):
        short = {name: (values.view(torch.int32) & _TF32).view(torch.float32) for name, values in singles.items()}
        outputs, reference = _call_on(harness, _data_with(harness, short), "inputs of fewer digits")
        return all(
            _errors(name, outputs, reference)[0].norm()
            < _LEFT * _errors(name, first.seen.copies, first.reference)[0].norm()
            for name in names
        )
    return False


def _call_on(harness: Harness, data: Draw, words: str) -> tuple[Outputs, Reference]:
    outputs = harness.launch(data, f"a call on {words}", watch=Watch.NOTHING).observe().copies
    harness.journal.engine_stage(f"running the oracle on {words}")
    return outputs, harness.reference_for(data)


def _data_with(harness: Harness, moved: dict[str, Tensor]) -> Draw:
    data = harness.data
    if harness.plan.given is not None:
        return given.draw_of(harness.arena, data.slots | moved)
    moved = {name: values for name, values in moved.items() if isinstance(data.inputs.get(name), Tensor)}
    return replace(data, slots=data.slots | moved, inputs=data.inputs | moved)


def _errors(name: str, outputs: Outputs, reference: Reference) -> tuple[Tensor, Tensor]:
    """Whole, and unscaled."""
    expected = reference.expected[name].first(torch.float64)
    errors = outputs[name].to(expected.device).double() - expected
    unjudged = ~errors.isfinite() | (reference.masks[name].to(errors.device) if name in reference.masks else False)
    errors, expected = (tensor.masked_fill(unjudged, 0).flatten() for tensor in (errors, expected))
    return errors, errors - expected * (errors @ expected / (expected @ expected))


def _are_comparable(before: Tensor, after: Tensor) -> bool:
    """A mistake that the nudge cures, or that only a few elements show, would look uncorrelated too."""
    sharing = (float((errors / errors.norm()).pow(4).sum().reciprocal()) for errors in (before, after))
    return 1 / _ALIKE < float(before.norm() / after.norm()) < _ALIKE and all(n >= _LEAST_ELEMENTS for n in sharing)


def _cosine(a: Tensor, b: Tensor) -> float:
    return float(a @ b / (a.norm() * b.norm()))


def matches_a_chain(harness: Harness, names: Sequence[str]) -> bool:
    """Whether it errs as the oracle does when each sum adds its terms one by one, in float32."""
    first = harness.first
    harness.journal.engine_stage("running the oracle with its sums as chains")
    with suppress(Exception):
        with _Chains():
            chained = SpecCode(harness.plan, harness.data, harness.device).answers()
        for name in names:
            got, exact = first.seen.copies[name], first.reference.expected[name].first()
            got, exact, chain = (tensor.detach().cpu().double() for tensor in (got, exact, chained[name]))
            if not (got - chain).norm() < _MATCH * (got - exact).norm():
                return False
        return True
    return False


class _Chains(torch_private.DispatchMode):
    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, result = torch_private.operator_facts(operator).name, operator(*args, **(kwargs or {}))
        if name == "linalg_vector_norm" and args[1:2] in ((), (2,)):
            return _chain(args[0].float().square(), args[2:3], result).sqrt()
        if name == "dot":
            return _chain(args[0].float() * args[1].float(), (), result)
        if name in ("sum", "mean") and result.is_floating_point() and args[0].dim() and args[0].numel():
            return _chain(args[0], args[1:2], result) / (args[0].numel() // result.numel() if name == "mean" else 1)
        return result


def _chain(terms: Tensor, dimensions: Sequence[Any], like: Tensor) -> Tensor:
    """`dimensions` holds the operator's argument, if it was given."""
    summed = sorted(each % terms.dim() for each in (dimensions[0] if dimensions else None) or range(terms.dim()))
    rows = terms.movedim(summed, list(range(-len(summed), 0))).reshape(like.numel(), -1)
    totals = np.add.accumulate(rows.detach().float().cpu().numpy(), axis=1)[:, -1]  # torch's cumsum is more careful
    return torch.tensor(totals, device=like.device).to(like.dtype).view(like.shape)
