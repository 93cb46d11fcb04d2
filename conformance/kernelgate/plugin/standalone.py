"""The plugin behind `kernelgate run`: pytest's positional arguments are specs, and no test module is read."""

from collections.abc import Generator

import pytest

from kernelgate.model.errors import UsageError
from kernelgate.plugin.items import SpecCollector
from kernelgate.spec import lookup


def pytest_configure(config: pytest.Config) -> None:
    if not config.option.file_or_dir:
        raise pytest.UsageError("name at least one spec file, folder or bundled spec")
    try:
        for name in config.option.file_or_dir:
            lookup.find(name, config.invocation_params.dir)
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None


@pytest.hookimpl(wrapper=True)
def pytest_collection(session: pytest.Session) -> Generator[None, object, object]:
    session.config.args = []
    return (yield)


def pytest_make_collect_report(collector: pytest.Collector) -> pytest.CollectReport | None:
    if not isinstance(collector, pytest.Session):
        return None
    config = collector.config
    specs = SpecCollector.of(collector, config.option.file_or_dir, config.invocation_params.dir)
    return pytest.CollectReport(collector.nodeid, "passed", None, [*specs])
