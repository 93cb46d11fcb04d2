"""Derived outputs: functions of the kernel's outputs, such as a round trip, which are compared by value."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernelgate.engine.oracle.forms import Form
from kernelgate.engine.oracle.spec_code import SpecCode
from kernelgate.tensors.rounding import is_integer, round_once
from kernelgate.tolerance.auto.following import Follower
from kernelgate.tolerance.auto.runs import Oracle


def oracle_of(name: str, dtype: torch.dtype, code: SpecCode, forms: Mapping[str, Form]) -> Oracle:
    """The oracle, a cast to each output's dtype and the function are followed as one formula."""
    source = code.plan.derived[name].source
    assert source

    def evaluate(follower: Follower) -> dict[str, Any]:
        answers = code.followed_answers(follower)
        with follower.following():
            answers = {key: _cast(as_tensor(answers[key]), form[1]) for key, form in forms.items()}
        return {name: code.call(source, answers, follower=follower)}

    return Oracle(evaluate, {name: dtype})


def as_tensor(value: Any) -> Any:
    return torch.from_numpy(np.array(value)) if isinstance(value, int | float | np.generic | np.ndarray) else value


def _cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return round_once(tensor, dtype) if is_integer(dtype) else tensor.to(dtype)


def by_value(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """In that dtype, with -0 turned into 0, since either may be chosen among tied values."""
    tensor = tensor.detach().to(dtype)
    return tensor if is_integer(dtype) else tensor + 0.0


def common_dtype(a: torch.dtype, b: torch.dtype) -> torch.dtype:
    """A dtype that holds the values of both."""
    if a == b and is_integer(a):
        return a
    if is_integer(a) != is_integer(b):
        return torch.float64
    return torch.promote_types(*(torch.float16 if d.itemsize == 1 and not is_integer(d) else d for d in (a, b)))
