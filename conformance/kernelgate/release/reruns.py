"""Commands that run cases again. A blocker's has the options of its faults', and all work in the current folder."""

import os
import shlex
import zlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from kernelgate.cases.expansion import Case
from kernelgate.cases.selection import pattern_for
from kernelgate.model import configs
from kernelgate.model.errors import shown
from kernelgate.model.records import Record
from kernelgate.model.verdict import Settings
from kernelgate.release.policy import Policy
from kernelgate.report import commands
from kernelgate.spec import lookup
from kernelgate.spec.vocabulary import SANITIZERS

_MOST_PATTERNS = 8
_IMPLEMENTATION, _GRID = 2, 3  # parts of an id
_KEPT = ("--case-timeout", "--sanitize", "--require", "--bench")  # of the options with which a case failed


class Rerun:
    def __init__(self, policy: Policy, records: Mapping[str, Sequence[Record]], build_id: str | None) -> None:
        self.policy, self.records, self.build_id = policy, records, build_id

    def of_a_failure(self, record: Record) -> str:
        """If its run's folder is on another machine, the policy tells where its specs are on this one."""
        if record.reproduce and not commands.folder_of(record):
            start, options = commands.split(record.reproduce)
            cases = [self._by_id[name] for name in (*record.verdict.after, record.id) if name in self._by_id]
            # A suite's conftest.py may matter, so pytest's command stands if its module is in the same place here.
            has_its_module = any(word.endswith(".py") and Path(word).is_file() for word in start)
            if record.id in self._by_id and options and not has_its_module:
                return shlex.join([*_start(cases, Path.cwd()), *options])
        return commands.from_here(record)

    def command(self, cases: Sequence[Case], flags: Sequence[str] = ()) -> str:
        """A case that failed gets the same seed and options, and the earlier cases that it needed."""
        runs: defaultdict[tuple[Path, int, tuple[str, ...]], dict[Case, None]] = defaultdict(dict)
        here = Path.cwd()
        for case in cases:
            failed = [record for record in self.records.get(case.id, ()) if record.has_failed]
            for record in failed:
                earlier = [self._by_id[name] for name in record.verdict.after if name in self._by_id]
                folder = _folder_for(case, record) or here
                runs[folder, record.seed, _options(record)] |= dict.fromkeys([*earlier, case])
            if not failed:
                runs[here, Settings.seed, self._timeout][case] = None
        return "; ".join(
            self._one_run(list(chosen), folder, seed, [*flags, *options])
            for (folder, seed, options), chosen in runs.items()
        )

    @cached_property
    def _by_id(self) -> dict[str, Case]:
        return {case.id: case for case in (*self.policy.cases, *self.policy.left_out)}

    @cached_property
    def _timeout(self) -> tuple[str, ...]:
        """A case with no result needs as long as the other cases were given."""
        limits = {record.case_timeout or Settings.timeout for found in self.records.values() for record in found}
        longest = max(limits, default=Settings.timeout)
        return (f"--case-timeout={longest:g}",) if longest != Settings.timeout else ()

    def _one_run(self, cases: Sequence[Case], folder: Path, seed: int, options: list[str]) -> str:
        """Where there are too many cases to name, it runs their whole grids."""
        words = _start(cases, folder) + [word for pattern in self._patterns(cases) for word in ("--case", pattern)]
        options += ["--large"] if any(case.large for case in cases) else []
        if self.policy.file.evidence == "hardware":
            options += [f"--require={device}" for device in sorted({case.device for case in cases} - {"cpu"})]
        options += [f"--sanitize={tool}" for tool in self.policy.file.require_checks if tool in SANITIZERS]
        options += [f"--case-seed={seed}"] if seed != Settings.seed else []
        options += [f"--build-id={self.build_id}"] if self.build_id else []
        words += dict.fromkeys(options)
        tag = zlib.crc32(ascii(words).encode())  # so that one blocker's report does not overwrite another's
        report = os.path.relpath(f"rerun-{tag:08x}.xml", folder)
        return commands.within(folder, shlex.join([*words, f"--junitxml={report}"]))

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


def _start(cases: Sequence[Case], folder: Path) -> list[str]:
    paths = dict.fromkeys(case.spec.path for case in cases)
    names = [lookup.shortest_name(path, folder) if folder == Path.cwd() else shown(path, folder) for path in paths]
    return ["kernelgate", "run", *names]


def _options(record: Record) -> tuple[str, ...]:
    """A failure's command may pin a config. A report for the gate must have them all."""
    options = [word.replace("--kernelgate-", "--", 1) for word in commands.split(record.reproduce)[1]]
    is_pinned = any(word.startswith("--config=") for word in options)
    return (*(word for word in options if word.partition("=")[0] in _KEPT), *[f"--config={configs.ALL}"] * is_pinned)


def _folder_for(case: Case, record: Record) -> Path | None:
    """The run's, if Python found the kernel's module there and would not find it here."""
    if isinstance(module := case.kernel.call.module, Path) or not (theirs := commands.folder_of(record)):
        return None
    top = module.partition(".")[0]
    return next((f for f in (Path.cwd(), theirs) if (f / top).is_dir() or (f / f"{top}.py").is_file()), None)
