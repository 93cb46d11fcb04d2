"""What one script does. Several are tried for a fault, and the one that shows it is then made simpler."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from kernelgate.engine.checks.grad import Way
from kernelgate.reproducers.memory import Memory

if TYPE_CHECKING:
    from kernelgate.reproducers.calls import Call
    from kernelgate.reproducers.draft import Draft


class Gradients(enum.IntEnum):
    NONE = enum.auto()
    REQUIRED = enum.auto()  # by the inputs, but there is no backward pass
    COMPUTED = enum.auto()


class Scene(NamedTuple):
    """The calls of a script."""

    inputs: str
    action: str
    call: "Call"  # the one whose outputs are judged
    times: int = 1  # that the action is repeated, for a fault that comes by chance
    earlier: "dict[str, str] | None" = None  # for each output, an expression for the values that it should have
    words: str = ""  # on an output that does not have them


class Test(NamedTuple):
    """The lines that find the fault."""

    after: str  # the action
    before: str = ""
    at_last: str = ""  # after all its repetitions


Judge = Callable[["Draft", Scene, str], Test]  # of an output, or of another tensor


@dataclass(frozen=True)
class Recipe:
    scene: Callable[["Draft"], Scene]
    judge: Judge | None = None  # None if the call itself raises, crashes or hangs
    judged: tuple[str, ...] = ("",)
    memory: Memory = field(default_factory=Memory)
    reads_outputs: bool = True
    gradients: Gradients = Gradients.COMPUTED
    way: Way | None = None  # of calling the backward pass
    compiler: str = ""  # the keywords of torch.compile
    pins_configs: bool = True
    has_one_bound: bool = False  # for all of an output's elements
    has_random_data: bool = False
