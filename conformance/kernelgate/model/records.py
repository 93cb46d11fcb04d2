"""One case's result, as a report records it: the verdict, and what it is a verdict on."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from kernelgate.model.findings import Fault, implementation_of
from kernelgate.model.verdict import INCONCLUSIVE, SKIPPED_BY_SPEC, Verdict

Outcome = Literal["passed", "rejected", "skipped", "error", "failed"]


class Omission(enum.StrEnum):
    """Why a check did not run."""

    SPEC = enum.auto()
    INCONCLUSIVE = enum.auto()
    DEVICE = enum.auto()
    EMULATION = enum.auto()
    OTHER = enum.auto()  # a failure prevented it, or another case covers a sanitizer

    @classmethod
    def of(cls, reason: str, device_type: str) -> "Omission":
        """From how the engine begins its reason."""
        openings = {SKIPPED_BY_SPEC: cls.SPEC, INCONCLUSIVE: cls.INCONCLUSIVE}
        openings |= {f"{device_type} has no ": cls.DEVICE, "an emulated kernel": cls.EMULATION}
        return next((kind for opening, kind in openings.items() if reason.startswith(opening)), cls.OTHER)


@dataclass(slots=True, eq=False)
class Record:
    """In one that was read from a report, each finding and the error keep only their first line."""

    id: str
    device_type: str
    verdict: Verdict
    omissions: Mapping[str, Omission] = field(default_factory=dict)  # for each check in the verdict's `not_run`
    seed: int = 0
    build_id: str = ""
    # Hashes, by which the gate tells a stale result. One that is empty was not recorded.
    definition: str = ""
    helpers: str = ""
    sources: str = ""
    source_files: str = ""  # the list that `sources` is a hash of
    backward: str = ""  # what is promised of the backward pass
    elements: int | None = None  # of a failing case's largest tensor
    reproduce: str = ""
    folder: str = ""  # in which that command is to be run
    case_timeout: float | None = None  # unless it was the default
    report: str = ""  # the file that it was read from
    test: str = ""  # pytest's id of the test, for a call of `check`
    is_tolerated: bool = False  # that call failed, but only warned, or its test expected that
    message: str = ""  # the whole text of a failure, an error or a skip. It is only ever shown

    @property
    def outcome(self) -> Outcome:
        verdict = self.verdict
        if self.has_failed:
            return "failed" if verdict.findings else "error"
        if verdict.evidence == "rejected":
            return "rejected"
        return "passed" if verdict.evidence in ("hardware", "emulated") and not verdict.skip else "skipped"

    @property
    def implementation(self) -> str:
        return implementation_of(self.id)

    @property
    def fault(self) -> Fault | None:
        return self.verdict.fault(self.id)

    @property
    def device(self) -> str:
        return self.verdict.device

    @property
    def has_failed(self) -> bool:
        """Or is an error."""
        return bool(self.verdict.findings or self.verdict.error)

    @property
    def is_judged(self) -> bool:
        return "accuracy" in self.verdict.checks and self.outcome in ("passed", "failed")

    @property
    def is_left_out(self) -> bool:
        """Whether it was skipped because the kernel lacks one of its features."""
        return bool(self.verdict.left_out) and self.outcome == "skipped"

    @property
    def is_emulated(self) -> bool:
        """Also true of a refusal that was made on the CPU, in another device's place."""
        return self.verdict.evidence == "emulated" or self.device == "cpu" != self.device_type

    @property
    def where(self) -> str:
        """Words to follow a case or a check."""
        return "" if self.device == "none" else " (emulated)" if self.is_emulated else f" on {self.device}"
