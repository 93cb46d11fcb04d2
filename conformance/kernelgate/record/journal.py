"""What the recorded processes leave for the command. Each part is on disk at once, so a killed program loses none."""

import functools
import json
import mmap
import os
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from kernelgate.capture.stored import write_at_once

CALLS = "calls"  # the folder of recorded calls, beside their specs
NEW = "new"  # inside it: those that are in no spec yet
WATCHED = "watched"  # counted once in each process that has found a kernel
KNOWN = "known.json"  # among the notes: the identities of the calls that the specs have


def put(file: Path, content: Any) -> None:
    write_at_once(file, json.dumps(content).encode())


def count(notes: str, subject: str, what: str) -> None:
    _counter(notes, subject, what)[0] += 1


@functools.cache
def _counter(notes: str, *labels: str) -> memoryview:
    """A file of this process's own: a number, and then what it counts."""
    descriptor, _ = tempfile.mkstemp(".count", dir=notes)
    with os.fdopen(descriptor, "r+b", buffering=0) as file:
        file.write(bytes(8) + json.dumps(labels).encode())
        return memoryview(mmap.mmap(descriptor, 8)).cast("q")


os.register_at_fork(after_in_child=_counter.cache_clear)


def counts(notes: Path) -> Counter[tuple[str, str]]:
    found: Counter[tuple[str, str]] = Counter()
    for content in filter(None, map(Path.read_bytes, notes.glob("*.count"))):
        found[tuple(json.loads(content[8:]))] += memoryview(content[:8]).cast("q")[0]
    return found
