"""A call from a new thread is right."""

import contextvars
import functools
import queue
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.calls.observations import Observation
from kernelgate.engine.calls.pending import Watch
from kernelgate.engine.outcomes import KernelRaised, NotRun
from kernelgate.engine.usercode import settings as torch_settings
from kernelgate.model.errors import OracleError
from kernelgate.model.findings import Finding, Grade
from kernelgate.tensors import torch_private
from kernelgate.tolerance.comparison import problems
from kernelgate.toolchains.state import Emulation

_CAUSE = (
    "Does it rely on something that only the thread which imported it has, such as a thread-local or a CUDA context?"
)


def check(harness: Harness) -> Iterator[Finding]:
    harness.baseline.require_no_stray_write()
    # Freed memory is less likely to hold the answer to other data, for a call that writes nothing.
    other = harness.baseline.on_other_data[0]
    like = other.seen if other.can_be_compared else harness.first.seen
    pending = harness.loaded(like.data, "a call from a new thread", like.poison, watch=Watch.NOTHING)
    try:
        seen = pending.start(caller=functools.partial(_on_a_new_thread, harness)).observe()
    except KernelRaised as error:
        if harness.device.has_faulted():
            raise
        _require_right_on_this_thread(harness, like)
        error.grade = Grade.LIMITED
        yield error.finding("thread", after=f"\n{_CAUSE}")
        return
    if (difference := harness.compare(seen)) and not _meets_the_tolerance(harness, seen):
        # This call's buffers held no poison. That alone changes a result that is made from an unwritten one.
        if problems(harness.first.comparisons):
            raise NotRun("its first call is wrong")
        _require_right_on_this_thread(harness, like)
        yield difference.finding("thread", "wrong_on_a_thread", f"called from a new thread, it is wrong. {_CAUSE}")


def _on_a_new_thread(harness: Harness, function: Callable[[], Any]) -> Any:
    """The engine does no work on the device there, since that would give the thread a CUDA context."""
    device, emulation = harness.device, Emulation.current()
    results: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()

    def call() -> None:
        try:
            if device.torch.index:
                device.module.set_device(device.torch.index)
            torch_settings.give_to_this_thread(harness.prepared.settings.inside)
            with emulation, torch_private.allocation_hook(None):
                results.put((function(), None))
        except BaseException as error:
            results.put((None, error))

    # A test that calls kernelgate.check may have set something up for its kernel.
    context = contextvars.copy_context() if harness.settings.in_process else contextvars.Context()
    device.synchronize()  # the new thread is on the default stream
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*there was no current CUDA context")  # torch then sets one
        (thread := threading.Thread(target=context.run, args=[call], daemon=True)).start()
        thread.join()
    result, error = results.get()
    if error:
        raise error
    return result


def _meets_the_tolerance(harness: Harness, seen: Observation) -> bool:
    """Its bits may differ: cuDNN, for one, chooses its algorithms again in each thread."""
    harness.journal.engine_stage("running the oracle on other data")
    with suppress(OracleError):
        return not problems(harness.reference_for(seen.data).judge(seen.copies))
    return False


def _require_right_on_this_thread(harness: Harness, like: Observation) -> None:
    """A call on the case's data comes first, as it did before the new thread's, so that freed memory is alike."""
    harness.baseline.require_steady()
    harness.launch(harness.data, "a later call", watch=Watch.NOTHING).wait()
    if harness.compare(harness.launch(like.data, "a later call", like.poison, watch=Watch.NOTHING).observe()):
        raise NotRun("its results vary even on one thread")
