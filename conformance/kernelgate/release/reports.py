"""Read JUnit reports. Whatever is not plainly a whole kernelgate report is a problem, never skipped."""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase

from kernelgate import catalog
from kernelgate.folders import files_below
from kernelgate.outdating import GATE
from kernelgate.verdict import INCONCLUSIVE, REPORT_VERSION, SKIPPED_BY_SPEC

Outcome = Literal["passed", "rejected", "skipped", "error", "failed"]
_REQUIRED = ("case", "device", "device_type", "evidence", "checks", "failed_checks", "build_id", "definition")


@dataclass(frozen=True, eq=False, slots=True)
class Record:
    """One case's result, from one run."""

    id: str
    outcome: Outcome
    message: str
    properties: dict[str, str]
    testcase: TestCase

    @property
    def device(self) -> str:
        return self.properties["device"]

    @property
    def device_type(self) -> str:
        return self.properties["device_type"]

    @property
    def failed_checks(self) -> list[str]:
        return _split(self.properties["failed_checks"]) or (["run"] if self.outcome == "failed" else [])

    @property
    def judged(self) -> bool:
        return self.outcome in ("passed", "failed") and "accuracy" in self.checks

    @property
    def left_out(self) -> list[str]:
        """The features that it needs, and that its kernel lacks."""
        return _split(self.properties.get("left_out", "")) if self.outcome == "skipped" else []

    @property
    def checks(self) -> list[str]:
        return _split(self.properties["checks"])

    @property
    def kernels(self) -> set[str]:
        """The device kernels that it launched."""
        return set(self.properties.get("kernels", "").split())

    @property
    def emulated(self) -> bool:
        """Also true of a refusal that was made on the CPU, in another device's place."""
        return self.properties["evidence"] == "emulated" or self.device == "cpu" != self.device_type

    @property
    def where(self) -> str:
        """Words to follow a case or a check."""
        return "" if self.device == "none" else " (emulated)" if self.emulated else f" on {self.device}"

    @property
    def margin(self) -> float | None:
        try:
            return None if math.isnan(margin := float(self.properties.get("margin", ""))) else margin
        except ValueError:
            return None

    @property
    def release(self) -> str:
        """Of the kernelgate that ran it."""
        return self.properties.get("version.kernelgate", "")

    @property
    def missing_checks(self) -> list[str]:
        """Those that its kernelgate had and its device allows, but that did not run."""
        ran = self.checks
        return [
            check.name
            for check in catalog.CHECKS
            if check.name not in ran and check.existed_in(self.release) and self.owes(check) and self._allows(check)
        ]

    @property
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


@dataclass
class Reports:
    paths: list[Path] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    others: list[TestCase] = field(default_factory=list)  # tests that are not cases
    problems: list[str] = field(default_factory=list)

    @property
    def other_failures(self) -> set[str]:
        return {test.name or "" for test in self.others if any(isinstance(r, Failure | Error) for r in test.result)}

    @property
    def builds(self) -> list[str]:
        return sorted({record.properties["build_id"] for record in self.records})


def read(paths: Iterable[Path]) -> Reports:
    """A folder stands for every .xml file below it."""
    reports = Reports()
    for given in paths:
        try:
            files = list(files_below(given, (".xml",))) if given.is_dir() else [given]
        except OSError as error:
            reports.problems.append(f"{error.filename}: cannot be read: {error.strerror}")
            continue
        if not files:
            reports.problems.append(f"{given}: the folder holds no .xml report")
        for path in files:
            if path.resolve() not in reports.paths:
                reports.paths.append(path.resolve())
                try:
                    _add(path, reports)
                except ValueError as error:
                    reports.problems.append(f"{path}: {error}")
    return reports


def _add(path: Path, reports: Reports) -> None:
    try:
        if not path.stat().st_size:
            raise ValueError("the file is empty")
        testcases = [testcase for suite in JUnitXml.fromfile(str(path)) for testcase in suite]
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}") from None
    except ValueError:
        raise
    except Exception as error:  # the parser's classes depend on whether lxml is installed
        raise ValueError(f"cut off, or not a JUnit report ({error})") from None
    records, others, problems = [], [], []
    for testcase in testcases:
        properties = {item.get("name", ""): item.get("value", "") for item in testcase._elem.iter("property")}
        if testcase.classname == GATE:  # a merged report does not forget what could not be merged
            problems += [f"{path}: {value}" for name, value in properties.items() if name.startswith("problem.")]
        elif "report_version" not in properties:
            others.append(testcase)
        elif (version := properties["report_version"]) != str(REPORT_VERSION):
            raise ValueError(f"its format is version {version!r}, and this kernelgate reads {REPORT_VERSION}")
        elif absent := [name for name in _REQUIRED if name not in properties]:
            raise ValueError(f"the testcase {testcase.name!r} lacks the property {absent[0]!r}")
        else:
            records.append(_record(testcase, properties))
    reports.problems += problems
    if not records and not problems:
        raise ValueError("it holds no kernelgate case; if it is an empty shard, use fewer shards")
    reports.records += records
    reports.others += others


def _record(testcase: TestCase, properties: dict[str, str]) -> Record:
    bare = all(child.tag == "properties" for child in testcase._elem)  # as a pass is; junitparser is slow to tell
    results = [] if bare else testcase.result
    kinds = {type(result) for result in results}
    outcome: Outcome
    if Failure in kinds or properties["failed_checks"]:  # under --policy a waived failure looks like a skip
        outcome = "failed"
    elif Error in kinds:
        outcome = "error"
    elif Skipped in kinds or properties["evidence"] not in ("hardware", "emulated", "rejected"):
        outcome = "skipped"
    else:
        outcome = "rejected" if properties["evidence"] == "rejected" else "passed"
    texts = [(r.message if isinstance(r, Skipped) else r.text or r.message) or "" for r in results]
    return Record(properties["case"], outcome, "\n".join(texts), properties, testcase)


@functools.lru_cache(1024)
def _split(text: str) -> list[str]:
    return list(filter(None, text.split(",")))
