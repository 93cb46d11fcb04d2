"""The draws of many calls, each with another seed, follow the oracle's distribution."""

import math
import random
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.calls.pending import Watch
from kernelgate.engine.memory.arena import Draw
from kernelgate.engine.outcomes import NotRun
from kernelgate.model.findings import Finding, Kind
from kernelgate.spec.plans import upstream_of
from kernelgate.spec.vocabulary import SEED
from kernelgate.tolerance.comparison import problems

_DRAWS = 2**16  # that are aimed for
_PICKS = 2**18  # likewise among candidates, where a draw costs one element
_ELEMENTS = 2**24  # that all the calls may read
_GROSS = 4  # times the limit, which no second try comes under by chance
_FEWEST_CALLS, _MOST_CALLS = 4, 128


def check(harness: Harness) -> Iterator[Finding]:
    reference, plan = harness.first.reference, harness.plan
    if reference.rates and problems(harness.first.comparisons):
        raise NotRun("its first call is wrong")
    harness.baseline.require_no_stray_write()
    chances = {name: each.chances for name, each in reference.expected.items() if each.chances} | reference.rates
    rows = max(math.prod(found.shape) for found in chances.values())
    aim = _PICKS if reference.rates else _DRAWS
    count = max(min(aim // max(rows, 1), _ELEMENTS // max(plan.most_elements, 1), _MOST_CALLS), _FEWEST_CALLS)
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
    if reference.rates:
        yield from _judge_another_seed(harness, seeds[0])


def _judge_another_seed(harness: Harness, seed: int) -> Iterator[Finding]:
    """No gradient arrives where a pick may be hidden, since one such pick leaves open every sum that it is in."""
    data, quiet = harness.data, {}
    for name, rates in harness.first.reference.rates.items():
        if (upstream := data.inputs.get(upstream_of(name))) is not None:
            quiet[upstream_of(name)] = upstream * rates.shows_its_pick.to(upstream.device)
    data = replace(data, inputs=data.inputs | quiet, slots=data.slots | quiet)
    [outputs] = _outputs(harness, [seed], waits=True, data=data)
    harness.journal.engine_stage("running the oracle for another seed")
    results = (harness.reference_for(data) if quiet else harness.first.reference).judge(outputs)
    judged = dict(harness.journal.verdict.judged)
    for name, result in results.items():
        if result.judged and result.judged.elements > judged[name].elements:
            judged[name] = result.judged
    harness.journal.update(judged=judged)
    if problem := problems(results):
        yield Finding("distribution", Kind.WRONG_VALUES, None, f"a call with another seed is wrong\n{problem}")


def _outputs(harness: Harness, seeds: list[int], waits: bool, data: Draw | None = None) -> list[dict[str, Tensor]]:
    """Unless it `waits`, each call's outputs are copied behind it on its stream. Waiting is slow on a shared GPU."""
    data, plan, calls = data or harness.data, harness.plan, []
    for seed in seeds:
        if SEED in plan.values:
            data = replace(data, plan=replace(plan, values=plan.values | {SEED: seed}))
        pending = harness.launch(data, "a call with another seed", watch=Watch.NOTHING)
        if waits or seed == seeds[-1]:
            pending.wait()
        pending.read_now()
        calls.append(pending.outputs_so_far)
    return calls
