"""Every check, and what specs, policies and the gate need to know about it. This module imports no torch.

The code of a check is the function `check` in engine/checks/NAME.py.
"""

import enum
import functools
import re
from dataclasses import dataclass


class Feature(enum.StrEnum):
    """Something that not every device has."""

    STREAMS = "streams"
    GRAPHS = "graphs"
    MEMORY_COUNT = "count of its memory"
    SANITIZER = "compute-sanitizer"


@dataclass(frozen=True)
class Check:
    name: str
    since: str  # the release that brought it. A report from an earlier release is not held to it
    needs: Feature | None = None
    skippable: bool = True
    is_often_not_promised: bool = False  # its failures then say how to skip it
    is_on_request: bool = False  # it applies only where the spec asks for it

    def suits(self, device_type: str) -> bool:
        """Whether a device of this type could have what the check needs."""
        if self.needs is Feature.SANITIZER:
            return device_type == "cuda"
        return self.needs is None or device_type != "cpu"


# Checks run in this order. Keep `graph` after the others: a failed capture leaves the process unusable.
CHECKS = (
    Check("accuracy", since="0.1.0", skippable=False),
    Check("unwritten", since="0.1.0"),
    Check("bounds", since="0.1.0"),
    Check("inputs", since="0.1.0"),
    Check("ignored", since="0.1.0"),
    Check("repeat", since="0.1.0"),
    Check("state", since="0.2.0", is_often_not_promised=True),
    Check("kept", since="0.2.0", is_often_not_promised=True),
    Check("thread", since="0.2.0", is_often_not_promised=True),
    Check("batch", since="0.2.0", is_often_not_promised=True, is_on_request=True),
    Check("distribution", since="0.2.0", is_on_request=True),
    Check("grad", since="0.2.0", is_on_request=True),
    Check("configs", since="0.3.0", is_on_request=True),  # a kernel asks for it by launching a tuner
    Check("stream", since="0.1.0", needs=Feature.STREAMS),
    Check("overlap", since="0.2.0", needs=Feature.STREAMS, is_often_not_promised=True),
    Check("leak", since="0.2.0", needs=Feature.MEMORY_COUNT, is_often_not_promised=True),
    Check("compile", since="0.2.0", is_on_request=True),
    Check("graph", since="0.1.0", needs=Feature.GRAPHS),
    Check("run", since="0.1.0", skippable=False),  # has no file: it fails when any call of the kernel goes wrong
)

# These run only with --sanitize, in a process of their own.
SANITIZERS = (
    Check("memcheck", since="0.1.0", needs=Feature.SANITIZER),
    Check("racecheck", since="0.1.0", needs=Feature.SANITIZER),
    Check("initcheck", since="0.1.0", needs=Feature.SANITIZER),
    Check("synccheck", since="0.1.0", needs=Feature.SANITIZER),
)

BY_NAME = {check.name: check for check in (*CHECKS, *SANITIZERS)}
_POSITIONS = {name: position for position, name in enumerate(BY_NAME)}


def position(name: str) -> int:
    """In the order that checks run in. A later release's report may name one that this release lacks."""
    return _POSITIONS.get(name, len(_POSITIONS))


@functools.lru_cache(64)
def newer_than(release: str) -> tuple[Check, ...]:
    """The checks that it lacked. A release that cannot be read counts as the latest, so that it excuses nothing."""
    return tuple(check for check in CHECKS if () < release_numbers(release) < release_numbers(check.since))


@functools.lru_cache(64)
def release_numbers(release: str) -> tuple[int, ...]:
    match = re.match(r"(\d{1,9})\.(\d{1,9})\.(\d{1,9})", release)
    return tuple(map(int, match.groups())) if match else ()
