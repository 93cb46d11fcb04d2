"""Rotate adjacent pairs of q and k in place: (x, y) becomes (x c - y s, x s + y c) in fp32, rounded once."""

import triton
import triton.language as tl
from torch import Tensor

from ..contracts import cdiv, rope_tables

TILE = 4096  # elements of one program


@triton.jit(do_not_specialize=["rows", "heads"])
def _rotate(
    data: tl.tensor,
    cache: tl.tensor,
    positions: tl.tensor,
    rows: tl.int64,
    heads: tl.int64,
    token_stride: tl.int64,
    head_stride: tl.int64,
    SIZE: tl.constexpr,
    ROWS: tl.constexpr,
    PAIRS: tl.constexpr,
) -> None:
    """A row is one head of one token. PAIRS is SIZE / 2, rounded up to a power of two."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    token, live = row // heads, row < rows
    pair, element = tl.arange(0, PAIRS)[None, :], tl.arange(0, 2 * PAIRS)[None, :]
    angles = cache + tl.load(positions + token, mask=live, other=0) * SIZE + pair
    c = tl.load(angles, mask=live & (pair < SIZE // 2))
    s = tl.load(angles + SIZE // 2, mask=live & (pair < SIZE // 2))

    # Whole rows are loaded and then split, so that the accesses are contiguous.
    addresses, inside = data + token * token_stride + row % heads * head_stride + element, live & (element < SIZE)
    x, y = tl.split(tl.reshape(tl.load(addresses, mask=inside).to(tl.float32), (ROWS, PAIRS, 2)))
    rotated = tl.reshape(tl.join(x * c - y * s, x * s + y * c), (ROWS, 2 * PAIRS))
    tl.store(addresses, rotated.to(data.dtype.element_ty), mask=inside)


def apply_fused_qk_complex_rope_inplace(q: Tensor, k: Tensor, prepared: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    tables = rope_tables(q, k, prepared)
    for data in (q, k):
        if data.numel():
            tokens, heads, size = data.shape
            pairs = triton.next_power_of_2(size // 2)
            rows = max(TILE // (2 * pairs), 1)
            sizes = (tokens * heads, heads, *data.stride()[:2], size, rows, pairs)
            _rotate[(cdiv(tokens * heads, rows),)](data, *tables, *sizes)
    return q, k
