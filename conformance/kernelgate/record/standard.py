"""`record --extends`: a small oracle that takes the kernel's arguments, and calls a standard spec's with them."""

import inspect
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from kernelgate.cases.planner import Scope
from kernelgate.checking import oracle_of
from kernelgate.model.errors import SpecError, UsageError, shown
from kernelgate.spec import editing, loading, lookup
from kernelgate.spec.loading import Spec
from kernelgate.spec.vocabulary import DTYPES

Call = Mapping[str, Any]  # as it is stored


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
    spec, values = load(name), _values(calls)
    wanted = list(inspect.signature(oracle_of(spec.path)).parameters)
    joined = _joined(spec, wanted, values)
    passed = ", ".join(f"{key}={joined.get(key) or _default(spec, key)}" for key in wanted)
    defaults = calls[0]["about"]["defaults"]
    taken = ", ".join(f"{key}={defaults.get(key)!r}" for key in values if "." not in key)
    count = max(call.get("returned", 0) for call in calls) or sum(not each.when for each in spec.outputs.values())
    is_bundled = lookup.bundled().get(name) == spec.path
    where = repr(name) if is_bundled else f"Path(__file__).parent / {os.path.relpath(spec.path, file.parent)!r}"
    lines = [
        f'"""The oracle of {spec.name}, for the recorded arguments. See that they are joined rightly."""\n',
        *([] if is_bundled else ["from pathlib import Path\n"]),
        *(["import torch\n"] if "=torch." in passed else []),
        f"import kernelgate\n\nstandard = kernelgate.oracle_of({where})\n\n",
        f"def oracle({taken}):",
        f"    outputs = standard({passed})",
        f"    return outputs[{0 if count == 1 else f':{count}'}] if isinstance(outputs, tuple) else outputs\n",
    ]
    editing.replace(file, "\n".join(lines))
    yield f"its oracle is {spec.name}'s, called with {passed}. If that is not right, edit {shown(file)}"
    if unused := [key for key in values if key not in joined.values() and "." not in key and key != "self"]:
        yield f"that oracle has no use for {', '.join(unused)}"


def _values(calls: Sequence[Call]) -> dict[str, Any]:
    """Each argument as it is stored, in order. A module's parameters and numbers come too, as in `self.weight`."""
    found: dict[str, Any] = {}
    for call in sorted(calls, key=lambda call: -call["positional"]):
        found |= {name: value for name, value in call["arguments"].items() if found.get(name) is None}
    found |= {name: value for name, value in calls[0]["about"]["defaults"].items() if name not in found}
    for name, value in list(found.items()):
        if isinstance(value, dict) and (attributes := value.get("module")):
            [pairs] = attributes["_parameters"].values()
            own = {key: item for key, item in attributes.items() if key[0] != "_" and key != "training"}
            found |= {f"{name}.{key}": item for key, item in (*pairs, *own.items())}
    return found


def _joined(spec: Spec, wanted: Sequence[str], values: Mapping[str, Any]) -> dict[str, str]:
    """For the oracle's arguments, the kernel's: by their names, and then the tensors that it needs by their order."""

    def is_a_tensor(name: str) -> bool:
        return isinstance(values[name], dict) and "tensor" in values[name]

    def word(name: str) -> str:
        return name.rpartition(".")[2].lower()

    joined: dict[str, str] = {}
    for is_alike in (
        lambda key, name: key == word(name),
        lambda key, name: len(key) > 2 and key in word(name) and (key in spec.inputs) == is_a_tensor(name),
        lambda key, name: key in spec.inputs and not spec.inputs[key].when and is_a_tensor(name),
    ):
        for key in (key for key in wanted if key not in joined):
            if name := next((name for name in values if name not in joined.values() and is_alike(key, name)), None):
                joined[key] = name
    return joined


def _default(spec: Spec, key: str) -> str:
    """As code."""
    with suppress(SpecError, KeyError):
        value = Scope({}, spec.params)[key]
        return f"torch.{value}" if str(value) in DTYPES else repr(value)
    return "None"
