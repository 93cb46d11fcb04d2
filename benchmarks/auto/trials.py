"""One kernel on one set of inputs, judged by `auto` and by two common rules."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from kernelgate.tolerance.auto.following import Follower
from kernelgate.tolerance.auto.rule import AutoRule, IllConditioned
from kernelgate.tolerance.auto.runs import Oracle

T = TypeVar("T")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
BF16, FP16, FP32, FP8 = torch.bfloat16, torch.float16, torch.float32, torch.float8_e4m3fn


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


class Dice:
    """Seeded choices and data, which are the same on every machine."""

    def __init__(self, seed: str) -> None:
        self.random = random.Random(seed)
        self.generator = np.random.default_rng(self.random.getrandbits(63))

    def pick(self, *options: T) -> T:
        return self.random.choice(options)

    def size(self, least: int, most: int, step: int = 1) -> int:
        """Log-uniform, with both ends likely."""
        drawn = math.exp(self.random.uniform(math.log(least) - 0.5, math.log(most) + 0.5))
        return min(max(round(drawn / step) * step, least), most)

    def tensor(self, dtype: torch.dtype, *shape: int, data: str = "normal", scale: float = 1) -> Tensor:
        values = torch.as_tensor(self.generator.standard_normal(shape, np.float32), device=DEVICE)
        if data == "one sign":
            values = values.abs()
        elif data == "shifted":
            values = values + 4
        elif data == "outliers":
            values = torch.where(values.abs() > 2.6, values * 10, values)
        elif data == "constant":
            values = torch.full_like(values, self.random.uniform(0.1, 1))
        return (values * scale).to(dtype)


@dataclass(frozen=True)
class Trial:
    name: str  # of the kernel or the fault
    detail: str
    kernel: Callable[..., Tensor]
    oracle: Callable[..., Tensor]
    args: Sequence[Tensor]
    declared: Mapping[str, Any] = field(default_factory=dict)  # the keys under `auto`


class Result(NamedTuple):
    name: str
    detail: str
    margin: float  # NaN if the case was too ill-conditioned to judge
    passes_allclose: bool
    passes_twice_eager: bool
    message: str = ""


def judge(trial: Trial) -> Result:
    got = trial.kernel(*(tensor.clone() for tensor in trial.args))

    def evaluate(follower: Follower) -> dict[str, Tensor]:
        with follower.following():
            return {"y": trial.oracle(*trial.args)}

    oracle = Oracle(evaluate, {"y": got.dtype})
    exact = oracle.run()
    keys = {key: name_of(value) if isinstance(value, torch.dtype) else value for key, value in trial.declared.items()}
    try:
        ruling = AutoRule(oracle, exact, {"y": keys}, {"y": (DEVICE, None)}).judge("y", got)
        margin, message = ruling.margin, "\n  ".join(ruling.lines)
    except IllConditioned as error:
        margin, message = math.nan, str(error)

    right, eager = exact.values["y"].double(), trial.oracle(*trial.args).to(got.dtype)
    close = torch.allclose(got.double(), right.to(got.dtype).double(), rtol=1e-2, atol=1e-2)
    own_error, eager_error = (float((side.double() - right).abs().max()) for side in (got, eager))
    detail = ", ".join([trial.detail, *(f"{key}: {value}" for key, value in keys.items())])
    return Result(trial.name, detail, margin, close, own_error <= 2 * eager_error, message)
