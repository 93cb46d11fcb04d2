"""Tell when a kernel is being compiled, since that time does not count against its limit."""

import sys
import threading
from types import FrameType

from kernelgate.worker.processes import descendants

_MODULES = (
    *("kernelgate.toolchains.cache", "kernelgate.toolchains.nvrtc", "kernelgate.toolchains.pyasc"),
    *("triton.compiler", "triton.runtime.build", "torch.utils.cpp_extension", "torch._dynamo.convert_frame"),
    *("cutlass.base_dsl.compiler", "cupy.cuda.compiler", "numba.core.compiler", "asc.runtime.compiler"),
)
_PROGRAMS = ("cc1", "cc1plus", "clang", "clang++", "nvcc", "cicc", "ptxas", "nvlink", "ld", "ninja", "bisheng")


def is_compiling() -> bool:
    """Whether the main thread is inside a known compiler, or has started one."""
    frame: FrameType | None = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame:
        if str(frame.f_globals.get("__name__")).startswith(_MODULES):
            return True
        frame = frame.f_back
    return any(name in _PROGRAMS for name in descendants().values())
