"""The draws of many calls, each with another seed, follow the oracle's distribution."""

import random
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.calls.pending import Watch
from kernelgate.model.findings import Finding, Kind
from kernelgate.spec.vocabulary import SEED

_DRAWS = 2**16  # that are aimed for
_ELEMENTS = 2**24  # that all the calls may read
_GROSS = 4  # times the limit, which no second try comes under by chance
_FEWEST_CALLS, _MOST_CALLS = 4, 128


def check(harness: Harness) -> Iterator[Finding]:
    reference, plan = harness.first.reference, harness.plan
    chances = {name: expected.chances for name, expected in reference.expected.items() if expected.chances}
    rows = max(len(found.most) for found in chances.values())
    count = max(min(_DRAWS // max(rows, 1), _ELEMENTS // max(plan.most_elements, 1), _MOST_CALLS), _FEWEST_CALLS)
    seeds = random.Random(f"{harness.settings.seed} {plan.data_key}").sample(range(2**31), count)
    calls = _outputs(harness, seeds, waits="stream" in plan.skip_checks)
    for name, found in chances.items():
        draws = torch.stack([outputs[name] for outputs in calls])
        margin, problem = found.judge(draws, reference.masks.get(name))
        if margin > _GROSS and harness.device.has_streams:  # it may have used another stream, as `stream` will say
            draws = torch.stack([outputs[name] for outputs in _outputs(harness, seeds, waits=True)])
            margin, problem = found.judge(draws, reference.masks.get(name))
        if margin > (harness.journal.verdict.margin or 0):
            harness.journal.update(margin=margin, closest=f"{name}: the rule distribution")
        if problem:
            if (draws == draws[0]).all():
                problem += (
                    f"\nEvery call gave the same draws. A kernel must take `{SEED}`, or have a generator of its own."
                )
            yield Finding("distribution", Kind.WRONG_VALUES, name, f"{name}, in {count} calls: {problem}")


def _outputs(harness: Harness, seeds: list[int], waits: bool) -> list[dict[str, Tensor]]:
    """Unless it `waits`, each call's outputs are copied behind it on its stream. Waiting is slow on a shared GPU."""
    data, plan, calls = harness.data, harness.plan, []
    for seed in seeds:
        if SEED in plan.values:
            data = replace(data, plan=replace(plan, values=plan.values | {SEED: seed}))
        pending = harness.launch(data, "a call with another seed", watch=Watch.NOTHING)
        if waits or seed == seeds[-1]:
            pending.wait()
        pending.read_now()
        calls.append(pending.outputs_so_far)
    return calls
