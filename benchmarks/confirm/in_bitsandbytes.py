"""bitsandbytes' kernels. It needs a GPU."""

import subprocess
import sys
from typing import Any

import bitsandbytes
import torch
from torch import Tensor

from benchmarks.confirm.showing import draw, error, show, unaligned


def _by_4_bits(a: Tensor, weights: Tensor, bias: Tensor | None = None) -> Any:
    packed, state = bitsandbytes.functional.quantize_4bit(weights, quant_type="nf4")
    return bitsandbytes.matmul_4bit(a, packed, state, bias=bias)


def matmul_4bit_takes_a_strided_bias_for_dense() -> str:
    a, weights, bias = torch.zeros_like(draw(1, 64)), draw(8, 64), draw(16)[::2]
    return f"the result is {error(_by_4_bits(a, weights, bias), bias[None])}"


def matmul_4bit_faults_on_unaligned_activations() -> None:
    _by_4_bits(unaligned(draw(1, 64)), draw(8, 64))


def int8_quantizer_ends_the_process_on_no_rows() -> str | None:
    call = "bitsandbytes.functional.int8_vectorwise_quant(torch.empty(0, 4, dtype=torch.float16, device='cuda'))"
    ended = subprocess.run(
        [sys.executable, "-c", f"import bitsandbytes, torch; {call}"], capture_output=True, text=True
    )
    is_exit = ended.returncode and "Traceback" not in ended.stderr
    return f"it exits with status {ended.returncode}, and raises nothing" if is_exit else None


if __name__ == "__main__":
    show(
        matmul_4bit_takes_a_strided_bias_for_dense,
        matmul_4bit_faults_on_unaligned_activations,
        int8_quantizer_ends_the_process_on_no_rows,
    )
