"""What a check reports when a kernel is wrong, and when two failures are the same fault.

Code reads a finding's kind; its message is for people. Whatever counts, confirms, shrinks or compares failures asks
`Symptom` and `Fault`.
"""

import enum
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from kernelgate.model.errors import compilers_complaint, first_line, printable

AFTER_AN_EARLIER_CASE = ", after an earlier case"
_DEVICE_FAULT = re.compile(
    "an illegal (memory access|instruction) was encountered|misaligned address|unspecified launch failure"
)


class Kind(enum.StrEnum):
    """The kinds that more than one module knows. A check may also name a kind of its own, as plain text."""

    WRONG_VALUES = enum.auto()
    WRONG_FORM = enum.auto()  # not the shapes, dtypes or number of outputs that the spec describes
    STRAY_WRITE = enum.auto()
    CHANGED_INPUT = enum.auto()
    DEPENDS_ON_POISON = enum.auto()
    VARYING = enum.auto()
    STALE = enum.auto()  # it is seen to use something from an earlier call
    WRONG_ON_OTHER_DATA = enum.auto()  # which may be that, or a fault that the case's own data hid
    EXCEPTION = enum.auto()
    IMPORT_ERROR = enum.auto()
    COMPILE_ERROR = enum.auto()
    MISALIGNED_ACCESS = enum.auto()
    UNCHECKED_ERROR = enum.auto()  # it returned, and left the error of a failed launch for the next caller
    RESIZED_BUFFER = enum.auto()  # the wrapper tried to grow a buffer that has guard bytes behind it
    OUT_OF_MEMORY = enum.auto()  # it asked for far more memory than the case could need
    CRASH = enum.auto()
    TIMEOUT = enum.auto()


class Grade(enum.StrEnum):
    """How bad a failure is. The worst comes first."""

    WRONG = enum.auto()  # a wrong answer, damage or a crash that no precision is shown to explain
    IMPRECISE = enum.auto()  # the right formula, in less precision than was declared
    LIMITED = enum.auto()  # right answers, from a kernel that plainly lacks something

    @cached_property
    def rank(self) -> int:
        return list(Grade).index(self)


def without_numbers(text: str) -> str:
    """Its first line, as it would be for any sizes, addresses and float dtypes."""
    line = re.sub(r"\b(torch\.)?b?float\d+\w*", "DTYPE", text.partition("\n")[0])
    return first_line(re.sub(r"0x[\da-f]+|-?\d+", "N", line))


class Origin(NamedTuple):
    """Tells one exception or crash from another, and stays the same when only the sizes change."""

    type: str  # such as "ValueError" or "status -11"
    text: str = ""

    @classmethod
    def of(cls, error: BaseException) -> "Origin":
        if fault := _DEVICE_FAULT.search(str(error).partition("\n")[0]):  # whichever library meets it first reports it
            return cls("AcceleratorError", f"CUDA error: {fault[0]}")
        return cls(type(error).__name__, without_numbers(compilers_complaint(error) or str(error)))


@dataclass(frozen=True)
class Finding:
    check: str
    kind: str
    tensor: str | None
    message: str
    origin: Origin | None = None
    grade: Grade = Grade.WRONG
    # The outputs of a later call that were wrong, for error maps and --save-failures. They stay in the worker.
    outputs: Mapping[str, Any] | None = field(default=None, compare=False, repr=False)


class Symptom(NamedTuple):
    """How one run of a case failed: the check, the way and the tensor, in words that do not change with the sizes.

    A case that is run again, or made smaller, still shows its fault if its symptom is equal.
    """

    check: str | None  # None for an error, where the kernel was not judged
    words: str  # such as "accuracy: wrong values in y", or "run: ValueError: N rows of N"

    @classmethod
    def of(cls, finding: Finding) -> "Symptom":
        way = ": ".join(filter(None, finding.origin)) if finding.origin else finding.kind.replace("_", " ")
        where = f" in {finding.tensor}" if finding.tensor else ""
        return cls(finding.check, printable(f"{finding.check}: {way}{where}"))

    @classmethod
    def of_error(cls, error: str) -> "Symptom":
        return cls(None, printable(f"not judged: {without_numbers(error)}"))


class Fault(NamedTuple):
    """Failures count as one fault if these are equal."""

    implementation: str  # with its spec, such as "rope/cuda"
    symptom: Symptom
    needs_earlier: bool = False  # its cases pass alone, as they do with a stale cache
    grade: Grade | None = None  # None for an error

    @property
    def cause(self) -> str:
        """As reports spell it."""
        return self.symptom.words + (AFTER_AN_EARLIER_CASE if self.needs_earlier else "")


def implementation_of(case_id: str) -> str:
    return "/".join(case_id.split("/", 2)[:2])
