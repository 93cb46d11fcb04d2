"""The ways in which a case ends early, or a call goes wrong."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kernelgate.errors import OracleError, SpecError
from kernelgate.execution import shortage
from kernelgate.toolchains.state import CompileError, ToolchainMissing

_ENGINE = Path(__file__).resolve().parents[1]


class Skip(Exception):
    """This machine cannot run the case."""


class NotRun(Exception):
    """A check cannot be made on this case."""


class WrongForm(Exception):
    """The kernel's result is not the outputs that the spec describes."""


class KernelRaised(Exception):
    """The kernel raised `error`, or faulted its device."""

    def __init__(self, error: BaseException, label: str, check: str | None = None) -> None:
        super().__init__(f"{label} raised {describe(error)}")
        self.error, self.check = error, check
        self.may_be_refusal = not label.startswith("importing") and not isinstance(error, CompileError)


@contextmanager
def blaming(label: object, kernel: bool, check: str | None = None) -> Iterator[None]:
    """Put what a user's function raises down to the kernel, or else to the spec's own code."""
    try:
        yield
    except (SpecError, OracleError, KernelRaised, WrongForm, Skip, NotRun):
        raise
    except ToolchainMissing as error:
        raise Skip(str(error)) from None
    except BaseException as error:  # SystemExit too
        if shortage.is_out_of_memory(error):
            raise Skip(shortage.reason(error)) from None
        if kernel:
            raise KernelRaised(error, str(label), check) from None
        raise OracleError(f"{label} raised {describe(error)}") from None


def describe(error: BaseException) -> str:
    """An exception and the last frames that led to it, without the engine's own."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith("<frozen")
        and not (Path(frame.filename).is_relative_to(_ENGINE) and "bundled" not in Path(frame.filename).parts)
    ]
    places = [f"at {frame.filename}:{frame.lineno}, in {frame.name}: {frame.line}" for frame in frames[:-5:-1]]
    if cause := error.__cause__ or error.__context__:
        places.append(f"after {type(cause).__name__}: {cause}")
    return "\n  ".join([f"{type(error).__name__}: {error}".strip(), *places])
