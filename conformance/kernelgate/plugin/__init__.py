"""The pytest plugin. Load it with `pytest_plugins = ["kernelgate.plugin"]` in the root conftest.py."""

import os
from collections.abc import Generator
from typing import Any

import pytest

from kernelgate.plugin import covering, flags, options, sizing
from kernelgate.plugin.folding import Folding
from kernelgate.plugin.interrupts import end_gently_on_sigterm
from kernelgate.plugin.items import RUN, CaseItem, Run, SpecCollector
from kernelgate.plugin.slimming import Slimming
from kernelgate.plugin.summary import Summary
from kernelgate.suite import Suite
from kernelgate.worker import head_start
from kernelgate.worker.processes import die_with_parent


def pytest_addoption(parser: pytest.Parser) -> None:
    flags.add(parser)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    flags.answer_to_short_names(config)
    config.stash[RUN] = run = Run(options.read(config))
    config.add_cleanup(run.close)
    if config.option.collectonly or getattr(config.option, "tx", None):  # with xdist, other processes run the cases
        head_start.abandon()
    end_gently_on_sigterm(config)
    # An xdist worker would notice only after some seconds that its controller was killed.
    if getattr(config, "workerinput", {}).get("kernelgate_controller") == os.getppid():
        die_with_parent()
    config.pluginmanager.register(run, "kernelgate-run")
    config.pluginmanager.register(Summary(config, run), "kernelgate-summary")
    config.pluginmanager.register(Folding(), "kernelgate-folding")
    config.pluginmanager.register(Slimming(config), "kernelgate-slimming")


def pytest_pycollect_makeitem(collector: pytest.Collector, obj: object) -> list[SpecCollector] | None:
    return SpecCollector.of(collector, obj._specs, collector.path.parent) if isinstance(obj, Suite) else None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    run = config.stash[RUN]
    selection = run.options.selection
    run.complaints = selection.complaints(run.cases) if not run.spec_errors else []
    run.nothing_matched = len(run.complaints) == len(selection.patterns)
    kept: list[pytest.Item] = []
    dropped: list[pytest.Item] = []
    for item in items:
        keep = selection.keeps(item.case) if isinstance(item, CaseItem) else not selection.patterns
        (kept if keep and not run.complaints and not run.spec_errors else dropped).append(item)
    if dropped:
        config.hook.pytest_deselected(items=dropped)
        items[:] = kept
    if run.options.settings.sanitize_cover:
        covering.order(items)
    if len(selection.patterns) > 1:  # then all that are left are cases
        items.sort(key=lambda item: selection.position(item.case) if isinstance(item, CaseItem) else 0)


def pytest_collection_finish(session: pytest.Session) -> None:
    session.config.stash[RUN].note_selected({item.case for item in session.items if isinstance(item, CaseItem)})


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> int | None:
    suite_has_its_own = len(config.hook.pytest_xdist_auto_num_workers.get_hookimpls()) > 2  # xdist's, and this one
    return None if suite_has_its_own else sizing.workers()


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    node.workerinput["kernelgate_controller"] = os.getpid()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if isinstance(item, CaseItem) and call.when == "call":
        item.complete(report)
    return report
