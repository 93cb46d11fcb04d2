"""fla's autotuned kernels, under the specs' argument names."""

from typing import Any

from fla.modules import activations
from fla.modules.norm import layernorm
from torch import Tensor


def rms_norm(x: Tensor, weight: Tensor, residual: Tensor | None, eps: float) -> Any:
    return layernorm.rms_norm(x, weight, None, residual, eps, prenorm=residual is not None)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor | None, eps: float) -> Any:
    return layernorm.layer_norm(x, weight, bias, residual, eps, prenorm=residual is not None)


def swiglu(gate: Tensor, up: Tensor) -> Any:
    return activations.swiglu(gate, up)


def delta_rule(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor) -> Any:
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule  # which imports every operation of fla's

    return chunk_gated_delta_rule(q, k, v, g, beta)[0]
