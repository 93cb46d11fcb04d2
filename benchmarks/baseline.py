"""The usual kernel test: call once on ordinary memory, and `assert_close`.

To be fair to it, it gets all that the spec has: every case, with its data, strides and offsets, and the same
oracle. A crash or a hang counts as a catch. It lacks only the tolerance rules and the checks beyond `accuracy`.
"""

import faulthandler
import os
import sys
from collections.abc import Sequence

import torch
from torch import Tensor

from kernelgate.execution import binding, devices
from kernelgate.execution.arena import Arena
from kernelgate.execution.drawing import draw_case
from kernelgate.execution.memory import Placement
from kernelgate.execution.outcomes import Skip
from kernelgate.execution.poison import HARMLESS, Poison
from kernelgate.execution.reference import Reference
from kernelgate.execution.turns import turn
from kernelgate.numerics.bits import pieces
from kernelgate.spec.plans import Plan

BROKEN = 99  # the exit status when the test itself went wrong
_COMPILING = 10  # seconds added to the time limit


def run(plans: Sequence[Plan], limits: dict[str, float], timeout: float, quiet: bool) -> None:
    """The body of a process, whose status is 0 if every case passes."""
    if quiet:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    torch.set_num_threads(1)
    for plan in plans:
        try:
            binding.import_requirements(plan)
            kind = devices.choose(plan, required=False)
        except Skip:
            continue
        with turn(devices.identity(kind), plan.large):
            _test(plan, devices.device_of(kind), limits, timeout)
            if plan.large:
                torch.cuda.empty_cache()


def _test(plan: Plan, device: devices.Device, limits: dict[str, float], timeout: float) -> None:
    try:
        kernel, arena = binding.Kernel(plan), Arena(plan, device.torch, Placement.BARE)
        draw = draw_case(arena, 0)
        kernel.add_buffers(arena)
        arena.load(draw, Poison(HARMLESS))
    except Exception:
        sys.exit(BROKEN)
    faulthandler.dump_traceback_later(timeout + _COMPILING, exit=True)
    outputs = kernel.outputs(arena, kernel.bound(arena)())
    device.synchronize()
    faulthandler.cancel_dump_traceback_later()
    # The oracle comes second, so that its freed memory cannot lend the kernel an answer.
    reference = Reference(plan, draw, device)
    for name, expected in reference.expected.items():
        right = expected.first().to(device.torch)
        for index in pieces(right.shape):
            _assert_close(plan.id, outputs[name][index], right[index], limits)


def _assert_close(case: str, got: Tensor, right: Tensor, limits: dict[str, float]) -> None:
    """torch's default limits, unless the operation's right variants need wider ones."""
    if (got.device, got.dtype, got.shape) != (right.device, right.dtype, right.shape):
        sys.exit(BROKEN)  # no edit changes these, so it would be a catch for the wrong reason
    atol, rtol = (limits.get("atol"), limits.get("rtol")) if got.is_floating_point() else (limits.get("integers", 0), 0)
    torch.testing.assert_close(got, right, atol=atol, rtol=rtol, equal_nan=True, msg=lambda text: f"{case}\n{text}")
