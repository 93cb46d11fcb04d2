"""Notice when another project's interpreter has run a kernel on the CPU.

An environment variable switches each on, so it can happen on a GPU host without the spec asking for it.
"""

import sys


def have_run() -> bool:
    """Whether Triton's interpreter has launched a kernel in this process, or Numba's CUDA simulator is loaded."""
    if "numba.cuda.simulator.kernel" in sys.modules and sys.modules["numba"].config.ENABLE_CUDASIM:
        return True
    triton = sys.modules.get("triton.runtime.interpreter")
    if triton is None:
        return False
    # A launch sets the grid's size. If a later Triton has no such builder, its being loaded must do.
    builder = getattr(triton, "interpreter_builder", None)
    return builder is None or hasattr(builder, "grid_dim")
