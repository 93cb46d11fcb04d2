"""Tell a kernel's deliberate complaint about its input from an accident.

torch, Triton and the CUDA driver raise plain RuntimeErrors for both, so this goes by an error's words, and by whether
some code meant to raise it.
"""

import codecs
import dis
import re
from collections.abc import Collection
from pathlib import Path
from types import TracebackType

import torch

from kernelgate.engine.outcomes import KernelRaised
from kernelgate.model.findings import Kind
from kernelgate.spec.plans import Plan

_TORCH = str(Path(torch.__file__).parent)
_SLIPS = (ArithmeticError, IndexError, NameError, AttributeError, RecursionError, ImportError, SyntaxError, OSError)
_DECLINED = re.compile(r"_STATUS_NOT_SUPPORTED|^CompileTimeAssertionFailure")  # cuBLAS and its kin; `tl.static_assert`
_FAILED_LAUNCH = (
    r"\b(CUDA|HIP|cuDNN|cuBLAS|CUTLASS|NVRTC|NCCL|ACL|NPU|XPU)( \w+){0,2} (?i:error|failure)|CUDA_ERROR|cudaSuccess"
    r"|\b(cuda|hip)Error|_STATUS_[A-Z_]*(FAILED|ERROR|INVALID|BAD_PARAM)|Triton Error \[|INTERNAL ASSERT FAILED"
    r"|(?i:invalid (launch )?configuration|launch (has )?fail|failed to launch|too many resources|no kernel image"
    r"|illegal (memory|instruction|address)|misaligned address|device-side assert)"
)
_FAILED_BUILD = (
    r"^\w*(Compil|OutOfResources|PTXAS|NVRTC|Inductor|Lowering|TorchRuntime|Interpreter|DSL|MLIR|Typing)\w*:"
    r"|(?i:error building extension|compilation (error|fail)|failed to (compile|build)|build (failed|stopped)"
    r"|out of resource:|PassManager::run failed|(ptxas|nvcc) (fatal|error))"
)
_BAD_CALL = (
    r"unexpected keyword argument|positional argument|invalid combination of arguments|unsupported operand type"
    r"|'NoneType'|incompatible function arguments"
)
_TORCHS_MISMATCHES = (
    r"is invalid for input of size|The size of tensor \w+ \(|shapes cannot be multiplied|size mismatch, got"
    r"|The expanded size of the tensor|Sizes of tensors must match|inconsistent tensor size|match the broadcast shape"
    r"|out of bounds for storage"
)
_ACCIDENTS = re.compile("|".join([_FAILED_LAUNCH, _FAILED_BUILD, _BAD_CALL, _TORCHS_MISMATCHES]))
# For an error that no `raise` or `assert` of the kernel's gave. It may still be a check in compiled code.
_LIMIT = re.compile(
    r"(?i)support|not implemented|multiple of|divisible|\balign|unalign|contiguous|stride|power of (2|two)"
    r"|layout|memory.format|channels.last|\bdense|non.?overlapping"
    r"|at (most|least)|too (large|long|big|small)|exceeds the (max|limit)"
)
_MISMATCH = re.compile(
    r"(?i)mismatch|broadcast|(not|n't) match|must match|same (size|shape|number)|equal size|inconsistent"
    r"|out of (range|bounds)|exceeds dimension|cannot reshape|sum exactly|multiply up|values to unpack|non-negative"
    r"|negative dimension|Expected size|Expected input batch_size|but got (input|weight|tensor)|to be smaller than"
    r"|but have dtypes|same dtype|same scalar type|number of (sizes|dims|dimensions)|cannot be converted to Scalar"
    r"|ambiguous|channels, but got|invalid shape|Number of indices"
)


def is_permitted(raised: KernelRaised, plan: Plan, taken: Collection[str]) -> bool:
    """Whether the spec lets the kernel, which takes these names, answer this case with this exception."""
    error, patterns = raised.error, plan.rejections + plan.clean_rejections
    if plan.must_refuse:
        return raised.may_be_refusal and any(_is_matched(pattern, error) for pattern in patterns)
    is_named = any(_is_named(pattern, error) for pattern in patterns)
    if is_named and (raised.may_be_refusal or raised.kind is Kind.COMPILE_ERROR):
        return True
    # If the kernel takes nothing yet, it was a step that prepares its inputs which raised.
    tensors = plan.outputs | plan.inputs
    layouts = {t.layout for name, t in tensors.items() if t and t.layout and (name in taken or not taken)}
    if "other_width" in layouts:  # a kernel is written for one width, and may stumble over the other in any loud way
        return raised.may_be_refusal and not _is_failed_launch(error)
    is_unpromised = plan.may_refuse or bool(layouts) or plan.may_have_no_right_integer
    is_allowed = is_unpromised or any(_is_matched(pattern, error) for pattern in patterns)
    return is_allowed and raised.may_be_refusal and is_deliberate(error)


def why_not_permitted(raised: KernelRaised, plan: Plan) -> str:
    """A line to end the failure's message with, if the spec speaks of refusals."""
    if not (patterns := plan.rejections + plan.clean_rejections):
        return ""
    if not plan.must_refuse and not is_deliberate(raised.error):
        return (
            "\nThis is a crash, and no deliberate complaint about the input. "
            "`may_reject` excuses it only if its `match` spells out some words of this message"
        )
    rule = "`must_reject` asks for" if plan.must_refuse else "`may_reject` permits"
    return f"\nThis is not the refusal that {rule}: {' or '.join(patterns)}"


def is_deliberate(error: BaseException) -> bool:
    """A division by zero, a shape mismatch inside torch, a compile error and a failed launch are not."""
    text = f"{type(error).__name__}: {error}"
    if _DECLINED.search(text):
        return True
    if isinstance(error, _SLIPS) or _ACCIDENTS.search(text):
        return False
    if _is_raised_by_the_kernel(error):
        cause = error.__cause__
        return cause is None or isinstance(cause, LookupError) or is_deliberate(cause)
    return bool(_LIMIT.search(text)) or not (_MISMATCH.search(text) or isinstance(error, TypeError))


def _is_failed_launch(error: BaseException) -> bool:
    return not _DECLINED.search(str(error)) and bool(re.search(_FAILED_LAUNCH, str(error)))


def _is_raised_by_the_kernel(error: BaseException) -> bool:
    """By a `raise` or an `assert` in Python, outside torch."""
    last: TracebackType | None = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if not last or (code := last.tb_frame.f_code).co_filename.startswith(_TORCH):
        return False
    return dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"


def _is_matched(pattern: str, error: BaseException) -> bool:
    return any(re.search(pattern, text) for text in (str(error), f"{type(error).__name__}: {error}"))


def _is_named(pattern: str, error: BaseException) -> bool:
    """Whether a pattern spells out some of this very message: two words of it, or a long one.

    A wildcard finds the same span in the message when its letters are scrambled.
    """
    message = str(error)
    for prefix in ("", f"{type(error).__name__}: "):
        found, in_scrambled = (re.search(pattern, prefix + text) for text in (message, codecs.encode(message, "rot13")))
        if found and not (in_scrambled and in_scrambled.span() == found.span()):
            words = re.findall(r"\w+", (prefix + message)[max(found.start(), len(prefix)) : found.end()])
            if len(words) > 1 or any(len(word) >= 10 for word in words):
                return True
    return False
