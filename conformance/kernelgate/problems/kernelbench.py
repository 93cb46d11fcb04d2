"""A KernelBench problem has a `Model`, `get_inputs` and `get_init_inputs`. A candidate has a `ModelNew`."""

import ast
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import nn

from kernelgate.capture import freedom, parameters
from kernelgate.capture.example import Example
from kernelgate.capture.example_cases import make_arguments, make_oracle
from kernelgate.cases.examples import INITIAL, MOVED, PARAMETERS, TRAINING
from kernelgate.examples.writing import Draft, section
from kernelgate.model.errors import OracleError, Place, shown
from kernelgate.problems import files
from kernelgate.problems.files import Job
from kernelgate.spec.axes import Axes, as_yaml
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
    moved = draft.other_parameters() if parameters.movable(model, model, example) else []
    with_modes = [name for name, candidate in job.candidates.items() if _reads_its_mode(candidate)]
    in_eval_mode = _in_eval_mode(model, bool(moved)) if with_modes and model.training else []
    implementations = {name: job.implementation(file, _class_in(file)) for name, file in job.candidates.items()}
    if in_eval_mode:
        for name in implementations.keys() - with_modes:
            implementations[name]["where"] = TRAINING
    grids = [
        *draft.grid("example", [{}]),
        *draft.grid("values", draft.other_values(files.VALUES)),
        *draft.grid("parameters", moved),
        *draft.grid("eval", in_eval_mode, files.MAY_REJECT),
        *draft.grid("sizes", draft.other_sizes(False) if job.wants_other_sizes else [], *files.OTHER_SIZES),
    ]
    makers = [f"from: {job.reference(job.problem, inputs.name)}", f"init: {job.reference(job.problem, init.name)}"]
    lines = [
        "version: 1",
        f"summary: {as_yaml(f'The KernelBench problem {shown(job.problem)}')}",
        f"oracle: {job.reference(job.problem, kind.name)}",
        *section("examples", [*makers, *draft.keep()]),
        *files.implementations(implementations),
        f"params: {{training: {as_yaml(model.training)}}}",
        *draft.domain(values=files.VALUES),
        *section("grids", grids),
        *draft.inputs(),
    ]
    files.write({job.spec: lines})


def _reads_its_mode(candidate: Path) -> bool:
    """KernelBench asks only for training mode. But a candidate with a path of its own for eval mode offers that too."""
    return any(isinstance(node, ast.Attribute) and node.attr == "training" for node in files.syntax_of(candidate))


def _in_eval_mode(model: nn.Module, can_move: bool) -> list[Axes]:
    """New running statistics are 0 and 1, so a candidate that ignores them would pass with those alone."""
    states = [INITIAL, MOVED] if can_move and list(model.buffers()) else [INITIAL]
    return [{TRAINING: False, PARAMETERS: state} for state in states]


def _class_in(candidate: Path) -> str:
    """Some collections call it `Model`."""
    defines_a_model = any(
        isinstance(node, ast.ClassDef) and node.name == "Model" for node in files.syntax_of(candidate)
    )
    return "Model" if defines_a_model and b"ModelNew" not in candidate.read_bytes() else "ModelNew"
