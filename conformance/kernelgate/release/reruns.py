"""The command that runs a blocker's cases again."""

import shlex
import zlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from kernelgate.cases.expansion import Case
from kernelgate.cases.selection import pattern_for
from kernelgate.model.records import Record
from kernelgate.model.verdict import Settings
from kernelgate.release.policy import Policy
from kernelgate.spec import lookup
from kernelgate.spec.vocabulary import SANITIZERS

_MOST_PATTERNS = 8
_IMPLEMENTATION, _GRID = 2, 3  # parts of an id


class Rerun:
    def __init__(self, policy: Policy, records: Mapping[str, Sequence[Record]], build_id: str | None) -> None:
        self.policy, self.records, self.build_id = policy, records, build_id

    def command(self, cases: Sequence[Case], flags: Sequence[str] = ()) -> str:
        """From the current folder. A case that failed gets the same seed, and the earlier cases that it needed."""
        by_seed: defaultdict[int, dict[Case, None]] = defaultdict(dict)
        for case in cases:
            failed = [record for record in self.records.get(case.id, ()) if record.has_failed]
            for record in failed:
                earlier = [self._by_id[name] for name in record.verdict.after if name in self._by_id]
                by_seed[record.seed] |= dict.fromkeys([*earlier, case])
            if not failed:
                by_seed[Settings.seed][case] = None
        return "; ".join(self._one_run(list(chosen), seed, flags) for seed, chosen in by_seed.items())

    @cached_property
    def _by_id(self) -> dict[str, Case]:
        return {case.id: case for case in (*self.policy.cases, *self.policy.left_out)}

    def _one_run(self, cases: Sequence[Case], seed: int, flags: Sequence[str]) -> str:
        """Where there are too many cases to name, it runs their whole grids."""
        paths = dict.fromkeys(case.spec.path for case in cases)
        words = ["kernelgate", "run", *(lookup.shortest_name(path, Path.cwd()) for path in paths)]
        words += [word for pattern in self._patterns(cases) for word in ("--case", pattern)]
        words += flags
        words += ["--large"] if any(case.large for case in cases) else []
        if self.policy.file.evidence == "hardware":
            words += [f"--require={device}" for device in sorted({case.device for case in cases} - {"cpu"})]
        words += [f"--sanitize={tool}" for tool in self.policy.file.require_checks if tool in SANITIZERS]
        words += [f"--case-seed={seed}"] if seed != Settings.seed else []
        words += [f"--build-id={self.build_id}"] if self.build_id else []
        tag = zlib.crc32(ascii(words).encode())  # so that one blocker's report does not overwrite another's
        return shlex.join([*words, f"--junitxml=rerun-{tag:08x}.xml"])

    def _patterns(self, cases: Sequence[Case]) -> list[str]:
        counts = _counts(cases)

        def widest(case: Case) -> str:
            groups = (_group(case, parts) for parts in (_IMPLEMENTATION, _GRID))
            return next((group for group in groups if counts[group] == self._totals[group]), pattern_for(case.id))

        for patterns in (map(widest, cases), (_group(case, _GRID) for case in cases)):
            if len(distinct := dict.fromkeys(patterns)) <= _MOST_PATTERNS:
                return list(distinct)
        return list(dict.fromkeys(_group(case, _IMPLEMENTATION) for case in cases))

    @cached_property
    def _totals(self) -> Counter[str]:
        """Of the cases that a group's pattern would select, gated or not."""
        others = [case for case in self.policy.left_out if self.policy.file.large or not case.large]
        return _counts([*self.policy.cases, *others])


def _counts(cases: Sequence[Case]) -> Counter[str]:
    return Counter(_group(case, parts) for case in cases for parts in (_IMPLEMENTATION, _GRID))


def _group(case: Case, parts: int) -> str:
    return pattern_for("/".join((case.spec.name, case.implementation, case.grid)[:parts])) + "/*"
