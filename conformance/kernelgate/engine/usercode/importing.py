"""Import a kernel and what it requires. Their settings and overrides hold for that kernel's calls alone."""

import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from kernelgate.by_path import import_file
from kernelgate.engine.device import devices
from kernelgate.engine.outcomes import Skip
from kernelgate.engine.overrides import switching
from kernelgate.engine.usercode import functions, settings
from kernelgate.engine.usercode.blame import blaming_kernel
from kernelgate.model.errors import shown
from kernelgate.model.findings import Kind
from kernelgate.spec.plans import Function, Plan
from kernelgate.spec.vocabulary import EXTRAS

# A module runs once in a process, so these last as long as the process does.
_imported: set[Function | Path | str] = set()
_settings_of: dict[Function, settings.Values] = {}


def import_requirements(plan: Plan) -> None:
    if plan.emulate and (plan.device == "cpu" or not devices.is_present(plan.device)):
        os.environ.setdefault("TRITON_INTERPRET", "1")  # Triton reads this as it is imported
    for requirement in plan.call.requires:
        if requirement in _imported:
            continue
        with _importing(requirement, plan.call.function):
            if isinstance(requirement, Path):
                _load_file(requirement)
            else:
                _import_module(requirement)


def import_kernel(reference: Function) -> tuple[functions.Callee, settings.Values]:
    """The kernel, and the settings to call it with."""
    if reference.given:  # it may stand for one that was imported
        return functions.load(reference), _settings_of.get(replace(reference, given=None, takes=()), {})
    if reference not in _imported:
        with _importing(reference, reference):
            functions.load(reference, under_test=True)
    return functions.load(reference, under_test=True), _settings_of[reference]


@contextmanager
def _importing(what: Function | Path | str, kernel: Function) -> Iterator[None]:
    own = _settings_of.get(kernel, {})
    blaming = blaming_kernel(f"importing {what}", Kind.IMPORT_ERROR)
    with blaming, settings.Applied(own) as changed, switching.running("importing", keeps_modes=True):
        yield
    _settings_of[kernel] = own | changed
    _imported.add(what)


def _load_file(path: Path) -> None:
    if not path.is_file():
        raise Skip(f"the required file {shown(path)} does not exist")
    if path.suffix == ".py":
        import_file(path)
    else:
        torch.ops.load_library(str(path))


def _import_module(name: str) -> None:
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not functions.is_missing(error, name):
            raise
        extra = EXTRAS.get(name.partition(".")[0])
        hint = f"; in kernelgate's checkout, run: pip install '.[{extra}]'" if extra else ""
        raise Skip(f"the module '{name}' is not installed{hint}") from None
