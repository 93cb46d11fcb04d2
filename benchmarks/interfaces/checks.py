"""Time `kernelgate.check`. It runs as a script, with the kernelgate that is to be timed, and prints one figure."""

import statistics
import sys
import time
from collections.abc import Callable

import torch
from torch import Tensor

import kernelgate
from benchmarks.interfaces import kernels

Kernel = Callable[..., Tensor]


def milliseconds(call: Callable[[], object], most: int = 21) -> float:
    """The median of as many calls as fit in two seconds."""
    times: list[float] = []
    while len(times) < most and sum(times) < 2:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def check(kernel: Kernel, oracle: Kernel, *args: Tensor) -> None:
    try:
        kernelgate.check(kernel, oracle, args)
    except AssertionError:
        if kernel is oracle:
            raise
    else:
        if kernel is not oracle:
            sys.exit("a wrong kernel passed")


def passing_and_failing(oracle: Kernel, wrong: Kernel, size: int, device: str) -> str:
    x = torch.randn(size, generator=torch.Generator().manual_seed(0)).to(device)
    check(oracle, oracle, x[:10].clone())
    by_hand = milliseconds(lambda: torch.testing.assert_close(oracle(x), oracle(x)))
    passing, failing = milliseconds(lambda: check(oracle, oracle, x)), milliseconds(lambda: check(wrong, oracle, x))
    return (
        f"passes in {passing:,.1f} ms, {passing / by_hand:,.1f} times assert_close; "
        f"fails in {failing:,.1f} ms, {failing / passing:.1f} times that"
    )


def memory_of_attention() -> str:
    q, k, v = (torch.randn(1, 32, 4096, 128, dtype=torch.bfloat16, device="cuda") for _ in range(3))
    start = time.perf_counter()
    kernelgate.check(torch.nn.functional.scaled_dot_product_attention, kernels.attention, (q, k, v))
    return f"{torch.cuda.max_memory_allocated() / 2**30:.1f} GiB, in {time.perf_counter() - start:.1f} s"


CHECKS: dict[str, Callable[[], str]] = {
    "100 elements, CPU": lambda: passing_and_failing(kernels.right, kernels.one_wrong, 100, "cpu"),
    "10^6 elements, CPU": lambda: passing_and_failing(kernels.right, kernels.one_wrong, 10**6, "cpu"),
    "10^7 elements, CPU": lambda: passing_and_failing(kernels.right, kernels.one_wrong, 10**7, "cpu"),
    "1,000 steps, CPU": lambda: passing_and_failing(kernels.many_steps, kernels.many_steps_and_one_wrong, 100, "cpu"),
    "1,000 elements, GPU": lambda: passing_and_failing(kernels.right, kernels.one_wrong, 1000, "cuda"),
    "10^7 elements, GPU": lambda: passing_and_failing(kernels.right, kernels.one_wrong, 10**7, "cuda"),
    "attention, 32 heads of 4,096, GPU": memory_of_attention,
}

if __name__ == "__main__":
    print(CHECKS[sys.argv[1]]())
