"""The command that runs a blocker's cases again."""

import shlex
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from kernelgate.release.policy import Policy
from kernelgate.spec import finding
from kernelgate.spec.cases import Case
from kernelgate.spec.selection import pattern_for
from kernelgate.spec.vocabulary import SANITIZERS

_MOST_PATTERNS = 8
_IMPLEMENTATION, _GRID = 2, 3  # parts of an id


class Rerun:
    def __init__(self, policy: Policy, build_id: str | None) -> None:
        self.policy, self.build_id = policy, build_id

    def command(self, cases: Sequence[Case]) -> str:
        """From the current folder. Where there are too many cases to name, it runs their whole grids."""
        paths = dict.fromkeys(case.spec.path for case in cases)
        words = ["kernelgate", "run", *(finding.shortest_name(path, Path.cwd()) for path in paths)]
        words += [word for pattern in self._patterns(cases) for word in ("--case", pattern)]
        words += ["--large"] if any(case.large for case in cases) else []
        if self.policy.file.evidence == "hardware":
            words += [f"--require={device}" for device in sorted({case.device for case in cases} - {"cpu"})]
        words += [f"--sanitize={tool}" for tool in self.policy.file.require_checks if tool in SANITIZERS]
        words += [f"--build-id={self.build_id}"] if self.build_id else []
        return shlex.join([*words, "--junitxml=rerun.xml"])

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
        return _counts(self.policy.cases)


def _counts(cases: Sequence[Case]) -> Counter[str]:
    return Counter(_group(case, parts) for case in cases for parts in (_IMPLEMENTATION, _GRID))


def _group(case: Case, parts: int) -> str:
    return pattern_for("/".join((case.spec.name, case.implementation, case.grid)[:parts])) + "/*"
