"""What must hold of a whole spec, whatever the case."""

from collections.abc import Mapping

from kernelgate.model.errors import Place, SpecError, unknown
from kernelgate.spec.loading import Spec
from kernelgate.spec.model import Examples, Implementation, Output, Section, Tensor
from kernelgate.spec.variations import NAN, is_variation

_KEYS_OF_A_CHANGE = ("shape", "dtype", "fill", "strides", "offset", "when")  # to an example's tensor


def validate(spec: Spec) -> None:
    if spec.examples:
        _check_examples(spec, spec.examples)
    for key in ("oracle", "grids", "examples" if spec.examples else "outputs"):
        if not getattr(spec, key):
            raise SpecError(Place(spec.path, 1), f"the spec has no '{key}'")
    generated = [grid for grid in spec.grids.values() if grid.generate]
    if generated and not spec.domain:
        raise SpecError(generated[0].place("generate"), "`generate` takes cases from `domain`, and the spec has none")
    # An inherited domain that no longer fits must not stop a spec that makes no use of it.
    if spec.domain and (generated or spec.domain.place().file == spec.path):
        validate_domain(spec)
    for grid in spec.grids.values():
        _check_variations(spec, grid.names)
    for name, variant in spec.variants.items():
        spec.implementations[name].call.existing()
        _check_names(variant, spec.implementations[name])
        _check_batch_axis(variant, spec.implementations[name])
        _check_lacks(variant, spec.implementations[name])
        for key, tensor in variant.inputs.items():
            _check_input(key, tensor)
        for key, output in variant.outputs.items():
            _check_output(key, output, variant)


def validate_domain(spec: Spec) -> None:
    assert spec.domain
    _check_variations(spec, {name: axis.place for axis in spec.domain.axes for name in axis.names})
    for variant in spec.variants.values():
        for expression in spec.domain.expressions():
            expression.check_names([*variant.axes, *variant.params, *variant.variation_names])


def _check_examples(spec: Spec, examples: Examples) -> None:
    """A key that would have no effect is refused."""
    if examples.recorded and (examples.source or examples.init):
        raise SpecError(examples.place("recorded"), "'recorded' goes with neither 'from' nor 'init'")
    if examples.tolerance == {}:
        raise SpecError(examples.place("tolerance"), "`none` would compare nothing")
    for output in spec.outputs.values():
        raise SpecError(output.place(), "with `examples`, the oracle tells the outputs; put a `tolerance` there")
    for name in examples.keep:
        if name not in spec.inputs:
            raise SpecError(examples.place("keep"), unknown("input", name, spec.inputs))
    sections: list[tuple[Section, set[str]]] = [
        *((own, {"args", "kwargs", "inputs", "plan", "batch_invariant"}) for own in spec.implementations.values()),
        *((tensor, tensor.places.keys() - {"", *_KEYS_OF_A_CHANGE}) for tensor in spec.inputs.values()),
    ]
    for section, unfit in sections:
        for key in sorted(unfit & section.places.keys()):
            raise SpecError(section.place(key), f"'{key}' does not apply in a spec with `examples`")


def _check_variations(spec: Spec, axes: Mapping[str, Place]) -> None:
    """An input may belong to one implementation alone."""
    known = [name for variant in spec.variants.values() for name in variant.variation_names]
    for name in filter(is_variation, axes.keys() - set(known)):
        tensor = name.partition(".")[0]
        if tensor in spec.inputs or tensor in spec.outputs:
            what = "an input that has no `from`" if name.endswith(".values") else "an input, or an output buffer"
            raise SpecError(axes[name], f"'{name}' does not apply: it is for {what}")
        raise SpecError(axes[name], f"in '{name}', {unknown('tensor', tensor, [*spec.inputs, *spec.outputs])}")


def _check_names(spec: Spec, implementation: Implementation) -> None:
    values = {*spec.axes, *spec.params, *spec.variation_names}
    tensors = [*spec.inputs.items(), *spec.outputs.items()]
    for name, tensor in tensors:
        if name in values:
            raise SpecError(tensor.place(), f"'{name}' is already the name of an axis or a param")
    # An inherited grid may hold an axis that a vendor's own grids lack; planning reports that.
    known = values | spec.inherited - set(spec.inputs)
    known |= {"dtype"} if spec.examples else set()  # in a precision, it is that of the example's floats
    arguments = [*(implementation.args or ()), *implementation.kwargs.values()]
    for expression in arguments:
        expression.check_names(known | {name for name, _ in tensors})
    sections = [implementation, *spec.grids.values(), *(tensor for _, tensor in tensors)]
    loose = [*spec.params.values(), *spec.features.values()]
    for expression in [*loose, *(e for section in sections for e in section.expressions())]:
        if expression not in arguments:
            expression.check_names(known)
    names = [*known, *spec.inputs, *spec.positions]
    for name, condition in spec.features.items():
        if name not in names:
            raise SpecError(condition.place, f"a feature is an argument or an output; {unknown('name', name, names)}")


def _check_lacks(spec: Spec, implementation: Implementation) -> None:
    for name in implementation.lacks:
        if name not in (known := [*spec.features, NAN]):
            raise SpecError(implementation.place("lacks"), unknown("feature", name, known))


def _check_batch_axis(spec: Spec, implementation: Implementation) -> None:
    axis, place = implementation.batch_invariant, implementation.place("batch_invariant")
    if axis is None:
        return
    if axis not in spec.axes:
        raise SpecError(place, f"`batch_invariant` names an axis; {unknown('axis', axis, spec.axes)}")
    if not implementation.deterministic:
        raise SpecError(place, "`batch_invariant` promises the same bits, which `deterministic: false` denies")
    shapes = [spec.inputs.get(name, output).shape for name, output in spec.outputs.items() if not output.source]
    if axis not in spec.names_behind(shapes):
        raise SpecError(place, f"no output has '{axis}' in its `shape`, so there is no slice to compare")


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
        _forbid(tensor, "fill persistent", "beside 'from'")
    else:
        _forbid(tensor, "once", "without 'from'; a workspace that keeps its contents is `persistent`")
        _require(name, tensor, "shape", "dtype")
    if tensor.grad and tensor.scratch:
        raise SpecError(tensor.place("grad"), "'grad' does not apply to scratch")
    if not tensor.ignore:
        _forbid(tensor, "poison", "without 'ignore'")
    if tensor.scratch:
        _forbid(tensor, "ignore tolerance fresh constant index", "to scratch")
    else:
        _forbid(tensor, "persistent", "without `scratch: true`; an object that lasts is made with `once`")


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
    _forbid(output, "once persistent constant index", "to an output")
    if output.grad:
        raise SpecError(
            output.place("grad"), "`grad` asks for an input's gradient; an output may only say `grad: false`"
        )
    if output.source:
        _forbid(output, "offset align strides fresh", "to a derived output")
        if "distribution" in (output.tolerance or ()):
            raise SpecError(output.place("tolerance"), "'distribution' does not apply to a derived output")
        if output.against and output.against not in spec.inputs:
            raise SpecError(output.place("against"), unknown("input", output.against, spec.inputs))
    else:
        _forbid(output, "against", "without 'from'")
        if name in spec.inputs:
            _forbid(output, "fresh", "to an output in place, which is its input's memory")
            _forbid(output, "offset align strides", "to an output in place: say it of the input")
        else:
            _require(name, output, "shape", "dtype")
    if output.tolerance == {} and (output.source or not any(other.source for other in spec.outputs.values())):
        raise SpecError(output.place("tolerance"), "`none` is only for an output that a derived one uses")
