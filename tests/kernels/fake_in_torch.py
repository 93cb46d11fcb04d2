"""The fake device as `torch.fake`, with the parts of `torch.cuda` that a reproducer uses and the engine does not."""

import contextlib

import torch

from . import fake_device


@contextlib.contextmanager
def graph(captured, stream):
    with fake_device.stream(stream):
        captured.capture_begin()
        try:
            yield
        finally:
            captured.capture_end()


fake_device.graph, fake_device._sleep = graph, lambda cycles: fake_device.delay(cycles / 2e9)
torch.fake = fake_device
