"""torchao's FP8 casts: the one that it trains with, and the one that it serves with."""

import torch
from torch import Tensor
from torchao.float8 import ScalingGranularity
from torchao.float8.float8_scaling_utils import hp_tensor_to_float8_dynamic
from torchao.float8.float8_training_tensor import LinearMMConfig
from torchao.quantization import Float8Tensor, PerBlock, PerRow, PerTensor


def for_training(x: Tensor, scaling: str, quant_dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Its scale multiplies the values, where the spec's divides them."""
    by_token = {"scaling_granularity": ScalingGranularity.AXISWISE, "axiswise_dim": -1} if scaling == "token" else {}
    cast = hp_tensor_to_float8_dynamic(x, quant_dtype, LinearMMConfig(), **by_token)
    return cast._data, cast._scale.reciprocal().reshape(-1, 1)


def for_inference(x: Tensor, scaling: str, group_size: int, quant_dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    granularity = {"tensor": PerTensor(), "token": PerRow(), "group": PerBlock([1, group_size])}[scaling]
    cast = Float8Tensor.from_hp(x, quant_dtype, granularity)
    return cast.qdata, cast.scale
