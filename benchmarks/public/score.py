"""Grade public kernels with `check`. An `imprecise` one is checked again with the declaration that it was given."""

import argparse
import ast
import multiprocessing
import os
import re
import threading
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import Pool
from pathlib import Path
from typing import Any, NamedTuple

import torch

import kernelgate
from benchmarks.public import sources

_GRADES = ("wrong", "imprecise", "limited")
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


def _grade(make: Callable[[str], sources.Call], device: str, has_gradients: bool) -> Result:
    try:
        call = make(device)
    except Exception:
        return Result("not loaded", traceback.format_exc(limit=-2))
    with torch.set_grad_enabled(has_gradients):
        result = _check(call)
        if result.grade == "imprecise" and (advice := re.search(r"pass tolerance=(\{.*\})", result.message)):
            again = _check(call, ast.literal_eval(advice[1]))
            return Result(f"imprecise, and with its declaration {again.grade}", f"{result.message}\n{again.message}")
    return result


def _grade_and_clear_up(*job: Any) -> tuple[Result, bool]:
    """Also tells whether the process can go on."""
    result = _grade(*job)
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
    except RuntimeError:
        return result, False
    return result, True


class _Worker(threading.local):
    pool: Pool | None = None

    def grade(self, limit: float, *job: Any) -> Result:
        self.pool = self.pool or _CONTEXT.Pool(1)
        try:
            result, can_go_on = self.pool.apply_async(_grade_and_clear_up, job).get(limit)
        except multiprocessing.TimeoutError:
            result, can_go_on = Result("not finished"), False
        if not can_go_on:
            self.pool.terminate()
            self.pool = None
        return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", choices=["kernelbench", "dlblas", "hard"])
    parser.add_argument("folders", nargs="+", type=Path, help="its checkout; for dlblas, then KernelBench's too")
    parser.add_argument("--only", default="", help="a regular expression to find in a name")
    parser.add_argument("--half", type=int, choices=[1, 2], help="every other kernel, from the first or the second")
    parser.add_argument("--gradients", action="store_true", help="judge those of the parameters too")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 12))
    parser.add_argument("--limit", type=float, default=300, help="seconds for one kernel")
    options = parser.parse_args()
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    _CONTEXT.set_forkserver_preload(["benchmarks.public.sources", "kernelgate.capture.running", "torch._dynamo"])
    found = list(getattr(sources, options.source)(*options.folders))
    found = found[options.half - 1 :: 2] if options.half else found
    device, worker = "cuda" if torch.cuda.is_available() else "cpu", _Worker()

    def run(name: str, make: Callable[[str], sources.Call]) -> str:
        start = time.monotonic()
        result = worker.grade(options.limit, make, device, options.gradients)
        print(f"## {name}: {result.grade}, in {time.monotonic() - start:.1f} s\n{result.message}".strip(), flush=True)
        return result.grade

    with ThreadPoolExecutor(options.jobs) as threads:
        jobs = [threads.submit(run, name, make) for name, make in found if re.search(options.only, name)]
        for grade, count in Counter(job.result() for job in jobs).most_common():
            print(f"{count:4} {grade}")


if __name__ == "__main__":
    main()
