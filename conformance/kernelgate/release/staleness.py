"""Whether the spec, the oracle and the kernel's files are still those that a result came from."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from kernelgate.cases.expansion import Case
from kernelgate.cases.fingerprint import fingerprint, helpers_fingerprint
from kernelgate.cases.manifest import file_hash, files_in
from kernelgate.model.errors import counted, shown
from kernelgate.model.records import Record
from kernelgate.release.decision import Problem, Remark
from kernelgate.release.policy import Policy
from kernelgate.spec.kernel_files import BINARY, entry_points


@functools.lru_cache(1)  # a case's results are looked at together
def _definition(case: Case) -> tuple[str, str]:
    return fingerprint(plan := case.plan()), helpers_fingerprint(plan)


class Staleness:
    """Each implementation's files are compared once, however many cases it has."""

    def __init__(self, policy: Policy, records: Mapping[str, Sequence[Record]]) -> None:
        self.notes: list[Remark] = []
        self._hash = functools.cache(file_hash)
        self._changes: dict[tuple[str, str, str], str] = {}  # by spec, implementation and manifest
        texts = {r.sources: r.source_files for found in records.values() for r in found if r.source_files}
        for name, own in policy.implementations.items():
            digests = {record.sources for case in own for record in records.get(case.id, ())}
            self._compare(name, own[0], {digest: texts.get(digest, "") for digest in sorted(digests - {"", "none"})})
            if "" in digests:
                self.notes.append(Remark(f"{name}: its report is too old to say which source the kernel had"))

    def problem(self, case: Case, record: Record) -> Problem | None:
        """Raises SpecError if the case has no plan."""
        definition, helpers = _definition(case)
        if record.definition not in ("", definition):
            return Problem("came from an older or different spec or oracle", None, record.device)
        if record.helpers not in ("", helpers):
            return Problem("came from before a change to a file that the oracle imports", None, record.device)
        if change := self._changes.get((case.spec.name, case.implementation, record.sources)):
            return Problem("came from before a change to the kernel's source", None, record.device, f": {change}")
        return None

    def _compare(self, name: str, case: Case, texts: dict[str, str]) -> None:
        manifests = {digest: files_in(text, case) for digest, text in texts.items()}
        absent: defaultdict[Path, set[str]] = defaultdict(set)  # with the hashes that reports give them
        for files in manifests.values():
            for file in (file for file in files if not self._hash(file)):
                absent[file].add(files[file])
        for digest, files in manifests.items():
            change = next(self._differences(case, files, absent), "")
            self._changes[case.spec.name, case.implementation, digest] = change
        if absent:
            which = f"{counted(len(absent), 'file')} of the kernel, such as {shown(next(iter(absent)))}"
            self.notes.append(Remark(f"{name}: a change would go unnoticed in what is absent here: {which}"))

    def _differences(self, case: Case, files: dict[Path, str], absent: Mapping[Path, set[str]]) -> Iterator[str]:
        if not files:
            yield "no report lists its files, so a testcase was taken out"
            return
        present = [file for file in files if file not in absent]
        yield from (f"{shown(file)} differs" for file in present if self._hash(file) != files[file])
        for entry in entry_points(case.kernel):
            if isinstance(entry, Path) and self._hash(entry) not in (None, *files.values()):
                yield f"{shown(entry)} was no part of it"
        # A checkout may lack a whole package, and what a build makes, which differs from machine to machine.
        folders = {file.parent for file in present} if next(iter(files)) not in absent else set()
        for file in (file for file in files if file in absent and file.suffix not in BINARY):
            if file.parent in folders and not file.name.startswith("_"):
                yield f"{shown(file)} is gone"
            elif len(absent[file]) > 1 and not file.name.startswith("_"):
                yield f"the reports are of {len(absent[file])} versions of {shown(file)}"
