"""Learn a case's outputs from one run of its oracle, and find the same ones in what the kernel returns."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from kernelgate.answers import Bounded, MulAdd, OneOf
from kernelgate.capture.arguments import Arguments, Copies, plain
from kernelgate.capture.nesting import take_apart
from kernelgate.engine.differences import same_bits
from kernelgate.engine.memory.arena import is_plain_tensor
from kernelgate.engine.outcomes import WrongForm
from kernelgate.engine.overrides import watching
from kernelgate.engine.usercode import settings
from kernelgate.engine.usercode.blame import blaming_spec
from kernelgate.model.errors import OracleError, counted
from kernelgate.tensors import torch_private
from kernelgate.tensors.bits import name_of
from kernelgate.tensors.rounding import is_integer, round_once

_NUMBER = bool | int | float | complex
_ASK_THE_FORM = ("__get__", "__len__", "size", "dim", "numel", "stride")


class Results:
    def __init__(self, oracle: Callable[..., Any], arguments: Arguments) -> None:
        self._oracle, self._arguments = oracle, arguments
        values = arguments.values()
        result, copies, edited = self.run(values)
        self.written = [name for name in values if name in edited or _differ(copies.tensors[name], values[name])]
        for name in self.written:
            if copies.tensors[name].shape != values[name].shape:
                raise OracleError(f"the oracle resizes {name}; pass it with the shape that it is to have")
        before = Copies({}, arguments.objects).held()
        # Tensors that the oracle changes inside an object. They are judged as if they were returned.
        held = {path: now for path, now in copies.held().items() if path in before and _differ(now, before[path])}

        leaves = take_apart(result)[0]
        self._keys = set(result) if isinstance(result, Mapping) else None
        self._held = list(held)
        # For each place in the result: the name of the output, or of the written tensor that is returned there.
        self._names: dict[str, str | None] = {}
        for path, leaf in leaves.items():
            own = ("result" if f"output{path}" in values else "output") + path
            self._names[path] = None if leaf is None else self._written_one(leaf, copies) or own
        examples = {name: _example(name, leaves[path]) for path, name in self._names.items() if name}
        examples = {name: example for name, example in (examples | held).items() if name not in self.written}
        if not examples and not self.written:
            raise OracleError("the oracle returns nothing and writes no argument, so there is nothing to judge")
        self.device = arguments.device or next(iter(examples.values())).device
        self.returned = {name: torch.empty(t.shape, dtype=t.dtype, device="meta") for name, t in examples.items()}
        self.input_dtypes = {tensor.dtype for tensor in arguments.tensors.values() if tensor.is_floating_point()}
        floats = (tensor.dtype for tensor in arguments.tensors.values() if not is_integer(tensor.dtype))
        self._first_float = next(floats, None)
        self._numbers: set[str] = set()  # outputs for which the kernel returned one of Python's numbers
        # Those that it writes whole and never reads, such as an `out` argument. They can start poisoned.
        answers = examples | {name: copies.tensors[name] for name in self.written}
        self.buffers = [name for name in self.written if self._is_never_read(name, values, answers)]

    def run(
        self, values: Mapping[str, Tensor], before: Callable[[Copies], None] = lambda _: None
    ) -> tuple[Any, Copies, list[str]]:
        """The oracle's result, its arguments afterwards, and the names of those that torch wrote to."""
        arguments = self._arguments
        copies = arguments.copies({name: arguments.laid_out(name, tensor) for name, tensor in values.items()})
        counts = {name: torch_private.edit_count(tensor) for name, tensor in copies.tensors.items()}
        before(copies)
        with blaming_spec("the oracle"), settings.full_precision(), watching.refusing_overrides():
            result = arguments.call(self._oracle, copies)
        return (
            result,
            copies,
            [name for name, t in copies.tensors.items() if torch_private.edit_count(t) != counts[name]],
        )

    def _is_never_read(self, name: str, values: Mapping[str, Tensor], answers: Mapping[str, Tensor]) -> bool:
        like = values[name]
        for filling in (0, 1 if is_integer(like.dtype) else math.nan):
            try:
                filled = round_once(torch.full_like(like, filling, dtype=torch.float32), like.dtype)
                result, copies, _ = self.run({**values, name: filled})
                now = self.by_name(result, copies) | copies.tensors
            except (OracleError, WrongForm):
                return False
            if any(_differ(_example(key, now[key]), answer) for key, answer in answers.items()):
                return False
        return not self._arguments.layouts[name].overlaps

    def ignored_arguments(self) -> list[str]:
        """The tensors that the oracle passes to none of torch's functions, but to ask for their form."""
        with _Reads() as reads:
            copies = self.run(self._arguments.values(), lambda _: reads.tensors.clear())[1]
        return [name for name, tensor in copies.tensors.items() if id(tensor) not in reads.tensors]

    def changed_on_the_host(self, copies: Copies) -> list[str]:
        """The tensors that are not on the case's device, which this call changed though the oracle does not."""
        given = {name: value for name, value in self._arguments.objects.items() if isinstance(value, Tensor)}
        return [name for name, t in given.items() if name not in self._held and _differ(copies.objects[name], t)]

    def _written_one(self, leaf: Any, copies: Copies) -> str | None:
        return next((name for name in self.written if _is_same_memory(leaf, copies.tensors[name])), None)

    def by_name(self, result: Any, copies: Copies) -> dict[str, Any]:
        """The outputs in a result and in its call's objects. What stands for a written tensor is kept beside them."""
        leaves, outputs = take_apart(result)[0], {}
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
        return outputs | {path: held.get(path) for path in self._held}

    def _matched_by_order(self, leaves: list[Any], copies: Copies) -> dict[str, Any]:
        """A tuple may stand for a list, and a function need not return a tensor that it writes."""
        if len(leaves) == len(self._names):
            return dict(zip(self._names, leaves, strict=True))
        own = [leaf for leaf in leaves if leaf is not None and not self._written_one(leaf, copies)]
        paths = [path for path, name in self._names.items() if name and name not in self.written]
        if len(own) != len(paths):
            raise WrongForm(f"the kernel returned {counted(len(own), 'value')}, and the oracle {len(paths)}")
        return dict(zip(paths, own, strict=True))

    def check_dtype(self, name: str, dtype: torch.dtype) -> None:
        """An oracle may answer in float32 or float64, for a kernel that gives the first float argument's dtype."""
        theirs = self.returned[name].dtype
        is_working_precision = theirs.to_real() in (torch.float32, torch.float64) and theirs.itemsize > dtype.itemsize
        is_the_inputs = self._first_float is not None and dtype.to_real() == self._first_float.to_real()
        is_wide_enough = (is_the_inputs and dtype.itemsize > 1) or (name in self._numbers and not is_integer(dtype))
        if dtype != theirs and not (is_working_precision and is_wide_enough and dtype.is_complex == theirs.is_complex):
            mend = f"If that is meant, end the oracle with .to(torch.{name_of(dtype)})"
            raise WrongForm(f"{name}: dtype {name_of(dtype)}, expected {name_of(theirs)}. {mend}")

    def as_output(self, name: str, value: Any) -> Any:
        """What the kernel returned, as a plain tensor."""
        if isinstance(value, _NUMBER):
            self._numbers.add(name)
            dtype = torch.float64 if type(value) is float and self.input_dtypes == {torch.float64} else None
            return torch.full((), value, dtype=dtype, device=self.device)
        return plain(value) if isinstance(value, Tensor) else value


class _Reads(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.tensors: dict[int, Tensor] = {}

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if isinstance(result, Tensor) or getattr(function, "__name__", "") not in _ASK_THE_FORM:
            self.tensors |= {id(leaf): leaf for leaf in torch_private.leaves((args, kwargs)) if torch.is_tensor(leaf)}
        return result


def _is_alike(a: Any, b: Tensor) -> bool:
    return isinstance(a, Tensor) and (a.shape, a.dtype, a.device, a.layout) == (b.shape, b.dtype, b.device, b.layout)


def _is_same_memory(a: Any, b: Tensor) -> bool:
    return a is b or (_is_alike(a, b) and bool(b.numel()) and _place(a) == _place(b))


def _place(tensor: Tensor) -> tuple[object, ...]:
    return tensor.untyped_storage(), tensor.storage_offset(), tensor.stride()


def _differ(a: Tensor, b: Tensor) -> bool:
    a, b = plain(a), plain(b)
    if not (is_plain_tensor(a) and is_plain_tensor(b)):
        return False
    return not _is_alike(a, b) or not same_bits({"": a}, {"": b}, {})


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
