"""Make a script's tuners launch the configs under which the case failed."""

import ast
import inspect
import sys
from contextlib import suppress

from kernelgate.engine.tuning.triton_tuners import MODULE
from kernelgate.engine.usercode import functions
from kernelgate.model.configs import Status, having, kernel_of
from kernelgate.reproducers.draft import Draft
from kernelgate.reproducers.values import Values

WHILE_TUNING = "wrong_while_tuning"
_PINNED = '''
def $run_pinned(tuner, *args, usual=Autotuner.run, **kwargs):
    """The tuner launches $which. One that no longer offers that launches its first."""
    wanted = $pins.get(tuner.base_fn.__name__, {})
    tuner.nargs = dict(zip(tuner.arg_names, args))
    offered = tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs
    tuner.configs = ([each for each in offered if wanted.items() <= each.all_kwargs().items()] + offered)[:1]
    return usual(tuner, *args, **kwargs)


Autotuner.run = $run_pinned
'''
_ON_A_STOPPED_CLOCK = '''
def $run_untimed(tuner, *args, usual=Autotuner.run, **kwargs):
    """The tuner runs each config as it always does, but needs no clock: all take the same time."""
    tuner.do_bench = lambda launch, **_: [launch(), [1.0, 1.0, 1.0]][1]
    tuner.cache_results = False
    return usual(tuner, *args, **kwargs)


Autotuner.run = $run_untimed
'''
_CHOOSE = '''
def $choose(kernel, variants):
    """The variant that is wrong, or else the first."""
    items = list(variants.items() if isinstance(variants, dict) else ((each, each) for each in variants))
    named = {"".join(f"{kernel}:{getattr(label, '__name__', label)}".split()): value for label, value in items}
    return next((named[name] for name in $names if name in named), items[0][1])
'''


def _pins(draft: Draft) -> list[str]:
    verdict = draft.verdict
    return list(verdict.config or having(verdict.configs, Status.FAILED)[:1])


def pin_tritons(draft: Draft) -> None:
    verdict, script = draft.verdict, draft.script
    is_tuned = (verdict.configs or verdict.config) and MODULE in sys.modules and not draft.harness.plan.tuner
    if not (is_tuned and draft.recipe.pins_configs):
        return
    script.add_import("from triton.runtime.autotuner import Autotuner", "Autotuner")
    if draft.finding.kind == WHILE_TUNING:
        script.define(draft.code(_ON_A_STOPPED_CLOCK))
    else:
        pins = {kernel_of(name): _constants(name) for name in _pins(draft)}
        script.define(draft.code(_PINNED, pins=repr(pins), which="the config that is wrong" if pins else "one config"))


def _constants(name: str) -> dict[str, object]:
    """Those of a config's name that are literals, or words."""
    found: dict[str, object] = {}
    for key, _, text in (part.partition("=") for part in name.partition(":")[2].split(",")):
        with suppress(ValueError, SyntaxError):
            found[key] = ast.literal_eval(text)
    return found


def own_tuner(draft: Draft, values: Values) -> list[str]:
    """The context that the implementation's `tuner` gives, if it has one."""
    if not (reference := draft.harness.plan.tuner) or not draft.recipe.pins_configs:
        return []
    script, tuner = draft.script, draft.function(reference, values)
    choose = script.helper("choose", _CHOOSE, names=repr(_pins(draft)))
    script.add_import("import contextlib")
    if inspect.isgeneratorfunction(functions.imported(reference, under_test=True).function):
        return [f"contextlib.contextmanager({tuner})({choose})"]
    return [f"{tuner}({choose}) or contextlib.nullcontext()"]
