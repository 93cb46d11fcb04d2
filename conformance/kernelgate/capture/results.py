"""Learn a case's outputs from one run of its oracle, and find the same ones in what the kernel returns."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from kernelgate.answers import Bounded, MulAdd, OneOf
from kernelgate.capture.arguments import Arguments, Copies, plain, without_subclass
from kernelgate.engine.data.given import laid_out
from kernelgate.engine.differences import differ
from kernelgate.engine.memory.slots import Layout
from kernelgate.engine.oracle.reads import unread
from kernelgate.engine.outcomes import WrongForm
from kernelgate.engine.overrides import watching
from kernelgate.engine.usercode import settings
from kernelgate.engine.usercode.blame import blaming_spec
from kernelgate.model.errors import OracleError, counted
from kernelgate.tensors import torch_private, trees
from kernelgate.tensors.bits import name_of
from kernelgate.tensors.rounding import is_integer, round_once
from kernelgate.tolerance.auto.shadows import is_float

_NUMBER = bool | int | float | complex


class Results:
    def __init__(self, arguments: Arguments) -> None:
        self._arguments = arguments
        self._leave_out_workspaces()
        values = {name: plain(tensor) for name, tensor in arguments.tensors.items()}
        copies = self._copies()
        counts = {name: torch_private.edit_count(tensor) for name, tensor in copies.tensors.items()}
        result = self._run(copies)
        # A write that changes no value counts too, but for one by which a module only moves its weights.
        edited = [
            name
            for name in counts.keys() - arguments.enclosed
            if torch_private.edit_count(copies.tensors[name]) != counts[name]
        ]
        self.written = [name for name in values if name in edited or _differ(copies.tensors[name], values[name])]
        for name in self.written:
            if copies.tensors[name].shape != values[name].shape:
                raise OracleError(f"the oracle resizes {name}; pass it with the shape that it is to have")
        # Tensors that it replaces inside an object, or changes on another device. They are judged as if returned.
        before, inputs = Copies({}, arguments.objects).held(), set(map(id, copies.tensors.values()))
        held = {path: now for path, now in copies.held().items() if path in before and id(now) not in inputs}
        held = {path: now for path, now in held.items() if _differ(now, before[path])}
        self.written = [name for name in self.written if name not in held]

        items = trees.leaves("", result, records=True)
        self._keys = set(result) if isinstance(result, Mapping) else None
        self._held = {path: f"{path}, as replaced" if path in values else path for path in held}
        # For each place in the result: the name of the output, or of the written tensor that is returned there.
        self._names: dict[str, str | None] = {}
        for path, leaf in items.items():
            own = ("result" if f"output{path}" in values else "output") + path
            self._names[path] = None if leaf is None else self._written_one(leaf, copies) or own
        examples = {name: _example(name, items[path]) for path, name in self._names.items() if name}
        examples = {name: example for name, example in examples.items() if name not in self.written}
        examples |= {self._held[path]: plain(tensor) for path, tensor in held.items()}
        if not examples and not self.written:
            raise OracleError("the oracle returns nothing and writes no argument, so there is nothing to judge")
        self.device = arguments.device or next(iter(examples.values())).device
        self.returned = {name: _form_of(example) for name, example in examples.items()}
        # The tensors that are passed as such say more of a call's precision than an object's do.
        dtypes = [t.dtype for name, t in arguments.tensors.items() if name not in arguments.enclosed]
        floats = [d for d in dtypes if not is_integer(d)] or [
            t.dtype for t in values.values() if not is_integer(t.dtype)
        ]
        self.input_dtypes = {dtype for dtype in floats if dtype.is_floating_point}
        self._first_float = next(iter(floats), None)
        # Those that it writes whole and never reads, such as an `out` argument. They can start poisoned.
        answers = examples | {name: copies.tensors[name] for name in self.written}
        self.buffers = [name for name in self.written if self._is_never_read(name, answers)]

    def _copies(self, changes: Mapping[str, Tensor] | None = None) -> Copies:
        arguments = self._arguments
        values = {name: each.values for name, each in arguments.given.items()} | dict(changes or {})
        return arguments.copies(
            laid_out(arguments.plans, arguments.given, values, arguments.device or torch.device("cpu"))
        )

    def _run(self, copies: Copies) -> Any:
        with blaming_spec("the oracle"), settings.full_precision(), watching.refusing_overrides():
            return self._arguments.call_oracle(copies)

    def _leave_out_workspaces(self) -> None:
        """A tensor in an object is the kernel's own, unless it is a parameter or the oracle uses it."""
        tensors = self._arguments.tensors
        if names := [name for name in self._arguments.enclosed if not isinstance(tensors[name], torch.nn.Parameter)]:
            copies = self._copies()
            if workspaces := unread({name: copies.tensors[name] for name in names}, lambda: self._run(copies)):
                self._arguments.leave_out(workspaces)

    def _is_never_read(self, name: str, answers: Mapping[str, Tensor]) -> bool:
        given, like = self._arguments.given, answers[name]
        is_shared = given[name].view_of or any(each.view_of == name for each in given.values())
        if is_shared or Layout.of(self._arguments.plans[name]).overlaps:
            return False
        for filling in (0, 1 if is_integer(like.dtype) else math.nan):
            filled = round_once(torch.full(like.shape, filling, dtype=torch.float32, device=like.device), like.dtype)
            try:
                copies = self._copies({name: filled})
                now = self.answers(self._run(copies), copies)
            except (OracleError, WrongForm):
                return False
            if any(_differ(_example(key, now[key]), answer) for key, answer in answers.items()):
                return False
        return True

    def find_gradients(self, wanted: list[str]) -> tuple[dict[str, Tensor], list[str]]:
        """By one backward pass: the forms of the outputs that have a gradient, and the wanted inputs that get one."""
        copies = self._copies()
        edges = [get_gradient_edge(copies.tensors[name]) for name in wanted]  # before any write in place
        answers = self.answers(self._run(copies), copies)
        outputs = {name: answers[name] for name in (*self.returned, *self.written)}
        if not (
            roots := {
                name: t
                for name, t in outputs.items()
                if isinstance(t, Tensor) and t.requires_grad and is_float(t.dtype)
            }
        ):
            return {}, []
        with blaming_spec("the oracle's backward pass"), settings.full_precision():
            ones = list(map(torch.ones_like, roots.values()))
            found = torch.autograd.grad(list(roots.values()), edges, ones, allow_unused=True)
        reached = [name for name, gradient in zip(wanted, found, strict=True) if gradient is not None]
        return {name: _form_of(root) for name, root in roots.items()}, reached

    def changed_on_the_host(self, copies: Copies) -> list[str]:
        """The tensors that are not on the case's device, which this call changed though the oracle does not."""
        given = {name: value for name, value in self._arguments.objects.items() if isinstance(value, Tensor)}
        return [name for name, t in given.items() if name not in self._held and _differ(copies.objects[name], t)]

    def _written_one(self, leaf: Any, copies: Copies) -> str | None:
        return next((name for name in self.written if _is_same_memory(leaf, copies.tensors[name])), None)

    def answers(self, result: Any, copies: Copies) -> dict[str, Any]:
        """The oracle's, by name."""
        return self._by_name(result, copies) | {name: copies.tensors[name] for name in self.written}

    def outputs(self, result: Any, copies: Copies) -> dict[str, Any]:
        """Those that the kernel returns, as tensors with no subclass."""
        outputs = self._by_name(result, copies)
        for name, value in outputs.items():
            if is_number := isinstance(value, _NUMBER):
                dtype = torch.float64 if type(value) is float and self.input_dtypes == {torch.float64} else None
                value = torch.full((), value, dtype=dtype, device=self.device)
            if name in self.returned and isinstance(value, Tensor):
                self._check_dtype(name, value.dtype, is_number)
            outputs[name] = without_subclass(value)
        return outputs

    def _by_name(self, result: Any, copies: Copies) -> dict[str, Any]:
        """The outputs in a result and in its call's objects. What stands for a written tensor is kept beside them."""
        leaves, outputs = trees.leaves("", result, records=True), {}
        if isinstance(result, Mapping) and self._keys not in (None, set(result)):
            raise WrongForm(f"the kernel returned {', '.join(leaves)}, and the oracle {', '.join(self._names)}")
        if leaves.keys() != self._names.keys():
            leaves = self._matched_by_order(list(leaves.values()), copies)
        for path, leaf in leaves.items():
            name = self._names[path]
            if name in self.written and leaf is not None:
                assert name
                if not _is_alike(leaf, copies.tensors[name]) or self._written_one(leaf, copies) not in (None, name):
                    raise WrongForm(f"where the oracle returns {name}, the kernel returns something else")
                outputs[f"{name}, as returned"] = leaf
            elif name and name not in self.written:
                outputs[name] = leaf
        held = copies.held() if self._held else {}
        return outputs | {name: held.get(path) for path, name in self._held.items()}

    def _matched_by_order(self, leaves: list[Any], copies: Copies) -> dict[str, Any]:
        """A tuple may stand for a list, and a function need not return a tensor that it writes."""
        if len(leaves) == len(self._names):
            return dict(zip(self._names, leaves, strict=True))
        own = [leaf for leaf in leaves if leaf is not None and not self._written_one(leaf, copies)]
        paths = [path for path, name in self._names.items() if name and name not in self.written]
        if len(own) != len(paths):
            raise WrongForm(f"the kernel returned {counted(len(own), 'value')}, and the oracle {len(paths)}")
        return dict(zip(paths, own, strict=True))

    def _check_dtype(self, name: str, dtype: torch.dtype, is_number: bool) -> None:
        """An oracle may answer in float32 or float64, for a kernel that gives the first float argument's dtype."""
        if dtype == (theirs := self.returned[name].dtype):
            return
        is_working_precision = theirs.to_real() in (torch.float32, torch.float64) and theirs.itemsize > dtype.itemsize
        is_the_inputs = self._first_float is not None and dtype.to_real() == self._first_float.to_real()
        is_wide_enough = (is_the_inputs and dtype.itemsize > 1) or (is_number and not is_integer(dtype))
        if not (is_working_precision and is_wide_enough and dtype.is_complex == theirs.is_complex):
            mend = f"If that is meant, end the oracle with .to(torch.{name_of(dtype)})"
            raise WrongForm(f"{name}: dtype {name_of(dtype)}, expected {name_of(theirs)}. {mend}")


def _form_of(tensor: Tensor) -> Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")


def _is_alike(a: Any, b: Tensor) -> bool:
    return isinstance(a, Tensor) and (a.shape, a.dtype, a.device, a.layout) == (b.shape, b.dtype, b.device, b.layout)


def _is_same_memory(a: Any, b: Tensor) -> bool:
    return a is b or (_is_alike(a, b) and bool(b.numel()) and _place(a) == _place(b))


def _place(tensor: Tensor) -> tuple[object, ...]:
    return tensor.untyped_storage(), tensor.storage_offset(), tensor.stride()


def _differ(a: Tensor, b: Tensor) -> bool:
    a, b = plain(a), plain(b)
    return trees.is_plain_tensor(a) and trees.is_plain_tensor(b) and differ(a, b)


def _example(name: str, answer: Any) -> Tensor:
    """A tensor with the shape, dtype and device of one of the oracle's answers."""
    match answer:
        case Tensor():
            return answer.detach()
        case Bounded(value):
            return _example(name, value)
        case OneOf():
            return _example(name, answer.candidates[0])
        case MulAdd(a, b, c):
            return torch.as_tensor(a * b + c).detach().float()
    if not isinstance(answer, _NUMBER | np.ndarray | np.generic):
        raise OracleError(f"{name}: the oracle gave {type(answer).__name__}, not a tensor")
    return torch.from_numpy(np.array(answer))
