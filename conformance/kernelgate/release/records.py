"""One case's result, as a report gives it. Results share whatever they have in common, since there may be very many."""

import functools
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Literal, NamedTuple

from kernelgate.model import catalog
from kernelgate.model.verdict import INCONCLUSIVE, SKIPPED_BY_SPEC

Outcome = Literal["passed", "rejected", "skipped", "error", "failed"]
_OWN = (
    "case",
    "definition",
    "digest",
    "margin",
    "elements",
    "reproduce",
    "after",
    "refusal",
    "stand_in",
    "output.",
    "time.",
    "error_map.",
)
_SEPARATOR = "\0"  # XML cannot hold it


@dataclass(frozen=True, eq=False)
class Circumstances:
    """What many results have in common: the outcome, the device, the checks and the versions."""

    outcome: Outcome
    properties: dict[str, str]

    @cached_property
    def device(self) -> str:
        return self.properties["device"]

    @cached_property
    def device_type(self) -> str:
        return self.properties["device_type"]

    @cached_property
    def checks(self) -> list[str]:
        return self._listed("checks")

    @cached_property
    def failed_checks(self) -> list[str]:
        return self._listed("failed_checks") or (["run"] if self.outcome == "failed" else [])

    @cached_property
    def judged(self) -> bool:
        return self.outcome in ("passed", "failed") and "accuracy" in self.checks

    @cached_property
    def left_out(self) -> list[str]:
        """The features that the case needs, and that its kernel lacks."""
        return self._listed("left_out") if self.outcome == "skipped" else []

    @cached_property
    def kernels(self) -> frozenset[str]:
        """The device kernels that the case launched."""
        return frozenset(self.properties.get("kernels", "").split())

    @cached_property
    def emulated(self) -> bool:
        """Also true of a refusal that was made on the CPU, in another device's place."""
        return self.properties["evidence"] == "emulated" or self.device == "cpu" != self.device_type

    @cached_property
    def where(self) -> str:
        """Words to follow a case or a check."""
        return "" if self.device == "none" else " (emulated)" if self.emulated else f" on {self.device}"

    @cached_property
    def release(self) -> str:
        """Of the kernelgate that ran the case."""
        return self.properties.get("version.kernelgate", "")

    @cached_property
    def sources(self) -> str:
        """The hash of its kernel's manifest. Releases before 0.3.0 recorded none."""
        return self.properties.get("sources", "")

    @cached_property
    def missing_checks(self) -> list[str]:
        """Those that its kernelgate had and its device allows, but that did not run."""
        ran = self.checks
        return [
            check.name
            for check in catalog.CHECKS
            if check.name not in ran and check.existed_in(self.release) and self.owes(check) and self._allows(check)
        ]

    @cached_property
    def newer_checks(self) -> list[catalog.Check]:
        """Those that its device allows, but that its kernelgate did not have yet."""
        return [check for check in catalog.CHECKS if not check.existed_in(self.release) and self._allows(check)]

    def owes(self, check: catalog.Check) -> bool:
        """False if the kernel gave no answer, or if a failure of this case kept the check from running."""
        if self.outcome != "failed":
            return self.outcome == "passed"
        reason = self.why_not_run(check.name)
        if reason.startswith((SKIPPED_BY_SPEC, INCONCLUSIVE)):
            return True
        return not reason and "run" not in self.failed_checks

    def _allows(self, check: catalog.Check) -> bool:
        if check.is_on_request:
            reason = self.why_not_run(check.name)
            return bool(reason) and not (self.emulated and reason.startswith("an emulated kernel"))
        if check.needs is None:
            return True
        if self.emulated or not check.suits(self.device_type):
            return False
        # These two are known to have streams and graphs. Of any other type, the worker's word is taken.
        is_known = self.device_type in ("cuda", "npu")
        return is_known or not self.why_not_run(check.name).startswith(f"{self.device_type} has no ")

    def why_not_run(self, check: str) -> str:
        return self.properties.get(f"not_run.{check}", "")

    def _listed(self, name: str) -> list[str]:
        return list(filter(None, self.properties.get(name, "").split(",")))


@dataclass(eq=False, slots=True)
class Record:
    """One case's result, from one run."""

    id: str
    definition: str
    message: str
    run: Circumstances
    _names: tuple[str, ...]  # of its own properties
    _values: str  # of those, in one text, which takes far less memory than many

    @classmethod
    def of(cls, names: tuple[str, ...], values: Sequence[str], outcome: Outcome, message: str) -> "Record":
        layout = _layout(names)
        run = _circumstances(outcome, layout.shared, tuple(compress(values, layout.is_shared)))
        own = _SEPARATOR.join(compress(values, layout.is_own))
        return cls(sys.intern(values[layout.case]), values[layout.definition], message, run, layout.own, own)

    @property
    def own(self) -> dict[str, str]:
        """The properties that vary from case to case, such as each output's figures."""
        return dict(zip(self._names, self._values.split(_SEPARATOR), strict=False))

    @property
    def properties(self) -> dict[str, str]:
        return self.run.properties | self.own | {"case": self.id, "definition": self.definition}

    @property
    def margin(self) -> float | None:
        try:
            return None if math.isnan(margin := float(self.own.get("margin", ""))) else margin
        except ValueError:
            return None


class _Layout(NamedTuple):
    """Which of a result's properties go where."""

    case: int
    definition: int
    own: tuple[str, ...]
    is_own: list[bool]
    shared: tuple[str, ...]
    is_shared: list[bool]


@functools.lru_cache(1024)
def _layout(names: tuple[str, ...]) -> _Layout:
    is_shared = [not name.startswith(_OWN) for name in names]
    is_own = [name.startswith(_OWN) and name not in ("case", "definition") for name in names]
    own, shared = tuple(compress(names, is_own)), tuple(compress(names, is_shared))
    return _Layout(names.index("case"), names.index("definition"), own, is_own, shared, is_shared)


@functools.lru_cache(4096)
def _circumstances(outcome: Outcome, names: tuple[str, ...], values: tuple[str, ...]) -> Circumstances:
    return Circumstances(outcome, dict(zip(names, values, strict=True)))
