"""Leave a valid report of what ran when a run is cancelled."""

import signal
import threading

import pytest


def end_gently_on_sigterm(config: pytest.Config) -> None:
    """CI systems cancel with SIGTERM, which would end pytest before it writes its report."""
    if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        config.add_cleanup(_restore)


def _restore() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def drop_unfinished(config: pytest.Config) -> None:
    """pytest writes a test that was cut short as a testcase with no name, which readers reject or count as a pass."""
    for plugin in config.pluginmanager.get_plugins():
        if isinstance(entries := getattr(plugin, "node_reporters_ordered", None), list):
            entries[:] = [entry for entry in entries if "name" in entry.to_xml().attrib]
