"""The command-line options that kernelgate adds to pytest's."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import pytest

from kernelgate.errors import BAD_SPEC, SpecError, UsageError, unknown
from kernelgate.release import policy as policies
from kernelgate.spec import loading
from kernelgate.spec.fields import is_device_type
from kernelgate.spec.model import Implementation
from kernelgate.spec.selection import Selection, parse_shard
from kernelgate.spec.vocabulary import DEVICES, SANITIZERS
from kernelgate.verdict import Settings, time_limit
from kernelgate.worker.sanitizer import find_sanitizer


@dataclass(frozen=True)
class Options:
    selection: Selection
    settings: Settings
    candidate: Implementation | None
    build_id: str
    policy: policies.Policy | None


def add(parser: pytest.Parser) -> None:
    option = parser.getgroup("kernelgate").addoption
    option("--case", action="append", default=[], metavar="PATTERN", help="only these ids; * is the wildcard")
    option("--kernel", metavar="FUNCTION[@DEVICE]", help="run this function in place of the spec's own")
    option("--require", action="append", default=[], metavar="DEVICE", help="fail on a skip or emulation of it")
    option("--large", action="store_true", help="include the large grids")
    option("--shard", metavar="I/N", help="only the I-th of N parts, from 1")
    option("--case-seed", type=int, default=Settings.seed, metavar="N", help="the data's seed (default 0)")
    option(
        "--case-timeout",
        type=float,
        default=Settings.timeout,
        metavar="SECONDS",
        help=f"the limit on each call of a kernel, less compile time (default {Settings.timeout:g})",
    )
    option("--policy", metavar="FILE", help="report the failures that this policy waives as expected ones")
    option("--build-id", default="", metavar="TEXT", help="what is being gated; recorded in the report")
    option("--sanitize", action="append", default=[], choices=SANITIZERS, help="also run under compute-sanitizer")
    option("--save-failures", metavar="DIR", help="store each failing case's inputs, outputs and expected values")
    option("--bench", action="store_true", help="time each case that passes; by default, a spec's grid `bench`")
    option("--dry-run", action="store_true", help="make the inputs, run the oracle and bind; run no kernel")


def read(config: pytest.Config) -> Options:
    given = config.option
    try:
        require = tuple(name for text in given.require for name in re.split(r",\s*", text))
        for name in require:
            if not is_device_type(name):
                raise UsageError(f"--require: {unknown('device type', name, DEVICES)}")
        if require and given.dry_run:
            raise UsageError("--dry-run uses no device, so it cannot meet --require")
        if given.bench and given.dry_run:
            raise UsageError("--dry-run calls no kernel, so there is nothing to time")
        if given.sanitize:
            find_sanitizer()
        folder = None if given.save_failures is None else _writable(config.invocation_params.dir / given.save_failures)
        tools = tuple(dict.fromkeys(given.sanitize))
        return Options(
            Selection(given.case, given.large, None if given.shard is None else parse_shard(given.shard), given.bench),
            Settings(
                given.case_seed,
                time_limit(given.case_timeout),
                require,
                given.dry_run,
                tools,
                folder,
                bench=given.bench,
            ),
            None if given.kernel is None else loading.candidate(given.kernel, config.invocation_params.dir),
            given.build_id,
            None if given.policy is None else policies.load(config.invocation_params.dir / given.policy),
        )
    except SpecError as error:
        pytest.exit(str(error), BAD_SPEC)
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None


def _writable(folder: Path) -> Path:
    """The folder is made when there is something to store, but a mistake should show before the run."""
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise UsageError(f"--save-failures: {existing} is not a folder that can be written")
    return folder
