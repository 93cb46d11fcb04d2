"""The pytest plugin. Load it with `pytest_plugins = ["kernelgate.plugin"]` in the root conftest.py."""

import os
from collections.abc import Generator
from typing import Any

import pytest

from kernelgate.model.errors import SpecError
from kernelgate.plugin import flags, options, worker_count
from kernelgate.plugin.interruptions import Interruptions
from kernelgate.plugin.items import RUN, CaseItem, Run, SpecCollector
from kernelgate.plugin.reproducers import Reproducers
from kernelgate.plugin.summary import Summary
from kernelgate.plugin.verdicts import Verdicts
from kernelgate.suite import Suite
from kernelgate.worker import head_start
from kernelgate.worker.processes import die_with_parent

# Elements of a tensor. A sanitizer is quick up to here, and a race may need a loop to go round twice.
_SMALL = 2**16


def pytest_addoption(parser: pytest.Parser) -> None:
    flags.add(parser)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    flags.answer_to_short_names(config)
    config.pluginmanager.register(interruptions := Interruptions(), "kernelgate-interruptions")
    config.add_cleanup(interruptions.close)  # cleanups run in reverse, so this is the last
    is_first_process = getattr(config, "workerinput", {}).get("workerid", "gw0") == "gw0"
    config.stash[RUN] = run = Run(options.read(config), is_first_process)
    config.add_cleanup(run.close)
    if config.option.collectonly or getattr(config.option, "tx", None):  # with xdist, other processes run the cases
        head_start.abandon()
    # An xdist worker would notice only after some seconds that its controller was killed.
    if getattr(config, "workerinput", {}).get("kernelgate_controller") == os.getppid():
        die_with_parent()
    config.pluginmanager.register(run, "kernelgate-run")
    config.pluginmanager.register(summary := Summary(config, run), "kernelgate-summary")
    if folder := run.options.settings.save_failures:
        config.pluginmanager.register(Reproducers(config, run, folder), "kernelgate-reproducers")
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Verdicts(config, summary), "kernelgate-verdicts")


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
        _order_for_cover(items)
    if len(selection.patterns) > 1:  # then all that are left are cases
        items.sort(key=lambda item: selection.position(item.case) if isinstance(item, CaseItem) else 0)


def _order_for_cover(items: list[pytest.Item]) -> None:
    """Under --sanitize-cover, the first case to launch a set of device kernels is the one sanitized.

    So within each implementation, the small cases go from the largest down, and then the others from the smallest up.
    """
    groups: dict[object, int] = {}

    def key(item: pytest.Item) -> tuple[int, bool, int]:
        if not isinstance(item, CaseItem):
            return groups.setdefault(item.parent, len(groups)), False, 0
        group = groups.setdefault((item.case.spec, item.case.implementation), len(groups))
        try:
            size = item.case.plan().most_elements
        except SpecError:  # the case reports it
            size = 0
        return group, size > _SMALL, abs(size - _SMALL)

    items.sort(key=key)


def pytest_collection_finish(session: pytest.Session) -> None:
    session.config.stash[RUN].note_selected([item.case for item in session.items if isinstance(item, CaseItem)])


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> int | None:
    suite_has_its_own = len(config.hook.pytest_xdist_auto_num_workers.get_hookimpls()) > 2  # xdist's, and this one
    return None if suite_has_its_own else worker_count.automatic()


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
