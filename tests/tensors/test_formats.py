import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kernelgate import formats


def around(values):
    """Every value and midpoint, and the float32 on either side of each."""
    points = torch.cat([values, (values[1:] + values[:-1]) / 2])
    return torch.cat([points, -points, points.nextafter(points - 1), points.nextafter(points + 1)])


def test_e2m1_agrees_with_ml_dtypes_on_every_code_and_midpoint():
    codes = torch.arange(16, dtype=torch.uint8)
    theirs = codes.numpy().view(ml_dtypes.float4_e2m1fn).astype(np.float32)
    assert formats.decode_e2m1(codes).numpy().tobytes() == theirs.tobytes()
    values = torch.cat([around(torch.from_numpy(theirs[:8])), torch.tensor([7, -1e30, torch.inf])])
    assert formats.encode_e2m1(values).tolist() == values.numpy().astype(ml_dtypes.float4_e2m1fn).view("u1").tolist()


def test_e4m3_agrees_with_ml_dtypes_on_every_code_and_midpoint_and_saturates():
    values = around(torch.from_numpy(np.arange(127, dtype="u1").view(ml_dtypes.float8_e4m3fn).astype(np.float32)))
    theirs = values.numpy().astype(ml_dtypes.float8_e4m3fn)
    assert formats.encode_e4m3(values).view(torch.uint8).tolist() == theirs.view("u1").tolist()
    assert formats.encode_e4m3(values).float().tolist() == theirs.astype(np.float32).tolist()
    assert formats.encode_e4m3(torch.tensor([465, -torch.inf])).float().tolist() == [448, -448]


def test_the_even_element_is_in_the_low_nibble():
    assert formats.pack_nibbles(torch.tensor([[1, 2, 15, 0]])).tolist() == [[0x21, 0x0F]]
    every = torch.arange(256).to(torch.uint8).view(4, 64)
    assert torch.equal(formats.pack_nibbles(formats.unpack_nibbles(every)), every)
    with pytest.raises(ValueError, match="odd"):
        formats.pack_nibbles(torch.zeros(3, dtype=torch.uint8))


@given(st.integers(0, 300), st.integers(0, 10))
def test_the_swizzle_follows_its_formula(rows, columns):
    scales = (torch.arange(rows * columns) % 251 + 1).to(torch.uint8).view(rows, columns)
    swizzled = formats.swizzle_scales(scales)
    r, c, tiles = torch.arange(rows)[:, None], torch.arange(columns), -(-columns // 4)
    assert swizzled.shape == (-(-rows // 128) * 128, 4 * tiles)
    assert torch.equal(
        swizzled.flatten()[(r // 128 * tiles + c // 4) * 512 + r % 32 * 16 + r % 128 // 32 * 4 + c % 4], scales
    )
    assert swizzled.count_nonzero() == scales.numel()
    assert torch.equal(formats.unswizzle_scales(swizzled, rows, columns), scales)
