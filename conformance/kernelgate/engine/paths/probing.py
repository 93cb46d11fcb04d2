"""Calls that are made to learn a kernel's path. None of them is judged."""

from contextlib import AbstractContextManager

from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.calls.pending import Watch
from kernelgate.engine.device import launches
from kernelgate.engine.device.graphs import Graph
from kernelgate.engine.memory.arena import Placed
from kernelgate.engine.memory.poison import HARMLESS
from kernelgate.engine.paths.branches import Tracer
from kernelgate.engine.usercode import functions
from kernelgate.model.verdict import Trace
from kernelgate.tensors.trees import leaves


def probe(harness: Harness) -> None:
    """The path alone, with no oracle and no check."""
    if not _is_on_cuda(harness):
        _call(harness, "the first call")
        record_trace(harness)
        return
    with harness.on_side_stream():
        _call(harness, "the first call")
        record_trace(harness)
        if "graph" in harness.plan.skip_checks:
            record_kernels_without_a_graph(harness)
        else:
            graph = Graph(harness.device)
            _call(harness, "graph capture", graph.capturing())
            harness.journal.update(kernels=graph.kernel_names())


def record_trace(harness: Harness) -> None:
    """Not for the first call, which also fills the wrapper's caches."""
    tracer, plan = Tracer(), harness.plan
    _call(harness, "a later call", tracer.tracing())
    own = plan.own_functions
    taken = harness.kernel.names.union(*(functions.imported(source, under_test=True).names for source in own))
    ranks = {}
    for name in taken & harness.arena.template.keys():
        if placed := [leaf for leaf in leaves(name, harness.arena.template[name]).values() if isinstance(leaf, Placed)]:
            ranks[name] = max(len((leaf.view or harness.arena.slots[leaf.slot].layout).shape) for leaf in placed)
    shared = frozenset(taken).intersection(functions.imported(plan.oracle).names)
    harness.journal.update(trace=Trace(tracer.instructions(), tracer.constants(), ranks, shared))


def record_kernels_without_a_graph(harness: Harness) -> None:
    """For a kernel that cannot be captured. The profiler takes twenty times as long."""
    if _is_on_cuda(harness):
        names: list[str] = []
        _call(harness, "a later call", launches.profiled(harness.device, names))
        harness.journal.update(kernels=tuple(names))


def _is_on_cuda(harness: Harness) -> bool:
    return harness.device.is_nvidia and harness.journal.verdict.evidence == "hardware"


def _call(harness: Harness, label: str, around: AbstractContextManager[object] | None = None) -> None:
    harness.launch(harness.data, label, harness.poison(HARMLESS), watch=Watch.NOTHING, around=around).wait()
