"""Try what the engine needs on a type of device that it has not been tested on, so that no kernel takes the blame."""

import torch

from kernelgate.engine.device.devices import Device
from kernelgate.engine.device.graphs import Graph

ASYNC_ALLOCATOR = "kernelgate needs torch's own allocator here; take backend:cudaMallocAsync out of its settings"


class UnusableDevice(Exception):
    """The engine cannot work on this device. Every case on it is an error."""


def require_placement(device: Device) -> None:
    """Tensors are placed in slices of a larger storage, which needs a storage's address to be a plain pointer."""
    if _is_tested(device) or "placement" in device.probed:
        return
    try:
        whole = torch.zeros(1024, dtype=torch.uint8, device=device.torch)
        whole.new_empty(0).set_(whole.untyped_storage()[512:768]).fill_(1)
        device.synchronize()
        problem = None if whole.nonzero()[:, 0].tolist() == [*range(512, 768)] else "a write through one went astray"
    except (RuntimeError, NotImplementedError) as error:
        problem = str(error)
    if problem:
        raise UnusableDevice(f"kernelgate cannot place tensors on {device.kind} in slices of a storage: {problem}")
    device.probed["placement"] = None


def graph_problem(device: Device) -> str | None:
    """What goes wrong when one of torch's own operators is captured and replayed, if anything does."""
    if device.is_nvidia and torch.cuda.get_allocator_backend() == "cudaMallocAsync":
        return ASYNC_ALLOCATOR  # a graph's outputs then have no memory until it is replayed
    if not _is_tested(device) and "graphs" not in device.probed:
        try:
            device.probed["graphs"] = None if _replays_right(device) else "a replay gave a wrong result"
        except Exception as error:
            device.probed["graphs"] = f"{type(error).__name__}: {error}"
    return device.probed.get("graphs")


def _is_tested(device: Device) -> bool:
    return device.kind == "cpu" or device.is_nvidia


def _replays_right(device: Device) -> bool:
    counter, graph = torch.zeros(1, device=device.torch), Graph(device)
    with device.on(device.side_stream):
        with graph.capturing():
            counter.add_(1)
        graph.replay()
        graph.replay()
        device.synchronize()
    return counter.item() == 2
