"""What `examples` adds to a case's plan: which call it starts from, and the rules for the outputs that it will have."""

from dataclasses import replace
from pathlib import Path

from kernelgate.model.errors import SpecError, shown
from kernelgate.spec import document, fields
from kernelgate.spec.model import Examples, Implementation
from kernelgate.spec.plans import ExamplePlan, Plan

CALL, LAYER, PARAMETERS, TRAINING = "call", "layer", "parameters", "training"  # names that such a spec may give values
NAMES = {CALL, LAYER, PARAMETERS, TRAINING}
NAMING_AXES = {CALL, LAYER}  # a case with no others is its example as it stands, whatever `inputs` says
INITIAL, MOVED = "initial", "moved"  # values of `parameters`
KEPT = ("example", ())  # the fill of an input under `keep`. As with any fill, no generator varies its values


def call_file(folder: Path, number: object) -> Path:
    return folder / f"{number}.json"


def guessed_oracle(spec: Path) -> Path:
    """The file that `record --extends` writes for the spec at this path."""
    return spec.with_name(f"{spec.stem.replace('.', '_')}_oracle.py")


def with_example(plan: Plan, examples: Examples, own: Implementation) -> Plan:
    place, number = examples.place(), plan.values.get(CALL)
    if plan.values.get(PARAMETERS, INITIAL) not in (INITIAL, MOVED):
        raise SpecError(place, f"`{PARAMETERS}` is {INITIAL} or {MOVED}, not {plan.values[PARAMETERS]!r}")
    file = call_file(examples.place("recorded").file.parent / examples.recorded, number) if examples.recorded else None
    if file and number is None:
        raise SpecError(place, f"a case needs the axis `{CALL}`, which picks a recorded call")
    if file and not file.is_file():
        raise SpecError(place, f"call {number} is not recorded: there is no {shown(file)}")
    rules = examples.tolerance or fields.tolerance(document.Node("auto", place, "auto"))
    rules = rules | {f"auto.{key}": value for key, value in own.precision.items()}
    has_gradients = not (own.forward_only or examples.init)
    kept = {name: replace(each, fill=each.fill or KEPT) for name in examples.keep if (each := plan.inputs[name])}
    return replace(
        plan,
        inputs=plan.inputs | kept,
        example=ExamplePlan(
            place, file or examples.source, examples.init, rules, examples.may_overwrite, has_gradients
        ),
        functions=tuple(filter(None, [examples.source, examples.init])),
        deterministic=own.deterministic and own.deterministic_backward,
    )
