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
    pairs, heads = math.gcd(q.shape[2] // 2, 4), math.gcd(q.shape[1], k.shape[1], 4)
    threads = (q.numel() + k.numel()) // (2 * pairs * heads)
    strides = (*q.stride()[:2], *k.stride()[:2])
    starts = (tensor.data_ptr() for tensor in (q, k, tables[0]))
    aligned = math.gcd(*starts, *(stride * q.itemsize for stride in strides)) % 16 == 0
    name = f"rope<{C_TYPES[q.dtype]}, {pairs}, {heads}, {int(aligned)}>"
    sizes = (q.shape[1], k.shape[1], q.shape[2], *strides)
    launch_threads(SOURCE, name, threads, q, k, *tables, *sizes)
    return q, k
