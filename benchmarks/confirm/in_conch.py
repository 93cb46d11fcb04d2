"""Conch's cache write. With no GPU, set TRITON_INTERPRET=1."""

import torch
from conch.ops.vllm.reshape_and_cache import reshape_and_cache

from benchmarks.confirm.showing import DEVICE, draw, show


def cache_write_takes_strided_slots_for_dense() -> str:
    key, cache = draw(2, 1, 64), draw(1, 16, 1, 64).zero_()
    reshape_and_cache(key, key, cache, cache.clone(), torch.arange(4, device=DEVICE)[::2], strict=True)
    return f"the slots [0, 2] are written at {cache[0, :, 0, 0].nonzero().flatten().tolist()}"


if __name__ == "__main__":
    show(on_any_device=[cache_write_takes_strided_slots_for_dense])
