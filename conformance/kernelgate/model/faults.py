"""When two failures are the same fault. Whatever counts, confirms, shrinks or compares failures asks these types."""

from typing import NamedTuple

from kernelgate.model.errors import printable
from kernelgate.model.findings import Finding, without_numbers

AFTER_AN_EARLIER_CASE = ", after an earlier case"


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

    @classmethod
    def of(cls, case_id: str, symptom: Symptom, needs_earlier: bool = False) -> "Fault":
        return cls(implementation_of(case_id), symptom, needs_earlier)

    @property
    def cause(self) -> str:
        """As reports spell it."""
        return self.symptom.words + (AFTER_AN_EARLIER_CASE if self.needs_earlier else "")


def implementation_of(case_id: str) -> str:
    return "/".join(case_id.split("/", 2)[:2])
