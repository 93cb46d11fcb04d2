"""A KernelBench problem has a `Model`, `get_inputs` and `get_init_inputs`. A candidate has a `ModelNew`."""

import ast
from collections.abc import Iterator
from pathlib import Path

import torch

from kernelgate.capture import freedom, parameters
from kernelgate.capture.example import Example
from kernelgate.capture.example_cases import make_arguments, make_oracle
from kernelgate.examples.writing import Draft, section
from kernelgate.model.errors import OracleError, Place, shown
from kernelgate.problems import files
from kernelgate.problems.files import Job
from kernelgate.spec.axes import as_yaml
from kernelgate.spec.plans import Function


def is_problem(file: Path) -> bool:
    return file.suffix == ".py" and b"get_inputs" in (source := file.read_bytes()) and b"class ModelNew" not in source


@torch.no_grad()
def write(job: Job) -> Iterator[str]:
    """Runs the problem's model, on the CPU. Gives remarks."""
    kind, inputs, init = (
        Function(job.problem.resolve(), name, Place(job.problem, 0))
        for name in ("Model", "get_inputs", "get_init_inputs")
    )
    cpu = torch.device("cpu")
    arguments, model = make_arguments(inputs, 0, 1, cpu), make_oracle(kind, init, 0, cpu, job.is_training)
    example = Example.of(arguments, {}, model)
    # KernelBench leaves a model in training mode. But no kernel could draw the same dropout.
    if (found := freedom.of(model, example)).is_random:
        if (found := freedom.of(model.eval(), example)).is_random:
            raise OracleError("its model gives another answer each time, even in eval mode, so none is the right one")
        yield "its model is random in training mode, so it runs in eval mode"
    if found.unread:
        yield f"its model ignores {found.unread[0]}, so sizes and values are not varied"
    elif found.kept:
        yield f"the values of {', '.join(found.kept)} are not varied: they have a pattern, or the model takes no others"

    draft = Draft(found)
    grids = [
        *draft.grid("example", [{}]),
        *draft.grid("values", draft.other_values(files.VALUES)),
        *draft.grid("parameters", draft.other_parameters() if parameters.movable(model, model, example) else []),
        *draft.grid("sizes", draft.other_sizes(False) if job.wants_other_sizes else [], *files.OTHER_SIZES),
    ]
    makers = [f"from: {job.reference(job.problem, inputs.name)}", f"init: {job.reference(job.problem, init.name)}"]
    lines = [
        "version: 1",
        f"summary: {as_yaml(f'The KernelBench problem {shown(job.problem)}')}",
        f"oracle: {job.reference(job.problem, kind.name)}",
        *section("examples", [*makers, *draft.keep()]),
        *files.implementations({name: job.implementation(c, _class_in(c)) for name, c in job.candidates.items()}),
        f"params: {{training: {as_yaml(model.training)}}}",
        *draft.domain(values=files.VALUES),
        *section("grids", grids),
        *draft.inputs(),
    ]
    files.write({job.spec: lines})


def _class_in(candidate: Path) -> str:
    """Some collections call it `Model`."""
    defines_a_model = any(
        isinstance(node, ast.ClassDef) and node.name == "Model" for node in files.syntax_of(candidate)
    )
    return "Model" if defines_a_model and b"ModelNew" not in candidate.read_bytes() else "ModelNew"
