"""A tuner's configs, as verdicts, reports and `--config` name them: `matmul:BLOCK=128,num_warps=4`."""

import enum
from collections.abc import Iterable, Mapping

ALL = "all"  # as `--config`: every case gets every config


class Status(enum.StrEnum):
    """What became of a config in one case. Over several, the first of these counts."""

    FAILED = enum.auto()
    PASSED = enum.auto()
    NOT_APPLICABLE = enum.auto()  # the device lacks the resources, or its `static_assert` fails, so no tuner picks it
    UNJUDGED = enum.auto()
    DEFERRED = enum.auto()  # left to other cases
    PRUNED = enum.auto()


Configs = Mapping[str, Status]
_ORDER = list(Status)
_LEFT_OUT = {
    Status.NOT_APPLICABLE: "not applicable",
    Status.UNJUDGED: "not judged",
    Status.DEFERRED: "left to cases that did not run",
    Status.PRUNED: "pruned in every case",
}


def name_of(kernel: str, label: object) -> str:
    """With no space, since a report lists them with spaces between."""
    return "".join(f"{kernel.replace(':', '.')}:{label}".split())


def kernel_of(name: str) -> str:
    return name.partition(":")[0]


def matches(pin: str, name: str) -> bool:
    """A pin may leave out the kernel, and any of the values."""
    kernel, _, label = name.partition(":")
    return set("".join(pin.split()).removeprefix(f"{kernel}:").split(",")) <= set(label.split(","))


def having(configs: Configs, status: Status) -> list[str]:
    return [name for name, own in configs.items() if own is status]


def merged(some: Iterable[Configs]) -> dict[str, Status]:
    """Over several cases, or several launches."""
    found: dict[str, Status] = {}
    for configs in some:
        found |= {name: min(status, found.get(name, status), key=_ORDER.index) for name, status in configs.items()}
    return found


def summary(configs: Configs) -> list[str]:
    """Of an implementation's merged cases: how many were judged, and what became of the rest."""
    rest = {title: having(configs, status) for status, title in _LEFT_OUT.items()}
    lines = [f"configs {title}: {' '.join(names)}" for title, names in rest.items() if names]
    return [f"configs judged: {judged_count(configs):,} of {len(configs):,}", *lines] if configs else []


def judged_count(configs: Configs) -> int:
    return sum(status in (Status.FAILED, Status.PASSED) for status in configs.values())
