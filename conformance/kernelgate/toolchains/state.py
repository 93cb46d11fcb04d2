"""What emulation and the engine tell each other about the call in progress."""

from dataclasses import dataclass


@dataclass
class Emulation:
    schedule: int = 0  # chooses the order of threads, so that a race shows between calls
    used: bool = False  # something was emulated, so the case is no evidence for hardware
    fault: str | None = None  # stays set, as on a device, even if a wrapper catches the exception


emulation = Emulation()


class ToolchainMissing(Exception):
    """The machine lacks a tool that building needs. The message says what to install."""


class CompileError(Exception):
    """A kernel's source does not compile."""
