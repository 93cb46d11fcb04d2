"""What passes between the supervisor and the worker."""

from typing import NamedTuple

from kernelgate.model.verdict import Mode, Settings
from kernelgate.spec.plans import Plan


class Request(NamedTuple):
    plan: Plan
    settings: Settings
    mode: Mode
    folder: str


class Compiling(NamedTuple):
    """Stops the clock, or starts it again."""

    active: bool
