"""Follow an oracle, operator by operator, and evaluate it in float64 whatever dtypes it was written in."""

import functools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from kernelgate.tensors import torch_private
from kernelgate.tolerance.auto import contraction, formulas, operators, shifts, sources
from kernelgate.tolerance.auto.arithmetic import ROUNDING, Arithmetic
from kernelgate.tolerance.auto.escapes import CannotFollow, Watcher
from kernelgate.tolerance.auto.maxima import Maxima
from kernelgate.tolerance.auto.noise import Noise
from kernelgate.tolerance.auto.operators import Kind
from kernelgate.tolerance.auto.precision import SINGLE, Format
from kernelgate.tolerance.auto.shadows import Rounding, Shadows, is_float, wide_dtype

_NOTHING = nullcontext()


@dataclass(slots=True)
class _Operands:
    """What is known of an operator's float operands."""

    tensors: list[Tensor] = field(default_factory=list)
    asked_for: torch.dtype | None = None  # by a `dtype` argument
    source: Format | None = None
    were_cast: bool = False
    terms: int = 0  # of the longest matrix product among them
    depth: int = 0  # the greatest of theirs
    has_mean: bool = False

    def result_dtype(self) -> torch.dtype:
        """As torch would choose it, for a real result."""
        if self.asked_for:
            return self.asked_for.to_real()
        dtypes = {tensor.dtype.to_real() for tensor in [t for t in self.tensors if t.dim()] or self.tensors}
        if len(dtypes) == 1:
            return dtypes.pop()
        return functools.reduce(torch.promote_types, [dtype for dtype in dtypes if dtype.itemsize > 1] or [torch.float])


class Follower(torch_private.DispatchMode):
    """One run of an oracle."""

    def __init__(
        self,
        noise: Noise | None = None,
        quantizes: bool = True,
        compensates: bool = False,
        rounding: Rounding | None = None,
        masks: sources.Masks | None = None,
        maxima: Maxima | None = None,
        only_widens: bool = False,
    ) -> None:
        """One that `only_widens` needs no model of how an operator rounds."""
        super().__init__()
        self._only_widens = only_widens
        self.arithmetic = Arithmetic(noise, quantizes, compensates)
        self.shadows = Shadows(self.arithmetic.trace.formats, rounding)
        self.masks, self.maxima = sources.Masks(masks), Maxima(maxima)
        self._watcher = Watcher(self.maxima)
        self._needs_gradients = False

    @contextmanager
    def following(self) -> Iterator[None]:
        with torch_private.without_compiling(), sdpa_kernel(SDPBackend.MATH), self._watcher, self:
            yield
        if self._watcher.has_read_data and not self.arithmetic.trace.kinds - {Kind.MOVE, Kind.EXACT, Kind.CAST}:
            raise CannotFollow("it computes with Python's numbers")

    def quantize_inputs(self, arguments: Mapping[str, Any]) -> None:
        """Before the oracle runs, give its own copies of the inputs the errors that the kernel has declared."""
        if not (noise := self.arithmetic.noise):
            return
        for name, target in noise.precision.inputs:
            if isinstance(tensor := arguments.get(name), Tensor) and tensor.numel():
                values = self.shadows.wide(tensor.detach())
                values = values[tuple(slice(None if stride else 1) for stride in values.stride())]  # each one once
                values.copy_(noise.quantized(values, target))

    def unrounded(self, answer: Any, dtype: torch.dtype) -> Any:
        """The values of an output of this dtype, before their final rounding."""
        if isinstance(answer, np.ndarray | np.generic) and answer.dtype.kind in "fc":
            raise CannotFollow("it computes its answer in numpy")
        if not isinstance(answer, Tensor) or not is_float(answer.dtype):
            return answer
        return self.shadows.wide(answer.detach(), before_cast=answer.dtype == dtype)

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        facts, kwargs = torch_private.operator_facts(operator), kwargs or {}
        if facts.is_made_of_others:  # it arrives whole only in inference mode
            with self:
                return operator.decompose(*args, **kwargs)
        if (
            facts.name == "lift_fresh"
            and self._watcher.has_read_data
            and is_float(args[0].dtype)
            and args[0].numel() > 1
        ):
            raise CannotFollow("it reads floats into Python, and builds a tensor from Python's numbers")
        if facts.is_view:
            if facts.name == "resize":
                self.shadows.forget(args[0])
            if facts.name == "view" and isinstance(args[-1], torch.dtype):  # it reads the bits
                self.arithmetic.trace.has_edges = True
            return operator(*args, **kwargs)
        if facts.is_in_place:
            return self._write(operator, facts, args[0], args, kwargs)
        if facts.outs:
            return self._write(operator, facts, kwargs[facts.outs[0]], args, kwargs)
        return self._compute(operator, facts, args, kwargs)

    def _compute(self, operator: Any, facts: torch_private.OperatorFacts, args: Any, kwargs: dict[str, Any]) -> Any:
        kind = operators.kind_of(facts.name, args, kwargs) if facts.is_torchs else Kind.COMPOSITE
        if kind is Kind.UNFOLLOWED:
            self.arithmetic.trace.has_edges |= facts.name in ("bernoulli", "multinomial")
            return operator(*args, **kwargs)
        found = _Operands()
        wide_args, wide_kwargs = self._widened(args, kwargs, found)
        if facts.name in ("sum", "mean") and found.tensors and (factors := self.shadows.factors(args[0])):
            if (total := self._as_a_product(facts.name, found, factors, *args)) is not None:
                return total
            wide_args[0] = self.arithmetic.of_row_dots(wide_args[0], *map(self.shadows.wide, factors))
        found.depth += kind in ROUNDING
        if not found.tensors and kind is not Kind.SORT:
            self.arithmetic.trace.has_packed |= "shift" in facts.name
            result = operator(*args, **kwargs)
            if not (isinstance(result, Tensor) and is_float(result.dtype)):
                return result  # integers alone
            found.asked_for = result.dtype
        if kind is Kind.CAST:
            result = self._with_terms(self._cast(operator, args[0], wide_args, wide_kwargs, found), found.terms)
            is_widened = found.tensors and result.is_floating_point() and result.itemsize > args[0].itemsize
            if is_widened and not args[0].is_complex() and (factors := self.shadows.factors(args[0])):
                self.shadows.note_factors(result, *factors)
            return result
        if facts.is_pointwise and len(found.tensors) > 1:
            found.source = sources.of_elementwise([(t, self.shadows.of(t).source) for t in found.tensors], self.masks)
        if facts.name in ("add", "sub") and len(found.tensors) == 2 and args[0].shape == args[1].shape:
            wide_args = [self._as_an_update(*pair) for pair in zip(args, wide_args, strict=True)]
        if facts.name == "sub" and found.has_mean and len(found.tensors) == 2:
            wide_args = self._centred(found, wide_args)
        if facts.name in operators.WITH_STORED_SCALARS:
            wide_args = self.arithmetic.with_stored_scalars(wide_args, found.result_dtype())
        if facts.name == "nan_to_num":
            wide_args = _with_limits(*wide_args, dtype=found.result_dtype())
        with _NOTHING if found.tensors else _floats_are_wide():
            if kind is Kind.COMPOSITE:
                values = self._spell_out(operator, facts, wide_args, wide_kwargs, found)
            else:
                if kind is Kind.SUM and found.asked_for:
                    wide_args[0] = wide_args[0].to(wide_dtype(found.asked_for))
                values = self.arithmetic.run(kind, facts.name, operator, found.source or SINGLE, wide_args, wide_kwargs)
        if facts.name == "add" and found.terms and kind is Kind.STEP:
            values = self._started_from_the_bias(values, found)
        if facts.name == "sum" and found.tensors and (noise := self.arithmetic.noise):
            values = shifts.with_factor(self.shadows, noise, found.tensors[0], values)
        before_cast = None
        if kind is Kind.MOVE and found.were_cast:
            wide_args, wide_kwargs = self._widened(args, kwargs, _Operands(), found.result_dtype())
            before_cast = operator(*wide_args, **wide_kwargs)
        result = (
            self._real_of_a_formula(values, found) if kind is Kind.COMPOSITE else self._real(values, found, before_cast)
        )
        if self._needs_gradients and Kind.PRODUCT in self.arithmetic.trace.kinds:
            shifts.follow(self.shadows, facts.name, found.tensors, result)
        if facts.name in ("mm", "bmm"):
            return self._with_terms(result, args[0].shape[-1])
        if facts.name == "mul" and len(found.tensors) == 2 and self._may_be_operands(*found.tensors):
            self.shadows.note_factors(result, *found.tensors)
        is_multiple = facts.name in ("mul", "div", "neg", "clone") and sum(t.numel() > 1 for t in found.tensors) <= 1
        if (facts.name == "sum" or (is_multiple and found.has_mean)) and is_float(result.dtype):
            self.shadows.of(result).is_mean = True
        return self._with_terms(result, found.terms) if is_multiple else result

    def _as_a_product(
        self, name: str, found: _Operands, factors: Any, x: Tensor, dimensions: Any = None, keepdim: bool = False
    ) -> Tensor | None:
        """A sum or mean, if it is a matrix product by another spelling."""
        a, b = (self.shadows.lend(factor).to(wide_dtype(x.dtype)) for factor in factors)
        with self:
            total = contraction.summed(a, b, dimensions, keepdim, self.masks)
            if total is not None and name == "mean":
                total = total / (x.numel() // total.numel())
        if total is None:
            return None
        shadow = self.shadows.of(total)
        found.source, found.depth = shadow.source, shadow.depth
        return self._with_terms(self._real(total, found), shadow.terms)  # type: ignore[no-any-return]

    def _may_be_operands(self, a: Tensor, b: Tensor) -> bool:
        """Neither is a scalar. One is broadcast over the other, or they differ and `operands` is declared."""
        if min(a.numel(), b.numel()) <= 1:
            return False
        if a.shape != b.shape or 0 in a.stride() + b.stride():
            return True
        noise = self.arithmetic.noise
        is_square = self.shadows.of(a) is self.shadows.of(b) and a.storage_offset() == b.storage_offset()
        return bool(noise and noise.precision.operands) and not is_square

    def _centred(self, found: _Operands, wide_args: list[Any]) -> list[Any]:
        """The arguments of a subtraction, one of which may be the other's mean."""
        for position, (x, mean) in enumerate((found.tensors, found.tensors[::-1])):
            if self.shadows.of(mean).is_mean and sources.size_of(x) > sources.size_of(mean):
                wide_args[position] = self.arithmetic.before_centring(wide_args[position], mean, self._needs_gradients)
        return wide_args

    def _as_an_update(self, term: Tensor, values: Tensor) -> Tensor:
        """The values of a term of an addition. An outer product is a matrix product there, as it is in `addmm`."""
        if not (factors := self.shadows.factors(term)) or not contraction.is_outer(*factors, self.masks):
            return values
        a, b = map(self.shadows.wide, factors)
        source = sources.coarsest(self.shadows.of(factor).source for factor in factors)
        return self.arithmetic.update(values, a, b, source or SINGLE)

    def _with_terms(self, result: Any, terms: int) -> Any:
        if terms and is_float(result.dtype):
            self.shadows.of(result).terms = terms
        return result

    def _started_from_the_bias(self, total: Tensor, found: _Operands) -> Tensor:
        """A kernel may start a product's accumulator from what is added to it, as BLAS does."""
        if not (noise := self.arithmetic.noise) or len(found.tensors) != 2 or total.is_complex():
            return total
        bias = min(found.tensors, key=lambda tensor: self.shadows.of(tensor).terms)
        return noise.started_from(self.shadows.wide(bias), total, found.terms)

    def _spell_out(
        self, operator: Any, facts: torch_private.OperatorFacts, args: list[Any], kwargs: Any, found: _Operands
    ) -> Any:
        if not facts.is_torchs:
            raise CannotFollow(f"it calls {operator}, whose steps cannot be seen")
        formula = formulas.OPERATORS.get(facts.name) if facts.is_aten else None
        if not (formula := formula or torch_private.decomposition(operator)):
            result = operator(*args, **kwargs)
            if not any(isinstance(part, Tensor) and is_float(part.dtype) for part in torch_private.leaves(result)):
                self.arithmetic.trace.has_edges = True
                return result  # such as a comparison
            if self._only_widens:
                return result
            if found.tensors and not facts.is_pointwise:  # a window, say, is made from no data
                raise CannotFollow(f"it has no model of how {operator} rounds")
            return self.arithmetic.run(Kind.FUNCTION, facts.name, operator, SINGLE, args, kwargs)
        for tensor in found.tensors:
            self.shadows.lend(tensor)
        with self:
            result = formula(*args, **kwargs)
        if result is NotImplemented:
            raise CannotFollow(f"it has no model of how {operator} rounds with these arguments")
        floats = [part for part in torch_private.leaves(result) if isinstance(part, Tensor) and is_float(part.dtype)]
        found.depth = max((self.shadows.of(part).depth for part in floats), default=0)
        if floats and found.source:
            found.source = sources.coarsest(self.shadows.of(part).source for part in floats)
        return result

    def _cast(self, operator: Any, old: Tensor, args: list[Any], kwargs: dict[str, Any], found: _Operands) -> Any:
        if not (found.asked_for or is_float(old.dtype)) or not is_float((values := operator(*args, **kwargs)).dtype):
            self.arithmetic.trace.has_edges = True
            return operator(*args, **kwargs)
        new = found.asked_for or old.dtype
        if new == old.dtype:  # only its device or its strides change
            before_cast = operator(self.shadows.wide(old, True), *args[1:], **kwargs) if found.were_cast else None
            return self._real(values, found, before_cast)
        rounded = self.arithmetic.cast(values, old.dtype.to_real(), new)
        return self._real(rounded, found, None if rounded is values else values)

    def _write(self, operator: Any, facts: torch_private.OperatorFacts, target: Any, args: Any, kwargs: Any) -> Any:
        """Computes the result apart, and then copies it to its place."""
        has_floats = any(
            is_float(value.dtype) for value in torch_private.leaves((args, kwargs)) if torch.is_tensor(value)
        )
        if not has_floats or operators.kind_of(facts.name, args, kwargs) is Kind.UNFOLLOWED:
            result = operator(*args, **kwargs)
            for tensor in torch_private.leaves(target):
                self.shadows.forget(tensor)
            return result
        if facts.name == "copy":
            self._copy(target, args[1])
            return target
        if not (isinstance(target, Tensor) and facts.plain_form):
            raise CannotFollow(f"it calls {operator}, which writes to its arguments")
        options = {key: value for key, value in kwargs.items() if key not in facts.outs}
        with self:
            results = facts.plain_form(*args, **options)
        targets = [kwargs[name] for name in facts.outs] or [target]
        for target, result in zip(targets, torch_private.leaves(results), strict=True):
            if target.shape != result.shape:
                self.shadows.forget(target.resize_(result.shape))
            self._copy(target, result, may_round=False)
        return targets[0] if len(targets) == 1 else tuple(targets)

    def _copy(self, target: Tensor, source: Any, may_round: bool = True) -> None:
        source = torch.as_tensor(source)
        values = self.shadows.wide(source) if is_float(source.dtype) else source
        if not is_float(target.dtype):
            self.arithmetic.trace.has_edges = True
            self.shadows.forget(target.copy_(values))
            return
        values, before_cast = values.to(wide_dtype(source.dtype)), None
        if is_float(source.dtype):
            theirs, own = self.shadows.of(source), self.shadows.of(target)
            own.source, own.depth = sources.coarsest((own.source, theirs.source)), max(own.depth, theirs.depth)
            if source.dtype == target.dtype and theirs.before_cast is not None:
                before_cast = self.shadows.wide(source, before_cast=True)
        if may_round and (rounded := self.arithmetic.cast(values, source.dtype.to_real(), target.dtype)) is not values:
            values, before_cast = rounded, values
        self.shadows.write(target, values, before_cast)

    def _widened(
        self, args: Any, kwargs: dict[str, Any], found: _Operands, before_cast_to: torch.dtype | None = None
    ) -> tuple[list[Any], dict[str, Any]]:
        wide_args = [self._wide(value, found, before_cast_to) for value in args]
        return wide_args, {key: self._wide(value, found, before_cast_to) for key, value in kwargs.items()}

    def _wide(self, value: Any, found: _Operands, before_cast_to: torch.dtype | None) -> Any:
        """A method, since a closure that calls itself would keep each operand until the next garbage collection."""
        if isinstance(value, Tensor) and is_float(value.dtype):
            shadow = self.shadows.of(value)
            found.tensors.append(value)
            self._needs_gradients |= value.requires_grad
            found.source = sources.coarsest((found.source, shadow.source))
            found.were_cast |= shadow.before_cast is not None
            found.has_mean |= shadow.is_mean
            found.terms, found.depth = max(found.terms, shadow.terms), max(found.depth, shadow.depth)
            if value.is_complex():  # its functions have branch cuts
                self.arithmetic.trace.has_edges = True
            return shadow.behind(value, before_cast=value.dtype == before_cast_to)
        if isinstance(value, list | tuple):
            return [self._wide(item, found, before_cast_to) for item in value]
        if isinstance(value, torch.dtype) and is_float(value):
            found.asked_for = value
            return wide_dtype(value)
        return value

    def _real_of_a_formula(self, values: Any, found: _Operands) -> Any:
        """A mean stays known as one."""
        if isinstance(values, tuple):
            return tuple(self._real_of_a_formula(item, found) for item in values)
        is_mean = isinstance(values, Tensor) and is_float(values.dtype) and self.shadows.of(values).is_mean
        result = self._real(values, found)
        if is_mean:
            self.shadows.of(result).is_mean = True
        return result

    def _real(self, values: Any, found: _Operands, before_cast: Tensor | None = None) -> Any:
        """A result as the oracle is to see it."""
        if isinstance(values, list | tuple):
            items = [self._real(item, found) for item in values]
            return items if isinstance(values, list) else tuple(items)
        if not isinstance(values, Tensor) or not is_float(values.dtype):
            return values
        dtype = found.result_dtype()
        if values.is_complex():
            dtype = torch.complex128 if dtype == torch.float64 else torch.complex64
        if values.dtype != (wide := wide_dtype(dtype)):
            values = values.to(wide)
        trace = self.arithmetic.trace
        trace.depth = max(trace.depth, found.depth)
        return self.shadows.new(values, dtype, found.source, before_cast, found.depth)


def _with_limits(
    x: Tensor, nan: float | None = None, high: float | None = None, low: float | None = None, *, dtype: torch.dtype
) -> list[Any]:
    """The arguments of nan_to_num, whose defaults depend on the dtype."""
    largest = torch.finfo(dtype).max
    return [x, nan, largest if high is None else high, -largest if low is None else low]


@contextmanager
def _floats_are_wide() -> Iterator[None]:
    """For an operator that makes floats from integers, such as `arange(n) / 3`."""
    usual = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(usual)
