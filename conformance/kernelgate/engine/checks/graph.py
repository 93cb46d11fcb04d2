"""Captured in a graph on other data, the kernel is right on every replay.

Replaying on the data of the capture would prove little: a launch on the wrong stream runs during the capture, and
leaves the right answer behind. An eager call on a larger shape must not spoil the graph.
"""

from collections.abc import Iterator
from dataclasses import replace

from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.calls.pending import Replay, Watch
from kernelgate.engine.checks.regrowing import replay_after_a_larger_call
from kernelgate.engine.device import probes
from kernelgate.engine.device.graphs import Graph
from kernelgate.engine.outcomes import NotRun
from kernelgate.model.findings import Finding
from kernelgate.model.verdict import INCONCLUSIVE


def check(harness: Harness) -> Iterator[Finding]:
    harness.journal.engine_stage("setting up a graph")
    if problem := probes.graph_problem(harness.device):
        raise NotRun(f"{INCONCLUSIVE}: on this device even one of torch's operators fails in a graph: {problem}")
    others = [other.seen for other in harness.baseline.on_other_data]
    # A graph holds the scalars and objects of its capture, so it can replay only data that shares the case's.
    replayable = [seen for seen in others if not harness.kernel.has_own_scalars_in(seen.data)]
    graph = Graph(harness.device)
    with harness.on_side_stream():
        # A kernel may set up a stream that is new to it in ways that cannot be captured.
        if not harness.has_called_on_side_stream:
            harness.launch(harness.data, "a call before capture").wait()
        # It may also carry data over from its last call. A replay on other data shows that, if it can be judged.
        if not (harness.baseline.on_other_data[0].can_be_compared and others[0] in replayable):
            harness.launch(others[-1].data, "a call before capture").wait()
        # Nothing runs during a right capture, so the tensors need not suit the scalars.
        stand_in = replace(others[0].data, own_arguments={})
        if harness.plan.step:  # but that does run
            stand_in = replayable[0].data if replayable else harness.data
        capture = harness.launch(stand_in, "graph capture", watch=Watch.NOTHING, around=graph.capturing())
        capture.wait()
        harness.journal.update(kernels=graph.kernel_names())
        replay = Replay(graph.replay, capture.live_outputs)

        for number, like in enumerate([harness.first.seen, *replayable, harness.first.seen], 1):
            harness.spoil({name: replay.outputs[name] for name in harness.kernel.returned})
            seen = harness.launch(like.data, "a graph's replay", like.poison, replay=replay).observe()
            if difference := harness.compare(seen):
                harness.baseline.require_steady()
                which = "this case's data" if like.data is harness.data else "other data"
                headline = f"captured on other data, replay {number} on {which} is wrong"
                if graph.is_empty:
                    headline += "; the graph is empty, so the kernel did not launch on the capturing stream"
                yield difference.finding("graph", "wrong_replay", headline)
                return
        yield from replay_after_a_larger_call(harness, replay)
