"""Scale each constant of `auto` until a verdict changes, and print the case that bounds it on each side.

A constant is halved until a right kernel no longer passes, and doubled until a faulty one no longer fails. Exits 1 if
some case has the wrong verdict with the constants as they are.
"""

import argparse
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from types import ModuleType
from typing import NamedTuple
from unittest.mock import patch

import torch

from benchmarks.auto import bounding, released
from benchmarks.auto.bounding import Case
from benchmarks.auto.trials import DEVICE, Trial, judge
from kernelgate.tolerance.auto import chains, edges, estimate, measuring, noise, precision, rule, spread, sums

_HALVINGS = 6  # and then 0


class Constant(NamedTuple):
    modules: tuple[ModuleType, ...]  # its own, and those that import it by name
    attribute: str
    cases: Sequence[Case]
    is_whole: bool = False
    loosens: bool = True  # as it grows
    may_vanish: bool = True
    doublings: int = 8

    @property
    def name(self) -> str:
        return self.attribute.strip("_").lower()

    @property
    def value(self) -> float:
        value: float = getattr(self.modules[0], self.attribute)
        return value

    def scaled(self, is_lowered: bool) -> Iterator[float]:
        powers = range(-1, -_HALVINGS - 1, -1) if is_lowered else range(1, self.doublings + 1)
        values = [self.value * 2.0**power for power in powers] + [0] * (is_lowered and self.may_vanish)
        yield from dict.fromkeys(map(int, values) if self.is_whole else values)


CONSTANTS = (
    Constant((measuring, chains, edges, estimate, rule), "LARGEST", bounding.ELEMENTS, may_vanish=False),
    Constant((measuring,), "TYPICAL", bounding.ALL_TOGETHER),
    Constant((measuring,), "LEAN", bounding.LEANS),
    Constant((noise,), "_ONE_ROUNDING", bounding.ALL_TOGETHER),
    Constant((noise,), "_ONE_STEP", bounding.STEPS),
    Constant((noise,), "_ARGUMENT", bounding.FUNCTIONS),
    Constant((precision,), "_LOST_BY_FUNCTIONS", bounding.FUNCTIONS, is_whole=True, doublings=3),
    Constant((estimate,), "_NEGLIGIBLE", bounding.ALGEBRA),
    Constant((estimate,), "_OUTLYING", bounding.ALGEBRA),
    Constant((estimate,), "_RECURRENCE", bounding.RECURRENCES, is_whole=True, loosens=False),
    Constant((estimate,), "_DEEPEST", bounding.LONG_RECURRENCES, is_whole=True, doublings=2),
    Constant((sums,), "_PRODUCTS_OF_AN_UPDATE", bounding.UPDATES, is_whole=True),
    Constant((noise,), "_MEETING", bounding.MEETINGS),
    Constant((edges,), "GAIN", bounding.EDGES),
    Constant((spread,), "_FLOOR", bounding.FLOORS),
    Constant((spread,), "_FLOOR_OF_ONE_RUN", bounding.FLOORS),
    Constant((chains,), "_SCATTER", bounding.CHAINS),
    Constant((chains,), "_DRIFT", bounding.DRIFTS),
    Constant((chains,), "_EQUAL_DRIFT", bounding.DRIFTS),
    Constant((chains,), "_CUT_TERMS", bounding.TENSOR_CORES),
    Constant((chains,), "_CUT_PARTIAL_SUMS", bounding.TENSOR_CORES),
    Constant((noise,), "_STORED_PARTS", bounding.STORED_SUMS),
    Constant((noise,), "_STORED_STAGES", bounding.STORED_CONVOLUTIONS),
    Constant((chains, sums), "SHORT", bounding.SHORT_CHAINS, is_whole=True),
    Constant((chains,), "_MOST", bounding.CAREFUL_SUMS),
    Constant((chains,), "_LEAST", bounding.CAREFUL_SUMS),
    Constant((chains,), "_IF_SIMILAR", bounding.CAREFUL_SUMS),
    Constant((chains,), "_BY_CHANCE", bounding.CANCELLING_SUMS),
    Constant((chains,), "_BY_CHANCE_ON_TENSOR_CORES", bounding.CANCELLING_PRODUCTS),
    Constant((estimate,), "_FOR_NARROW_OUTPUTS", bounding.NARROW_OUTPUTS),
)
_trials: dict[str, Trial] = {}


def _mistake(case: Case) -> str | None:
    """What is wrong with the case's verdict."""
    if case.name not in _trials:
        _trials[case.name] = case.trial()
    margin = judge(_trials[case.name]).margin
    if math.isnan(margin):
        return f"{case.name} (cannot be judged)"
    return None if (margin <= 1) == case.is_right else case.name


def bound(constant: Constant, of_right_cases: bool) -> str:
    """The first value at which one of those cases gets the wrong verdict, and that case."""
    cases = [case for case in constant.cases if case.is_right == of_right_cases]
    for value in constant.scaled(is_lowered=of_right_cases == constant.loosens):
        with ExitStack() as stack:
            for module in constant.modules:
                stack.enter_context(patch.object(module, constant.attribute, value))
            if mistake := next(filter(None, map(_mistake, cases)), None):
                return f"{value:.5g}: {mistake}"
    return f"none as far as {value:.5g}"


def main() -> int:
    names = [constant.name for constant in CONSTANTS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default, all of: {', '.join(names)}")
    wanted = parser.parse_args().names or names
    if unknown := set(wanted) - set(names):
        parser.error(f"unknown constant {min(unknown)}")
    print(f"On {torch.cuda.get_device_name() if DEVICE.type == 'cuda' else 'the CPU'}, torch {torch.__version__}")
    print("| Constant | Value | A right kernel fails at | A fault passes at |")
    is_sound = True
    with released.switches(), torch.no_grad():
        for constant in (each for each in CONSTANTS if each.name in wanted):
            if mistakes := [*filter(None, map(_mistake, constant.cases))]:
                print(f"WRONG VERDICT with {constant.name} as it is: {'; '.join(mistakes)}")
                is_sound = False
                continue
            print(f"| `{constant.name}` | {constant.value:.4g} | {bound(constant, True)} | {bound(constant, False)} |")
    return int(not is_sound)


if __name__ == "__main__":
    sys.exit(main())
