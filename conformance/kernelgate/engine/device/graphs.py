"""Capture the work on a device's current stream as a graph."""

import contextlib
import warnings
from collections.abc import Iterator

from kernelgate.engine.device import launches
from kernelgate.engine.device.devices import Device
from kernelgate.engine.memory import pages
from kernelgate.tensors import torch_private
from kernelgate.toolchains import triton_builds


class Graph:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.captured = device.graph_class(keep_graph=True) if device.is_nvidia else device.graph_class()
        self.is_empty = False
        self._builds: list[object] = []

    @contextlib.contextmanager
    def capturing(self) -> Iterator[None]:
        device = self.device
        device.synchronize()
        pages.release()  # torch cannot free its cache during a capture
        device.capture_failed = True  # until the capture has ended well
        if not device.last_graph and hasattr(device.module, "graph_pool_handle"):
            device.graph_pool = device.module.graph_pool_handle()
        self.captured.capture_begin(pool=device.graph_pool)
        try:
            with triton_builds.noting_launches(self._builds):
                yield
        except BaseException:
            with contextlib.suppress(RuntimeError):
                self.captured.capture_end()
            raise
        with warnings.catch_warnings(record=True, action="always") as notes:
            self.captured.capture_end()
        self.is_empty = any("is empty" in str(note.message) for note in notes or ())  # torch tells it no other way
        device.capture_failed, device.last_graph = False, self.captured

    def kernel_names(self) -> tuple[str, ...]:
        names = launches.in_graph(self.captured.raw_cuda_graph()) if self.device.is_nvidia else ()
        return triton_builds.told_apart(names, self._builds)

    def replay(self) -> None:
        self.captured.replay()


def recover(device: Device) -> None:
    """After a failed capture torch's allocator and generators still take one to be under way. This ends that."""
    if device.kind == "cuda":
        torch_private.end_cuda_capture_pool(device.torch.index, device.graph_pool)
    device.last_graph = None
    with contextlib.suppress(RuntimeError), device.on(device.side_stream), Graph(device).capturing():
        pass
