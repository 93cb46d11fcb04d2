"""Capture the work on a device's current stream as a graph."""

import contextlib
import warnings
from collections.abc import Iterator

from kernelgate.execution.device.devices import Device
from kernelgate.execution.memory import pages


class Graph:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.captured = device.graph_class()
        self.is_empty = False

    @contextlib.contextmanager
    def capturing(self) -> Iterator[None]:
        device = self.device
        device.synchronize()
        pages.release()  # torch cannot free its cache during a capture
        device.capture_failed = True  # until the capture has ended well
        self.captured.capture_begin(pool=device.last_graph.pool() if device.last_graph else None)
        try:
            yield
        except BaseException:
            with contextlib.suppress(RuntimeError):
                self.captured.capture_end()
            raise
        with warnings.catch_warnings(record=True, action="always") as notes:
            self.captured.capture_end()
        self.is_empty = any("is empty" in str(note.message) for note in notes or ())  # torch tells it no other way
        device.capture_failed, device.last_graph = False, self.captured

    def replay(self) -> None:
        self.captured.replay()
