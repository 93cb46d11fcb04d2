"""The yardstick for the suite's speed: the 170 decode cases of W4A4, as one would write them by hand for pytest."""

import pytest
import torch
from torch import Tensor

from kernelgate.by_path import import_file
from kernelgate.spec.loading import BUNDLED

MATMUL = import_file(BUNDLED.parent / "kernels/cuda/w4a4_matmul.py").matmul_packed_w4a4_int8
CODES = torch.tensor([-128, 127, -1, 0, 1, -64, 64, -32, 32, -16, 16, -8, 8, -4, 4, 2], dtype=torch.int8)
SHAPES = [
    *[(1, 129, 64), (8, 3, 64), (1, 129, 512), (1, 2048, 1024), (1, 32768, 2048), (8, 129, 1024), (2, 1024, 2048)],
    *[(2, 2047, 1024), (2, 2048, 1024), (3, 2049, 2048), (4, 2048, 960), (4, 2048, 1024), (8, 2049, 16384)],
    *[(9, 2049, 1024), (8, 2048, 6144), (1, 257, 16384), (9, 129, 128)],
]
LAYOUTS = [(0, False, False), (0, True, False), (1, True, False), (3, False, False), (0, True, True)]


def decode(packed: Tensor, codes: Tensor) -> Tensor:
    return codes.long()[torch.stack([packed & 15, packed >> 4], dim=-1).flatten(1).long()]


def on_gpu(tensor: Tensor, offset: int) -> Tensor:
    room = torch.empty(offset + tensor.numel(), dtype=tensor.dtype, device="cuda")
    return room[offset:].view(tensor.shape).copy_(tensor)


@pytest.mark.parametrize(("offset", "with_bias", "k_major"), LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(("m", "n", "k"), SHAPES)
def test_matmul(m: int, n: int, k: int, dtype: torch.dtype, offset: int, with_bias: bool, k_major: bool) -> None:
    torch.manual_seed(0)
    activations, weights = (torch.randint(256, (rows, k // 2), dtype=torch.uint8) for rows in (m, n))
    token_norms, row_norms, bias = torch.rand(m), torch.rand(n).bfloat16(), torch.rand(n).to(dtype)
    sums = decode(activations, CODES) @ decode(weights, CODES.flip(0)).T
    expected = sums.float() * (token_norms[:, None] * row_norms.float() * 2.0**-9) + bias.float() * with_bias

    packed = on_gpu(activations, offset), on_gpu(weights.T if k_major else weights, offset)
    vectors = [vector.cuda() for vector in (token_norms, row_norms, CODES, CODES.flip(0))]
    options = {"activation_scale": 2.0**-5, "weight_scale": 2.0**-4, "out_features": n, "in_features": k}
    options |= {"bias": bias.cuda() if with_bias else None, "output_dtype": dtype, "weight_k_major": k_major}  # type: ignore[dict-item]
    eager = MATMUL(*packed, *vectors, **options)
    torch.testing.assert_close(eager.cpu(), expected.to(dtype))

    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        MATMUL(*packed, *vectors, **options)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = MATMUL(*packed, *vectors, **options)
    graph.replay()
    assert torch.equal(replayed, eager)
