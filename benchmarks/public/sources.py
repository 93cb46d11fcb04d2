"""Find the kernels in a folder, and make each one's call as its own harness does."""

import copy
import importlib.machinery
import math
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

Call = tuple[torch.nn.Module, torch.nn.Module, list[Any]]  # the kernel, the oracle and the arguments
Maker = Callable[[str], Call]  # takes a device
Found = Iterator[tuple[str, Maker]]

_MOST_WORK = 2**42  # the product of a shape's sizes. Larger ones do not fit beside a float64 oracle
_SHORTER = {"T": 256}  # KDA's reference takes a step of Python for each token, in each of up to 32 noisy runs
_OTHER_LANGUAGES = ("load_inline", "cpp_extension", "nvrtc", "import cutlass")


def _load(path: Path, name: str) -> ModuleType:
    sys.modules[name] = module = ModuleType(name)
    module.__file__ = str(path)
    importlib.machinery.SourceFileLoader(name, str(path)).exec_module(module)
    return module


def _model(kind: Any, problem: Any, device: str) -> Any:
    """Some solutions name their parameters differently, and get equal weights from the seed alone."""
    torch.manual_seed(0)
    return kind(*problem.get_init_inputs()).to(device).eval()


def inputs_of(problem: Any, device: str, seed: int = 1) -> list[Any]:
    torch.manual_seed(seed)
    return [each.to(device) if isinstance(each, torch.Tensor) else each for each in problem.get_inputs()]


def _problems(folder: Path) -> list[Path]:
    paths = folder.glob("KernelBench/level[123]/*.py")
    return sorted(paths, key=lambda path: (path.parent.name, int(path.name.partition("_")[0])))


def _against_itself(path: Path, device: str) -> Call:
    torch.backends.cudnn.allow_tf32 = True  # as it is by default
    problem = _load(path, "problem")
    model = _model(problem.Model, problem, device)
    return model, copy.deepcopy(model), inputs_of(problem, device)


def kernelbench(folder: Path) -> Found:
    for path in _problems(folder):
        yield f"{path.parent.name}/{path.stem}", partial(_against_itself, path)


def _against_its_problem(path: Path, solution: Path, device: str) -> Call:
    torch.backends.cudnn.allow_tf32 = False  # it would excuse TF32 in the solution's own code too
    problem = _load(path, "problem")
    kernel = _model(_load(solution, "solution").ModelNew, problem, device)
    return kernel, _model(problem.Model, problem, device), inputs_of(problem, device)


def dlblas(folder: Path, problems: Path) -> Found:
    for path in _problems(problems):
        number = path.name.partition("_")[0]
        for solution in folder.glob(f"dlblas/kernels/kernelagent/{path.parent.name}/{number}_*"):
            yield f"{path.parent.name}/{path.stem}", partial(_against_its_problem, path, solution)


def _against_its_reference(problem: Path, solution: Path, device: str) -> Call:
    reference, shapes = _load(problem / "reference.py", "reference"), _load(problem / "shapes.py", "shapes").SHAPES
    for name, size in next(shape for shape in shapes if math.prod(shape.values()) < _MOST_WORK).items():
        setattr(reference, name if hasattr(reference, name) else name.upper(), _SHORTER.get(name, size))
    with torch.device(device):
        oracle = _model(reference.Model, reference, device)
        kernel = _model(_load(solution, "solution").Model, reference, device)
    kernel.load_state_dict(oracle.state_dict())
    return kernel, oracle, inputs_of(reference, device)


def hard(folder: Path) -> Found:
    """Those that are written in Triton alone."""
    for problem in sorted(folder.glob("benchmarks/hard/problems-h100/*")):
        for solution in sorted(folder.glob(f"public/runs/h100/*_{problem.name}_solution.py.txt")):
            text = solution.read_text(encoding="utf-8")
            if "triton.jit" in text and not any(word in text for word in _OTHER_LANGUAGES):
                run = solution.name.removesuffix(f"_{problem.name}_solution.py.txt")
                yield f"{problem.name}/{run}", partial(_against_its_reference, problem, solution)
