"""The smallest of operations, so that what is measured is kernelgate."""

import os
import time
from pathlib import Path

import torch
from torch import Tensor

from kernelgate.cuda import Source

SOURCE = Source(Path(__file__).with_suffix(".cu"))


def reference(x: Tensor) -> Tensor:
    return x * 2


def double(x: Tensor) -> Tensor:
    y = torch.empty_like(x)
    SOURCE.launch("twice", len(x), x.shape[1], x, y, 0)
    return y


def sometimes_wild(x: Tensor, wild: bool) -> Tensor:
    """Notes the time of each call in the file $CALLS."""
    with Path(os.environ["CALLS"]).open("a") as calls:
        print(int(wild), time.monotonic(), file=calls)
    y = torch.empty_like(x)
    SOURCE.launch("twice", len(x), x.shape[1], x, y, wild << 44)
    return y
