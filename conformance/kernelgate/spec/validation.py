"""What must hold of a whole spec, whatever the case."""

from kernelgate.errors import Place, SpecError, unknown
from kernelgate.spec.loading import Spec
from kernelgate.spec.model import Implementation, Output, Tensor


def validate(spec: Spec) -> None:
    for key in ("oracle", "implementations", "grids", "outputs"):
        if not getattr(spec, key):
            raise SpecError(Place(spec.path, 1), f"the spec has no '{key}'")
    for name, variant in spec.variants.items():
        spec.implementations[name].call.existing()
        _check_names(variant, spec.implementations[name])
        for key, tensor in variant.inputs.items():
            _check_input(key, tensor)
        for key, output in variant.outputs.items():
            _check_output(key, output, variant)


def _check_names(spec: Spec, implementation: Implementation) -> None:
    values = {*spec.axes, *spec.params}
    tensors = [*spec.inputs.items(), *spec.outputs.items()]
    for name, tensor in tensors:
        if name in values:
            raise SpecError(tensor.place(), f"'{name}' is already the name of an axis or a param")
    # An inherited grid may hold an axis that a vendor's own grids lack; planning reports that.
    known = values | spec.inherited - set(spec.inputs)
    arguments = [*(implementation.args or ()), *implementation.kwargs.values()]
    for expression in arguments:
        expression.check_names(known | {name for name, _ in tensors})
    sections = [implementation, *spec.grids.values(), *(tensor for _, tensor in tensors)]
    for expression in [*spec.params.values(), *(e for section in sections for e in section.expressions())]:
        if expression not in arguments:
            expression.check_names(known)


def _require(name: str, tensor: Tensor, *keys: str) -> None:
    for key in keys:
        if getattr(tensor, key) is None:
            raise SpecError(tensor.place(), f"'{name}' has no '{key}'")


def _forbid(tensor: Tensor, keys: str, reason: str) -> None:
    for key in keys.split():
        if getattr(tensor, key, None) not in (None, False):
            raise SpecError(tensor.place(key), f"'{key}' does not apply {reason}")


def _check_input(name: str, tensor: Tensor) -> None:
    if tensor.source:
        _forbid(tensor, "fill", "beside 'from'")
    else:
        _require(name, tensor, "shape", "dtype")
    if not tensor.ignore:
        _forbid(tensor, "poison", "without 'ignore'")
    if tensor.scratch:
        _forbid(tensor, "ignore tolerance", "to scratch")


def _check_output(name: str, output: Output, spec: Spec) -> None:
    if name in spec.inputs and (output.source or output.scratch or spec.inputs[name].scratch):
        raise SpecError(output.place(), f"'{name}' is an input's name, so it must be a plain output, in place")
    if output.scratch:
        _check_input(name, output)
        return
    if output.against:
        _require(name, output, "tolerance")
        if "auto" in (output.tolerance or ()):
            raise SpecError(
                output.place("tolerance"), "`auto` judges by the oracle, so it does not apply with 'against'"
            )
    _forbid(output, "fill poison", "to an output; one that starts with values is also listed as an input")
    if output.source:
        _forbid(output, "offset align strides", "to a derived output")
        if output.against and output.against not in spec.inputs:
            raise SpecError(output.place("against"), unknown("input", output.against, spec.inputs))
    else:
        _forbid(output, "against", "without 'from'")
        if name in spec.inputs:
            _forbid(output, "offset align strides", "to an output in place: say it of the input")
        else:
            _require(name, output, "shape", "dtype")
    if output.tolerance == {} and (output.source or not any(other.source for other in spec.outputs.values())):
        raise SpecError(output.place("tolerance"), "`none` is only for an output that a derived one uses")
