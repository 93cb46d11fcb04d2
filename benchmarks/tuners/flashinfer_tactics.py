"""Offer every tactic that FlashInfer's autotuner would time, for any operation that asks it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import flashinfer
from flashinfer.autotuner.autotuner import AutoTuner, OptimizationProfile, StaticDim
from torch import Tensor


def tactics(choose: Callable[[str, Any], Any]) -> AbstractContextManager[object]:
    def choose_one(tuner: Any, operation: str, runners: list[Any], _: Any, inputs: list[Any], **__: Any) -> Any:
        shapes = [[StaticDim(size) for size in getattr(each, "shape", (0,))] for each in inputs]
        profile = OptimizationProfile(shapes, [None] * len(inputs))
        variants = {"untuned": (runners[0], -1)}
        for runner in runners:
            for place, tactic in enumerate(runner.get_valid_tactics(inputs, profile)):
                variants[f"runner={type(runner).__name__},tactic={place}"] = runner, tactic
        return choose(operation, variants)

    return mock.patch.object(AutoTuner, "choose_one", choose_one)


def gemm(a: Tensor, b: Tensor) -> Any:
    return flashinfer.mm_bf16(a.contiguous(), b.mT.contiguous().mT, backend="cublaslt")
