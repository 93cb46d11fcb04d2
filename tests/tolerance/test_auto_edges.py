"""`auto` takes either side of a tie, a threshold or a kink, and no more."""

import pytest
import torch
from tests.tolerance.test_auto import FP32, passes, ruling
from torch.nn import functional


@pytest.mark.parametrize("dtype", [torch.int8, FP32])
def test_a_quantizer_may_take_either_side_only_near_a_tie(device, dtype):
    def oracle(x):
        return (x / 0.3).round().clamp(-127, 127).to(dtype)

    steps = torch.arange(-100, 100, device=device)
    near, far = (steps + 0.5) * 0.3, (steps + 0.49) * 0.3
    for side in (0, 1):
        assert passes((steps + side).to(dtype), oracle, near)
    assert not passes((steps + 2 * (steps == 7)).to(dtype), oracle, near)
    assert passes(steps.to(dtype), oracle, far) and not passes((steps + (steps == 7)).to(dtype), oracle, far)


def test_an_exact_tie_has_no_error_and_so_only_one_side(device):
    x = torch.arange(-20, 20, device=device) / 4
    assert passes((x * 2).round().to(torch.int8), lambda x: (x * 2).round(), x)
    assert not passes((x * 2 + 0.5).floor().to(torch.int8), lambda x: (x * 2).round(), x)


def test_argmax_may_give_either_of_two_near_equals_and_nothing_between(device):
    x = torch.tensor([[3.0, 1.0, 3.0000002]], device=device).expand(8, 3) * torch.arange(1, 9, device=device)[:, None]
    for index, is_right in enumerate([True, False, True]):
        assert passes(torch.full([8], index, device=device), lambda x: (x * 1.1).argmax(-1), x) == is_right


def test_topk_may_take_any_of_equal_values(device):
    x = torch.tensor([[5.0, 2.0, 5.0, 5.0, 9.0]], device=device)
    for index in range(4):
        assert passes(torch.tensor([[4, index]], device=device), lambda x: x.topk(2).indices, x) == (index != 1)


@pytest.mark.parametrize("prepare", [lambda x: x.softmax(-1), lambda x: (x * 30).sigmoid(), lambda x: x.int()])
def test_wide_ties_may_come_in_any_order_but_not_twice(draw, prepare):
    def oracle(x):
        return prepare(x).topk(4).indices

    x = draw(FP32, 16, 256)
    x[-4:] = 0
    got = 255 - prepare(x).flip(-1).sort(descending=True, stable=True).indices[:, :4]
    assert passes(got, oracle, x)
    got[-4:] = got[-4:, :1]
    assert not passes(got, oracle, x)


def test_a_few_tied_values_may_not_give_one_index_twice():
    x = torch.tensor([[5.0, 2.0, 5.0, 1.0]])
    assert passes(torch.tensor([[2, 0]]), lambda x: x.topk(2).indices, x)
    assert not passes(torch.tensor([[0, 0]]), lambda x: x.topk(2).indices, x)


@pytest.mark.parametrize(
    "deliver",
    [
        lambda order: order[:, :2],
        lambda order: order[:, :2].T + 100,
        lambda order: order[:, :2].sort().values.int(),
        lambda order: order[:, :2].to(torch.int16),
        lambda order: torch.zeros_like(order).scatter(1, order[:, :2], 1),
        lambda order: torch.zeros(order.shape).scatter(1, order[:, :2], 0.5),
    ],
)
def test_tied_indices_may_not_repeat_whatever_the_oracle_makes_of_them(deliver):
    def verdict(*order):
        got = deliver(torch.tensor([order, (3, 1, 0, 2)]))
        return passes(got, lambda x: deliver(x.argsort(descending=True)), x)

    x = torch.tensor([[5.0, 2.0, 5.0, 5.0], [2.0, 3.0, 1.0, 4.0]])
    assert verdict(2, 0, 3, 1) and verdict(3, 2, 0, 1)
    assert not verdict(2, 2, 3, 1) and not verdict(0, 1, 2, 3)


def test_what_tied_indices_lead_to_may_repeat():
    x, labels = torch.tensor([[5.0, 5.0, 5.0, 1.0]]), torch.tensor([7, 8, 9, 9])
    for shift in range(3):
        labels[:3] = torch.tensor([7, 7, 8]).roll(shift)
        assert passes(torch.tensor([[7, 7]]), lambda x, labels: labels[x.topk(2).indices], x, labels)


def test_an_edge_of_one_packed_code_does_not_excuse_its_neighbour(device):
    def oracle(x):
        codes = (x / 0.3).round().to(torch.uint8)
        return codes[:, 0] | codes[:, 1] << 4

    x = torch.tensor([[15 * 0.3, 12.5 * 0.3]], device=device)
    for byte, is_right in ((0xCF, True), (0xDF, True), (0xC8, False), (0xD8, False)):
        assert passes(torch.tensor([byte], dtype=torch.uint8, device=device), oracle, x) == is_right


def test_a_comparison_and_a_clamp_may_fall_either_way_at_their_edge(draw):
    x = draw(FP32, 64)
    x[:2] = 1 / 1.1

    def select(x):
        return torch.where(x * 1.1 > 1, x + 100, x)

    for offsets, is_right in (((0, 100, 0), True), ((100, 0, 0), True), ((0, 0, 1), False)):
        got = torch.cat([x[:3] + torch.tensor(offsets, device=x.device) + 100 * (x[:3] > 1), select(x)[3:]])
        assert passes(got, select, x) == is_right
    x = draw(FP32, 64).abs().neg()
    x[0], got = 0.909090, torch.zeros_like(x)
    x[1], got[1] = 1 / 1.1 - 3e-8, 2e-8
    x[2] = 2
    got[2] = 1.2
    assert passes(got, lambda x: (x * 1.1 - 1).relu(), x)
    got[0] = 1e-5
    assert not passes(got, lambda x: (x * 1.1 - 1).relu(), x)


@pytest.mark.parametrize("kink", [torch.relu, lambda y: functional.gelu(y.clamp(max=0)), functional.hardtanh])
def test_rounding_may_take_a_value_across_a_kink(draw, kink):
    def oracle(x, weight):
        return kink(functional.conv_transpose2d(x, weight, stride=2) + 0.5)

    x, weight = draw(FP32, 4, 32, 32, 32), draw(FP32, 32, 16, 4, 4) / 28
    got = oracle(x.half().float(), weight.half().float())
    assert passes(got, oracle, x, weight, operands="tf32")
    flat = oracle(x, weight) == oracle(x, weight * 1.001)
    assert not passes(got + 1e-3 * flat, oracle, x, weight, operands="tf32")


@pytest.mark.parametrize("dimension", [0, 1])
def test_topk_may_take_other_ties_than_the_start_of_a_sort(dimension):
    def oracle(x):
        return x.sort(dimension, descending=True).indices.narrow(dimension, 0, 6)

    x = torch.randint(3, (200, 300), generator=torch.Generator().manual_seed(0)).float()
    chosen = x.topk(6, dimension).indices
    assert passes(chosen, oracle, x)
    repeated, lesser = chosen.clone(), chosen.clone()
    repeated[0, 0] = repeated[1 - dimension, dimension]
    lesser[0, 0] = x.argmin(dimension)[0]
    assert not any(ruling(each, oracle, x).margin <= 1 for each in (repeated, lesser))
