"""What a kernel owes on data with NaN and Inf, beyond the elements that have a finite answer.

The oracle is run with finite numbers in their place. An element that changes with those numbers depends on them. One
that is NaN only by way of a zero or a mask does not change, and a kernel need not make it NaN.
"""

import itertools
import math
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from kernelgate.engine.oracle import indices
from kernelgate.engine.oracle.spec_code import SpecCode
from kernelgate.model.errors import OracleError
from kernelgate.spec.variations import NAN, NOT_FINITE
from kernelgate.tensors.bits import bits_differ
from kernelgate.tensors.rounding import is_integer, round_once, widen
from kernelgate.tensors.trees import is_plain_tensor, leaves, map_leaves, root_of
from kernelgate.tolerance.auto.ties import repeats
from kernelgate.tolerance.expected import Expected

_HIGH, _LOW = 64.0, -24.0  # of unequal size, since a formula may square them
_MASKED = -1e4  # exp of this is 0, as of -inf


class NonFinite:
    def __init__(self, code: SpecCode, expected: Mapping[str, Expected], has_sums: bool) -> None:
        self.code, self.plan, self.expected, self.has_sums = code, code.plan, expected, has_sums
        tensors = {name: tensor for name, tensor in self.plan.inputs.items() if tensor}
        self.has_nan = any("nonfinite" in (tensor.values, *tensor.mixture) for tensor in tensors.values())
        # A computed input may have got a NaN or an Inf from a drawn one.
        suspects = [name for name, tensor in tensors.items() if tensor.values in NOT_FINITE or tensor.source]
        items = (item for name in suspects for item in leaves(name, code.draw.inputs[name]).items())
        floats = {path: x for path, x in items if is_plain_tensor(x) and x.is_floating_point()}
        self.inputs = {path: widen(x) for path, x in floats.items() if not widen(x).isfinite().all()}

    def problem(self, name: str, got: Tensor, ignored: Tensor | None) -> str | None:
        """`ignored` is the spec's own region."""
        got = got.to(self.expected[name].device)
        judged = torch.ones_like(got, dtype=torch.bool) if ignored is None else ~ignored.to(got.device)
        if is_integer(got.dtype):
            return self._invalid_indices(name, got.long(), judged) if name in self._choices else None
        if name not in self.reached or not (dropped := self.reached[name] & judged & widen(got).isfinite()).any():
            return None
        first = dropped.nonzero()[0].tolist()
        return (
            f"{name}: a NaN in the input must reach {int(dropped.sum()):,} more elements, which are finite\n"
            f"  {first} got {widen(got)[tuple(first)].item():g}, expected nan\n"
            "  That hides a diverging model. If the kernel does not promise this, give it `lacks: [nan]`"
        )

    def may_be_nan(self, name: str) -> Tensor | None:
        """The rest of each row or sequence that holds a NaN or an Inf, since tensor cores multiply by masks."""
        holds_one = ~widen(self.expected[name].first()).isfinite()
        if not self.has_nan or not (self.has_sums or self._has_spread(holds_one)):
            return None
        return self._whole_rows(holds_one)

    def without_an_answer(self, shape: tuple[int, ...]) -> Tensor | None:
        """The rows of a tensor of this shape in which some integer output follows from a NaN or an Inf."""
        if not (found := [rows for rows in self._undefined.values() if rows.any()]):
            return None
        mask = torch.zeros(shape, dtype=torch.bool, device=self.code.device.torch)
        for rows in found:
            if shape and rows.dim() and len(rows) == shape[0]:
                mask[rows.reshape(len(rows), -1).any(1).to(mask.device)] = True
            else:
                mask[...] = True
        return mask

    def _whole_rows(self, mask: Tensor) -> Tensor:
        """In a vector that comes from matrices, each element stands for a row."""
        if mask.dim() > 1:
            return mask.flatten(1).any(1).view(-1, *[1] * (mask.dim() - 1)).expand(mask.shape)
        is_of_rows = any(values.shape[:1] == mask.shape and values.dim() > 1 for values in self.inputs.values())
        return mask if is_of_rows else mask.any().expand(mask.shape)

    def _has_spread(self, holds_one: Tensor) -> bool:
        """Whether the oracle gives NaN or Inf in some place where no input has one."""
        explained = torch.zeros_like(holds_one)
        for values in self.inputs.values():
            with suppress(RuntimeError):  # it has another shape
                explained |= ~values.isfinite().to(explained.device)
        return bool((holds_one & ~explained).any())

    @cached_property
    def reached(self) -> dict[str, Tensor]:
        """The float elements that a NaN reaches."""
        names = [name for name, output in self.plan.outputs.items() if output and output.tolerance]
        names = [name for name in names if not is_integer(self.expected[name].dtype)]
        if not (names and self.has_nan) or NAN in self.plan.lacks:
            return {}
        try:
            high, low = (self._answers(names, nan, 1.0, _MASKED) for nan in (_HIGH, _LOW))
        except OracleError:
            return {}
        actual = {name: widen(self.expected[name].first()) for name in names}
        return {name: actual[name].isnan() & ((widen(high[name]) - widen(low[name])).abs() > 0) for name in names}

    @cached_property
    def _integers(self) -> list[str]:
        """What becomes of NaN or Inf in an integer is not defined. A spec that lists such a case says otherwise."""
        names = [name for name, each in self.expected.items() if is_integer(each.dtype) and not each.chances]
        return names if self.plan.is_unlisted else []

    @cached_property
    def _undefined(self) -> dict[str, Tensor]:
        """The rows of each integer output that follow from a NaN or an Inf. To a choice, -Inf is just a low number."""
        actual = {name: self.expected[name].first() for name in self._integers}
        differ = {name: torch.zeros_like(tensor, dtype=torch.bool) for name, tensor in actual.items()}
        others = [name for name in actual if name not in self._choices]
        try:
            for names, value, masked in ((actual, _HIGH, _MASKED), (actual, _LOW, 2 * _MASKED), (others, 0.0, 0.0)):
                for name, answer in self._answers(list(names), value, value, masked).items():
                    differ[name] |= bits_differ(answer, actual[name])
        except OracleError:
            return {name: torch.ones_like(mask) for name, mask in differ.items()}
        for name, values in itertools.product(others, self.inputs.values()):  # few codes may all agree by chance
            if values.dim() > 1 and differ[name].shape[:1] == values.shape[:1]:
                differ[name][~values.flatten(1).isfinite().all(1).to(differ[name].device)] = True
        return {name: self._whole_rows(mask) for name, mask in differ.items()}

    def _answers(self, names: list[str], nan: float, inf: float, masked: float) -> dict[str, Tensor]:
        """With these numbers in place of NaN and +Inf, and with numbers near `masked`, in some order, for -Inf."""
        if not names:
            return {}

        def finite(path: str, given: Any) -> Any:
            if (values := self.inputs.get(path)) is None:
                return given
            generator = torch.Generator().manual_seed(int(-masked))
            low = (1 + torch.rand(values.shape, generator=generator)).to(values) * masked
            values = torch.where(values == -math.inf, low.clamp(min=torch.finfo(given.dtype).min), values)
            return round_once(values.nan_to_num(nan, inf), given.dtype)

        holders = {path if path in self.plan.inputs else root_of(path) for path in self.inputs}
        code = self.code.varied({name: map_leaves(finite, name, self.code.draw.inputs[name]) for name in holders})
        code.plan = self.plan if any("." in name for name in names) else self.plan.forward
        answers, like = code.answers(), self.expected
        return {
            name: Expected.of(name, answers[name], like[name].shape, like[name].dtype, {}, like[name].device).first()
            for name in names
        }

    @cached_property
    def _choices(self) -> dict[str, indices.Choice]:
        found = {
            name: indices.Choice(each.chances.most.shape[1], None)
            for name, each in self.expected.items()
            if each.chances
        }
        with suppress(OracleError):
            found |= indices.choices(self.code) if self._integers else {}
        return found

    def _invalid_indices(self, name: str, got: Tensor, judged: Tensor) -> str | None:
        limit, along = self._choices[name]
        if (outside := ((got < 0) | (got >= limit)) & judged).any():
            first = outside.nonzero()[0].tolist()
            wanted = f"even beside NaN or Inf an index must be from 0 to {limit - 1}"
            return f"{name}: {wanted}, and {first} is {got[tuple(first)]}"
        if along is None or not -got.dim() <= along < got.dim() or not judged.all():
            return None
        count = int(repeats(got, along).count_nonzero())
        if count and not repeats(self.expected[name].first().long(), along).any():
            return f"{name}: even beside NaN or Inf the indices must be distinct, and {count:,} rows repeat one"
        return None
