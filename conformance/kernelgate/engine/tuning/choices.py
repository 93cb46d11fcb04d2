"""The choices that a case's tuners face, and what kernelgate chooses for them. Nothing here knows Triton."""

import enum
import inspect
import itertools
import sys
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from kernelgate.engine.journal import Journal
from kernelgate.engine.usercode import functions
from kernelgate.model import configs
from kernelgate.model.configs import Status
from kernelgate.model.verdict import Settings
from kernelgate.spec.plans import Plan

# Every config is judged in so many cases, or in as many as make so many launches.
_LEAST_CASES, _LAUNCHES = 12, 256


class Way(enum.Enum):
    """What a tuner does when it is launched."""

    CHOSEN = enum.auto()  # it launches the config that kernelgate chose, and no other
    COLD = enum.auto()  # it first runs each config, as it does for a new key, but on a stopped clock
    OWN = enum.auto()  # as it would without kernelgate
    DRY = enum.auto()  # no Triton kernel is launched, and the builds of every config are noted


class Option(NamedTuple):
    value: Any
    constants: Hashable  # equal for configs that differ only in how they are launched, as in `num_warps`


@dataclass(eq=False)
class Site:
    """One tuner with one key. Like the tuner itself, kernelgate gives all its launches one config."""

    tuner: Any  # Triton's, or the name that an implementation's `tuner` gives
    key: Hashable
    options: dict[str, Option]  # those that the tuner would consider, by name
    pruned: list[str] = field(default_factory=list)
    is_built_for_this_size: bool = False  # so that other cases are unlikely to share its builds
    due: list[str] = field(default_factory=list)  # the options that this case is to judge
    unfit: set[str] = field(default_factory=set)  # those that turned out not to be applicable
    borrowed: dict[str, str] = field(default_factory=dict)  # for each that another size would choose, that size

    @property
    def usable(self) -> list[str]:
        """If none that is due is applicable, the one that is launched in their place."""
        fit = [name for name in dict.fromkeys([*self.due, *self.options]) if name not in self.unfit]
        return [name for name in fit if name in self.due] or fit[:1] or self.due[:1]


Choice = Mapping[Site, str]


class Tuning:
    """One for each case. Its neighbours share it, as they would share a tuner's cache."""

    def __init__(self, plan: Plan, settings: Settings, journal: Journal) -> None:
        self.plan, self.settings, self.journal = plan, settings, journal
        self.pins = [pin for pin in settings.configs if pin != configs.ALL]
        self.way = Way.OWN if "configs" in plan.skip_checks and not self.pins else Way.CHOSEN
        self.is_tuned = False  # whether any tuner with a choice has been launched
        self.sites: dict[tuple[Hashable, Hashable], Site] = {}
        self.first: dict[Site, str] | None = None  # what the case's first call launched, once that is over
        self.counts: defaultdict[object, list[Counter[Site]]] = defaultdict(list)  # launches, by function and call
        self.own_sites: dict[Site, None] = {}  # those of calls on the case's own sizes
        self.outcomes: dict[str, Status] = {}
        self.compiles_ahead = settings.compiles_ahead  # whether a new site's configs are all about to be needed
        self.may_interpret = True
        self.on_new_site: Callable[[Site], None] = lambda _: None
        self.builds: list[Any] = []  # found by a dry call
        self._begin({})

    def _begin(self, choice: Choice) -> None:
        self.choice = choice
        self.launched: dict[Site, str] = {}
        self.launch_caches: dict[object, Any] = {}  # stand-ins for a library's own, which hold for one choice

    @contextmanager
    def choosing(self, choice: Choice, way: Way = Way.CHOSEN) -> Iterator[None]:
        """For the calls inside. A site that `choice` lacks gets its first config."""
        outer, self.way = self.way, way
        self._begin(choice)
        try:
            yield
        finally:
            self.way = outer
            self._begin({})

    def as_in_use(self) -> AbstractContextManager[None]:
        """Inside, each tuner chooses for itself by the clock, unless a config is pinned."""
        return self.choosing({}, Way.CHOSEN if self.pins else Way.OWN)

    @contextmanager
    def otherwise_elsewhere(self) -> Iterator[None]:
        """Inside, a key that is new to the case gets its last config, as its tuner may well choose another for it."""
        choice: dict[Site, str] = {}
        self.on_new_site, self.choice = lambda site: choice.update({site: site.due[-1]}), choice
        try:
            yield
        finally:
            self.on_new_site, self.choice = lambda _: None, {}

    @contextmanager
    def taking_the_turns_of(self, other: Plan) -> Iterator[None]:
        """Inside, a key that is new to the case gets a config that the other case compiles anyway."""
        own, self.plan = self.plan, replace(other, rank=sys.maxsize)
        try:
            yield
        finally:
            self.plan = own

    def add(self, site: Site) -> Site:
        self.is_tuned, self.sites[site.tuner, site.key], site.due = True, site, self.due(site)
        self.on_new_site(site)
        return site

    def due(self, site: Site) -> list[str]:
        """The first cases get every config. In the rest, configs take turns where that spares the most compiling."""
        names = list(site.options)
        if pinned := self.pinned_among(names):
            return [pinned]
        if self.settings.configs or self.plan.rank < max(_LEAST_CASES, _LAUNCHES // len(names)):
            return names
        turn = zlib.crc32(ascii(self.plan.data_key).encode())
        if site.is_built_for_this_size:
            return [names[turn % len(names)]]
        alike: defaultdict[Hashable, list[str]] = defaultdict(list)
        for name, option in site.options.items():
            alike[option.constants].append(name)
        chosen = {group[(turn + place) % len(group)] for place, group in enumerate(alike.values())}
        return [name for name in names if name in chosen or name == names[0]]

    def pinned_among(self, names: list[str]) -> str | None:
        found = (name for pin in self.pins for name in sorted(names, key=pin.__ne__) if configs.matches(pin, name))
        return next(found, None)

    def unmet_pins(self) -> list[str]:
        return [pin for pin in self.pins if not any(configs.matches(pin, name) for name in self.launched.values())]

    def chosen(self, site: Site) -> str:
        name = self.choice.get(site, site.due[0])
        return site.usable[0] if name in site.unfit else name

    def note_launch(self, site: Site, name: str) -> None:
        """Before the launch, so that a crash in the first call is reported with its config."""
        is_news, self.launched[site] = self.launched.get(site) != name, name
        if is_news and self.first is None:
            self.journal.update(config=tuple(dict.fromkeys(self.launched.values())))
            self.journal.restart_clock()

    def end_first_call(self) -> None:
        self.first = dict(self.launched)
        self.own_sites = dict.fromkeys(self.first)
        self.publish()

    def publish(self) -> None:
        """Put in the verdict what has become of each config so far."""
        if self.own_sites:
            self.journal.update(configs=configs.merged(map(self._statuses, self.own_sites)))

    def _statuses(self, site: Site) -> configs.Configs:
        found = dict.fromkeys(site.options, Status.DEFERRED)
        found |= dict.fromkeys(site.options if self.pins else site.due, Status.UNJUDGED)
        found |= {name: self.outcomes[name] for name in site.options if name in self.outcomes}
        return found | dict.fromkeys(site.unfit, Status.NOT_APPLICABLE) | dict.fromkeys(site.pruned, Status.PRUNED)

    def with_its_tuner(self, code: Callable[[], Any]) -> Callable[[], Any]:
        """The implementation's `tuner`, if it has one, is called first. What that gives encloses the call."""
        self.is_tuned |= bool(self.plan.tuner) and self.way is Way.OWN
        if not self.plan.tuner or self.way is Way.OWN:
            return code
        tuner = functions.imported(self.plan.tuner, under_test=True).function
        selecting = contextmanager(tuner) if inspect.isgeneratorfunction(tuner) else tuner

        def call() -> Any:
            with selecting(self._choose) or nullcontext():
                return code()

        return call

    def _choose(self, kernel: str, variants: Any) -> Any:
        """One of a list of variants, or of a dict's values."""
        options: dict[str, Option] = {}
        for label, value in variants.items() if isinstance(variants, Mapping) else ((each, each) for each in variants):
            name = unique(configs.name_of(kernel, label_of(label)), options)
            options[name] = Option(value, name)
        if not options:
            raise ValueError(f"the tuner {self.plan.tuner} lists no variant of {kernel}")
        site = self.sites.get((kernel, tuple(options))) or self.add(Site(kernel, tuple(options), options))
        self.note_launch(site, name := self.chosen(site))
        return options[name].value


def together(sites: list[Site]) -> Iterator[Choice]:
    """Choices that cover every config but the first.

    The sites change in step, and then out of it, since two kernels may agree only while their block sizes are equal.
    """
    for turn in range(1, max((len(site.due) for site in sites), default=0)):
        yield {site: site.due[turn] for site in sites if turn < len(site.due)}
    sites = [site for site in sites if len(site.usable) > 1]
    for bit, is_flipped in itertools.product(range(max(len(sites) - 1, 0).bit_length()), (False, True)):
        yield {site: site.usable[-1 if (place >> bit) % 2 == is_flipped else 0] for place, site in enumerate(sites)}


def label_of(value: Any) -> str:
    """A function's address would differ from run to run, so its name stands for it."""
    return str(getattr(value, "__name__", value))


def unique(name: str, taken: Container[str]) -> str:
    """Two configs may be spelt alike, as when they differ only in their `pre_hook`."""
    numbered = (f"{name},#{number}" for number in itertools.count(2))
    return next(each for each in itertools.chain([name], numbered) if each not in taken)
