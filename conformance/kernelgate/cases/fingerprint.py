"""A hash of what defines a case, by which a report made from an older spec can be told."""

import dataclasses
import functools
import hashlib
import json
from pathlib import Path
from typing import Any

from kernelgate.model.errors import Place
from kernelgate.spec.expressions import Expression
from kernelgate.spec.plans import Function, Plan, TensorPlan
from kernelgate.spec.sources import helpers_source, own_source

_ORIGINAL_FIELDS = (
    *("shape", "dtype", "fill", "source", "offset", "align", "strides"),
    *("ignore", "poison", "scratch", "tolerance", "against"),
)


def fingerprint(plan: Plan) -> str:
    """Covers the values, tensors, rules and the oracle's source. Of the kernel, only its name counts."""
    function = plan.call.function
    kernel = [getattr(function.module, "name", function.module), function.name, plan.call.args, plan.call.kwargs]
    case = [plan.data_key, plan.values, plan.inputs, plan.outputs, plan.derived, plan.oracle]
    text = _encode([case, [*kernel, plan.device, plan.deterministic, plan.rejections], sorted(plan.skip_checks)])
    if any(newer := [plan.must_refuse, plan.step and plan.step.name, plan.batch_axis, plan.must_compile]):
        text += _encode(newer)  # these came after release 0.1.0
    if plan.features or plan.clean_rejections:
        text += _encode([sorted(plan.features), plan.clean_rejections])
    if plan.lacks:
        text += _encode(plan.lacks)
    if plan.tuner:
        text += _encode(plan.tuner.name)
    if plan.call.arrays:
        text += plan.call.arrays
    if example := plan.example:
        origin = example.origin.read_text("utf-8") if isinstance(example.origin, Path) else example.origin
        text += _encode([origin, example.init, example.rules, example.may_overwrite, example.has_gradients])
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def helpers_fingerprint(plan: Plan) -> str:
    """Covers the source that the oracle and the `from` functions import, and that `fingerprint` leaves out."""
    return _helpers(*((function, function.place.file) for function in _defining(plan)))


def _defining(plan: Plan) -> list[Function]:
    """An implementation's own functions are code under test, which manifest.py covers."""
    own = plan.own_functions
    return [plan.oracle, *(function for function in plan.functions if function not in own)]


@functools.lru_cache(256)
def _helpers(*functions: tuple[Function, Path]) -> str:
    """Each function comes with the spec file that names it."""
    hashes = sorted({helpers_source(function, spec.parent) for function, spec in functions} - {""})
    return hashlib.sha256("".join(hashes).encode()).hexdigest()[:16] if hashes else "none"


def _fields(tensor: TensorPlan) -> dict[str, Any]:
    """A field that came after release 0.1.0 counts only where it is set, so that adding one outdates no report."""
    given = vars(tensor)
    return {name: given[name] for name, unset in _unset(type(tensor)).items() if given[name] != unset}  # type: ignore[arg-type]


@functools.cache
def _unset(kind: type[TensorPlan]) -> dict[str, Any]:
    """For each field, the value at which it is left out."""
    default = kind(Place(Path(), 0))
    defaults = {field.name: getattr(default, field.name) for field in dataclasses.fields(kind) if field.compare}
    return defaults | dict.fromkeys(_ORIGINAL_FIELDS)


def _describe(value: Any) -> Any:
    if isinstance(value, TensorPlan):
        return _fields(value)
    if isinstance(value, Function):
        return [own_source(value.module) if isinstance(value.module, Path) else value.module, value.name]
    return value.text if isinstance(value, Expression) else repr(value)


_encode = json.JSONEncoder(default=_describe, sort_keys=True, check_circular=False).encode
