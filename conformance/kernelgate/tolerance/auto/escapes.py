"""Notice when an oracle's values leave torch, where their rounding cannot be followed."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from kernelgate.model.errors import OracleError
from kernelgate.tolerance.auto import formulas
from kernelgate.tolerance.auto.maxima import Maxima
from kernelgate.tolerance.auto.row_dots import RowDots
from kernelgate.tolerance.auto.shadows import is_float

_MEND = (
    "Write it with torch's ordinary operators, or give the output another tolerance, "
    "such as {ulp: 1} or {atol: ..., rtol: ...}"
)
_EXITS = {
    Tensor.numpy: "numpy",
    Tensor.__array__: "numpy",
    Tensor.__dlpack__: "another library",
    Tensor.data_ptr: "compiled code, through data_ptr()",
}
_READS = (Tensor.tolist, Tensor.item, Tensor.__float__)
_FEW = 4  # floats that may be read into Python as scalars, such as a scale


class CannotFollow(OracleError):
    def __init__(self, why: str) -> None:
        super().__init__(f"`auto` cannot follow the oracle: {why}. {_MEND}")


class Watcher(TorchFunctionMode):
    """Sees the calls that never reach the dispatcher, or not whole."""

    def __init__(self, maxima: Maxima) -> None:
        super().__init__()
        self._floats_read, self._row_dots, self._maxima = 0, RowDots(), maxima

    @property
    def has_read_data(self) -> bool:
        """Whether more than a few floats have gone into Python."""
        return self._floats_read > _FEW

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _EXITS and is_float(args[0].dtype):
            raise CannotFollow(f"it passes a float tensor to {_EXITS[function]}")
        if function in _READS and is_float(args[0].dtype):
            self._floats_read += args[0].numel()
        result = self._row_dots.call(formulas.FUNCTIONS.get(function, function), args, kwargs or {})
        self._maxima.watch(function, result)
        return result
