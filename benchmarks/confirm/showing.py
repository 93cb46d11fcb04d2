"""Run each demonstration in a process of its own, since some of them fault the device."""

import multiprocessing
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def draw(*shape: int, dtype: torch.dtype = torch.float16) -> Tensor:
    return torch.randn(shape, dtype=dtype, device=DEVICE)


def show(*demonstrations: Callable[[], object], on_any_device: Sequence[Callable[[], object]] = ()) -> None:
    """The first need a GPU."""
    if DEVICE == "cpu" and demonstrations:
        print(f"There is no CUDA GPU, so {len(demonstrations)} demonstrations are left out.")
        demonstrations = ()
    with multiprocessing.get_context("spawn").Pool(4, maxtasksperchild=1) as pool:
        for line in pool.imap(_outcome, [*on_any_device, *demonstrations]):
            print(line)


def _outcome(demonstration: Callable[[], object]) -> str:
    torch.manual_seed(0)
    try:
        outcome = demonstration() or "no fault shows"
        torch.get_device_module(DEVICE).synchronize()
    except RuntimeError as raised:
        outcome = f"it raises: {str(raised).splitlines()[0]}"
    return f"{demonstration.__name__.replace('_', ' ')}: {outcome}"
