"""Judge released kernels and planted faults by `auto`. Exits 1 on a false alarm, or if under 95% of faults are caught.

The released kernels need a GPU, and liger-kernel installed.
"""

import argparse
import itertools
import math
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterator

import torch

from benchmarks.auto import faults, released
from benchmarks.auto.trials import DEVICE, Dice, Result, Trial, judge

_FAULTS = "faults"


def _trials(part: str, seed: int, share: float) -> Iterator[Trial]:
    if part == _FAULTS:
        for fault in faults.FAULTS:
            yield from faults.trials(fault, Dice(f"{seed} {fault.name}"))
    else:
        draw, count = released.FAMILIES[part]
        yield from (draw(Dice(f"{seed} {part} {number}")) for number in range(math.ceil(count * share)))


def _run(job: tuple[str, int, float]) -> tuple[str, list[Result]]:
    start = time.monotonic()
    with released.switches(), torch.no_grad():
        results = [judge(trial) for trial in _trials(*job)]
    print(f"{job[0]}: {len(results)} cases in {time.monotonic() - start:.0f} s", file=sys.stderr, flush=True)
    return job[0], results


_RULES: dict[str, Callable[[Result], bool]] = {
    "auto": lambda result: result.margin <= 1,
    "allclose": lambda result: result.passes_allclose,
    "twice eager": lambda result: result.passes_twice_eager,
}


def _by_name(results: list[Result]) -> dict[str, list[Result]]:
    ordered = sorted(results, key=lambda result: result.name)
    return {name: list(group) for name, group in itertools.groupby(ordered, lambda result: result.name)}


def report_right(results: list[Result]) -> bool:
    """A case that is too ill-conditioned to judge counts as an alarm."""
    print("\n| Kernels | Cases | Largest margin | Alarms: auto | allclose | twice eager |")
    for name, some in (_by_name(results) | {"all": results}).items():
        alarms = " | ".join(str(sum(not passes(result) for result in some)) for passes in _RULES.values())
        largest = max(result.margin for result in some if not math.isnan(result.margin))
        print(f"| {name} | {len(some)} | {largest:.2f} | {alarms} |")
    alarmed = [result for result in results if not result.margin <= 1]
    for result in alarmed:
        print(f"ALARM {result.margin:.3g} {result.name}: {result.detail}\n  {result.message}")
    return not alarmed


def report_faults(results: list[Result]) -> bool:
    """A case that is too ill-conditioned to judge counts as a miss."""
    catches = _RULES | {"auto": lambda result: not result.margin > 1}
    kinds = _by_name(results)
    print("\n| Fault | Cases | Caught: auto | allclose | twice eager | auto's least margin |")
    for name, some in kinds.items():
        caught = " | ".join(str(sum(not misses(result) for result in some)) for misses in catches.values())
        print(f"| {name} | {len(some)} | {caught} | {min(result.margin for result in some):.3g} |")
    for rule, misses in catches.items():
        in_any, in_all = (sum(how(not misses(r) for r in some) for some in kinds.values()) for how in (any, all))
        cases = sum(not misses(result) for result in results)
        print(f"{rule}: {cases} of {len(results)} cases; {in_any} of {len(kinds)} kinds, {in_all} in every case")
    missed = [result for result in results if catches["auto"](result)]
    for result in missed:
        print(f"MISSED {result.margin:.3g} {result.name}: {result.detail}")
    return len(missed) <= 0.05 * len(results)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"by default, all of: {', '.join([*released.FAMILIES, _FAULTS])}")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--share", type=float, default=1, help="of the released kernels' cases to run")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 8))
    options = parser.parse_args()
    parts = options.parts or [*(released.FAMILIES if DEVICE.type == "cuda" else ()), _FAULTS]
    if unknown := set(parts) - {*released.FAMILIES, _FAULTS}:
        parser.error(f"unknown part {min(unknown)}")
    os.environ |= {"TORCHINDUCTOR_COMPILE_THREADS": "1", "OMP_NUM_THREADS": "1"}
    with multiprocessing.get_context("spawn").Pool(options.jobs) as pool:
        results = dict(pool.imap_unordered(_run, [(part, options.seed, options.share) for part in parts]))
    print(f"On {torch.cuda.get_device_name() if DEVICE.type == 'cuda' else 'the CPU'}, torch {torch.__version__}")
    faulty = results.pop(_FAULTS, [])
    right = [result for some in results.values() for result in some]
    verdicts = [report(some) for report, some in ((report_right, right), (report_faults, faulty)) if some]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
