"""Launch a pyasc kernel: through pyasc for NPU tensors, and on a CPU model for CPU tensors."""

import functools
from typing import Any

import torch

from kernelgate.toolchains import pyasc
from kernelgate.toolchains.arguments import Arguments

__all__ = ["launch"]

_MAX_CORES = 65535


def launch(kernel: Any, cores: int, *args: Any, **kwargs: Any) -> None:
    """Run an `@asc.jit` function on this many cores, and wait for it. The rest are its arguments and options."""
    devices = {value.device for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor)}
    if len(devices) != 1 or (device := devices.pop()).type not in ("npu", "cpu"):
        raise ValueError("a pyasc kernel needs its tensors on one NPU, or all on the CPU")
    if not 1 <= cores <= _MAX_CORES:
        raise RuntimeError(f"invalid launch configuration: {cores} cores is not within 1 to {_MAX_CORES}")
    if device.type == "cpu":
        emulated, values = pyasc.emulated(kernel, args, kwargs)
        emulated.launch((cores, 1, 1), (1, 1, 1), Arguments(values, emulated.sizes))
        return
    _select(device.index)
    # pyasc launches on a stream of its own, which torch's work does not precede. It waits for the kernel itself.
    torch.get_device_module("npu").current_stream(device).synchronize()
    kernel[cores](*args, **kwargs)


@functools.lru_cache(1)
def _select(index: int) -> None:
    from asc.runtime import config

    config.set_platform(config.Backend.NPU, device_id=index)
