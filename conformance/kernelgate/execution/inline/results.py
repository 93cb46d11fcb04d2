"""Learn a case's outputs from one run of its oracle, and find the same ones in what the kernel returns."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernelgate import torch_private
from kernelgate.answers import Bounded, MulAdd, OneOf
from kernelgate.errors import OracleError, counted
from kernelgate.execution.calling import settings
from kernelgate.execution.calling.blame import blaming_spec
from kernelgate.execution.differences import same_bits
from kernelgate.execution.inline.arguments import Arguments
from kernelgate.execution.outcomes import WrongForm
from kernelgate.numerics.bits import dense_copy, name_of
from kernelgate.numerics.rounding import is_integer

_NUMBER = bool | int | float | complex


class Results:
    def __init__(self, oracle: Callable[..., Any], arguments: Arguments) -> None:
        tensors = {name: dense_copy(tensor) for name, tensor in arguments.tensors.items()}
        edits = {name: torch_private.edit_count(tensor) for name, tensor in tensors.items()}
        with blaming_spec("the oracle"), settings.full_precision():
            self._leaves = torch_private.flattened(arguments.call(oracle, tensors, arguments.copy_objects()))[0]
        self.written = [
            name
            for name, tensor in tensors.items()
            if torch_private.edit_count(tensor) != edits[name]
            or not same_bits({name: tensor.detach()}, {name: arguments.tensors[name].detach()}, {})
        ]
        # For each output that is returned, its place in the result and an example.
        self._paths: dict[str, str] = {}
        self.returned: dict[str, Tensor] = {}
        for path, leaf in self._leaves.items():
            if leaf is not None and not any(leaf is tensors[name] for name in self.written):
                name = ("result" if "output" in tensors or f"output{path}" in tensors else "output") + path
                self._paths[name], self.returned[name] = path, _example(name, leaf)
        if not self.returned and not self.written:
            raise OracleError(
                "the oracle returns nothing and writes none of its arguments, so there is nothing to judge"
            )
        self.device = arguments.device or next(iter(self.returned.values())).device
        self.returned = {name: example.to("meta") for name, example in self.returned.items()}
        self._leaves = dict.fromkeys(self._leaves)
        floats = [tensor.dtype for tensor in arguments.tensors.values() if tensor.is_floating_point()]
        self.narrowest_input = min(floats, key=lambda dtype: dtype.itemsize, default=None)

    def by_name(self, result: Any, tensors: Mapping[str, Tensor]) -> dict[str, Any]:
        """The returned outputs in a result. What stands for a tensor that is written in place is kept beside them."""
        leaves = torch_private.flattened(result)[0]
        if leaves.keys() != self._leaves.keys():
            leaves = self._matched_by_order(leaves, tensors)
        paths = {path: name for name, path in self._paths.items()}
        return {paths.get(path, f"also {path}"): leaf for path, leaf in leaves.items()}

    def _matched_by_order(self, leaves: dict[str, Any], tensors: Mapping[str, Tensor]) -> dict[str, Any]:
        """A tuple may stand for a list, and a function need not return a tensor that it writes."""
        own = [
            leaf for leaf in leaves.values() if leaf is not None and all(leaf is not tensors[n] for n in self.written)
        ]
        has_keys = all(any("['" in path for path in paths) for paths in (leaves, self._leaves))
        if has_keys:
            raise WrongForm(f"the kernel returned {', '.join(leaves)}, and the oracle {', '.join(self._leaves)}")
        if len(leaves) == len(self._leaves):
            return dict(zip(self._leaves, leaves.values(), strict=True))
        if len(own) == len(self._paths):
            return dict(zip(self._paths.values(), own, strict=True))
        raise WrongForm(f"the kernel returned {counted(len(own), 'value')}, and the oracle {len(self._paths)}")

    def check_dtype(self, name: str, dtype: torch.dtype) -> None:
        """An oracle may answer in float32 or float64, for a kernel that rounds to no less than its narrowest input."""
        theirs = self.returned[name].dtype
        if dtype == theirs:
            return
        is_working_precision = theirs.to_real() in (torch.float32, torch.float64) and theirs.itemsize > dtype.itemsize
        least = self.narrowest_input.itemsize if self.narrowest_input else 2
        is_alike = not is_integer(dtype) and dtype.is_complex == theirs.is_complex and dtype.to_real().itemsize >= least
        if not (is_working_precision and is_alike):
            mend = f"If that is meant, end the oracle with .to(torch.{name_of(dtype)})"
            raise WrongForm(f"{name}: dtype {name_of(dtype)}, expected {name_of(theirs)}. {mend}")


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


def as_output(value: Any, device: torch.device) -> Any:
    """A number that the kernel returned, as a tensor."""
    return torch.full((), value, device=device) if isinstance(value, _NUMBER) else value
