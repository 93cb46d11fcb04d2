"""Run an oracle exactly, or as an imagined kernel would."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

from kernelgate.model.errors import OracleError
from kernelgate.tolerance.auto.arithmetic import Trace
from kernelgate.tolerance.auto.following import Follower
from kernelgate.tolerance.auto.maxima import Maxima
from kernelgate.tolerance.auto.noise import Noise
from kernelgate.tolerance.auto.shadows import Rounding
from kernelgate.tolerance.auto.sources import Masks

# Calls the oracle with its operators followed, and gives its answer for each output that is wanted.
Evaluate = Callable[[Follower], Mapping[str, Any]]


class Run(NamedTuple):
    values: dict[str, Any]  # of each output, before its final rounding
    trace: Trace
    masks: Masks
    maxima: Maxima


class Oracle(NamedTuple):
    evaluate: Evaluate
    dtypes: Mapping[str, torch.dtype]  # of the outputs
    quantizes: bool = True  # whether its casts to 8-bit floats round
    compensates: bool = False  # whether its infinite sums are NaN

    def run(self, noise: Noise | None = None, rounding: Rounding | None = None, exact: Run | None = None) -> Run:
        masks, maxima = exact.masks if exact else None, exact.maxima if exact and noise and noise.simplifies else None
        follower = Follower(noise, self.quantizes, self.compensates, rounding, masks, maxima)
        answers = self.evaluate(follower)
        values = {name: follower.unrounded(answers[name], dtype) for name, dtype in self.dtypes.items()}
        return Run(values, follower.arithmetic.trace, follower.masks, follower.maxima)

    def try_run(
        self, noise: Noise | None = None, rounding: Rounding | None = None, exact: Run | None = None
    ) -> Run | None:
        """None if it fails, as its own assertions may notice the errors."""
        try:
            return self.run(noise, rounding, exact)
        except OracleError:
            return None
