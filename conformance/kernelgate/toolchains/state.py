"""What emulation and the engine tell each other about a call."""

from contextvars import ContextVar, Token
from dataclasses import dataclass, field


@dataclass
class Emulation:
    """The engine makes one for each call of a kernel, and emulated launches inside that call fill it in."""

    schedule: int = 0  # chooses the order of threads, so that a race shows between calls
    used: bool = False  # something was emulated, so the case is no evidence for hardware
    fault: str | None = None  # stays set, as on a device, even if a wrapper catches the exception
    launched: set[str] = field(default_factory=set)  # the kernels' names
    _tokens: list[Token["Emulation"]] = field(default_factory=list, repr=False, compare=False)

    def __enter__(self) -> None:
        self._tokens.append(_active.set(self))

    def __exit__(self, *_: object) -> None:
        _active.reset(self._tokens.pop())

    @classmethod
    def current(cls) -> "Emulation":
        return _active.get(None) or cls()


_active: ContextVar[Emulation] = ContextVar("emulation")


class ToolchainMissing(Exception):
    """The machine lacks a tool that building needs. The message says what to install."""


class CompileError(Exception):
    """A kernel's source does not compile."""
