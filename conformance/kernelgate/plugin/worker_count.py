"""How many workers `-n auto` starts on a machine with NVIDIA GPUs."""

import os
import subprocess

_MOST_ON_A_GPU = 12  # more only wait for one another
_MIB_FOR_EACH = 2048  # a context, torch's kernels and a small case. A large case has the device to itself
_QUERY = ("nvidia-smi", "--query-gpu=index,uuid,memory.free", "--format=csv,noheader,nounits")


def automatic() -> int | None:
    """None leaves the choice to xdist. Workers take the GPUs in turn, so the one with least memory sets the number."""
    if "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ or not (free := _free_memory()):
        return None
    on_each = max(min(min(free) // _MIB_FOR_EACH, _MOST_ON_A_GPU), 1)
    return min(on_each * len(free), len(os.sched_getaffinity(0)))


def _free_memory() -> list[int]:
    """In MiB, of each visible GPU. This process must not start CUDA itself, or it would hold memory too."""
    try:
        output = subprocess.run(_QUERY, capture_output=True, text=True, check=True, timeout=30).stdout
        gpus = [(index, uuid, int(free)) for index, uuid, free in (line.split(", ") for line in output.splitlines())]
    except (OSError, subprocess.SubprocessError, ValueError):
        return []
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return [free for _, _, free in gpus]
    names = [name.strip() for name in visible.split(",") if name.strip()]
    return [free for index, uuid, free in gpus if any(name == index or uuid.startswith(name) for name in names)]
