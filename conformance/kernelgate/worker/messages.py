"""What passes between the supervisor and the worker."""

from typing import NamedTuple

from kernelgate.spec.plans import Plan
from kernelgate.verdict import Mode, Settings


class Request(NamedTuple):
    plan: Plan
    settings: Settings
    mode: Mode
    folder: str


class Compiling(NamedTuple):
    """Stops the clock, or starts it again."""

    active: bool
