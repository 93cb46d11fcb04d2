"""Read the precision of torch code, from the dtypes of the operators that it runs."""

import inspect
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

import kernelgate
from kernelgate.engine.evidence.signs import Sign, at
from kernelgate.tensors import torch_private
from kernelgate.tensors.bits import name_of
from kernelgate.tensors.trees import is_plain_tensor
from kernelgate.tolerance.auto.operators import Kind, kind_of
from kernelgate.tolerance.auto.shadows import is_float

_TORCH, _ENGINE = (Path(module.__file__ or "").parent for module in (torch, kernelgate))
_ON_THE_WAY = (__file__, torch_private.__file__)  # from a kernel's line to its operator
_EXACT = (Kind.UNFOLLOWED, Kind.MOVE, Kind.EXACT, Kind.JUMP, Kind.ORDER, Kind.SORT)
# Each of torch's flags for fp32 products, and the operators that obey it. In inference mode composites arrive whole.
_FLAGS = {
    "conv": re.compile(r"convolution|^conv(_transpose)?\dd$"),
    "rnn": re.compile(r"rnn|^lstm$|^gru$"),
    "matmul": re.compile(r"^(b?mm|addb?mm|baddbmm|matmul|linear|einsum|tensordot)$|attention|transformer"),
}
_BACKENDS = {"cuda": "cuda", "cpu": "mkldnn"}


def flagged_operands(operator: str, device: torch.device | None) -> str | None:
    """What torch's flags now let this operator round its fp32 operands to, if to anything."""
    flag = next((flag for flag, operators in _FLAGS.items() if operators.search(operator)), None)
    if not (flag and device and device.type in _BACKENDS):
        return None
    return {"tf32": "tf32", "bf16": "bfloat16"}.get(torch_private.fp32_precision_reader(_BACKENDS[device.type], flag)())


class Reader(torch_private.DispatchMode):
    """Watches one call. A result of fewer than `itemsize` bytes counts as rounded."""

    def __init__(self, itemsize: int) -> None:
        super().__init__()
        self.itemsize = itemsize
        self.is_partial = False  # some step could round in a way that no dtype shows
        self.has_overflowed = False
        self._kinds: set[Kind] = set()
        self._signs: dict[str, Sign] = {}
        self._behind: WeakKeyDictionary[torch.UntypedStorage, set[str]] = WeakKeyDictionary()  # the last roundings
        self._blank: WeakKeyDictionary[torch.UntypedStorage, str] = WeakKeyDictionary()  # that torch has not written
        self._buffers = Counter[str]()
        self._used: set[str] = set()  # those whose results were computed with

    @property
    def _arithmetic(self) -> set[Kind]:
        return self._kinds.difference(_EXACT, [Kind.CAST])

    @property
    def is_all_torch(self) -> bool:
        """Whether it computes with torch's operators, and makes no blank tensor for other code to fill."""
        return bool(self._arithmetic) and Kind.UNFOLLOWED not in self._kinds

    @property
    def has_only_products(self) -> bool:
        return self._arithmetic == {Kind.PRODUCT}

    def signs(self, outputs: Iterable[Tensor]) -> list[Sign]:
        """Without the final rounding of an output."""
        narrow = [(each, f" to {name_of(each.dtype)}") for each in outputs if each.itemsize < self.itemsize]
        last = Counter(deed for each, words in narrow for deed in self._roundings([each]) if deed.endswith(words))
        final = last.keys() - self._used - (self._buffers - last).keys()  # one line may make other buffers too
        return [sign for deed, sign in self._signs.items() if deed not in final]

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        facts, kwargs = torch_private.operator_facts(operator), kwargs or {}
        result = operator(*args, **kwargs)
        kind, is_cast = kind_of(facts.name, args, kwargs), facts.name in ("_to_copy", "to", "copy")
        operands, results = _floats(args[1:] if facts.name == "copy" else [args, kwargs]), _floats(result)
        reads_bits = facts.name == "view" and isinstance(args[-1], torch.dtype)
        self.is_partial |= reads_bits or not facts.is_torchs
        if results and not facts.is_view:
            self._kinds.add(kind)
        if "empty" in facts.name and results and results[0].numel() and results[0].itemsize < self.itemsize:
            self._note_buffer(results[0])
            return result
        if not (operands and results) or (facts.is_view and not is_cast):
            return result
        behind, dtype = self._roundings(operands), results[0].dtype
        if kind not in _EXACT:
            self.has_overflowed |= _has_inf(results) and not _has_inf(operands)
        if kind not in _EXACT and not is_cast:
            self._used |= behind
            behind = set()
        if dtype.itemsize < self.itemsize and kind not in _EXACT and not (is_cast and _is_exact(operands[0], dtype)):
            behind.add(self._note_rounding("a cast" if is_cast else f"`{facts.name}`", name_of(dtype)))
        if dtype == torch.float32 and (narrow := flagged_operands(facts.name, results[0].device)):
            remedy = "turn off torch's flag for that, as with `torch.backends.fp32_precision = 'ieee'`"
            self._note(Sign.of_product(f"`{facts.name}`{_place()}", narrow, remedy))
        if facts.name.startswith("_scaled_") and operands[0].is_cuda and operands[0].itemsize == 1:
            self._note(Sign.of_fp8_sums(f"`{facts.name}`{_place()}", "multiply in 16 bits"))
        for tensor in results:
            self._behind[tensor.untyped_storage()] = behind
            self._signs.pop(self._blank.pop(tensor.untyped_storage(), ""), None)  # torch writes it, and that is seen
        return result

    def _note_buffer(self, tensor: Tensor) -> None:
        """Compiled code rounds what it stores there, which its own text shows as no more than a final rounding."""
        sign = Sign.of_rounding(f"storing to the buffer that is made{_place()}", name_of(tensor.dtype), False)
        self._blank[tensor.untyped_storage()] = self._note(sign)
        self._behind[tensor.untyped_storage()] = {sign.deed}
        self._buffers[sign.deed] += 1

    def _note_rounding(self, subject: str, dtype: str) -> str:
        sign = Sign.of_rounding(subject + _place(), dtype, may_accumulate=subject != "a cast")
        if subject == "`add`" and torch_private.running_node_name() == "ToCopyBackward0":
            deed = f"it casts one input twice, as by two calls of `x.float()`, so autograd adds two {dtype} gradients"
            self._signs = {deed: sign._replace(deed=deed, remedy="cast it once, and reuse the result")} | self._signs
            self._used.add(deed)
        return self._note(sign)

    def _note(self, sign: Sign) -> str:
        return self._signs.setdefault(sign.deed, sign).deed

    def _roundings(self, tensors: Iterable[Tensor]) -> set[str]:
        return {deed for tensor in tensors for deed in self._behind.get(tensor.untyped_storage(), ())}


def _floats(nested: Any) -> list[Tensor]:
    return [leaf for leaf in torch_private.leaves(nested) if is_plain_tensor(leaf) and is_float(leaf.dtype)]


def _has_inf(tensors: list[Tensor]) -> bool:
    return any(tensor.itemsize > 1 and bool(tensor.isinf().any()) for tensor in tensors)


def _is_exact(tensor: Tensor, dtype: torch.dtype) -> bool:
    return tensor.dtype == dtype or tensor.to(dtype).to(tensor.dtype).equal(tensor)


def _place() -> str:
    """The line of the kernel that is running. Autograd's own steps have none."""
    frame = inspect.currentframe()
    while frame and (frame.f_code.co_filename in _ON_THE_WAY or Path(frame.f_code.co_filename).is_relative_to(_TORCH)):
        frame = frame.f_back
    if frame and (not (path := Path(frame.f_code.co_filename)).is_relative_to(_ENGINE) or "bundled" in path.parts):
        return at(str(path), frame.f_lineno)
    return " in the backward pass" if torch_private.running_node_name() else ""
