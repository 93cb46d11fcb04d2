"""pytest keeps three reports of each case until the run ends. Once they have been logged, make them small."""

import functools
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from kernelgate.plugin.items import CaseItem

_SEPARATOR = "\0"  # no property holds it


class _Packed:
    """Reads as the list of pairs that it replaces."""

    __slots__ = ("names", "values")

    def __init__(self, pairs: list[tuple[str, object]]) -> None:
        self.names = _shared(tuple(name for name, _ in pairs))
        self.values = _SEPARATOR.join(str(value) for _, value in pairs)

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return zip(self.names, self.values.split(_SEPARATOR), strict=False)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]


@functools.lru_cache(1024)
def _shared(names: tuple[str, ...]) -> tuple[str, ...]:
    return names


class Slimming:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, CaseItem):
            vars(report)["is_of_a_case"] = True
            if report.when == "teardown":
                item.user_properties = []
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not (vars(report).pop("is_of_a_case", False) and report.passed):
            return
        if report.when == "call":
            vars(report)["user_properties"] = _Packed(report.user_properties)
        elif terminal := self.config.pluginmanager.get_plugin("terminalreporter"):
            kept = terminal.stats.get("", [])  # a case has no fixtures, so its setup and teardown say nothing
            if kept and kept[-1] is report:
                kept.pop()
