"""`check(save_failures=)`, for each kind of kernel and argument."""

import collections
import dataclasses
import enum
import functools
import importlib
import re
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import kernelgate
from kernelgate.reproducers.order import REPORT, SCRIPT

MODULES = """
from torch import nn
class Norm(nn.Module):
    def __init__(self, size, eps=1e-6):
        super().__init__()
        self.weight, self.eps, self.power = nn.Parameter(torch.ones(size)), eps, 1.0 if FAULTY and eps else 0.5
    def forward(self, x): return x / (x.square().mean(-1, keepdim=True) + self.eps) ** self.power * self.weight
class Block(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(config["size"], 3, bias=False), nn.ReLU())
        self.register_buffer("shift", torch.randn(3))
    def forward(self, x): return self.layers(x) + self.shift * (1 + FAULTY)
class Scale(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight):
        context.save_for_backward(x, weight)
        return x * weight
    @staticmethod
    def backward(context, dy):
        x, weight = context.saved_tensors
        return dy * weight, (dy * x).sum(0) * (1 + FAULTY)
class Scaling(Norm):
    def forward(self, x): return Scale.apply(x, self.weight)
"""


@pytest.fixture
def imported(library, tmp_path, monkeypatch):
    def imported(code):
        library(code, "lib.py")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(sys, "dont_write_bytecode", True)
        return importlib.import_module("lib")

    yield imported
    sys.modules.pop("lib", None)


@pytest.fixture
def saved(tmp_path):
    """The folder that a failure of `check` names."""

    def saved(*args, **kwargs):
        with pytest.raises(AssertionError) as raised:
            kernelgate.check(*args, save_failures=tmp_path / "failures", **kwargs)
        return Path(re.search("report: (.*)", str(raised.value))[1]).parent

    return saved


@pytest.mark.slow
def test_a_module_is_constructed_as_its_user_would(imported, saved, held_to_its_word):
    module = imported(MODULES).Norm(5, eps=0.01).eval()
    weight, state = module.weight, torch.get_rng_state()
    x = torch.arange(10.0).view(2, 5)
    text = held_to_its_word(saved(module, lambda x: torch.nn.functional.rms_norm(x, [5], eps=0.01), (x,)))
    assert "module = Norm(size=5, eps=0.01).eval()" in text
    assert module.weight is weight and torch.get_rng_state().equal(state)


@pytest.mark.slow
def test_a_module_whose_arguments_are_unknown_is_put_together(imported, saved, held_to_its_word):
    block = imported(MODULES).Block({"size": 4})
    weight, shift = block.layers[0].weight.detach().clone(), block.shift.clone()
    text = held_to_its_word(saved(block, lambda x: (x @ weight.T).relu() + shift, (torch.randn(2, 4),)))
    assert "torch.nn.Linear(in_features=4, out_features=3, bias=False)" in text


@pytest.mark.slow
def test_the_gradient_of_a_parameter(imported, saved, held_to_its_word):
    class Reference(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(3))

        def forward(self, x):
            return x * self.weight

    assert "weight_grad" in held_to_its_word(saved(imported(MODULES).Scaling(3), Reference(), (torch.randn(2, 3),)))


class Mode(enum.Enum):
    FAST = 1


@dataclasses.dataclass(frozen=True)
class Options:
    scale: torch.Tensor
    mode: Mode
    title: str


Pair = collections.namedtuple("Pair", ["first", "second"])


@pytest.mark.slow
def test_a_lambda_and_all_kinds_of_argument(imported, saved, held_to_its_word):
    """A user's text stays text."""
    lib = imported("def add(a, b, scale): return {'sum': [(a + b) * scale + FAULTY]}")
    both, extra = torch.randn(3, 8), 0.0
    options = Options(torch.tensor(2.0), Mode.FAST, '"""\n```\n$x {y} \\')
    folder = saved(
        lambda pair, options, *, dtype: lib.add(*pair, options.scale + extra),
        lambda pair, options, dtype: {"sum": [(pair.first + pair.second) * options.scale]},
        (Pair(both[:, :4], both[:, 4:]), options),
        {"dtype": torch.float16},
    )
    assert "result['sum'][0]" in held_to_its_word(folder)
    assert "````python" in (folder / REPORT).read_text()


@pytest.mark.slow
def test_the_report_names_the_function_of_a_partial_and_takes_no_line_of_a_test_for_the_formula(imported, saved):
    def test_of_a_user(kernel): return saved(kernel, lambda x: x * 2, (torch.ones(3),))  # fmt: skip

    folder = test_of_a_user(functools.partial(imported("def scale(x, by): return x * by").scale, by=3))
    report = (folder / REPORT).read_text()
    assert report.startswith("# `lib.scale`") and "formula" not in report


@pytest.mark.slow
def test_numpy(imported, saved, held_to_its_word):
    lib = imported("def total(x): return x.sum(0) + FAULTY")
    assert ".numpy()" in held_to_its_word(saved(lib.total, lambda x: x.sum(0), (np.ones((2, 3), np.float32),)))


@pytest.mark.slow
def test_the_failure_that_vary_found(imported, saved, held_to_its_word):
    lib = imported("def relu(x): return x.clone() if FAULTY else x.relu()")
    assert ".bin" not in held_to_its_word(saved(lib.relu, torch.relu, (torch.rand(16, 100),), vary=True))


@pytest.mark.slow
def test_under_autocast_and_no_grad(imported, saved, held_to_its_word):
    lib = imported("def double(x): return x * (2 + (FAULTY and torch.is_autocast_enabled('cpu')))")
    with torch.no_grad(), torch.autocast("cpu"):
        folder = saved(lib.double, lambda x: x * 2, (torch.randn(3),))
    assert 'with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):' in held_to_its_word(folder)


@pytest.mark.slow
def test_a_limited_kernel_gets_one_with_its_warning(imported, tmp_path, held_to_its_word):
    lib = imported("own = threading.local()\nown.factor = 2\ndef double(x): return x * (own.factor if FAULTY else 2)")
    with pytest.warns(UserWarning, match="script: "):
        kernelgate.check(lib.double, lambda x: x * 2, (torch.randn(3),), save_failures=tmp_path / "failures")
    held_to_its_word(*(tmp_path / "failures").iterdir())


def test_where_there_is_no_script_the_report_says_why(saved):
    folder = saved(lambda x, lock: x + 1, lambda x, lock: x, (torch.ones(2), threading.Lock()))
    assert [file.name for file in folder.iterdir()] == [REPORT]
    assert "it takes a lock, which cannot be written as code" in (folder / REPORT).read_text()


def test_a_right_kernel_writes_nothing_and_a_bad_folder_costs_no_verdict(tmp_path):
    kernelgate.check(torch.relu, torch.relu, (torch.randn(3),), save_failures=tmp_path / "failures")
    assert not (tmp_path / "failures").exists()
    (file := tmp_path / SCRIPT).touch()
    with pytest.raises(AssertionError, match=r"(?s)accuracy failed.*no script: it could not be written"):
        kernelgate.check(torch.neg, torch.clone, (torch.ones(3),), save_failures=file)
    with pytest.raises(TypeError, match="save_failures must be the path of a folder, not bool"):
        kernelgate.check(torch.relu, torch.relu, (torch.ones(3),), save_failures=True)
