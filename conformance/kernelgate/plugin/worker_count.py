"""How many workers `-n auto` starts on a machine with NVIDIA GPUs."""

import os
import subprocess
from typing import NamedTuple

_MOST_ON_A_GPU = 12  # more only wait for one another
_MIB_FOR_EACH = 2048  # a context, torch's kernels and a small case. A large case has the device to itself
_MIB_IF_UNKNOWN = 4096  # the smallest slice under MIG has that
_QUERY = ("nvidia-smi", "--query-gpu=index,uuid,memory.free,mig.mode.current,name", "--format=csv,noheader,nounits")


class _Gpu(NamedTuple):
    number: str
    uuid: str
    free: str
    mig: str = ""
    model: str = ""

    @property
    def room(self) -> int:
        """A GPU that shares the host's memory gives no figure, and one under MIG gives at best that of the whole."""
        return int(self.free) if self.free.isdecimal() and self.mig != "Enabled" else _MIB_IF_UNKNOWN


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
        gpus = [_Gpu(*line.split(", ")) for line in output.splitlines()]
    except (OSError, subprocess.SubprocessError, TypeError):
        return []
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return [gpu.room for gpu in gpus]
    # nvidia-smi counts along the bus. CUDA puts the fastest model first, so an index may mean any of them.
    is_in_order = os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or len({gpu.model for gpu in gpus}) == 1
    rooms = []
    for name in filter(None, map(str.strip, visible.split(","))):
        found = [gpu.room for gpu in gpus if name == gpu.number or gpu.uuid.startswith(name)]
        if name.startswith("MIG-"):
            found = [_MIB_IF_UNKNOWN]
        elif found and name.isdecimal() and not is_in_order:
            found = [min(gpu.room for gpu in gpus)]
        rooms += found
    return rooms
