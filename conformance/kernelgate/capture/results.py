"""Learn a case's outputs from one run of its oracle, and find the same ones in what the kernel returns."""

import enum
import math
from collections.abc import Mapping
from contextlib import closing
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
from kernelgate.tensors import arrays, torch_private, trees
from kernelgate.tensors.bits import name_of
from kernelgate.tensors.rounding import is_integer, round_once
from kernelgate.tensors.views import form
from kernelgate.tolerance.auto.shadows import is_float
from kernelgate.tolerance.rates import with_picks

_NUMBER = bool | int | float | complex
_LABEL = str | enum.Enum | torch.dtype | torch.device | torch.Size  # in a result, these must be equal
_RETURNED = ", as returned"  # ends the name of what a function returns for a tensor that it writes


class Results:
    def __init__(self, arguments: Arguments) -> None:
        self._arguments = arguments
        self._leave_out_workspaces()
        copies = self._copies()
        result, self.written = self._run_and_find_writes(copies)
        replaced = self._replaced_in(copies)
        self._held = {path: f"{path}, as replaced" if path in arguments.tensors else path for path in replaced}

        leaves = trees.leaves_of_result(result)
        self._keys = set(result) if isinstance(result, Mapping) else None
        self._labels = {path: leaf for path, leaf in leaves.items() if _is_label(leaf)}
        # For each place in the result: the name of the output, or of the written tensor that is returned there.
        self._names: dict[str, str | None] = {}
        for path, leaf in leaves.items():
            own = ("result" if f"output{path}" in arguments.tensors else "output") + path
            is_output = leaf is not None and path not in self._labels
            self._names[path] = self._written_one(leaf, copies) or own if is_output else None
        answers = {name: _example(name, answer) for name, answer in self.answers(result, copies).items()}
        if not answers:
            raise OracleError("the oracle returns nothing and writes no argument, so there is nothing to judge")
        self.device = arguments.device or next(iter(answers.values())).device
        self.returned = {name: _without_values(t) for name, t in answers.items() if name not in self.written}
        # Those that it writes whole and never reads, such as an `out` argument. They can start poisoned.
        self.buffers = [name for name in self.written if self._is_never_read(name, answers)]

    def _run_and_find_writes(self, copies: Copies) -> tuple[Any, list[str]]:
        """A write that changes no value counts too. An RNN that moves its weights to other memory makes none."""
        before = {name: (t.untyped_storage(), torch_private.edit_count(t)) for name, t in copies.tensors.items()}
        result, written = self._run(copies), []
        for name, now in copies.tensors.items():
            storage, count = before[name]
            if now.shape != self._arguments.tensors[name].shape:
                raise OracleError(f"the oracle resizes {name}; pass it with the shape that it is to have")
            is_edited = torch_private.edit_count(now) != count and now.untyped_storage() is storage
            if is_edited or _differ(now, self._arguments.tensors[name]):
                written.append(name)
        return result, written

    def _replaced_in(self, copies: Copies) -> list[str]:
        """Tensors that the oracle replaced in an argument, or changed on another device. They count as returned.

        In a container, one of another dtype is only the oracle's working copy.
        """
        arguments, inputs = self._arguments, set(map(id, copies.tensors.values()))
        in_objects = Copies({}, arguments.objects, {}).held()
        before = Copies({}, {}, arguments.containers).held() | in_objects
        others = {path: now for path, now in copies.held().items() if path in before and id(now) not in inputs}
        others = {path: now for path, now in others.items() if path in in_objects or now.dtype == before[path].dtype}
        return [path for path, now in others.items() if _differ(now, before[path])]

    def _copies(self, changes: Mapping[str, Tensor] | None = None) -> Copies:
        arguments = self._arguments
        values = {name: each.values for name, each in arguments.given.items()} | dict(changes or {})
        device = arguments.device or torch.device("cpu")
        return arguments.copies(laid_out(arguments.plans, arguments.given, values, device))

    def _run(self, copies: Copies) -> Any:
        with blaming_spec("the oracle"), settings.full_precision(), watching.refusing_overrides():
            return self._arguments.call_oracle(copies)

    def _leave_out_workspaces(self) -> None:
        """A tensor in an object is the kernel's own, unless it is a parameter or the oracle uses it.

        One that the oracle resizes has no fixed place, and is judged as if it were replaced.
        """
        tensors = self._arguments.tensors
        if names := [name for name in self._arguments.enclosed if not isinstance(tensors[name], torch.nn.Parameter)]:
            copies = self._copies()
            workspaces = unread({name: copies.tensors[name] for name in names}, lambda: self._run(copies))
            if others := workspaces + [name for name in names if copies.tensors[name].shape != tensors[name].shape]:
                self._arguments.leave_out(others)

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

    def depend_on_the_last_call(self) -> bool:
        """Whether the oracle's module carries a state in its attributes, such as a hidden state or a position.

        A cache changes attributes too, but no answer.
        """
        if not self._arguments.modules.has_the_oracle:
            return False
        calls = self._arguments.call_oracle_twice(self._copies(), self._copies())
        try:
            with closing(calls), blaming_spec("the oracle"), settings.full_precision():
                answers = [[_example(*item).clone() for item in self.answers(*call).items()] for call in calls]
        except (OracleError, WrongForm):  # such as a cache of keys that is full after one call
            return True
        return any(form(a) != form(b) or _differ(a, b) for a, b in zip(answers[0], answers[-1], strict=True))

    def find_gradients(self, wanted: list[str]) -> tuple[dict[str, Tensor], list[str]]:
        """By one backward pass: the forms of the outputs that have a gradient, and the wanted inputs that get one."""
        copies = self._copies()
        edges = [get_gradient_edge(copies.tensors[name]) for name in wanted]  # before any write in place
        answers = self.answers(self._run(copies), copies)
        answers |= {name: with_picks(name, a, None) for name, a in answers.items() if isinstance(a, OneOf) and a.rates}
        tensors = {name: t for name, t in answers.items() if isinstance(t, Tensor) and is_float(t.dtype)}
        if not (roots := {name: tensor for name, tensor in tensors.items() if tensor.requires_grad}):
            return {}, []
        with blaming_spec("the oracle's backward pass"), settings.full_precision():
            ones = list(map(torch.ones_like, roots.values()))
            found = torch.autograd.grad(list(roots.values()), edges, ones, allow_unused=True)
        reached = [name for name, gradient in zip(wanted, found, strict=True) if gradient is not None]
        return {name: _without_values(root) for name, root in roots.items()}, reached

    def changed_on_the_host(self, copies: Copies) -> list[str]:
        """The tensors that are not on the case's device, which this call changed though the oracle does not."""
        given = {name: value for name, value in self._arguments.objects.items() if isinstance(value, Tensor)}
        return [name for name, t in given.items() if name not in self._held and _differ(copies.objects[name], t)]

    def _written_one(self, leaf: Any, copies: Copies) -> str | None:
        return next((name for name in self.written if _is_same_memory(leaf, copies.tensors[name])), None)

    def answers(self, result: Any, copies: Copies) -> dict[str, Any]:
        """The oracle's, by name."""
        returned = {name: each for name, each in self._by_name(result, copies).items() if not name.endswith(_RETURNED)}
        return returned | {name: copies.tensors[name] for name in self.written}

    def outputs(self, result: Any, copies: Copies) -> dict[str, Any]:
        """Those that the kernel returns, as tensors with no subclass."""
        outputs = self._by_name(result, copies)
        for name, value in outputs.items():
            if is_number := isinstance(value := arrays.as_tensor(value), _NUMBER):
                dtype = torch.float64 if type(value) is float and {*self._arguments.floats} == {torch.float64} else None
                value = torch.full((), value, dtype=dtype, device=self.device)
            if name in self.returned and isinstance(value, Tensor):
                self._check_dtype(name, value.dtype, is_number)
            outputs[name] = without_subclass(value)
        return outputs

    def _by_name(self, result: Any, copies: Copies) -> dict[str, Any]:
        """The outputs in a result and in its call's objects. What stands for a written tensor is kept beside them."""
        leaves, outputs = trees.leaves_of_result(result), {}
        is_alike = leaves.keys() == self._names.keys()
        has_other_keys = isinstance(result, Mapping) and self._keys not in (None, set(result))
        if has_other_keys or (not is_alike and _have_other_keys(list(leaves), list(self._names))):
            raise WrongForm(f"the kernel returned {', '.join(leaves)}, and the oracle {', '.join(self._names)}")
        if not is_alike:
            leaves = self._matched_by_order(list(leaves.values()), copies)
        for path, label in self._labels.items():
            if path not in leaves or isinstance(leaves[path], Tensor) or leaves[path] != label:
                raise WrongForm(f"output{path}: the kernel returned {leaves.get(path)!r}, and the oracle {label!r}")
        for path, leaf in leaves.items():
            name = self._names[path]
            if name in self.written and leaf is not None:
                assert name
                if not _is_alike(leaf, copies.tensors[name]) or self._written_one(leaf, copies) not in (None, name):
                    raise WrongForm(f"where the oracle returns {name}, the kernel returns something else")
                outputs[name + _RETURNED] = leaf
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
        is_the_inputs = any(dtype.to_real() == first.to_real() for first in self._arguments.floats[:1])
        is_wide_enough = (is_the_inputs and dtype.itemsize > 1) or (is_number and not is_integer(dtype))
        if not (is_working_precision and is_wide_enough and dtype.is_complex == theirs.is_complex):
            mend = f"If that is meant, end the oracle with .to(torch.{name_of(dtype)})"
            raise WrongForm(f"{name}: dtype {name_of(dtype)}, expected {name_of(theirs)}. {mend}")


def _is_label(leaf: Any) -> bool:
    return isinstance(leaf, _LABEL) and not isinstance(leaf, _NUMBER)


def _have_other_keys(paths: list[str], others: list[str]) -> bool:
    """Whether matching two results by their order would join two different keys of dicts."""
    keys = [[trees.last_key(path) if path.endswith("]") else None for path in each] for each in (paths, others)]
    return len(paths) == len(others) and any(a and b and a != b for a, b in zip(*keys, strict=True))


def _without_values(tensor: Tensor) -> Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")


def _is_alike(a: Any, b: Tensor) -> bool:
    return isinstance(a, Tensor) and form(a) == form(b)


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
