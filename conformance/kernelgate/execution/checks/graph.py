"""Captured in a graph on other data, the kernel is right on every replay.

Replaying on the data of the capture would prove little: a launch on the wrong stream runs during the capture, and
leaves the right answer behind.
"""

from collections.abc import Iterator
from dataclasses import replace

from kernelgate.execution.device.graphs import Graph
from kernelgate.execution.harness import Harness, Replay
from kernelgate.execution.memory.poison import NAN, spoil
from kernelgate.findings import Finding


def check(harness: Harness) -> Iterator[Finding]:
    device, others = harness.device, harness.baseline.on_other_data
    # A graph holds the scalars and objects of its capture, so it can replay only data that shares the case's.
    replayable = [seen for seen in others if not seen.data.own_arguments]
    graph = Graph(device)
    device.synchronize()
    with device.on(device.side_stream):
        # A kernel may set up a new stream in ways that cannot be captured. It may also carry data over from its last
        # call, so that one is on other data.
        for data in [others[-1].data] if replayable else [harness.data, others[-1].data]:
            harness.launch(data, "a call before capture").wait()
        # Nothing runs during a right capture, so the tensors need not suit the scalars.
        capture = harness.launch(replace(others[0].data, own_arguments={}), "graph capture", around=graph.capturing())
        capture.wait()
        replay = Replay(graph.replay, capture.live_outputs)

        for number, like in enumerate([harness.first.seen, *replayable, harness.first.seen], 1):
            for name in harness.kernel.returned:
                spoil(replay.outputs[name], NAN)
            seen = harness.launch(like.data, "a graph's replay", like.poison, replay=replay).observe()
            if difference := harness.compare(seen):
                harness.baseline.require_steady()
                which = "this case's data" if like.data is harness.data else "other data"
                headline = f"captured on other data, replay {number} on {which} is wrong"
                if graph.is_empty:
                    headline += "; the graph is empty, so the kernel did not launch on the capturing stream"
                yield difference.finding("graph", "wrong_replay", headline)
                return
