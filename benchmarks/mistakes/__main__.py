"""Grade small mistakes of logic with `check`. Exits 1 unless each is `wrong`, with no advice on precision."""

import argparse
import importlib
import os
import sys
from collections.abc import Callable

import torch

import kernelgate
from benchmarks.mistakes import Call


def outcome(mistake: Callable[[], Call], device: str, seed: int) -> str:
    torch.manual_seed(seed)
    kernel, oracle, args = mistake()
    try:
        kernelgate.check(kernel, oracle, [x.detach().to(device).requires_grad_(x.requires_grad) for x in args])
    except AssertionError as error:
        return str(error).partition(":")[0] + (", with advice" if "this passes with" in str(error) else "")
    return "passed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds = range(parser.parse_args().seeds)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu":
        os.environ["TRITON_INTERPRET"] = "1"
    are_wrong = []
    for name, place in (("in_torch", device), ("in_triton", device), ("in_numpy", "cpu")):
        for mistake in importlib.import_module(f"benchmarks.mistakes.{name}").MISTAKES:
            outcomes = [outcome(mistake, place, seed) for seed in seeds]
            are_wrong.append(set(outcomes) == {"wrong"})
            print(f"{mistake.__name__}: {'; '.join(outcomes)}", flush=True)
    print(f"\n{sum(are_wrong)} of {len(are_wrong)} are `wrong` at every seed")
    return int(not all(are_wrong))


if __name__ == "__main__":
    sys.exit(main())
