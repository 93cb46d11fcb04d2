"""Unpack a definition's candidate: a solution's JSON, or a Python file with a function `run`."""

import ast
from pathlib import Path

from kernelgate.model.errors import UsageError
from kernelgate.problems import files, formats
from kernelgate.problems.files import Job
from kernelgate.spec import editing

_COMPILED = (".cu", ".cpp", ".cc", ".c")
_LOADER = """\
from pathlib import Path

from torch.utils.cpp_extension import load

_HERE = Path(__file__).parent
run = load({name!r}, [str(_HERE / file) for file in {sources!r}], **{flags!r}).{function}
"""


def implementation(job: Job, name: str, definition: formats.Definition, outputs: list[str]) -> dict[str, str]:
    """One that cannot be unpacked becomes a file that says so when it is loaded, so that the failure is its own."""
    candidate, folder = job.candidates[name], job.folder / job.name / "solutions" / name
    try:
        if candidate.suffix == ".json":
            file, function, takes_outputs = _unpacked(
                formats.parse(formats.Solution, candidate.read_bytes(), candidate), folder
            )
        else:
            file, function, takes_outputs = (
                candidate,
                "run",
                _count_of_arguments(candidate, "run") > len(definition.inputs),
            )
        if (nodes := files.syntax_of(file)) and not any(_binds(node, function) for node in nodes):
            raise UsageError(f"{file.name} has no function `{function}`")
    except UsageError as error:
        file, function, takes_outputs = folder / "not_loaded.py", "run", False
        editing.replace(file, f"raise ImportError({str(error)!r})\n")
    arguments = [*definition.inputs, *outputs * takes_outputs]
    return job.implementation(file, function) | {"args": f"[{', '.join(arguments)}]"}


def _unpacked(solution: formats.Solution, folder: Path) -> tuple[Path, str, bool]:
    build, paths = solution.spec, [source.path for source in solution.sources]
    entry, _, function = build.entry_point.rpartition("::")
    if entry not in paths:
        raise UsageError(f"its entry point {entry} is not among its sources")
    for source in solution.sources:
        editing.replace(folder / source.path, source.content)
    if entry.endswith(".py"):
        return folder / entry, function, build.destination_passing_style
    if not any("PYBIND11_MODULE" in source.content for source in solution.sources):
        raise UsageError(f"of compiled solutions only torch extensions are built, and its binding is {build.binding}")
    options = build.compile_options or {}
    flags = {f"extra_{key.replace('ld_', 'ld')}": options.get(key, []) for key in ("cflags", "cuda_cflags", "ld_flags")}
    name = "solution_" + files.hash_of(solution.model_dump_json())
    sources = [path for path in paths if path.endswith(_COMPILED)]
    editing.replace(
        loader := folder / "built.py", _LOADER.format(name=name, sources=sources, flags=flags, function=function)
    )
    return loader, "run", build.destination_passing_style


def _count_of_arguments(file: Path, name: str) -> int:
    """Those that have no default."""
    found = [node.args for node in files.syntax_of(file) if isinstance(node, ast.FunctionDef) and node.name == name]
    return len(found[0].posonlyargs) + len(found[0].args) - len(found[0].defaults) if found else 0


def _binds(node: ast.AST, name: str) -> bool:
    is_assigned = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id == name
    return is_assigned or (getattr(node, "asname", None) or getattr(node, "name", None)) in (name, "*")
