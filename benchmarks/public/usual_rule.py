"""KernelBench's own rule: `allclose` at 1e-2 on five draws, in training mode, with torch's default flags."""

import sys

import torch

from benchmarks.public import sources

_DRAWS = 5


@torch.no_grad()
def first_difference(make: sources.Maker, device: str) -> str | None:
    """None if the kernel passes."""
    kernel, oracle, _ = make(device)
    torch.backends.cudnn.allow_tf32 = True
    for seed in range(_DRAWS):
        inputs = sources.inputs_of(sys.modules["problem"], device, seed)
        expected = oracle.train()(*inputs)
        try:
            got = kernel.train()(*inputs)
            if got.shape != expected.shape or not torch.allclose(got, expected, atol=1e-2, rtol=1e-2):
                return f"draw {seed} is off by {(got - expected).abs().max():.3g}"
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            return repr(error)
    return None
