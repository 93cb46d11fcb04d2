"""`kernelgate.check` judges its call on other data, which must not accuse a right kernel."""

import pytest
import torch
from tests.outcomes import failure
from torch.nn import functional

from kernelgate import check

pytestmark = pytest.mark.filterwarnings("error:kernelgate")


@pytest.fixture
def draw(device):
    generator = torch.Generator().manual_seed(0)
    return lambda *shape: torch.randn(shape, generator=generator).to(device)


def keeping(function):
    """Gives its first result for each shape ever after."""
    kept = {}
    return lambda x: kept.setdefault(x.shape, function(x).clone())


def fails(*args, **keys):
    with pytest.raises(AssertionError, match=r"^wrong: repeat\b"):
        check(*args, **keys)


@pytest.mark.parametrize("tolerance", ["auto", {"atol": 1e-3}, "exact"])
@pytest.mark.parametrize("part", [lambda x: x.abs().amax(), lambda x: x.amax(-1, keepdim=True), torch.sign])
def test_a_part_of_the_result_that_is_kept_fails(draw, part, tolerance):
    def formula(x):
        return x * part(x)

    kept, args = keeping(part), (draw(7, 100),)
    check(formula, formula, args, tolerance=tolerance)
    fails(lambda x: x * kept(x), formula, args, tolerance=tolerance)
    check(lambda x: x * kept(x), formula, args, tolerance=tolerance, skip_checks=["repeat"])


def test_a_kept_weight_or_index_fails_even_beside_a_mask_and_a_workspace(draw, device):
    x, weight, mask = draw(8, 8), draw(8), torch.ones(8, 8, device=device).tril()
    kept = keeping(torch.clone)
    fails(lambda x, w, m, _: x * kept(w) * m, lambda x, w, m, _: x * w * m, (x, weight, mask, draw(64)))
    index, kept = torch.tensor([3, 0, 7, 7, 1], device=device), keeping(torch.clone)
    check(lambda x, i: x.index_select(0, i), lambda x, i: x[i], (x, index))
    fails(lambda x, i: x.index_select(0, kept(i)), lambda x, i: x[i], (x, index))


def test_rounding_on_other_data_is_not_taken_for_a_stale_result():
    """Near -16.6, which only the halved data has, 1 + exp(x) loses its last term."""

    def mish(x):
        t = (-2 * (1 + x.exp()).log()).exp()
        return x * (1 - t) / (1 + t)

    few, many = torch.randn(2, 64, 512, generator=torch.Generator().manual_seed(0))
    few[:, ::256] = few[:, ::256] / 4 - 33.3
    many[:, ::8] = many[:, ::8] / 4 - 33.3
    check(mish, functional.mish, (few,))
    with pytest.raises(AssertionError, match=r"(?s)^imprecise: repeat.*on other data.*passes with `steps: 16`"):
        check(mish, functional.mish, (many,))
    check(mish, functional.mish, (many,), tolerance={"auto": {"steps": 16}})


def test_a_kept_part_of_a_few_roundings_fails(draw):
    def formula(x):
        return x * 3 + x * 5e-6

    kept, args = keeping(torch.clone), (draw(64, 64),)
    check(formula, formula, args)
    fails(lambda x: x * 3 + kept(x) * 5e-6, formula, args)


def test_a_small_part_that_lags_by_one_call_is_no_rounding(draw):
    def formula(x):
        return x + x.abs().amax() / 100

    def lagging(x):
        peaks.append(x.abs().amax().float())
        return x + peaks[-2] / 100

    x = draw(64, 64)
    peaks = [x.abs().amax()]
    assert failure(lagging, formula, (x,)).startswith("wrong")


CONTRACTS = {
    "a mask": (lambda x: (x > 0).float(), lambda a: a.ne(0).float(), torch.clone),
    "a triangle": (torch.tril, lambda a: a.tril().sum(-1), lambda a: a.sum(-1)),
    "symmetric": (lambda x: x + x.T, lambda a: a.T.contiguous(), torch.clone),
    "sorted": (lambda x: x.flatten().sort()[0], lambda a: a[-1:].clone(), lambda a: a.amax(0, keepdim=True)),
    "probabilities": (lambda x: x.softmax(-1), torch.clone, lambda a: a / a.sum(-1, keepdim=True)),
    "unit rows": (lambda x: functional.normalize(x, dim=-1), torch.clone, lambda a: functional.normalize(a, dim=-1)),
    "whole numbers": (lambda x: (x * 9).round(), lambda a: a.int().float() * 2, lambda a: a * 2),
    "a range": (lambda x: x.sigmoid() + 1, lambda a: a.clamp(min=1).log(), torch.log),
    "a domain": (lambda x: x.sigmoid() * 0.9 + 1, torch.acosh, torch.acosh),
}


@pytest.mark.parametrize("contract", CONTRACTS)
def test_a_kernel_may_rely_on_a_pattern_in_the_data(draw, contract):
    make, kernel, oracle = CONTRACTS[contract]
    args = make(draw(16, 16)), draw(4)
    check(lambda a, b: (kernel(a), b * 2), lambda a, b: (oracle(a), b * 2), args, tolerance={"atol": 1e-5})


def test_a_hand_set_limit_need_not_suit_other_data(draw):
    x = draw(500).abs().exp() + 5
    check(lambda x: functional.gelu(x, approximate="tanh"), functional.gelu, (x,), tolerance={"atol": 1e-5})


def test_nan_that_only_other_data_gives_is_not_judged(draw):
    check(lambda x: (x - 1).log().nan_to_num(), lambda x: (x - 1).log(), (draw(500).exp() + 1,))


def test_an_argument_that_only_the_kernel_reads_may_have_to_agree_with_the_others(draw):
    x = draw(8, 32)
    args = x, x.square().sum(-1, keepdim=True)
    with pytest.warns(UserWarning, match="the oracle ignores total"):
        check(lambda x, total: x / total, lambda x, total: x / x.square().sum(-1, keepdim=True), args)
