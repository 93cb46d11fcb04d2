"""The usual kernel test: call once on ordinary memory, and `assert_close`.

To be fair to it, it gets all that the spec has: every case, with its data, strides and offsets, and the same
oracle. A crash or a hang counts as a catch. It lacks only the tolerance rules and the checks beyond `accuracy`.
"""

import faulthandler
import os
import sys
import traceback
from collections.abc import Sequence

import torch
from torch import Tensor

from kernelgate.engine import CallFailed, Skip, plain_call
from kernelgate.model.findings import Kind
from kernelgate.model.verdict import Settings, Stage, Verdict
from kernelgate.spec.plans import Plan
from kernelgate.tensors.bits import pieces

BROKEN = 99  # the exit status when the test itself went wrong
_COMPILING = 10  # seconds added to the time limit


def run(plans: Sequence[Plan], limits: dict[str, float], timeout: float, quiet: bool) -> None:
    """The body of a process, whose status is 0 if every case passes."""
    if quiet:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    torch.set_num_threads(1)
    for plan in plans:
        try:
            _test(plan, limits, timeout)
            if plan.large:
                torch.cuda.empty_cache()
        except Skip:
            continue
        except CallFailed as error:
            if error.kind in (Kind.IMPORT_ERROR, Kind.WRONG_FORM):
                sys.exit(BROKEN)
            raise
        except AssertionError:
            raise
        except Exception:
            traceback.print_exc()
            sys.exit(BROKEN)


def _test(plan: Plan, limits: dict[str, float], timeout: float) -> None:
    with plain_call(plan, Settings(timeout=timeout), _limit_the_kernels_time) as (outputs, reference):
        for name, expected in reference.expected.items():
            right = expected.first().to(outputs[name].device)
            for index in pieces(right.shape):
                _assert_close(plan.id, outputs[name][index], right[index], limits)


def _limit_the_kernels_time(news: Stage | Verdict) -> None:
    if isinstance(news, Stage) and news.at_stake and news.limit:
        faulthandler.dump_traceback_later(news.limit + _COMPILING, exit=True)
    elif isinstance(news, Stage):
        faulthandler.cancel_dump_traceback_later()


def _assert_close(case: str, got: Tensor, right: Tensor, limits: dict[str, float]) -> None:
    """torch's default limits, unless the operation's right variants need wider ones."""
    atol, rtol = (limits.get("atol"), limits.get("rtol")) if got.is_floating_point() else (limits.get("integers", 0), 0)
    torch.testing.assert_close(got, right, atol=atol, rtol=rtol, equal_nan=True, msg=lambda text: f"{case}\n{text}")
