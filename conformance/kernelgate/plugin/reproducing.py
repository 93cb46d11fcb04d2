"""The command that runs a case again."""

import shlex
import shutil
import sys
from pathlib import Path

import pytest

from kernelgate.errors import shown
from kernelgate.plugin import flags
from kernelgate.spec import loading
from kernelgate.spec.cases import Case
from kernelgate.verdict import Settings


def reproduction(case: Case, config: pytest.Config, module: Path | None) -> str:
    """One shell command that runs this case again, from the same folder."""
    given = flags.values(config)
    program = "pytest" if module else "kernelgate"
    on_path = shutil.which(program)
    words = [program] if on_path and Path(on_path).parent == Path(sys.executable).parent else []
    words = words or [shown(Path(sys.executable)), "-m", program]
    if module:
        words.append(shown(module))
    else:
        bundled = loading.find(case.spec.name, Path.cwd()) if case.spec.path.parent == loading.BUNDLED else None
        words += ["run", case.spec.name if bundled == [case.spec.path] else shown(case.spec.path)]
    words += [flags.spelling(config, "case"), case.id]
    switches = {"large": case.large, "dry-run": given.dry_run, "bench": given.bench}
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
