import pytest
import torch


@pytest.fixture
def draw(device):
    generator = torch.Generator().manual_seed(0)
    return lambda dtype, *shape, scale=1: (torch.randn(shape, generator=generator) * scale).to(device, dtype)
