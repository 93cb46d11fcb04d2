"""Turn what a user's code raises into a typed outcome, which says whose fault it is."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import kernelgate
from kernelgate.engine.device import capacity
from kernelgate.engine.device.devices import Device
from kernelgate.engine.device.probes import ASYNC_ALLOCATOR
from kernelgate.engine.outcomes import CallFailed, KernelRaised, NotRun, Skip
from kernelgate.engine.usercode.refusals import is_deliberate
from kernelgate.model.errors import OracleError, SpecError, compilers_complaint
from kernelgate.model.findings import Kind
from kernelgate.toolchains.state import CompileError, ToolchainMissing

_ENGINE = Path(kernelgate.__file__).resolve().parent
_TYPED = (SpecError, OracleError, CallFailed, Skip, NotRun)

# torch, Triton and the CUDA driver raise plain RuntimeErrors, so only their words tell these apart.
_KINDS = {"not resizable": Kind.RESIZED_BUFFER, "misaligned address": Kind.MISALIGNED_ACCESS}
_TRITON_ON_THE_CPU = ("0 active drivers", "cannot be accessed from Triton (cpu tensor?)")
# What torch adds to every CUDA error.
_BOILERPLATE = re.compile(
    r"\n(Search for `cudaError|CUDA kernel errors might|For debugging consider|Compile with `TORCH_USE_CUDA_DSA).*"
)
_USE_EMULATE = (
    "\nOn the CPU, Triton needs its interpreter: give the implementation `emulate: true`, "
    "or add --kernel-option emulate=true to --kernel."
)


class blaming_kernel:
    """For the code under test. `kind` overrides the one that the exception would suggest.

    Given the size of the case's tensors, running out of memory is a failure if the code wanted far more than that.
    """

    def __init__(self, label: object, kind: Kind | None = None, case_bytes: int | None = None) -> None:
        self.label, self.kind, self.case_bytes = label, kind, case_bytes

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is None or isinstance(error, _TYPED):  # SystemExit is blamed too
            return
        if self.case_bytes is not None and (excess := capacity.describe_excess(error, self.case_bytes)):
            raise KernelRaised(f"{self.label} {excess}: {describe(error)}", Kind.OUT_OF_MEMORY, error) from None
        _skip_if_the_machine_is_at_fault(error)
        text = describe(error)
        if any(words in text for words in _TRITON_ON_THE_CPU):
            text += _USE_EMULATE
        raise KernelRaised(f"{self.label} raised {text}", self.kind or _kind_of(error, text), error) from None


@contextmanager
def blaming_spec(label: object) -> Iterator[None]:
    """For the code that defines a case: its oracle and its `from` functions."""
    try:
        yield
    except (*_TYPED, KeyboardInterrupt):
        raise
    except BaseException as error:
        _skip_if_the_machine_is_at_fault(error)
        raise OracleError(f"{label} raised {describe(error)}") from None


def _skip_if_the_machine_is_at_fault(error: BaseException) -> None:
    if isinstance(error, ToolchainMissing):
        raise Skip(str(error)) from None
    if capacity.is_out_of_memory(error):
        raise Skip(capacity.reason(error)) from None
    if "ptr not found in ptr_info" in str(error):  # `record_stream`, on a tensor that lies between guards
        raise Skip(ASYNC_ALLOCATOR) from None


def _kind_of(error: BaseException, text: str) -> Kind:
    if isinstance(error, CompileError):
        return Kind.COMPILE_ERROR
    return next((kind for words, kind in _KINDS.items() if words in text), Kind.EXCEPTION)


def is_clean_refusal(raised: KernelRaised, device: Device) -> bool:
    return raised.may_be_refusal and is_deliberate(raised.error) and not device.has_faulted()


def describe(error: BaseException) -> str:
    """An exception and the last frames that led to it, without the engine's own."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith("<frozen")
        and not (Path(frame.filename).is_relative_to(_ENGINE) and "bundled" not in Path(frame.filename).parts)
    ]
    places = [f"at {frame.filename}:{frame.lineno}, in {frame.name}: {frame.line}" for frame in frames[:-5:-1]]
    if (cause := error.__cause__ or error.__context__) and not isinstance(cause, _TYPED):
        places.append(f"after {type(cause).__name__}: {cause}")
    words = ", ".join(filter(None, [compilers_complaint(error), str(error)]))
    text = _BOILERPLATE.sub("", f"{type(error).__name__}: {words}")
    return "\n  ".join([text.strip(), *places])
