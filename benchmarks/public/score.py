"""Grade public kernels with `check`. An `imprecise` one is checked again with the declaration that it was given."""

import argparse
import ast
import gc
import multiprocessing
import os
import re
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch

import kernelgate
from benchmarks.public import sources, usual_rule

_GRADES = ("wrong", "imprecise", "limited")
_TOO_LARGE = "too large"
_CONTEXT = multiprocessing.get_context("forkserver")


class Result(NamedTuple):
    grade: str
    message: str = ""


def _check(call: sources.Call, tolerance: Any = "auto") -> Result:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            kernelgate.check(*call, tolerance=tolerance)
        except AssertionError as error:
            grade = str(error).partition(":")[0]
            return Result(grade if grade in _GRADES else "not judged", str(error))
    said = [str(warning.message) for warning in caught]
    return Result("limited" if any(text.startswith("limited") for text in said) else "passed", "\n".join(said))


def _grade(make: sources.Maker, options: argparse.Namespace) -> Result:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if options.usual_rule:
        difference = usual_rule.first_difference(make, device)
        return Result("failed", difference) if difference else Result("passed")
    call = make(device)
    with torch.set_grad_enabled(options.gradients):
        result = _check(call)
        if result.grade == "imprecise" and (advice := re.search(r"pass tolerance=(\{.*\})", result.message)):
            again = _check(call, ast.literal_eval(advice[1]))
            return Result(f"imprecise, and with its declaration {again.grade}", f"{result.message}\n{again.message}")
    return result


def _grade_and_clear_up(make: sources.Maker, options: argparse.Namespace, share: float) -> tuple[Result, bool]:
    """Within a share of the GPU's memory. Also tells whether the process can go on."""
    if has_a_gpu := torch.cuda.is_available():
        torch.cuda.set_per_process_memory_fraction(share)
    try:
        result = _grade(make, options)
    except Exception:
        result = Result("not loaded", traceback.format_exc(limit=-2))
    if "CUDA out of memory" in result.message:
        result = Result(_TOO_LARGE)
    try:
        if has_a_gpu:
            gc.collect()
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
    except RuntimeError:
        return result, False
    return result, True


def _grade_all(kernels: Mapping[str, sources.Maker], jobs: int, options: argparse.Namespace) -> dict[str, str]:
    """Each job keeps its process, until a kernel breaks it."""
    grades, waiting = {}, iter(list(kernels.items()))

    def work(_: int) -> None:
        pool = None
        for name, make in waiting:
            pool, start = pool or _CONTEXT.Pool(1), time.monotonic()
            task = pool.apply_async(_grade_and_clear_up, (make, options, options.memory / jobs))
            try:
                result, can_go_on = task.get(options.limit)
            except multiprocessing.TimeoutError:
                result, can_go_on = Result("not finished"), False
            if not can_go_on:
                pool.terminate()
                pool = None
            grades[name] = result.grade
            title = f"## {name}: {result.grade}, in {time.monotonic() - start:.1f} s"
            print(f"{title}\n{result.message}\n", end="", flush=True)
        if pool:
            pool.terminate()

    with ThreadPoolExecutor(jobs) as threads:
        list(threads.map(work, range(jobs)))
    return grades


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernelbench", type=Path, help="a checkout of its branch v0, whose problems meet themselves")
    parser.add_argument("--dlblas", type=Path, help="a checkout of its branch add-kernelbench-triton")
    parser.add_argument("--hard", type=Path, help="a checkout of kernelbench.com")
    parser.add_argument("--only", default="", help="a regular expression to find in 'SOURCE, HALF: KERNEL'")
    parser.add_argument("--gradients", action="store_true", help="judge those of the parameters too")
    parser.add_argument("--usual-rule", action="store_true", help="judge DLBlas's by KernelBench's rule instead")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 12))
    parser.add_argument("--memory", type=float, default=0.8, help="the share of the GPU's that all jobs may take")
    parser.add_argument("--limit", type=float, default=300, help="seconds for one kernel")
    options = parser.parse_args()
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    _CONTEXT.set_forkserver_preload(["benchmarks.public.sources", "kernelgate.capture.running", "torch._dynamo"])
    found = {
        "hard": sources.hard(options.hard) if options.hard else (),
        "itself": sources.kernelbench(options.kernelbench),
        "dlblas": sources.dlblas(options.dlblas, options.kernelbench) if options.dlblas else (),
    }
    kernels = {
        f"{source}, {('odd', 'even')[number % 2]}: {name}": make
        for source, some in found.items()
        for number, (name, make) in enumerate(some)
    }
    kernels = {name: make for name, make in kernels.items() if re.search(options.only, name)}
    grades: dict[str, str] = {}
    for jobs in sorted({options.jobs, -(-options.jobs // 4), 1}, reverse=True):  # large ones wait for more room
        grades |= _grade_all(kernels, jobs, options)
        kernels = {name: make for name, make in kernels.items() if grades[name] == _TOO_LARGE}
    counts = Counter((name.partition(":")[0], grade) for name, grade in grades.items())
    for (half, grade), count in sorted(counts.items()):
        print(f"{half}: {count} {grade}")


if __name__ == "__main__":
    main()
