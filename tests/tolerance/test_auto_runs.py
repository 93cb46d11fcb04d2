"""How many runs of the oracle `auto` makes, and the memory that they take."""

import contextlib
import gc

import pytest
import torch
from tests.tolerance.test_auto import BF16, FP32, passes, ruling

from kernelgate.tolerance.auto.noise import Noise
from kernelgate.tolerance.auto.precision import Precision
from kernelgate.tolerance.auto.rule import AutoRule, IllConditioned
from kernelgate.tolerance.auto.runs import Oracle


def test_memory_does_not_grow_with_the_runs(monkeypatch):
    monkeypatch.setattr("kernelgate.tolerance.auto.estimate._KEPT_ELEMENTS", 2 * 7 * 331)  # room for two runs
    x, counts = torch.randn(7, 331, generator=torch.Generator().manual_seed(0)).bfloat16(), []

    def evaluate(follower):
        counts.append(sum(type(item) is torch.Tensor and item.numel() == x.numel() for item in gc.get_objects()))
        with follower.following():
            y = (x.softmax(-1) @ x.T @ x).cumsum(-1).float()
            return {"y": y.mul_(1.1).where(y > 0, 1).to(BF16)}  # a jump, so that edges are looked for

    gc.collect()
    gc.disable()  # a collection may come late, so nothing may wait for one
    try:
        oracle = Oracle(evaluate, {"y": BF16})
        AutoRule(oracle, oracle.run(), {"y": {}}, {"y": (x.device, None)}).judge("y", torch.zeros_like(x))
    finally:
        gc.enable()
    assert len(counts) > 12 and counts[-1] <= counts[8] < counts[0] + 16


def runs_to_judge(got, oracle, *args):
    calls = []

    def counted(*args):
        calls.append(None)
        return oracle(*args)

    with contextlib.suppress(IllConditioned):
        ruling(got, counted, *args)
    return len(calls)


def test_one_gross_error_in_a_smooth_formula_takes_few_runs():
    x = torch.randn(40_000, generator=torch.Generator().manual_seed(0))
    got = (x.exp() * x).index_fill(0, torch.tensor(5), 100)
    assert not passes(got, lambda x: x.exp() * x, x)
    assert runs_to_judge(got, lambda x: x.exp() * x, x) < 8


@pytest.mark.parametrize(
    ("oracle", "at_the_edge"),
    [
        (lambda x: (x * 3.1 / 3.1 >= 0.75) + x, 0.75),
        (lambda x: (x * 3.1 / 3.1 / 0.75).int() + x, 0.75),
        (lambda x: 1 + 1e10 / (x * 1e20).square().sqrt().sqrt(), 1),  # the square overflows where x is over 0.18
    ],
)
def test_a_gross_error_at_an_edge_is_still_excused(oracle, at_the_edge):
    x = torch.rand(40_000, generator=torch.Generator().manual_seed(0)) * 0.17 + 0.01
    x[5] = 0.75
    assert passes(oracle(x).index_fill(0, torch.tensor(5), at_the_edge), oracle, x)
    assert not passes(oracle(x).index_fill(0, torch.tensor(6), at_the_edge), oracle, x)


def test_an_answer_that_wholly_cancels_takes_one_noisy_run():
    x = torch.randn(500, generator=torch.Generator().manual_seed(0))
    assert runs_to_judge(torch.zeros(500), lambda x: x.exp().log() - x, x) == 2


@pytest.mark.parametrize(
    "oracle",
    [
        lambda a, b: (a * b[..., :1].mT.contiguous()).exp().to(BF16) / a[0, 0].abs(),
        lambda a, b: a.square().sum(-1) + a.sum((1, 2), keepdim=True)[..., 0],
        lambda a, b: a @ b,
        lambda a, b: a.flatten(0, 1) @ b[0],
        lambda a, b: (a.transpose(0, 1) * 3).transpose(0, 1).view(-1),
    ],
)
def test_a_large_operator_errs_as_much_in_parts_as_whole(oracle, monkeypatch):
    generator = torch.Generator().manual_seed(0)
    a, b = (torch.randn(shape, generator=generator) for shape in ((3, 50, 12), (3, 12, 7)))

    def evaluate(follower):
        with follower.following():
            return {"y": oracle(a, b)}

    def run(noise=None):
        return Oracle(evaluate, {"y": FP32}).run(noise).values["y"]

    def noisy():
        return run(Noise(Precision.declared({}, FP32), "seed")) - run()

    whole = noisy()
    monkeypatch.setattr("kernelgate.tolerance.auto.slicing._ON_A_CPU", 40)
    monkeypatch.setattr("kernelgate.tolerance.auto.slicing._LEAST_ROWS", 8)
    assert 0.8 < noisy().norm() / whole.norm() < 1.25 and (noisy() - whole).abs().max() < 4 * whole.abs().max()


@pytest.mark.parametrize("shut", [torch.relu, lambda y: y.masked_fill(y < 0, -torch.inf)])
def test_a_clear_pass_takes_one_noisy_run_though_most_elements_are_shut_off(shut):
    def oracle(a, b):
        return shut(a @ b - 1)

    a, b = torch.randn(2, 192, 192, generator=torch.Generator().manual_seed(0))
    assert runs_to_judge(oracle(a, b), oracle, a, b) == 2
    assert not passes(oracle(a, b) * 1.0001, oracle, a, b)
    assert not passes(oracle(a, b).nan_to_num(0, 0, 0) + 1e-7, oracle, a, b)
