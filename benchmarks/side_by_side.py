"""Time small cases in several checkouts of kernelgate, such as this one and a `git worktree` of an earlier commit.

The checkouts take turns, a few cases at a time, so that a machine whose speed drifts treats them alike.
"""

import argparse
import multiprocessing
import statistics
import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path

_BATCHES = 4  # into which the cases are split. The first round over them only warms up
_WORK = {  # a spec, and the cases of it to run
    "one input": ("benchmarks/specs/small.yaml", "*/rows=1,*,_draw=0"),
    "W4A4": ("specs/w4a4_matmul.yaml", "*/decode/*,n=129,*"),
}


def _serve(checkout: Path, connection: Connection) -> None:
    """Runs batches with that checkout's own engine, and answers with the seconds of each case."""
    sys.path.insert(0, str(checkout / "conformance"))
    from kernelgate.cases import expansion as cases
    from kernelgate.cases import selection
    from kernelgate.model.verdict import Settings
    from kernelgate.spec import loading
    from kernelgate.worker.supervisor import Supervisor

    plans = {
        name: [case.plan() for case in cases.expand(loading.load(checkout / spec)) if selection.matches(ids, case.id)]
        for name, (spec, ids) in _WORK.items()
    }
    supervisor = Supervisor(Settings())
    for name, batch in iter(connection.recv, None):
        times = []
        for plan in plans[name][batch::_BATCHES]:
            start = time.perf_counter()
            verdict = supervisor.run(plan)
            times.append(time.perf_counter() - start)
            if verdict.failures or verdict.error or verdict.skip:
                sys.exit(f"{plan.id} did not pass in {checkout}: {verdict}")
        connection.send(times)
    supervisor.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkouts", nargs="+", type=Path)
    parser.add_argument("--rounds", type=int, default=4)
    options = parser.parse_args()
    context, connections = multiprocessing.get_context("spawn"), {}
    for checkout in options.checkouts:
        connections[checkout], theirs = context.Pipe()
        context.Process(target=_serve, args=(checkout.resolve(), theirs), daemon=True).start()
        theirs.close()
    for name in _WORK:
        times: dict[Path, list[float]] = {checkout: [] for checkout in connections}
        for turn in range((1 + options.rounds) * _BATCHES):
            for checkout in list(connections)[:: 1 if turn % 2 else -1]:
                connections[checkout].send((name, turn % _BATCHES))
                batch = connections[checkout].recv()
                if turn >= _BATCHES:
                    times[checkout] += batch
        for checkout, seconds in times.items():
            median, mean = 1000 * statistics.median(seconds), 1000 * statistics.mean(seconds)
            print(f"{name}, {checkout}: median {median:.2f} ms, mean {mean:.2f} ms, of {len(seconds)} cases")
    for connection in connections.values():
        connection.send(None)


if __name__ == "__main__":
    main()
