"""Write a kernel's recorded calls into its spec, or add them to the one that it has."""

import importlib.util
import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kernelgate.capture import freedom, stored
from kernelgate.capture.example import Example
from kernelgate.capture.example_cases import import_oracle
from kernelgate.cases.examples import CALL, LAYER, call_file, guessed_oracle
from kernelgate.examples import writing
from kernelgate.examples.writing import Draft, section
from kernelgate.model.errors import OracleError, Place, SpecError, UsageError, first_line, shown
from kernelgate.record import journal, standard
from kernelgate.spec import document, editing, loading
from kernelgate.spec.axes import Axes
from kernelgate.spec.loading import Spec
from kernelgate.spec.plans import Function
from kernelgate.spec.vocabulary import DTYPES
from kernelgate.tensors.bits import name_of

_GRID, _IMPLEMENTATION = "calls", "recorded"


@dataclass(frozen=True)
class Target:
    kernel: Function
    oracle: Function | None
    standard: str | None  # the spec whose oracle it takes
    folder: Path

    @property
    def name(self) -> str:
        name = self.kernel.name.removeprefix("ops.") if self.kernel.module == "torch" else self.kernel.name
        return writing.label(name.removesuffix(".apply").removesuffix(".forward").removesuffix(".default"))

    @property
    def module(self) -> str:
        """The last part of its name, which is the same however it is spelt."""
        module = self.kernel.module
        return module.stem if isinstance(module, Path) else module.rpartition(".")[2]

    @property
    def spec(self) -> Path:
        return self.folder / f"{self.name}.yaml"

    def check(self) -> None:
        """That its calls will have a spec to go into."""
        if not self.spec.exists():
            if not (self.oracle or self.standard):
                raise UsageError(f"{self.kernel} needs an --oracle FUNCTION, or --extends and a standard spec")
            return
        examples = (spec := loading.load(self.spec)).examples
        if not examples or examples.recorded != journal.CALLS:
            raise UsageError(f"--output: {shown(self.spec)} is no recorded spec, so it is left as it is")
        editing.with_grids(editing.text_of(self.spec), [[]], _GRID, spec.grids, self.spec)

    def spelt(self, function: Function, file: str | None = None) -> str:
        if function.module == "torch" and function.name.startswith("ops."):
            return f"torch.{function.name}"
        return writing.text(f"{self.module_spelt(function.module, file)}:{function.name}")

    def module_spelt(self, module: Path | str, file: str | None) -> str:
        """By its path, if its name works only in this folder or only in the recorded program."""
        if isinstance(module, str):
            found = importlib.util.find_spec(module.partition(".")[0]) if module != "__main__" else None
            if found and found.origin and Path(found.origin).resolve().parent == Path.cwd().resolve():
                module = Path(found.origin).resolve()
            elif not found and file:
                module = Path(file)
        return os.path.relpath(module, self.folder) if isinstance(module, Path) else module


@dataclass(frozen=True)
class Recorded:
    number: int
    folder: Path
    content: dict[str, Any]

    @cached_property
    def example(self) -> Example:
        """With no values. It is empty if some argument cannot be made without the kernel's imports."""
        try:
            return Example(*stored.read(self.content, self.folder, torch.device("meta")))
        except ValueError:
            return Example({}, 0)

    @property
    def device(self) -> str:
        return next((form["device"] for form in self.content["tensors"] if form["device"] != "cpu"), "cpu")

    @property
    def dtype(self) -> str | None:
        """Of its first float tensor."""
        return next((name_of(t.dtype) for t in self.example.tensors.values() if t.is_floating_point()), None)

    def in_words(self) -> str:
        def spelt(value: Any) -> str:
            if isinstance(value, Tensor):
                return f"{name_of(value.dtype)}{list(value.shape)}"
            return repr(value) if isinstance(value, int | float | str | None) else type(value).__name__

        return first_line(", ".join(f"{path}={spelt(leaf)}" for path, leaf in self.example.leaves.items()))

    def sizes(self, inputs: Mapping[str, tuple[list[Any], str]]) -> Axes | None:
        """The values of the axes at which these shapes and dtypes are its own. None if there are none."""
        found: Axes = {}
        for name, (shape, dtype) in inputs.items():
            if (tensor := self.example.tensors.get(name)) is None or tensor.dim() != len(shape):
                return None
            for stated, actual in zip([*shape, dtype], [*tensor.shape, name_of(tensor.dtype)], strict=True):
                is_an_axis = str(stated).isidentifier() and stated not in DTYPES
                if str(found.setdefault(stated, actual) if is_an_axis else stated) != str(actual):
                    return None
        return found


def _numbered(calls: Path) -> list[Path]:
    return [file for file in calls.glob("*.json") if file.stem.isdecimal()]


def _content(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError) as error:
        raise UsageError(f"{shown(file)} is no recorded call: {error}") from None


def identities(targets: Sequence[Target], calls: Path) -> list[str]:
    """A call that its user has taken out of a spec stays known, and so stays out."""
    modules = {target.name: target.module for target in targets if target.spec.exists()}
    known = [content for content in map(_content, _numbered(calls)) if content["kernel"] in modules]
    for content in (content for content in known if content["module"] != modules[content["kernel"]]):
        raise UsageError(f"--output has a spec of {content['module']}'s {content['kernel']}; name another folder")
    return [content["identity"] for content in known]


def number_new_calls(targets: Sequence[Target], calls: Path) -> dict[str, list[Recorded]]:
    """In the program's order, across its kernels and processes. Those of a command that was killed come too."""
    found: dict[str, list[Recorded]] = {target.name: [] for target in targets}
    number = max((int(file.stem) for file in _numbered(calls)), default=0)
    for content in sorted(map(_content, (calls / journal.NEW).glob("*.json")), key=lambda content: content["time"]):
        if content["kernel"] in found:
            found[content["kernel"]].append(Recorded(number := number + 1, calls, content))
    return found


def clear_up(calls: Path) -> None:
    """Remove the folders that have stayed empty."""
    for folder in (calls / journal.NEW, calls / stored.BYTES, calls):
        with suppress(OSError):
            folder.rmdir()


def write(target: Target, calls: Sequence[Recorded]) -> list[str]:
    """Gives remarks."""
    remarks: list[str] = []
    is_new = not target.spec.exists()
    text = "\n".join([*_opening(target, calls, remarks), ""]) if is_new else editing.text_of(target.spec)
    spec = loading.from_document(document.parse(text, target.spec), target.spec)
    text = editing.with_grids(text, list(_grids(spec, calls)), _GRID, spec.grids, target.spec)
    for call in calls:  # without this machine's paths
        kept = {key: value for key, value in call.content.items() if key not in ("about", "time")}
        journal.put(call_file(call.folder, call.number), kept | {"module": target.module})
    editing.replace(target.spec, text)
    for call in calls:
        (call.folder / journal.NEW / f"{call.content['identity']}.json").unlink()
    if target.oracle and spec.oracle and not spec.oracle.name.startswith(target.oracle.name):
        remarks.append(f"it keeps its own oracle, {spec.oracle}")
    return remarks


def _grids(spec: Spec, calls: Sequence[Recorded]) -> Iterator[list[str]]:
    """One for the calls that the spec's `inputs` describe, with their sizes, and one for the others."""
    shapes = {name: tensor.shape.text if tensor.shape else "" for name, tensor in spec.inputs.items()}
    inputs = {
        name: (shapes[name].strip("[]").replace(",", " ").split(), tensor.dtype.text if tensor.dtype else "")
        for name, tensor in spec.inputs.items()
    }
    groups: defaultdict[bool, list[tuple[Axes, str]]] = defaultdict(list)
    for call in calls:
        sizes = call.sizes(inputs) or {}
        groups[bool(sizes)].append(({CALL: call.number, LAYER: call.content["layer"]} | sizes, call.in_words()))
    for group in groups.values():
        yield section("axes", writing.rows([case for case, _ in group], [words for _, words in group]))


def _opening(target: Target, calls: Sequence[Recorded], remarks: list[str]) -> Iterator[str]:
    """All of a new spec but its grids."""
    first = next((call for call in calls if call.device != "cpu"), calls[0])
    about = first.content["about"]
    kernel = replace(target.kernel, name=target.kernel.name + about["suffix"])
    keys = {"call": target.spelt(kernel, about["file"]), "device": first.device}
    keys |= {"emulate": "true"} if about["is_interpreted"] else {}
    keys |= {"arrays": first.content["arrays"]} if first.content["arrays"] else {}
    if about.get("registered_in"):
        keys["requires"] = f"[{writing.text(target.module_spelt(about['registered_in'], about['file']))}]"
    oracle = target.oracle
    if not oracle:
        assert target.standard
        file = guessed_oracle(target.spec)
        oracle = Function(file, "oracle", Place(target.spec, 0))
        remarks += standard.write_adapter(file, target.standard, [call.content for call in calls])
    draft = None
    try:
        oracle, function = import_oracle(oracle)
        draft = _draft(function, calls)
    except (OracleError, SpecError, ValueError, RuntimeError) as error:
        remarks.append(f"it has no domain, since the oracle could not be tried: {first_line(str(error))}")
    yield "# Written by `kernelgate record`. Edit it as you like: recording again only adds grids."
    yield from ["version: 1", f"oracle: {target.spelt(oracle)}"]
    yield from section("examples", [f"recorded: {journal.CALLS}", *(draft.keep() if draft else ())])
    yield from section("implementations", section(_IMPLEMENTATION, (f"{key}: {value}" for key, value in keys.items())))
    if draft:
        yield from [*draft.domain(), *draft.inputs()]


def _draft(oracle: Any, calls: Sequence[Recorded]) -> Draft:
    """Around a call of the commonest form. Its ranges reach all the sizes that were seen."""

    def form(call: Recorded) -> object:
        return tuple((name, tensor.dim()) for name, tensor in call.example.tensors.items())

    def unfitness(call: Recorded) -> tuple[int, int]:
        """A size of 0 or 1 hides what goes with it."""
        tensors = call.example.tensors.values()
        return sum(size < 2 for tensor in tensors for size in tensor.shape), sum(map(Tensor.numel, tensors))

    [(commonest, _)] = Counter(map(form, calls)).most_common(1)
    base = min((call for call in calls if form(call) == commonest), key=unfitness)
    found = freedom.of(oracle, Example(*stored.read(base.content, base.folder, torch.device(base.device))))
    dtypes = dict.fromkeys(call.dtype for call in (base, *calls) if call.dtype and form(call) == commonest)
    draft = Draft(found, base.number, [*dtypes])
    inputs = {name: (shape, draft.dtype_of(name)) for name, shape in draft.shapes.items()}
    draft.reach([sizes for call in calls if (sizes := call.sizes(inputs))])
    return draft
