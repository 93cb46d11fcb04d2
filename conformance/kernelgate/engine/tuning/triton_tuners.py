"""Launch a Triton autotuner's kernel with the config that kernelgate chose.

The tuner itself is left as it was. What it would remember of the launch is kept in a shadow, so no choice of
kernelgate's reaches its cache, on disk or in a caller's process.
"""

import sys
import traceback
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from kernelgate.engine.tuning import compiling
from kernelgate.engine.tuning.choices import Option, Site, Tuning, Way, label_of, unique
from kernelgate.engine.tuning.patches import knobs, replaced
from kernelgate.model import configs
from kernelgate.spec.plans import Plan
from kernelgate.toolchains import triton_builds

MODULE = "triton.runtime.autotuner"
_REMEMBERED = ("cache", "best_config", "nargs")
_UNFIT = {"OutOfResources", "CompileTimeAssertionFailure", "PTXASError"}  # the errors on which Triton drops a config


@dataclass
class _Shadow:
    """It lasts as long as its tuner, since a wrapper may read what an earlier case left there."""

    attributes: dict[str, Any] = field(default_factory=lambda: {"cache": {}})
    ours: set[Hashable] = field(default_factory=set)  # the keys for which kernelgate chose
    given: dict[Hashable, Any] = field(default_factory=dict)  # what the tuner, or its library, chose for itself
    is_warmed_by_wrapper: bool = False


_shadows: WeakKeyDictionary[Any, _Shadow] = WeakKeyDictionary()


def would_tune(site: Site) -> bool:
    """Whether the real tuner would run every config on the call's own tensors."""
    shadow = None if isinstance(site.tuner, str) else _shadows[site.tuner]
    return shadow is not None and not shadow.is_warmed_by_wrapper and site.key not in shadow.given


class Tuners:
    """For one call of the code under test. `undoing` is closed when that ends."""

    def __init__(self, tuning: Tuning, undoing: ExitStack) -> None:
        self.tuning, self._undoing, self._shadowed = tuning, undoing, set[Any]()
        self.dry_launches = 0
        self._counts: Counter[Site] = Counter()
        self._tritons_run = sys.modules[MODULE].Autotuner.run
        for tuner in list(_shadows) if tuning.way is not Way.OWN else ():
            self._shadow(tuner)
        for site in tuning.sites.values():  # a wrapper may size a buffer by the config that is about to be launched
            if site.tuner in self._shadowed:
                site.tuner.best_config = site.tuner.cache[site.key] = site.options[tuning.chosen(site)].value

    def note_warm_ups(self, function: object) -> None:
        """As a call ends. If the second made fewer launches than the first, the wrapper tunes on tensors of its own."""
        calls = self.tuning.counts[function]
        if len(calls) < 2:
            calls.append(self._counts)
            self.tuning.launch_caches.clear()  # which would hide the second call's launches
            for site in calls[0] - calls[-1]:
                _shadows[site.tuner].is_warmed_by_wrapper = True

    def run(self, tuner: Any, usual: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """In place of `Autotuner.run`."""
        tuning = self.tuning
        if len(tuner.configs) < 2:
            return usual(tuner, *args, **kwargs)
        tuning.is_tuned = True
        if tuning.way is Way.OWN and not _is_interpreted(tuner):  # which has no clock
            return usual(tuner, *args, **kwargs)
        self._shadow(tuner)
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        try:
            key = _key(tuner, tuner.nargs | kwargs)
            site = tuning.sites.get((tuner, key)) or self._new_site(tuner, key, args, kwargs)
            return self._run_at(site, args, kwargs)
        finally:
            tuner.nargs = None

    def _run_at(self, site: Site, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        tuning = self.tuning
        self._counts[site] += 1
        if tuning.way is Way.DRY:
            self.dry_launches += len(site.due)
            return [_launch(site, name, args, kwargs) for name in reversed(site.due)][-1]
        if tuning.way is Way.COLD and site not in tuning.launched and would_tune(site):
            tuning.note_launch(site, site.usable[0])
            return _tune(site, self._tritons_run, args, kwargs)
        while True:
            tuning.note_launch(site, name := tuning.chosen(site))
            try:
                return _launch(site, name, args, kwargs)
            except Exception as error:
                if not _is_unfit(error):
                    raise
                site.unfit.add(name)
                if site.unfit.issuperset(site.options):
                    raise

    def _shadow(self, tuner: Any) -> None:
        if tuner not in self._shadowed:
            self._shadowed.add(tuner)
            self._undoing.enter_context(_in_its_shadow(tuner, _shadows.setdefault(tuner, _Shadow())))

    def _new_site(self, tuner: Any, key: Hashable, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Site:
        tuning, shadow = self.tuning, _shadows[tuner]
        if key in tuner.cache and key not in shadow.ours:  # as fla reads one from a file
            shadow.given[key] = tuner.cache[key]
        considered = [*tuner.prune_configs(kwargs), *filter(None, [shadow.given.get(key)])]
        names = _names(tuner, [*tuner.configs, *considered])
        options = {names[config]: Option(config, _constants(tuner, config)) for config in considered}
        pruned = [name for name in names.values() if name not in options]
        site = tuning.add(Site(tuner, key, options, pruned, _has_a_constant_size(tuner, kwargs, tuning.plan)))
        shadow.ours.add(key)
        if tuning.compiles_ahead and tuning.first is None and tuning.way is Way.CHOSEN and not tuning.pins:
            launches = [kwargs | options[name].value.all_kwargs() for name in site.due]
            compiling.compile_together(tuner.fn, args, launches, tuning.journal)
        return site


@contextmanager
def _in_its_shadow(tuner: Any, shadow: _Shadow) -> Iterator[None]:
    def exchange(attributes: dict[str, Any]) -> dict[str, Any]:
        taken = {name: vars(tuner).pop(name) for name in _REMEMBERED if name in vars(tuner)}
        vars(tuner).update(attributes)
        return taken

    if type(tuner.cache) is dict:  # FlagGems' is a database, which may be of any age
        shadow.given |= tuner.cache
    own = exchange({"best_config": getattr(tuner, "best_config", tuner.configs[0])} | shadow.attributes)
    tuner.cache = shadow.given | tuner.cache
    try:
        yield
    finally:
        shadow.attributes = exchange(own)


def _key(tuner: Any, given: dict[str, Any]) -> Hashable:
    arguments = {name: value for name, value in given.items() if name in tuner.arg_names}
    if hasattr(tuner, "get_key"):  # FlagGems rounds sizes up
        return tuple(tuner.get_key(arguments))
    dtypes = (str(value.dtype) for value in arguments.values() if hasattr(value, "dtype"))
    return *(arguments[name] for name in tuner.keys if name in arguments), *dtypes


def _names(tuner: Any, candidates: list[Any]) -> dict[Any, str]:
    """A name has a config's constants, its `num_warps`, and any other option in which the tuner's configs differ."""
    usual, named = tuner.configs[0].all_kwargs(), dict[str, Any]()
    values = {config: config.all_kwargs() for config in candidates}
    varied = {key for own in values.values() for key, value in own.items() if value != usual.get(key)}
    for config, own in values.items():
        shown = {*config.kwargs, "num_warps", *varied}
        label = ",".join(f"{key}={label_of(value)}" for key, value in own.items() if key in shown)
        named[unique(configs.name_of(tuner.base_fn.__name__, label), named)] = config
    return {config: name for name, config in named.items()}


def _constants(tuner: Any, config: Any) -> Hashable:
    """All of a config that the kernel's code can see. Heuristics inside the tuner can see the whole."""
    sees_all = config.pre_hook or tuner.fn.fn is not tuner.base_fn
    seen = {key: value for key, value in config.all_kwargs().items() if sees_all or key in tuner.arg_names}
    return repr(seen), config.pre_hook


def _has_a_constant_size(tuner: Any, kwargs: dict[str, Any], plan: Plan) -> bool:
    """Whether it takes a size of the case as a `tl.constexpr`. A power of two may be a block that many sizes share."""
    sizes = {size for shape in plan.shapes.values() for size in shape if size & (size - 1)}
    given = tuner.nargs | kwargs
    constants = (given.get(name) for name in triton_builds.constants_of(tuner.base_fn))
    return any(type(value) is int and value in sizes for value in constants)


def _launch(site: Site, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """As the tuner does once it has chosen. `reset_to_zero` and `restore_value` play no part in that."""
    tuner = site.tuner
    tuner.best_config = tuner.cache[site.key] = config = site.options[name].value
    if config.pre_hook:
        config.pre_hook({**tuner.nargs, **kwargs, **config.all_kwargs()})
    return tuner.fn.run(*args, **kwargs, **config.all_kwargs())


def _tune(site: Site, run: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Triton's own tuning, on a copy with an empty cache. Every config takes the same time, so the first wins."""
    tuner = site.tuner
    usable, runs = [site.options[name].value for name in site.usable], 0

    def stopped_clock(call: Callable[[], None], **_: Any) -> list[float]:
        nonlocal runs
        for _run in range(1 if runs or len(usable) % 2 else 2):  # an odd number in all, as two negations cancel
            call()
            runs += 1
        return [1.0, 1.0, 1.0]

    plain = object.__new__(sys.modules[MODULE].Autotuner)
    own = {"cache": {}, "cache_results": False, "do_bench": stopped_clock, "prune_configs": lambda _: usable}
    vars(plain).update(vars(tuner) | own)
    tuner.best_config = usable[0]
    with replaced(knobs("autotuning"), "listener", None):
        return run(plain, *args, **kwargs)


def _is_unfit(error: Exception) -> bool:
    """The interpreter makes a plain assertion of `tl.static_assert`."""
    if any(kind.__name__ in _UNFIT for kind in type(error).__mro__):
        return True
    frames = traceback.walk_tb(error.__cause__.__traceback__) if error.__cause__ else ()
    return any(frame.f_code.co_name == "_new_static_assert" for frame, _ in frames)


def chain(kernel: Any) -> Iterator[Any]:
    """A kernel, and those that it wraps, as `heuristics` wraps `autotune` and that wraps `jit`."""
    while hasattr(kernel, "fn"):
        yield kernel
        kernel = kernel.fn


def _is_interpreted(kernel: Any) -> bool:
    return any(type(each).__name__ == "InterpretedFunction" for each in chain(kernel))
