"""Find the problems, give each its candidates, and write their specs."""

import ast
import json
import multiprocessing
import os
import re
import shlex
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import torch

from kernelgate.cases.expansion import expand
from kernelgate.examples.writing import label
from kernelgate.model.errors import OracleError, Place, SpecError, UsageError, counted, first_line, printable, shown
from kernelgate.problems import definitions, files, kernelbench
from kernelgate.problems.files import Job
from kernelgate.report import targets
from kernelgate.spec import fields, loading, lookup
from kernelgate.spec.document import Node

_MEMORY = 6 << 30  # bytes that one problem's model and inputs may well take
_LIMIT = 600  # seconds for one problem
_FORKS = multiprocessing.get_context("forkserver")


class _Outcome(NamedTuple):
    is_imported: bool
    remarks: list[str]


def import_problems(
    given: Sequence[Path], kernels: Sequence[Path], folder: Path, device: str, other_sizes: bool, is_training: bool
) -> int:
    """Gives the exit status: 1 if some problem or candidate was left out."""
    try:
        fields.device(Node(device, Place(Path("--device"), 0), device))
    except SpecError as error:
        raise UsageError(str(error)) from None
    targets.check_folder("--output", folder)
    problems = [file for file in _files(given) if file in given or _is_problem(file)]
    if not problems:
        raise UsageError(f"{', '.join(map(shown, given))} holds no KernelBench problem and no definition")
    jobs = [Job(file, name, folder, device, other_sizes, is_training) for name, file in _named(problems).items()]
    strays = _share_out(kernels, jobs, is_for_one=len(given) == 1 and given[0].is_file())
    chosen = [job for job in jobs if job.candidates or not kernels]
    for stray in strays:
        print(printable(f"{shown(stray)}: not imported: its name, or its folder's, is that of no problem"))

    imported = []
    _FORKS.set_forkserver_preload([__name__])
    workers = max(min(os.cpu_count() or 1, psutil.virtual_memory().available // _MEMORY), 1)
    with ThreadPoolExecutor(workers) as threads:
        for job, outcome in zip(chosen, threads.map(_in_a_process, chosen), strict=True):
            imported += [job] * outcome.is_imported
            for remark in outcome.remarks:
                print(printable(f"{shown(job.problem)}: {remark}"), flush=True)
    candidates = counted(sum(len(job.candidates) for job in imported), "candidate")
    print(f"Imported {len(imported)} of {counted(len(chosen), 'problem')}, with {candidates}.")
    if len(chosen) < len(jobs):
        print(f"Passed over {counted(len(jobs) - len(chosen), 'problem')} with no candidate.")
    if imported:
        print(f"Run: kernelgate run {shlex.quote(shown(folder))}{'' if kernels else '/NAME.yaml --kernel FUNCTION'}")
    return int(bool(strays) or not imported or len(imported) < len(chosen))


def _files(paths: Iterable[Path]) -> list[Path]:
    found: list[Path] = []
    for path in paths:
        if not path.exists():
            raise UsageError(f"there is no file or folder {path}")
        try:
            found += (
                lookup.files_below(path, (".py", ".json", ""), lambda name: name[0] in "._")
                if path.is_dir()
                else [path]
            )
        except OSError as error:
            raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
    return list({file.resolve(): file for file in found}.values())


def _is_problem(file: Path) -> bool:
    """One that is broken counts, so that it is reported."""
    return kernelbench.is_problem(file) if file.suffix != ".json" else b'"reference"' in file.read_bytes()


def _named(paths: Sequence[Path]) -> dict[str, Path]:
    """By their stems, after as many of their folders as it takes to tell them apart."""
    parts = {path: path.absolute().with_suffix("").parts for path in paths}
    parts = {path: some[:-1] if path.name == "definition.json" else some for path, some in parts.items()}
    names = {path: label(some[-1]) for path, some in parts.items()}
    for depth in range(2, max(map(len, parts.values()), default=0) + 1):
        counts = Counter(names.values())
        names |= {path: label("-".join(parts[path][-depth:])) for path in paths if counts[names[path]] > 1}
    if clashes := [name for name, count in Counter(names.values()).items() if count > 1]:
        raise UsageError(f"two files would both be called {clashes[0]}; rename one")
    return {name: path for path, name in names.items()}


def _share_out(kernels: Sequence[Path], jobs: Sequence[Job], is_for_one: bool) -> list[Path]:
    """Gives the candidates that belong to no problem."""
    problems = {job.problem.resolve() for job in jobs}
    found = [file for file in _files(kernels) if file in kernels or file.resolve() not in problems]
    helpers = {path for file in found for path in _parts_of_others(file)}
    found = [file for file in found if file in kernels or (file not in helpers and _may_be_a_candidate(file))]
    if kernels and not found:
        raise UsageError(f"--kernel: {', '.join(map(shown, kernels))} holds no candidate")
    names = {job.name: _field(job.problem, "name") for job in jobs}
    owners = {file: jobs[0] if is_for_one else _owner(file, jobs, names) for file in found}
    for job in jobs:
        job.candidates = _named([file for file in found if owners[file] is job])
    return [file for file in found if not owners[file]]


def _parts_of_others(file: Path) -> Iterator[Path]:
    """The files beside a candidate that it imports, or that a solution or a definition holds too."""
    for node in files.syntax_of(file) if file.suffix == ".py" else ():
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [getattr(node, "module", None) or alias.name for alias in node.names]
            yield from {file.parent / f"{name.replace('.', '/')}.py" for name in names} - {file}
    if _field(file, "sources"):
        yield from file.parent.glob("*.py")


def _may_be_a_candidate(file: Path) -> bool:
    """Some collections give their files no suffix."""
    return file.suffix == ".py" or (b'"sources"' if file.suffix else b"class ModelNew") in file.read_bytes()


def _field(file: Path, key: str) -> Any:
    """None unless the file is JSON that has it."""
    with suppress(ValueError, AttributeError):
        return json.loads(file.read_bytes()).get(key) if file.suffix == ".json" else None
    return None


def _owner(file: Path, jobs: Sequence[Job], names: dict[str, Any]) -> Job | None:
    """The problem that a solution names, or whose name the file or one of its folders starts with."""
    own, wanted = file.absolute().with_suffix("").parts, _field(file, "definition")
    numbered = re.match(r"level_(\d+)_problem_(\d+)_", file.name)  # as KernelBench's own scripts name their files

    def fit(job: Job) -> tuple[int, int]:
        stem = job.name if job.problem.name == "definition.json" else job.problem.stem
        if wanted:
            length = int(wanted == names[job.name])
        elif numbered:
            length = int(
                job.problem.absolute().parent.name == f"level{numbered[1]}" and stem.startswith(f"{numbered[2]}_")
            )
        else:
            is_named = any(re.match(rf"{re.escape(stem.rstrip('_'))}(?![^\W_])", part) for part in own[-2:])
            length = len(stem) * (is_named or stem in own)
        return length, len({*own} & {*job.problem.absolute().parts})

    return best if fit(best := max(jobs, key=fit))[0] else None


def _in_a_process(job: Job) -> _Outcome:
    """A problem's code may crash, hang, or change torch's settings."""
    reading, writing = _FORKS.Pipe(duplex=False)
    (process := _FORKS.Process(target=_import, args=(job, writing))).start()
    writing.close()
    try:
        outcome: _Outcome = reading.recv() if reading.poll(_LIMIT) else _failure(f"it took over {_LIMIT} s")
    except EOFError:
        process.join()
        outcome = _failure(f"its process ended with status {process.exitcode}")
    process.kill()
    process.join()
    return outcome


def _failure(cause: object) -> _Outcome:
    return _Outcome(False, [f"not imported: {cause}"])


def _import(job: Job, pipe: Connection) -> None:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    try:
        if job.problem.suffix not in (".py", ".json"):
            raise UsageError("a problem is a .py file, or a definition's .json file")
        remarks = list((kernelbench if job.problem.suffix == ".py" else definitions).write(job))
        try:
            expand(loading.load(job.spec).with_stand_in())
        except SpecError:
            job.spec.unlink()  # it would stop the run of the whole folder
            raise
    except (SpecError, OracleError, UsageError) as error:
        pipe.send(_failure(first_line(str(getattr(error, "cause", error)))))
    else:
        pipe.send(_Outcome(True, remarks))
