"""The engine's fused launches, emulated on the CPU."""

import functools

import torch

from kernelgate.cuda import Source
from kernelgate.engine.device import fused

build = functools.partial(Source(fused.SOURCE)._build, device=torch.device("cpu"))
launches = fused.Fused(build, torch.zeros(1, dtype=torch.int32), lambda: None)
