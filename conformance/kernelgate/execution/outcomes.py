"""The ways in which a case ends early, or a call goes wrong."""

from collections.abc import Iterator
from contextlib import contextmanager

from kernelgate.errors import OracleError, SpecError
from kernelgate.execution import shortage
from kernelgate.execution.functions import describe
from kernelgate.toolchains.state import CompileError, ToolchainMissing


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
def blaming(label: str, kernel: bool, check: str | None = None) -> Iterator[None]:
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
            raise KernelRaised(error, label, check) from None
        raise OracleError(f"{label} raised {describe(error)}") from None
