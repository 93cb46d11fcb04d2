"""Check what kernelgate's flags were given, and turn it into the settings of a run."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import pytest

from kernelgate.cases.expansion import Case
from kernelgate.cases.fingerprint import fingerprint, helpers_fingerprint
from kernelgate.cases.manifest import Manifests
from kernelgate.cases.selection import Selection, parse_shard
from kernelgate.model.errors import BAD_SPEC, SpecError, UsageError, unknown
from kernelgate.model.records import Record
from kernelgate.model.verdict import Settings, Verdict, checked_build_id, time_limit
from kernelgate.plugin import flags
from kernelgate.release import policy as policies
from kernelgate.report import properties, targets
from kernelgate.spec import loading
from kernelgate.spec.fields import is_device_type
from kernelgate.spec.model import Implementation
from kernelgate.spec.plans import Plan
from kernelgate.spec.vocabulary import DEVICES
from kernelgate.worker.sanitizer import find_sanitizer


@dataclass(frozen=True)
class Options:
    selection: Selection
    settings: Settings
    candidate: Implementation | None
    build_id: str
    policy: policies.Policy | None
    manifests: Manifests | None = None  # only for a report, since reading a large package takes seconds

    def record(self, case: Case, plan: Plan | None, verdict: Verdict, reproduce: str = "") -> Record:
        """What this run reports of a case."""
        record = properties.record_of(case.id, case.device, verdict)
        record.seed, record.build_id = self.settings.seed, self.build_id
        if self.settings.timeout != Settings.timeout:
            record.case_timeout = self.settings.timeout
        if self.manifests:
            record.sources, record.source_files = self.manifests.for_report(case)
        if plan:
            record.definition, record.helpers = fingerprint(plan), helpers_fingerprint(plan)
            record.backward = plan.backward
        if record.has_failed:
            record.elements, record.reproduce = plan.most_elements if plan else 0, reproduce
            record.folder = str(Path.cwd()) if reproduce else ""
        return record


def read(config: pytest.Config) -> Options:
    given = flags.values(config)
    try:
        _check_report(config, given.policy)
        require = tuple(name for text in given.require for name in re.split(r",\s*", text))
        for name in require:
            if not is_device_type(name):
                raise UsageError(f"--require: {unknown('device type', name, DEVICES)}")
        if require and given.dry_run:
            raise UsageError("--dry-run uses no device, so it cannot meet --require")
        if given.bench and given.dry_run:
            raise UsageError("--dry-run calls no kernel, so there is nothing to time")
        if given.sanitize_cover and not given.sanitize:
            raise UsageError("--sanitize-cover chooses the cases for a tool; name one, as in --sanitize racecheck")
        if given.sanitize:
            find_sanitizer()
        folder = None if given.save_failures is None else config.invocation_params.dir / given.save_failures
        if folder:
            targets.check_folder("--save-failures", folder)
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
                sanitize_cover=given.sanitize_cover,
                configs=tuple(given.config),
                compiles_ahead=not given.no_compile_ahead,
            ),
            loading.optional_candidate(given.kernel, config.invocation_params.dir, given.kernel_option),
            checked_build_id(given.build_id) or "",
            None if given.policy is None else policies.load(config.invocation_params.dir / given.policy),
            Manifests() if config.getoption("xmlpath", None) else None,
        )
    except SpecError as error:
        pytest.exit(str(error), BAD_SPEC)
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None


def _check_report(config: pytest.Config, policy: str | None) -> None:
    """pytest opens the report only after the last case, and writes over whatever is there."""
    if (name := config.getoption("xmlpath", None)) and not (config.option.help or hasattr(config, "workerinput")):
        inputs = [config.invocation_params.dir / word for word in (*config.option.file_or_dir, policy) if word]
        targets.check("--junitxml", Path(os.path.expandvars(name)).expanduser(), targets.JUNIT, inputs)
