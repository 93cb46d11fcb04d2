"""kernelgate's flags, which must not clash with those of the pytest suite that it is a guest in.

Each has a long name, such as --kernelgate-dry-run. The short one, --dry-run, is added only when it is on the command
line and no other plugin or conftest.py has claimed it.
"""

import argparse
import contextlib
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pytest

from kernelgate.cases.expansion import Case
from kernelgate.cases.selection import pattern_for
from kernelgate.model.errors import shown
from kernelgate.model.verdict import Settings
from kernelgate.report import commands
from kernelgate.report.targets import outdate_pytests_report
from kernelgate.spec import lookup
from kernelgate.spec.vocabulary import SANITIZERS

Flag = tuple[str, dict[str, Any]]  # its help, and the rest of what argparse is told

_SWITCH: dict[str, Any] = {"action": "store_true"}
_REPEATED: dict[str, Any] = {"action": "append", "default": []}

_FLAGS: dict[str, Flag] = {
    "case": ("only these ids; * is the wildcard", _REPEATED | {"metavar": "PATTERN"}),
    "kernel": ("run this function in place of the spec's own", {"metavar": "FUNCTION[@DEVICE]"}),
    "kernel-option": ("a key of that implementation, such as emulate=true", _REPEATED | {"metavar": "KEY=VALUE"}),
    "config": ("only this config of a tuner; or `all`, each in every case", _REPEATED | {"metavar": "[KERNEL:]VALUES"}),
    "require": ("fail on a skip or emulation of it", _REPEATED | {"metavar": "DEVICE"}),
    "large": ("include the large grids", _SWITCH),
    "shard": ("only the I-th of N parts, from 1", {"metavar": "I/N"}),
    "case-seed": ("the data's seed (default 0)", {"type": int, "default": Settings.seed, "metavar": "N"}),
    "case-timeout": (
        f"the limit on each call of a kernel, less compile time (default {Settings.timeout:g})",
        {"type": float, "default": Settings.timeout, "metavar": "SECONDS"},
    ),
    "policy": ("report the failures that this policy waives as expected ones", {"metavar": "FILE"}),
    "build-id": ("what is being gated; recorded in the report", {"metavar": "TEXT"}),
    "sanitize": ("also run under compute-sanitizer", _REPEATED | {"choices": SANITIZERS}),
    "sanitize-cover": ("sanitize just one small case for each set of device kernels", _SWITCH),
    "save-failures": (
        "store each failing case's tensors, and a script and a report for each fault",
        {"metavar": "DIR"},
    ),
    "json": ("write a line of JSON for each implementation", {"metavar": "FILE"}),
    "bench": ("time each case that passes; by default, a spec's grid `bench`", _SWITCH),
    "no-compile-ahead": ("compile each Triton build only as it is launched", _SWITCH),
    "dry-run": ("make the inputs, run the oracle and bind; run no kernel", _SWITCH),
}


def add(parser: pytest.Parser) -> None:
    group = parser.getgroup("kernelgate", "kernelgate (the short names work too, unless your suite uses them)")
    for name, (text, attributes) in _FLAGS.items():
        group.addoption(f"--kernelgate-{name}", dest=_destination(name), help=f"--{name}: {text}", **attributes)

    # pytest has no hook between loading the last conftest.py and its final parse, so that parse is wrapped.
    parse = parser.parse

    def parse_with_short_names(args: Any, namespace: argparse.Namespace | None = None) -> argparse.Namespace:
        outdate_pytests_report(args)
        for name in _unclaimed_words(parser, args) & {f"--{name}" for name in _FLAGS}:
            attributes = _FLAGS[name.removeprefix("--")][1]
            group.addoption(name, dest=_destination(name.removeprefix("--")), help=argparse.SUPPRESS, **attributes)
        return parse(args, namespace)

    vars(parser)["parse"] = parse_with_short_names


def help_text(usage: str, own: Mapping[str, Flag]) -> str:
    """For a command that is kernelgate's alone, and so has the short names. It has its `own` flags too."""
    epilog = "Every option of pytest works too, such as -n auto, -x, -v and --junitxml=FILE: see `pytest --help`."
    parser = argparse.ArgumentParser(usage=usage, epilog=epilog, add_help=False)
    parser.add_argument("SPEC", help="a spec file, a folder of them, or the name of a bundled spec or library")
    for name, (text, attributes) in {**own, **_FLAGS}.items():
        parser.add_argument(f"--{name}", help=text, **attributes)
    return parser.format_help()


def _unclaimed_words(parser: pytest.Parser, args: Any) -> set[str]:
    with contextlib.suppress(Exception):  # the final parse reports a mistake, and answers --help
        known, unknown = parser.parse_known_and_unknown_args(args)
        return {word.partition("=")[0] for word in (*unknown, *known.file_or_dir)}
    return set()


def _destination(name: str) -> str:
    return f"kernelgate_{name.replace('-', '_')}"


def values(config: pytest.Config) -> argparse.Namespace:
    """What was given, under names such as `dry_run`."""
    return argparse.Namespace(**{name.replace("-", "_"): config.getoption(_destination(name)) for name in _FLAGS})


def answer_to_short_names(config: pytest.Config) -> None:
    """Let the suite's own code ask `config.getoption("--build-id")`. An option that has that name comes first."""
    for name in _FLAGS:
        setattr(config.option, f"--{name}", config.getoption(_destination(name)))


def _spelling(config: pytest.Config, name: str) -> str:
    """How to write a flag for this suite: by its short name, unless that is another option's."""
    own = config.getoption(_destination(name))
    return f"--{name}" if config.getoption(f"--{name}", own) is own else f"--kernelgate-{name}"


def reproduction(cases: Sequence[Case], config: pytest.Config, module: Path | None, pins: Sequence[str] = ()) -> str:
    """One shell command that runs these cases again, in this order and in one worker, from the same folder."""
    given = values(config)
    words = commands.program("pytest" if module else "kernelgate", Path.cwd())
    if module:
        words.append(shown(module))
        if len(cases) > 1 and hasattr(config, "workerinput"):  # the suite's own settings may ask for workers
            words.append("-n0")
    else:
        words += ["run", *dict.fromkeys(lookup.shortest_name(case.spec.path, Path.cwd()) for case in cases)]
    words += [word for case in cases for word in (_spelling(config, "case"), pattern_for(case.id))]
    switches = {"large": any(case.large for case in cases), "dry-run": given.dry_run, "bench": given.bench}
    words += [_spelling(config, name) for name, is_on in switches.items() if is_on]
    valued = {
        "kernel": [given.kernel] if given.kernel else [],
        "kernel-option": given.kernel_option,
        "config": pins or given.config,
        "require": given.require,
        "sanitize": given.sanitize,
        "case-seed": [given.case_seed] if given.case_seed != Settings.seed else [],
        "case-timeout": [f"{given.case_timeout:g}"] if given.case_timeout != Settings.timeout else [],
    }
    words += [f"{_spelling(config, name)}={value}" for name, values in valued.items() for value in values]
    return shlex.join(words)
