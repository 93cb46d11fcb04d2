"""What goes to the worker with a case, and what comes back."""

import enum
import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

from kernelgate.model import catalog
from kernelgate.model.configs import Configs
from kernelgate.model.errors import UsageError
from kernelgate.model.findings import Fault, Finding, Grade, Symptom, implementation_of

# How the reason in a `not_run` property may begin. These are part of the report format.
SKIPPED_BY_SPEC = "skipped by the spec"
INCONCLUSIVE = "inconclusive"
EMPTY = "it is empty"  # why no element of an output was judged
ILL_CONDITIONED = "it is too ill-conditioned for `auto`"

COMPILING = "compiling ahead:"  # how the stage begins in which a worker compiles a tuner's configs together
TOO_LITTLE_MEMORY = "too little memory"  # how the reason for such a skip starts
WAITING_FOR_A_CORE = "waiting for a free core"  # the stage of a scout in which none of the kernel's code runs
KERNEL_MARK = "kernelgate: calling the kernel"
SANITIZER_LAG = 0.1  # seconds allowed for compute-sanitizer, another process, to print what it found


class Mode(enum.Enum):
    JUDGE = enum.auto()
    LOCATE = enum.auto()  # after a memory fault: judge with room behind every tensor, then find the one overrun
    SAVE = enum.auto()  # after a crash: store the inputs and the expected values, and call no kernel
    SANITIZE = enum.auto()  # call the kernel once, for compute-sanitizer to watch
    PROBE = enum.auto()  # find the kernel's path, and judge nothing
    PREPARE = enum.auto()  # for a spare worker: open the device and import the kernel, and call nothing
    COMPILE = enum.auto()  # for a scout: find the case's Triton builds, and begin to compile them
    FINISH = enum.auto()  # for a scout: wait until they are compiled


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    timeout: float = 120.0
    require: tuple[str, ...] = ()
    dry_run: bool = False
    sanitize: tuple[str, ...] = ()
    save_failures: Path | None = None
    guard_allocations: bool = True
    in_process: bool = False  # the case runs in its caller's process, which must not crash, and is not ours alone
    bench: bool = False
    trace: bool = False  # also record the branches in the kernel's wrapper
    sanitize_cover: bool = False  # sanitize one case for each set of device kernels
    configs: tuple[str, ...] = ()  # from --config
    compiles_ahead: bool = True
    alone: bool = False  # the case waits until no other worker uses the device


def time_limit(seconds: float) -> float:
    if not 0 < seconds < math.inf:
        raise UsageError(f"--case-timeout takes a positive number of seconds, not {seconds:g}")
    return seconds


def checked_build_id(text: str | None) -> str | None:
    if text is not None and not text.strip():
        raise UsageError("--build-id is empty; is a variable unset? Give the build's id, or leave the option out")
    return text


class Stage(NamedTuple):
    """What the worker is doing, so that a crash or a hang can be put down to the right party."""

    label: str
    at_stake: tuple[str, ...] = ()  # the checks that a crash or a hang here fails. With none, it is an error
    limit: float | None = None  # seconds; by default, several times the limit on a call


class Timing(NamedTuple):
    seconds: float  # the median
    spread: float  # the interquartile range, over the median
    bytes: float  # of the inputs and outputs
    copy_rate: float  # the device's, in bytes read and written per second


class Judged(NamedTuple):
    """How many elements of an output a case really compared."""

    elements: int
    why_none: str = ""

    @property
    def is_empty(self) -> bool:
        return self.why_none == EMPTY


class Instruction(NamedTuple):
    """One step of a Python function."""

    file: str
    line: int
    offset: int


class Trace(NamedTuple):
    """What `explore` learns of a kernel's wrapper from one call."""

    instructions: frozenset[Instruction]  # those that ran
    constants: frozenset[int]  # in the functions that ran
    ranks: dict[str, int]  # of the tensors that the kernel takes
    shared: frozenset[str]  # names that both the kernel and the oracle take


def duration(seconds: float) -> str:
    unit, scale = ("us", 1e6) if seconds < 1e-3 else ("ms", 1e3) if seconds < 1 else ("s", 1)
    return f"{seconds * scale:.4g} {unit}"


@dataclass(frozen=True)
class Verdict:
    """The result of one case. With no finding, error or skip, it passed."""

    findings: tuple[Finding, ...] = ()
    error: str | None = None  # the case could not be judged, through no fault of the kernel
    bad_spec: bool = False  # the error is a mistake in the spec
    skip: str | None = None
    device: str = "none"
    evidence: Literal["hardware", "emulated", "rejected", "none"] = "none"
    checks: tuple[str, ...] = ()
    not_run: dict[str, str] = field(default_factory=dict)  # check -> why
    margin: float | None = None
    closest: str = ""  # the output and the rule that give the margin
    digest: str = ""
    figures: dict[str, dict[str, float]] = field(default_factory=dict)  # output -> figure -> value
    judged: dict[str, Judged] = field(default_factory=dict)  # for each output that has a rule
    error_maps: dict[str, str] = field(default_factory=dict)  # output -> where its wrong elements lie
    versions: dict[str, str] = field(default_factory=dict)
    timing: Timing | None = None
    printed: str = ""  # what the worker wrote to its standard output and error
    saved: str = ""  # the file that --save-failures wrote
    is_engines_error: bool = False  # the error is a fault in kernelgate
    refusal: str = ""  # what the kernel raised, if its evidence is `rejected`
    kernels: tuple[str, ...] = ()  # the device kernels that a call launches, where they can be known
    configs: Configs = field(default_factory=dict)  # of the tuners that it launched
    config: tuple[str, ...] = ()  # those under which it failed
    builds: int = 0  # of Triton's that were missing from its cache; at least so many
    trace: Trace | None = None
    after: tuple[str, ...] = ()  # it passes alone, and fails after these cases
    is_flaky: bool = False  # it failed, but not when it was run again
    left_out: tuple[str, ...] = ()  # it was skipped, since the kernel lacks these features
    unused_layouts: tuple[str, ...] = ()  # such as y.layout, where the kernel takes no buffer for y
    # The kernel refused the case or lacks its feature, and so had its shape with these values, such as x.layout=dense.
    stand_in: str = ""
    is_shape_judged: bool = False  # in that form

    @property
    def is_declined(self) -> bool:
        """Whether the kernel refused the case, or lacks a feature of it."""
        return not self.findings and (self.evidence == "rejected" or bool(self.left_out))

    @property
    def has_compared(self) -> bool:
        """Whether the kernel answered, and some element of its answer was judged, if it has any."""
        counts = self.judged.values()
        is_compared = any(count.elements for count in counts) or all(count.is_empty for count in counts)
        return "accuracy" in self.checks and is_compared

    @property
    def failures(self) -> dict[str, str]:
        """For each check that failed, its messages, the worst first."""
        messages: dict[str, list[str]] = {}
        for finding in sorted(self.findings, key=lambda finding: finding.grade.rank):
            messages.setdefault(finding.check, []).append(finding.message)
        return {check: "\n".join(lines) for check, lines in messages.items()}

    @property
    def failed_checks(self) -> list[str]:
        return sorted(dict.fromkeys(f.check for f in self.findings), key=catalog.position) if self.findings else []

    def first_finding(self, check: str | None = None) -> Finding | None:
        """Of this check, or of all: the first among those of the worst grade."""
        findings = [finding for finding in self.findings if check in (None, finding.check)]
        if len(findings) < 2:
            return findings[0] if findings else None
        return min(findings, key=lambda finding: (finding.grade.rank, catalog.position(finding.check)))

    def grade(self, check: str | None = None) -> Grade | None:
        """The worst, of this check or of all. None if nothing failed."""
        first = self.first_finding(check)
        return first.grade if first else None

    def symptom(self, check: str | None = None) -> Symptom | None:
        """Of this check. With none, of the first finding, or else of the error."""
        if first := self.first_finding(check):
            return Symptom.of(first)
        return Symptom.of_error(self.error) if self.error and not check else None

    def fault(self, case_id: str, check: str | None = None) -> Fault | None:
        symptom = self.symptom(check)
        return Fault(implementation_of(case_id), symptom, bool(self.after), self.grade(check)) if symptom else None

    def has_finding(self, kind: str) -> bool:
        return any(finding.kind == kind for finding in self.findings)

    def with_check(self, check: str) -> "Verdict":
        """This verdict, with one more check that has run."""
        return self if check in self.checks else replace(self, checks=(*self.checks, check))

    def with_finding(self, finding: Finding) -> "Verdict":
        if finding in self.findings:
            return self
        not_run = {check: reason for check, reason in self.not_run.items() if check != finding.check}
        return replace(self.with_check(finding.check), findings=(*self.findings, finding), not_run=not_run)


class Done(NamedTuple):
    """The worker's answer to a request."""

    verdict: Verdict
    needs_restart: bool
    faulted: bool
