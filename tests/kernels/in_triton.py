"""y = 2x in Triton, for up to 256 elements, beside a kernel that launches none of Triton's."""

import triton
import triton.language as tl


@triton.jit
def twice(x, y, n):
    at = tl.arange(0, 256)
    tl.store(y + at, 2 * tl.load(x + at, at < n), at < n)


def kernel(x, y):
    twice[(1,)](x, y, x.numel())


def without_triton(x):
    return x + x
