"""Make a case's tensors, call its oracle and its kernel, and run the checks.

The rest of kernelgate, and the benchmarks, use only the names here. docs/development.md explains what lies behind them.
"""

from kernelgate.execution.calling.oracle import Reference
from kernelgate.execution.harness import THOROUGH_CASES
from kernelgate.execution.inline.running import run_inline
from kernelgate.execution.outcomes import CallFailed, Skip
from kernelgate.execution.overrides.switching import keep_overrides_apart
from kernelgate.execution.run import run_case
from kernelgate.execution.standalone import oracle_answer, plain_call

__all__ = [
    "THOROUGH_CASES",
    "CallFailed",
    "Reference",
    "Skip",
    "keep_overrides_apart",
    "oracle_answer",
    "plain_call",
    "run_case",
    "run_inline",
]
