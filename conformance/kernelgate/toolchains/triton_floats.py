"""Give Triton's interpreter a launch's floats as compiled code gets them.

There each is a float32 scalar, which has methods and widens a 16-bit operand. The interpreter leaves it Python's.
"""

import inspect
import sys
from typing import Any

import numpy as np


def as_compiled(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    triton: Any = sys.modules["triton.runtime.interpreter"]

    def scalar(name: str, value: Any) -> Any:
        if not isinstance(value, float):
            return value
        annotation = str(inspect.get_annotations(kernel.fn).get(name))
        if "constexpr" in annotation:
            return value
        dtype = "float64" if annotation.endswith("64") else "float32"
        kind = getattr(triton.tl, dtype)
        with np.errstate(over="ignore"):
            return triton.tl.tensor(triton.TensorHandle(np.array([value], dtype), kind), kind)

    named = [*map(scalar, kernel.arg_names, args)]
    return [*named, *args[len(named) :]], {name: scalar(name, value) for name, value in kwargs.items()}
