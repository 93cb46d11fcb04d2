"""Learn which of an oracle's inputs and outputs are indices, by watching what it does with them."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from kernelgate.engine.memory.arena import Arena, Placed
from kernelgate.engine.oracle.spec_code import SpecCode
from kernelgate.engine.usercode import functions
from kernelgate.model.errors import OracleError
from kernelgate.tensors import torch_private

# The position of the argument that holds indices, lengths or offsets.
_INDEXING = {
    **dict.fromkeys(["repeat_interleave", "searchsorted", "bincount"], 0),
    **dict.fromkeys(["index", "index_put", "take", "put", "embedding", "nll_loss_forward", "nll_loss2d_forward"], 1),
    **dict.fromkeys(["index_select", "index_add", "index_copy", "index_fill", "index_reduce", "_grouped_mm"], 2),
    **dict.fromkeys(["gather", "scatter", "scatter_add", "scatter_reduce"], 2),
    **dict.fromkeys(["_index_put_impl", "_embedding_bag", "_embedding_bag_forward_only", "bucketize"], 1),
}
_SLICING = {"slice": 2, "select": 2, "split": 1, "split_with_sizes": 1}  # where their bounds start
_UNPACKING = ("__rshift__", "bitwise_right_shift", "bitwise_and")
_COMPARING = ("lt", "le", "gt", "ge", "eq", "ne")
_READS = (Tensor.tolist, Tensor.item, Tensor.__int__, Tensor.__index__)
# The position of the dimension along which these choose.
_CHOOSING = {"topk": 2, "kthvalue": 2} | dict.fromkeys(["sort", "argmax", "argmin", "max", "min", "median", "mode"], 1)
_ANY_INDEX = 2**20  # a number up to this may be an index, however small the case


class Choice(NamedTuple):
    """What holds of an output of indices, whatever the data."""

    limit: int  # they are below this
    distinct_along: int | None


def in_other_width(code: SpecCode, arena: Arena) -> Iterator[str]:
    """Of the inputs with the layout `other_width`, those that are indices. The rest stay as they are."""
    for name, tensor in code.plan.inputs.items():
        if not tensor or tensor.layout != "other_width" or arena.template[name] != Placed(name):
            continue
        values = code.draw.inputs[name]
        if values.dtype in (torch.int32, torch.int64) and values.numel():
            largest = int(values.long().abs().max())
            is_plausible = largest <= max(_ANY_INDEX, code.plan.most_elements)  # packed data has all its bits
            if largest < 2**31 and (tensor.index or (is_plausible and _is_index(code, name))):
                yield name


def _is_index(code: SpecCode, name: str) -> bool:
    """An input that the oracle does not take is another form of one that it does, as offsets are of counts."""
    if name not in functions.imported(code.plan.oracle).names:
        source = (tensor := code.plan.inputs[name]) and tensor.source
        taken = functions.imported(source).names if source else ()
        return any(_is_index(code, other) for other in taken if _is_whole(code.draw.inputs.get(other)))
    uses = _Uses()

    class Marking(SpecCode):
        def private(self, key: str, value: Any) -> Any:
            copy = super().private(key, value)
            if key == name:
                uses.derived.add(copy.untyped_storage())
            return copy

    with suppress(OracleError), _Reads(uses), uses:
        Marking(code.plan, code.draw, code.device, code.before_call).answers()
    return uses.has_indexed and not uses.has_unpacked


def choices(code: SpecCode) -> dict[str, Choice]:
    """The outputs that are the indices of a top k, a sort, a maximum or the like."""
    with _Choices() as seen:
        answers = code.answers()
    tensors = {name: answer for name, answer in answers.items() if _is_whole(answer)}
    found = {name: seen.known.get(tensor.untyped_storage()) for name, tensor in tensors.items()}
    return {name: choice for name, choice in found.items() if choice}


def _is_whole(value: Any) -> bool:
    return isinstance(value, Tensor) and not (value.is_floating_point() or value.is_complex())


class _Uses(torch_private.DispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.derived: set[torch.UntypedStorage] = set()  # from the input, and still whole numbers
        self.positions: set[torch.UntypedStorage] = set()  # likewise, from an `arange`
        self.read: set[int] = set()  # into Python
        self.has_indexed = self.has_unpacked = False

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, result = torch_private.operator_facts(operator).name, operator(*args, **(kwargs or {}))
        is_derived, is_of_positions = _any_in(args, self.derived), name == "arange" or _any_in(args, self.positions)
        if name in _INDEXING and _any_in(args[_INDEXING[name] : _INDEXING[name] + 1], self.derived):
            self.has_indexed = True
        elif name in _SLICING:
            bounds = torch_private.leaves(args[_SLICING[name] :])
            self.has_indexed |= any(type(bound) is int and bound in self.read for bound in bounds)
        elif is_derived and name == "_local_scalar_dense":
            self.read.add(result)
        elif is_derived:
            self.has_indexed |= name in _COMPARING and is_of_positions  # a length that masks
            self.has_unpacked |= name in _UNPACKING and not self.has_indexed
        for tensor in filter(_is_whole, torch_private.leaves(result)):
            if is_derived and tensor.dtype != torch.bool:
                self.derived.add(tensor.untyped_storage())
            if is_of_positions:
                self.positions.add(tensor.untyped_storage())
        return result


class _Reads(TorchFunctionMode):
    """These calls may never reach the dispatcher."""

    def __init__(self, uses: _Uses) -> None:
        super().__init__()
        self.uses = uses

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if function in _READS and _any_in(args, self.uses.derived):
            numbers = torch_private.leaves(result)
            self.uses.read.update(numbers, (b - a for a, b in itertools.pairwise(numbers)))
        return result


def _any_in(values: Any, storages: set[torch.UntypedStorage]) -> bool:
    return any(_is_whole(value) and value.untyped_storage() in storages for value in torch_private.leaves(values))


class _Choices(torch_private.DispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.known: dict[torch.UntypedStorage, Choice] = {}

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, result = torch_private.operator_facts(operator).name, operator(*args, **(kwargs or {}))
        last = result[-1] if isinstance(result, tuple) else result
        if not _is_whole(last) or not args or not isinstance(args[0], Tensor):
            return result
        if name in _CHOOSING and (isinstance(result, tuple) or name.startswith("arg")):
            default = None if name.startswith("arg") else -1
            dim = args[_CHOOSING[name]] if len(args) > _CHOOSING[name] else (kwargs or {}).get("dim", default)
            count = args[0].numel() if dim is None or not args[0].dim() else args[0].shape[dim]
            self.known[last.untyped_storage()] = Choice(count, dim if name in ("topk", "sort") else None)
        elif name in ("_to_copy", "clone") and (choice := self.known.get(args[0].untyped_storage())):
            self.known[last.untyped_storage()] = choice
        return result
