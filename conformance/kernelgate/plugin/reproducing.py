"""The command that runs a case again."""

import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import pytest

from kernelgate.cases.expansion import Case
from kernelgate.cases.selection import pattern_for
from kernelgate.model.errors import shown
from kernelgate.model.verdict import Settings
from kernelgate.plugin import flags
from kernelgate.spec import finding


def reproduction(cases: Sequence[Case], config: pytest.Config, module: Path | None) -> str:
    """One shell command that runs these cases again, in this order and in one worker, from the same folder."""
    given = flags.values(config)
    program = "pytest" if module else "kernelgate"
    on_path = shutil.which(program)
    words = [program] if on_path and Path(on_path).parent == Path(sys.executable).parent else []
    words = words or [shown(Path(sys.executable)), "-m", program]
    if module:
        words.append(shown(module))
        if len(cases) > 1 and hasattr(config, "workerinput"):  # the suite's own settings may ask for workers
            words.append("-n0")
    else:
        words += ["run", *dict.fromkeys(finding.shortest_name(case.spec.path, Path.cwd()) for case in cases)]
    words += [word for case in cases for word in (flags.spelling(config, "case"), pattern_for(case.id))]
    switches = {"large": any(case.large for case in cases), "dry-run": given.dry_run, "bench": given.bench}
    words += [flags.spelling(config, name) for name, is_on in switches.items() if is_on]
    valued = {
        "kernel": [given.kernel] if given.kernel else [],
        "kernel-option": given.kernel_option,
        "require": given.require,
        "sanitize": given.sanitize,
        "case-seed": [given.case_seed] if given.case_seed != Settings.seed else [],
        "case-timeout": [f"{given.case_timeout:g}"] if given.case_timeout != Settings.timeout else [],
    }
    words += [f"{flags.spelling(config, name)}={value}" for name, values in valued.items() for value in values]
    return shlex.join(words)
