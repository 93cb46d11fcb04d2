"""Rotary position embedding, in place. rope.cu states the contract."""

import math
from pathlib import Path

from torch import Tensor

from kernelgate.cuda import Source

from ..contracts import rope_tables
from .common import C_TYPES, launch_threads

SOURCE = Source(Path(__file__).with_suffix(".cu"))


def apply_fused_qk_complex_rope_inplace(q: Tensor, k: Tensor, prepared: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    tables = rope_tables(q, k, prepared)
    pairs = math.gcd(q.shape[2] // 2, 4)
    threads = (q.numel() + k.numel()) // (2 * pairs)
    sizes = (q.shape[1], k.shape[1], q.shape[2], *q.stride()[:2], *k.stride()[:2])
    launch_threads(SOURCE, f"rope<{C_TYPES[q.dtype]}, {pairs}>", threads, q, k, *tables, *sizes)
    return q, k
