"""`kernelgate.check` on a device with streams and graphs. Without a GPU, that is the fake one."""

import ctypes
from pathlib import Path

import pytest
import torch
from torch import nn

from kernelgate import check
from kernelgate.by_path import import_file
from kernelgate.engine.device import devices
from kernelgate.engine.memory import regions

pytestmark = pytest.mark.filterwarnings("error:kernelgate")
QUICK = ["leak"]  # the fake device counts its memory slowly


@pytest.fixture
def where(streaming, monkeypatch):
    """The device of the tensors."""
    if streaming == "cuda":
        return streaming
    for owner, name in (
        (devices, "device_of"),
        (devices, "is_present"),
        (devices, "identity"),
        (regions, "backend_on"),
    ):
        monkeypatch.setattr(owner, name, getattr(owner, name))  # so that what `install` replaces is put back
    device = import_file(Path(__file__).parents[1] / "kernels" / "fake_device.py").install()
    monkeypatch.setattr(devices, "device_at", lambda _: device)
    return "cpu"


def draw(where, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(where)


class Counting(nn.Linear):
    def __init__(self):
        super().__init__(8, 6)
        self.total = nn.Buffer(torch.zeros(8))

    def forward(self, x):
        return super().forward(x + self.total.add_(x.detach()[0]))


@pytest.mark.parametrize("make", [lambda: nn.Sequential(nn.Linear(8, 6), nn.BatchNorm1d(6)).eval(), Counting])
def test_a_module_passes(where, make):
    module = make().to(where)
    args = (draw(where, 5, 8),)
    check(module, module, args, skip_checks=QUICK, tolerance={"atol": 1e-3})
    check(lambda m, x: m(x), lambda m, x: m(x), (module, *args), skip_checks=QUICK, tolerance={"atol": 1e-3})


def test_views_that_overlap_pass(where):
    def shift(target, source):
        target.copy_(source.clone())

    x = draw(where, 12)
    check(shift, shift, (x[2:], x[:-2]))


def test_a_workspace_that_is_regrown_under_a_graph_fails(where):
    class Scale(nn.Module):
        def __init__(self, keeps_old_ones):
            super().__init__()
            self.weight, self.works, self.keeps_old_ones = nn.Parameter(draw(where, 8)), [], keeps_old_ones

        def forward(self, x):
            if not self.works or len(self.works[-1]) < len(x):
                self.works = [*self.works[: 9 * self.keeps_old_ones], torch.empty_like(x)]
                lengths.append(len(x))
            work = self.works[-1][: len(x)]
            return torch.mul(x, self.weight, out=work if where == "cuda" else aliased(work)).clone()

    def aliased(tensor):
        """As a graph does, this knows the memory and does not own it."""
        return torch.frombuffer(
            (ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr()), dtype=tensor.dtype
        ).view(tensor.shape)

    lengths, args, skipped = [], (draw(where, 5, 8),), [*QUICK, "overlap"]
    with torch.no_grad():
        right, wrong = Scale(keeps_old_ones=True), Scale(keeps_old_ones=False)
        check(right, lambda x: x * right.weight, args, skip_checks=skipped)
        assert lengths == [5, 20]
        with pytest.raises(AssertionError, match=r"^wrong: graph .* larger shape \(x \[20, 8\]"):
            check(wrong, lambda x: x * wrong.weight, args, skip_checks=skipped)


def test_a_kernel_that_cannot_be_captured_is_limited(where, streaming):
    api = torch.cuda if streaming == "cuda" else devices.device_at(torch.device("cpu")).module

    def kernel(x):
        assert not api.is_current_stream_capturing()
        return x * 2

    args = (draw(where, 5, 8),)
    with pytest.warns(UserWarning, match="^limited: graph failed"):
        check(kernel, lambda x: x * 2, args, skip_checks=QUICK)
    api.synchronize()  # until then, the fake device defers all work
    with pytest.raises(AssertionError, match=r"^limited: graph failed"):
        check(kernel, lambda x: x * 2, args, skip_checks=QUICK, require_checks=["graph"])
    api.synchronize()
