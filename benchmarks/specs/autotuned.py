"""An autotuned Triton kernel: y = x + one row of 64."""

import triton
import triton.language as tl


@triton.autotune([triton.Config({"block": block}) for block in (256, 1024)], key=["size"])
@triton.jit
def add_row(x: tl.tensor, row: tl.tensor, y: tl.tensor, size: int, block: tl.constexpr) -> None:
    at = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(y + at, tl.load(x + at, at < size) + tl.load(row + at % 64), at < size)
