"""Find the custom operators that a call reaches, and put each to torch.library.opcheck."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kernelgate.engine.overrides import switching
from kernelgate.engine.usercode import settings
from kernelgate.tensors import torch_private
from kernelgate.tensors.trees import is_plain_tensor, map_leaves

# Its other tests compare the values of two runs. The compiled call is judged for that, by the spec's own tolerance.
_TESTS = {
    "test_schema": "does what its schema does not declare, such as writing an argument or returning a view of one",
    "test_faketensor": "has a fake kernel that is missing, or disagrees with the real one in shape, dtype or strides",
}


class OperatorCall(NamedTuple):
    operator: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Recorder(torch_private.DispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: dict[object, OperatorCall] = {}  # the first of each operator with each form of arguments

    @contextmanager
    def recording(self) -> Iterator[None]:
        with torch_private.without_compiling(), self:
            yield

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not torch_private.operator_facts(operator).is_torchs:
            tensors = [leaf for leaf in torch_private.leaves((args, kwargs)) if is_plain_tensor(leaf)]
            key = (operator, *((tensor.shape, tensor.stride(), tensor.dtype) for tensor in tensors))
            if key not in self.calls:
                self.calls[key] = OperatorCall(operator, *map_leaves(_copy, "", (tuple(args), dict(kwargs or {}))))
        return operator(*args, **(kwargs or {}))


def _copy(_: str, value: Any) -> Any:
    """As it is before the call, with its strides and offset."""
    if not is_plain_tensor(value):
        return value
    copy: Tensor = value.detach().new_empty(0)
    return copy.set_(value.untyped_storage().clone(), value.storage_offset(), value.shape, value.stride())


def problems_of(call: OperatorCall, own_settings: settings.Values) -> Iterator[str]:
    with settings.Applied(own_settings), switching.running("opcheck"):
        results = torch.library.opcheck(*call, test_utils=tuple(_TESTS), raise_exception=False)
    for test, result in results.items():
        # opcheck itself cannot compare 8-bit floats in every version of torch.
        is_unsupported = "not implemented for 'Float8" in str(result)
        if isinstance(result, BaseException) and not is_unsupported:
            yield f"the operator {call.operator} {_TESTS[test]}. opcheck's {test} says: {result}"
