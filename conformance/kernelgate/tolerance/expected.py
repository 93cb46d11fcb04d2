"""An oracle's answer for one output, checked and then rounded a piece at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernelgate.answers import Bounded, Distribution, MulAdd, OneOf
from kernelgate.model.errors import OracleError
from kernelgate.spec.plans import Tolerance
from kernelgate.tensors.bits import Index, dense_copy, name_of, pieces
from kernelgate.tensors.rounding import PACKED, fma, integer_range, is_integer, round_once, widen
from kernelgate.tolerance.distributions import Chances

NEEDED_ANSWERS: dict[str, tuple[type, ...]] = {
    "fma": (MulAdd,),
    "one_of": (OneOf, MulAdd),
    "bound": (Bounded,),
    "distribution": (Distribution,),
}


@dataclass(frozen=True)
class Expected:
    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    terms: tuple[tuple[Tensor, ...], ...]  # each a value, or a, b and c; all of the output's shape
    error: Tensor | None = None
    chances: Chances | None = None  # then the one term is a sample

    @classmethod
    def of(
        cls, name: str, answer: Any, shape: tuple[int, ...], dtype: torch.dtype, rules: Tolerance, device: torch.device
    ) -> "Expected":
        for rule, kinds in NEEDED_ANSWERS.items():
            if rule in rules and not isinstance(answer, kinds):
                found, wanted = type(answer).__name__, kinds[0].__name__
                raise OracleError(f"{name}: the rule '{rule}' needs kernelgate.{wanted}; the oracle gave {found}")

        def term(*values: Any) -> tuple[Tensor, ...]:
            tensors = [_tensor(name, value, dtype).to(device) for value in values]
            try:
                found = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
            except ValueError as error:
                raise OracleError(f"{name}: the oracle's operands do not broadcast: {error}") from None
            if found != shape:
                raise OracleError(f"{name}: the oracle gave shape {list(found)}; the spec says {list(shape)}")
            return tuple(tensor.expand(shape) for tensor in tensors)

        if isinstance(answer, Distribution):
            if "distribution" not in rules:
                raise OracleError(f"{name}: the oracle gave a Distribution, which needs `tolerance: distribution`")
            chances = Chances(name, answer, shape, device)
            return cls(name, shape, dtype, device, (term(chances.sample()),), chances=chances)
        if isinstance(answer, Bounded):
            if dtype.is_complex:
                raise OracleError(f"{name}: Bounded is for real outputs")
            return cls(name, shape, dtype, device, (term(answer.value),), term(answer.value, answer.error)[1])
        candidates = answer.candidates if isinstance(answer, OneOf) else (answer,)
        terms = tuple(term(c.a, c.b, c.c) if isinstance(c, MulAdd) else term(c) for c in candidates)
        return cls(name, shape, dtype, device, terms)

    def candidates(self, index: Index, judged: Tensor | None) -> list[Tensor]:
        """The acceptable values of a piece, flat and in the output's dtype. A MulAdd gives two."""
        values = []
        for term in self.terms:
            values += _forms([flat(tensor, index, judged) for tensor in term])
        if is_integer(self.dtype) and self.error is None:
            for value in values:
                self._check_range(value)
        return [round_once(value, self.dtype) for value in values]

    def interval(self, index: Index, judged: Tensor | None) -> tuple[Tensor, Tensor]:
        """The unrounded value and its error, in float64."""
        assert self.error is not None
        value, error = (widen(flat(tensor, index, judged)) for tensor in (self.terms[0][0], self.error))
        error = torch.where(value.isfinite(), error, 0)
        if not (error >= 0).all():
            raise OracleError(f"{self.name}: the oracle's error bound is negative or NaN")
        return value, error

    def first(self, dtype: torch.dtype | None = None) -> Tensor:
        """The first candidate, whole. By default it is rounded to the output's dtype."""
        whole = torch.empty(self.shape, dtype=dtype or self.dtype, device=self.device)
        for index in pieces(self.shape):
            whole[index] = round_once(_forms([tensor[index] for tensor in self.terms[0]])[0], whole.dtype)
        return whole

    def check(self, ignored: Tensor | None) -> None:
        """Raise what a comparison would, for a run that makes none."""
        for index in pieces(self.shape):
            judged = None if ignored is None else ~ignored[index]
            self.candidates(index, judged)
            if self.error is not None:
                self.interval(index, judged)

    def _check_range(self, values: Tensor) -> None:
        if values.dtype == self.dtype:
            return
        low, high = integer_range(self.dtype)
        whole = widen(values).round()
        if (outside := whole[~((whole >= float(low)) & (whole <= float(high)))]).numel():
            raise OracleError(f"{self.name}: the oracle gave {outside[0]:g}, which {name_of(self.dtype)} cannot hold")


def _forms(operands: list[Tensor]) -> list[Tensor]:
    """A value as it is, or a * b + c in fp32: contracted, then separate."""
    if len(operands) == 1:
        return operands
    a, b, c = (operand.float() for operand in operands)
    return [fma(a, b, c), a * b + c]


def flat(tensor: Tensor, index: Index, judged: Tensor | None) -> Tensor:
    """The judged elements of a piece, in one dimension."""
    dtype = tensor.dtype
    if dtype == PACKED or dtype in (torch.uint16, torch.uint32, torch.uint64):  # torch cannot index these
        tensor = tensor.view(getattr(torch, f"int{8 * dtype.itemsize}"))
    return (tensor[index].reshape(-1) if judged is None else tensor[index][judged]).view(dtype)


def _tensor(name: str, value: Any, dtype: torch.dtype) -> Tensor:
    if isinstance(value, int | float | complex | np.generic | np.ndarray):
        value = torch.from_numpy(np.array(value))
    if not isinstance(value, Tensor):
        raise OracleError(f"{name}: the oracle gave {type(value).__name__}, not a tensor")
    if value.is_complex() and not dtype.is_complex:
        raise OracleError(f"{name}: the oracle gave complex values for {name_of(dtype)}")
    value = value.detach().resolve_conj().resolve_neg()
    # A copy is safe from a kernel that shares a cache with the oracle. A large one would cost too much memory.
    return dense_copy(value) if value.nbytes <= 2**26 else value
