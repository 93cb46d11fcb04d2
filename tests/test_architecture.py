"""Rules of the engine's design that are easy to break without noticing."""

import ast
import re
import sys
from dataclasses import dataclass, field, fields
from pathlib import Path

import pytest
import torch

import kernelgate
from kernelgate.cases.expansion import expand
from kernelgate.cases.fingerprint import fingerprint
from kernelgate.engine import preparing
from kernelgate.engine.checks import SHOWN_BY_SHARED_CALLS
from kernelgate.engine.device import devices
from kernelgate.engine.journal import Journal
from kernelgate.engine.memory.pages import Placement
from kernelgate.model import catalog
from kernelgate.model.verdict import Settings
from kernelgate.spec import loading
from kernelgate.spec.plans import TensorPlan
from kernelgate.tensors import torch_private

ENGINE = Path(kernelgate.__file__).parent
SOURCES = [path for path in ENGINE.rglob("*.py") if "bundled" not in path.relative_to(ENGINE).parts]
WITHIN = ("engine", "capture", "reproducers")  # the packages that may import the parts of the engine


def test_each_check_has_one_line_and_one_file():
    files = {path.stem for path in (ENGINE / "engine/checks").glob("[!_]*.py") if "def check(" in path.read_text()}
    assert files == {check.name for check in catalog.CHECKS} - {"run", *SHOWN_BY_SHARED_CALLS}
    release = catalog.release_numbers(kernelgate.__version__)
    assert all(() < catalog.release_numbers(check.since) <= release for check in catalog.BY_NAME.values())


def test_torchs_private_api_is_in_one_file():
    private = re.compile(r"torch(\.\w+)*\._[A-Za-z]|\._(version|schema|opoverload|sleep)$")
    users = {
        path.name
        for path in SOURCES
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and private.search(ast.unparse(node))
    }
    assert users == {"torch_private.py"}


def test_the_allocation_hook_sees_a_backward_pass_and_keeps_no_reference(device):
    class Allocating(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.clone())
        backward = staticmethod(lambda _, gradient: gradient.new_empty(7, 3).fill_(1)[0])

    shapes = []

    def hook(tensor):
        shapes.append(tuple(tensor.shape))

    references = sys.getrefcount(hook)
    with torch_private.allocation_hook(hook):
        Allocating.apply(torch.ones(3, device=device, requires_grad=True)).sum().backward()
    assert (7, 3) in shapes and sys.getrefcount(hook) == references


def test_the_rest_uses_one_entry_point():
    outside = [path for path in SOURCES if path.relative_to(ENGINE).parts[0] not in WITHIN]
    outside += (Path(__file__).parents[1] / "benchmarks").rglob("*.py")
    assert [path.name for path in outside if "kernelgate.engine." in path.read_text()] == []


def test_a_new_field_of_a_tensor_changes_a_definition_only_where_it_is_set(spec):
    @dataclass(frozen=True)
    class Later(TensorPlan):
        grad: bool = False
        extras: dict = field(default_factory=dict)

    [case] = expand(loading.load(spec("values.py:returns")))

    def definition(**new):
        plan = case.plan()
        plan.inputs["x"] = Later(**{f.name: getattr(plan.inputs["x"], f.name) for f in fields(TensorPlan)}, **new)
        return fingerprint(plan)

    assert definition() == fingerprint(case.plan()) != definition(grad=True)


@pytest.mark.parametrize("strides", [None, [1, "rows + 2"]])
@pytest.mark.parametrize("columns", [37, 2**18])
def test_a_call_is_observed_whole_and_its_outputs_are_left_as_they_are(spec, strides, columns):
    code = "def kernel(x, y):\n    torch.set_grad_enabled(False)\n    y.copy_(x.mul_(2))"
    output = {"shape": ["rows", "n"], "dtype": "float32", "tolerance": "exact", "strides": strides}
    path = spec(code=code, outputs={"y": output}, grids={"main": {"axes": {"rows, n": [[6, columns]]}}})
    [case] = expand(loading.load(path))
    harness = preparing.make_harness(case.plan(), devices.device_of("cpu"), Settings(), Journal(), Placement.FENCED)
    seen = harness.call(harness.data, "a call")
    assert seen.live_outputs["y"].equal(seen.copies["y"]) and seen.copies["y"].equal(2 * harness.data.inputs["x"])
    assert [(finding.check, finding.tensor) for finding in seen.damage] == [("inputs", "x")]
    assert seen.settings_changed == ("grad mode: from True to False",)
