"""`record --extends`: a small oracle that takes the kernel's arguments, and calls a standard spec's with them."""

import inspect
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernelgate.checking import oracle_of
from kernelgate.model.errors import UsageError, shown
from kernelgate.record.joining import Call, Joint
from kernelgate.record.orders import Order, order_of
from kernelgate.spec import editing, loading, lookup
from kernelgate.spec.loading import Spec


def load(name: str) -> Spec:
    try:
        spec = loading.load(lookup.find_parent(name, Path.cwd() / "--extends"))
    except UsageError as error:
        raise UsageError(f"--extends: {error}") from None
    if not spec.oracle:
        raise UsageError(f"--extends: {name} has no oracle")
    return spec


def write_adapter(file: Path, name: str, calls: Sequence[Call]) -> Iterator[str]:
    """Gives remarks. A file that exists is its user's."""
    if file.exists():
        return
    spec = load(name)
    joint = Joint(spec, list(inspect.signature(oracle_of(spec.path)).parameters), calls)
    order = order_of(joint)
    passed = ", ".join(f"{key}={joint.code_for(key)}" for key in joint.keys)
    taken = ", ".join(f"{key}={joint.defaults.get(key)!r}" for key in joint.values if "." not in key)
    is_bundled = lookup.bundled().get(name) == spec.path
    where = repr(name) if is_bundled else f"Path(__file__).parent / {os.path.relpath(spec.path, file.parent)!r}"
    lines = [
        f'"""The oracle of {spec.name}, for the recorded arguments. See that they are joined rightly."""\n',
        *([] if is_bundled else ["from pathlib import Path\n"]),
        *(["import torch\n"] if "=torch." in passed or joint.integer_dtypes else []),
        f"import kernelgate\n\nstandard = kernelgate.oracle_of({where})",
        *([f"IS_SWAPPED = {order.is_swapped}  # {_choice(order)}"] if order else []),
        f"\n\ndef oracle({taken}):",
        *(f"    {line}" for line in _body(joint, order, passed)),
    ]
    editing.replace(file, "\n".join([*lines, ""]))
    yield f"its oracle is {spec.name}'s, called with {passed}. If that is not right, edit {shown(file)}"
    key, first = next(iter(spec.inputs.items()))
    if order and order.is_swapped is not None:
        yield f"that oracle takes {key} as {order.swapped if order.is_swapped else order.usual}; see its IS_SWAPPED"
    elif not order and first.shape and first.shape.text.count(",") > 1:  # libraries order those in many ways
        yield f"that oracle takes {key} as {first.shape.text}"
    if joint.destinations:
        yield f"that oracle writes {' and '.join(joint.destinations.values())}"
    if any(output.source for output in spec.outputs.values()):
        yield f"{spec.name} leaves a part of its answer free, such as an order, but that oracle does not"
    yield from (f"EDIT IT: {problem}" for problem in _doubts(joint, order).values())


def _choice(order: Order) -> str:
    return f"False if {order.arguments[0]} is {order.usual}, and True if it is {order.swapped}"


def _doubts(joint: Joint, order: Order | None) -> dict[str, str]:
    """Where the oracle is to give no answer, as code, and why. A guess would pass a kernel that ignores an argument."""
    if joint.missing:
        return {"True": f"no argument stands for {joint.spec.name}'s {', '.join(joint.missing)}"}
    advice = "put it into the formula, or delete this check"
    doubts = {code: f"{joint.spec.name} has no {name}: {advice}" for name, code in joint.unused.items()}
    if order and order.is_swapped is None:
        doubts["IS_SWAPPED is None"] = f"the sizes fit either order. Set IS_SWAPPED to {_choice(order)}"
    return doubts


def _body(joint: Joint, order: Order | None, passed: str) -> Iterator[str]:
    for condition, problem in _doubts(joint, order).items():
        raising = f"raise NotImplementedError({problem!r})"
        yield from [raising] if condition == "True" else [f"if {condition}:", f"    {raising}"]
    if order:
        yield from _swapping(order.arguments)
    yield f"outputs = standard({passed})"
    yield "outputs = list(outputs) if isinstance(outputs, tuple) else [outputs]"
    if order:
        written = [name for name in order.arguments if name in joint.destinations.values()]
        yield from _swapping([*(f"outputs[{place}]" for place in order.results), *written])
    if joint.dimension:
        yield f"outputs = [each.movedim(-1, {joint.dimension}) for each in outputs]"
    yield from (f"outputs[{place}] = outputs[{place}].to({dtype})" for place, dtype in joint.integer_dtypes.items())
    for place, name in joint.destinations.items():
        yield from (f"if {name} is not None:", f"    outputs[{place}] = {name}.copy_(outputs[{place}])")
    count = sum(not each.when for each in joint.outputs.values()) if joint.returned is None else joint.returned
    if count:
        yield "return outputs[0]" if count == 1 else f"return tuple(outputs[:{count}])"


def _swapping(tensors: list[str]) -> list[str]:
    return ["if IS_SWAPPED:", *(f"    {each} = {each}.transpose(1, 2)" for each in tensors)] if tensors else []
