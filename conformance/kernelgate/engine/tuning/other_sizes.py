"""Find the configs that a case can inherit.

A tuner prunes its configs only when a key is new. If it prunes by a size that its key lacks, a config that was chosen
at one size is later launched at another, where it would have been pruned.
"""

import functools
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.calls.pending import Watch
from kernelgate.engine.data.drawing import draw_case
from kernelgate.engine.device import capacity
from kernelgate.engine.journal import Journal
from kernelgate.engine.memory.pages import Placement
from kernelgate.engine.outcomes import CallFailed, NotRun, Skip
from kernelgate.engine.tuning.choices import Site, Tuning
from kernelgate.model.errors import OracleError, SpecError
from kernelgate.spec.axes import spelt
from kernelgate.spec.plans import Plan

_MOST_INTERPRETED = 1 << 16  # elements


def borrow(harness: Harness, sites: Iterable[Site]) -> None:
    """Give each site that has pruned some config those that its key has at the spec's other sizes."""
    pruning = [site for site in sites if site.pruned]
    neighbours = harness.plan.neighbours
    if not pruning or harness.plan.is_stateful or capacity.is_large(harness.plan):
        return
    plans = neighbours.find_others() if neighbours.find_others else ()
    for plan in filter(None, [neighbours.find_larger()] if neighbours.find_larger else plans):
        found = _sites_at(harness, plan, {site.tuner for site in pruning})
        shapes = ", ".join(f"{name} {list(shape)}" for name, shape in plan.shapes.items() if name in plan.inputs)
        for site in pruning:
            other = found.get((site.tuner, site.key))
            for name in [name for name in site.pruned if other and name in other.options]:
                assert other
                site.pruned.remove(name)
                site.options[name] = other.options[name]
                site.borrowed[name] = spelt(harness.plan.changes_in(plan)) or shapes
                site.due.append(name)
        if not any(site.pruned for site in pruning):
            return


def _sites_at(harness: Harness, plan: Plan, tuners: set[object]) -> dict[tuple[object, object], Site]:
    """By a call that ends as it reaches the last of these tuners. It may be refused."""
    tuning = Tuning(plan, replace(harness.settings, compiles_ahead=False, configs=()), Journal())
    tuning.may_interpret = plan.most_elements <= _MOST_INTERPRETED

    def end_at_the_last(site: Site) -> None:
        tuners.discard(site.tuner)
        if not tuners:
            raise NotRun("every tuner has been reached")

    tuning.on_new_site = end_at_the_last
    placement = Placement.GUARDED if harness.settings.in_process else Placement.ROOMY
    try:
        with suppress(NotRun, CallFailed, OracleError, SpecError, Skip):
            other = harness.neighbour(plan, functools.partial(draw_case, is_probe=True), placement)
            other.tuning = tuning
            other.launch(other.data, "a call at other sizes", watch=Watch.NOTHING)
    except Exception as error:
        if not capacity.is_out_of_memory(error):
            raise
    if harness.device.has_faulted():
        raise OracleError(f"the device faulted at other sizes: {spelt(harness.plan.changes_in(plan))}")
    return dict(tuning.sites.items())
