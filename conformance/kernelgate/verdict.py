"""What goes to the worker with a case, and what comes back."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    timeout: float = 120.0
    require: tuple[str, ...] = ()
    dry_run: bool = False


@dataclass(frozen=True)
class Stage:
    """What the worker is doing, so that a crash or a hang can be put down to the right party."""

    label: str
    kernel_to_blame: bool = False
    limit: float | None = None  # seconds; None outside a call of the kernel
    check: str | None = None  # the check that a crash here fails, beside `run`


@dataclass(frozen=True)
class Verdict:
    """The result of one case. With no failure, error or skip, it passed."""

    failures: dict[str, str] = field(default_factory=dict)  # check -> message
    error: str | None = None  # the case could not be judged, through no fault of the kernel
    bad_spec: bool = False  # the error is a mistake in the spec
    skip: str | None = None
    device: str = "none"
    evidence: Literal["hardware", "emulated", "rejected", "none"] = "none"
    checks: tuple[str, ...] = ()
    not_run: dict[str, str] = field(default_factory=dict)  # check -> why
    margin: float | None = None
    digest: str = ""
    figures: dict[str, dict[str, float]] = field(default_factory=dict)  # output -> figure -> value
    versions: dict[str, str] = field(default_factory=dict)
    printed: str = ""  # what the worker wrote to its standard output and error
