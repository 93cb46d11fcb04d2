"""Choose the specs of a run, and among their cases by id."""

import fnmatch
import functools
import glob
import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kernelgate.cases.expansion import Case, expand, explored_case
from kernelgate.model.errors import Place, SpecError, UsageError, shown
from kernelgate.spec import loading, lookup
from kernelgate.spec.loading import Spec
from kernelgate.spec.model import Implementation


def matches(pattern: str, identifier: str) -> bool:
    """`*` is the only wildcard: ids hold brackets and dots. After a backslash it stands for itself."""
    only = only_id(pattern)
    return fnmatch.fnmatchcase(identifier, _as_glob(pattern)) if only is None else only == identifier


@functools.lru_cache(4096)
def _as_glob(pattern: str) -> str:
    return "*".join(map(glob.escape, _between_wildcards(pattern)))


def _between_wildcards(pattern: str) -> list[str]:
    return [part.replace(r"\*", "*") for part in re.split(r"(?<!\\)\*", pattern)]


@functools.lru_cache(4096)
def only_id(pattern: str) -> str | None:
    """The id that a pattern with no wildcard stands for."""
    first, *rest = _between_wildcards(pattern)
    return None if rest else first


def pattern_for(identifier: str) -> str:
    """One that matches this id alone."""
    return identifier.replace("*", r"\*")


def parse_shard(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count)):
        raise UsageError(f"--shard takes I/N with I from 1 to N, such as 2/8, not {text!r}")
    return int(index), int(count)


@dataclass
class Roster:
    """The specs that a command or a policy names: each once, and only those that have a kernel."""

    candidate: Implementation | None = None  # from --kernel
    needs_kernel: bool = True
    warnings: list[str] = field(default_factory=list)
    _paths: dict[str, Path] = field(default_factory=dict)  # by name

    def admit(self, path: Path, is_named: bool) -> Spec | None:
        """A folder may hold a spec that is only for extending, or for --kernel. One that `is_named` needs a kernel."""
        spec = loading.load(path)
        if self.candidate:
            spec = spec.with_candidate(self.candidate)
        elif is_named and not self.needs_kernel:
            spec = spec.with_stand_in()
        if not spec.implementations:
            self._pass_over(spec, is_named)
        elif spec.name not in self._paths:
            self._paths[spec.name] = path
            return spec
        elif (other := self._paths[spec.name]) != path:
            raise SpecError(Place(path, 1), f"{shown(other)} has the same name, so their cases would share ids")
        return None

    def _pass_over(self, spec: Spec, is_named: bool) -> None:
        if is_named:
            cause = "the spec has no 'implementations': give `kernelgate run` a --kernel FUNCTION, or extend it"
            adapters = lookup.adapters_of(spec.name) if spec.path.parent == lookup.BUNDLED else []
            raise SpecError(Place(spec.path, 1), f"{cause}; or run {' or '.join(adapters)}" if adapters else cause)
        expand(spec)  # for its mistakes
        namesake = lookup.BUNDLED / spec.path.name  # a checkout has its own copy of an installed one
        if not (namesake.is_file() and namesake.read_bytes() == spec.path.read_bytes()):
            self.warnings.append(f"{shown(spec.path)} has no 'implementations', so it has no cases")


@dataclass(frozen=True)
class Selection:
    patterns: Sequence[str] = ()
    large: bool = False
    shard: tuple[int, int] | None = None
    bench: bool = False

    def cases_of(self, spec: Spec) -> list[Case]:
        """With any from `explore` that a pattern names, and without generated ones that none could match."""
        named = dict.fromkeys(filter(None, map(only_id, self.patterns)))
        cases = expand(spec, [name for name in spec.implementations if self._may_match(f"{spec.name}/{name}/")])
        listed = {case.id for case in cases} if named else set()
        return [*cases, *filter(None, (explored_case(spec, name) for name in named if name not in listed))]

    def _may_match(self, start: str) -> bool:
        """Whether some id that starts so could be selected."""
        heads = [_between_wildcards(pattern)[0] for pattern in self.patterns]
        return not heads or any(head.startswith(start) or start.startswith(head) for head in heads)

    def position(self, case: Case) -> int:
        """Cases that are all named by whole ids run in the order given, since one may need another to fail."""
        return self._positions.get(case.id, 0)

    @functools.cached_property
    def _positions(self) -> dict[str | None, int]:
        named = list(map(only_id, self.patterns))
        return {name: position for position, name in enumerate(dict.fromkeys(named))} if all(named) else {}

    def _admits(self, case: Case) -> bool:
        """For timing, a grid called `bench` is admitted even if large, and stands for its spec by default."""
        if self.bench and "bench" in case.spec.grids and (case.grid == "bench" or not self.patterns):
            return case.grid == "bench"
        return self.large or not case.large

    def keeps(self, case: Case) -> bool:
        if not self._admits(case):
            return False
        if self.patterns and not any(matches(pattern, case.id) for pattern in self.patterns):
            return False
        if self.shard is None:
            return True
        index, count = self.shard
        return int.from_bytes(hashlib.sha256(case.id.encode()).digest()[:8]) % count == index - 1

    def complaints(self, cases: Sequence[Case]) -> list[str]:
        """A line for each pattern that selects nothing, in any shard."""
        lines = []
        for pattern in self.patterns:
            if not any(matches(pattern, case.id) for case in cases if self._admits(case)):
                large = any(matches(pattern, case.id) for case in cases)
                hint = "only large ones, so add --large" if large else "a pattern covers the whole id; use *"
                lines.append(f"--case {pattern!r} matches no case: {hint}")
        return lines
