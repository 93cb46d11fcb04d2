"""Required by a spec, this makes the engine use its fused launches on the CPU, by emulating them."""

import torch

from kernelgate.execution.device import fused
from kernelgate.toolchains.hostbuild import HostKernel


def build(name):
    return HostKernel(f'#include "cuda_model.h"\n#include "{fused.SOURCE.name}"\n', name, fused.SOURCE)


launches = fused.Fused(build, torch.zeros(1, dtype=torch.int32), lambda: None)
fused.fused_on = lambda device: launches
