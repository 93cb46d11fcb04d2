"""Make a case's tensors, call its oracle and its kernel, and run the checks.

The rest of kernelgate, and the benchmarks, use only the names here. docs/development.md explains what lies behind them.
"""

from kernelgate.engine.oracle.reference import Reference
from kernelgate.engine.outcomes import CallFailed, Skip
from kernelgate.engine.overrides.switching import keep_overrides_apart
from kernelgate.engine.run import run_case
from kernelgate.engine.standalone import oracle_answer, plain_call

__all__ = ["CallFailed", "Reference", "Skip", "keep_overrides_apart", "oracle_answer", "plain_call", "run_case"]
