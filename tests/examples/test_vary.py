import itertools
import re

import pytest
import torch
import torch.nn.functional as F

from kernelgate import check
from kernelgate.capture import freedom
from kernelgate.capture.example import Example

pytestmark = pytest.mark.filterwarnings("error:kernelgate")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def failure(*args, **kwargs):
    check(*args)  # the example alone shows nothing
    with pytest.raises(AssertionError, match=r"^wrong") as caught:
        check(*args, **kwargs)
    return str(caught.value)


def free(oracle, *args):
    return freedom.of(oracle, Example.of(args, {}, oracle))


def axes(oracle, *args):
    return {size.places for size in free(oracle, *args).sizes.values()}


def test_the_identity_is_no_relu():
    args = (torch.rand(16, 100),)
    assert re.search(
        r"float32 \[1, \d\] in place of \[16, 100\], with `\w+` values: \[\[",
        failure(torch.clone, F.relu, args, vary=True),
    )
    assert "[16, 100] with" in failure(torch.clone, F.relu, args, vary="values")
    check(torch.clone, F.relu, args, vary=["shapes", "layouts"])
    check(lambda x: x.clamp(min=0), F.relu, args, vary=True)


def test_a_dropped_tail_is_shrunk_to_the_least_size():
    def tiles(x):
        return x.sum(-1) if x.shape[1] < 64 else x[:, : x.shape[1] // 64 * 64].sum(-1)

    assert "x: float32 [1, 65] in place of" in failure(
        tiles, lambda x: x.sum(-1), (torch.randn(4, 256),), vary=["shapes"]
    )


def test_a_layout_may_be_refused_but_not_misread():
    def ignores_strides(x, y):
        return x + y.as_strided(y.shape, (y.shape[1], 1))

    def refuses(x, y):
        assert y.is_contiguous(), "y must be contiguous"
        return ignores_strides(x, y)

    args = torch.randn(8, 16), torch.randn(8, 16)
    assert "y: float32 [8, 16] in the layout `sliced`" in failure(ignores_strides, torch.add, args, vary=["layouts"])
    check(refuses, torch.add, args, vary=["layouts"])


def test_a_kernel_that_refuses_every_other_size_is_not_said_to_be_tried():
    def fixed(x):
        assert x.shape == (8, 16), "only one shape is supported"
        return x * 2

    with pytest.warns(UserWarning, match="judged no other shapes"):
        check(fixed, lambda x: x * 2, (torch.randn(8, 16),), vary=["shapes"])


@torch.no_grad()
def test_parameters_move_alike_and_are_put_back():
    class Unscaled(torch.nn.LayerNorm):
        def forward(self, x):
            return F.layer_norm(x, self.normalized_shape, None, self.bias)

    kernel, oracle, args = Unscaled(64), torch.nn.LayerNorm(64), (torch.randn(4, 64),)
    assert "other values in self.weight, self.bias" in failure(kernel, oracle, args, vary=["parameters"])
    assert kernel.weight.eq(1).all() and oracle.bias.eq(0).all()
    check(torch.nn.LayerNorm(64), oracle, args, vary=True)
    failure(
        lambda x, norm: x / (1 + norm.eps) ** 0.5,
        lambda x, norm: norm(x),
        (*args, torch.nn.BatchNorm1d(64).eval()),
        vary="parameters",
    )


class Renamed(torch.nn.Module):
    """Two norms, whose parameters are in another order than the oracle's."""

    def __init__(self, formula, count=2):
        super().__init__()
        self.beta = torch.nn.ParameterList(torch.zeros(64) for _ in range(count))
        self.gamma = torch.nn.ParameterList(torch.ones(64) for _ in range(count))
        self.formula = formula

    def forward(self, x):
        for gamma, beta in zip(self.gamma[::-1], self.beta[::-1], strict=True):
            x = self.formula(F.layer_norm(x, [64]), gamma, beta)
        return x


@torch.no_grad()
def test_parameters_under_other_names_move_too():
    oracle, args = torch.nn.Sequential(torch.nn.LayerNorm(64), torch.nn.LayerNorm(64)), (torch.randn(4, 64),)
    check(Renamed(lambda y, gamma, beta: y * gamma + beta), oracle, args, vary=["parameters"])
    assert "other values in" in failure(Renamed(lambda y, gamma, beta: y / gamma - beta), oracle, args, vary=True)


def test_new_parameters_under_other_names_have_their_gradients_judged():
    oracle, args = torch.nn.LayerNorm(64), (torch.randn(4, 64, requires_grad=True),)
    check(Renamed(lambda y, gamma, beta: y * gamma + beta, 1), oracle, args)
    with pytest.raises(AssertionError, match=r"^wrong.*gamma\.0\.grad"):
        check(Renamed(lambda y, gamma, beta: y / gamma + beta, 1), oracle, args)


@torch.no_grad()
def test_parameters_stay_if_the_kernel_has_packed_them():
    class Packed(torch.nn.Linear):
        def forward(self, x):
            return x @ self.packed / 2 + self.bias

    kernel, oracle = Packed(16, 8), torch.nn.Linear(16, 8)
    kernel.load_state_dict(oracle.state_dict())
    kernel.packed = 2 * kernel.weight.t()
    with pytest.warns(UserWarning, match="varied no parameters"):
        check(kernel, oracle, (torch.randn(4, 16),), vary=["parameters"])


@torch.no_grad()
@pytest.mark.parametrize("sign", [1, -1])
def test_a_transposed_copy_keeps_only_its_own_weight_from_moving(sign):
    class Transposed(torch.nn.Linear):
        def forward(self, x):
            return x @ self.copy + sign * self.bias

    kernel, oracle, args = Transposed(16, 8), torch.nn.Linear(16, 8), (torch.randn(4, 16),)
    oracle.bias.zero_()
    kernel.load_state_dict(oracle.state_dict())
    kernel.copy = kernel.weight.t().contiguous()
    if sign == 1:
        check(kernel, oracle, args, vary=["parameters"])
    else:
        assert failure(kernel, oracle, args, vary=["parameters"]).count("other values in self.bias") == 1


def test_gradients_are_judged_at_other_sizes():
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda _, x: 2 * x)
        backward = staticmethod(lambda _, dy: dy * (2 if len(dy) <= 8 else 1))

    assert ".grad" in failure(Double.apply, lambda x: 2 * x, (torch.randn(8, requires_grad=True),), vary="shapes")


def test_sizes_that_are_equal_by_chance_are_separate_axes():
    found = axes(lambda a, b: a @ b, torch.randn(16, 16), torch.randn(16, 16))
    assert found == {(("a", 0),), (("a", 1), ("b", 0)), (("b", 1),)}


def test_a_size_keeps_the_step_and_the_least_value_that_the_oracle_needs():
    [_, heads] = free(lambda x: x.view(len(x), -1, 8).sum(1), torch.randn(5, 64)).sizes.values()
    assert (heads.low, heads.step) == (8, 8)
    [_, window] = free(lambda x: F.avg_pool1d(x, 4), torch.randn(5, 64)).sizes.values()
    assert (window.low, window.step) == (4, 1)


def test_a_size_that_is_also_passed_as_a_number_stays():
    assert axes(lambda x, n: x.sum(-1), torch.randn(5, 64), 64) == {(("x", 0),)}
    assert axes(lambda x, n: x * 2, torch.randn(5, 64), 320) == set()


def test_indices_stay_in_range_and_distinct():
    sizes = free(lambda table, index: table[index], torch.randn(50, 8), torch.tensor([40, 3, 17, 9, 22])).sizes
    assert (sizes["table_dim0"].low, sizes["index_dim0"].high) == (41, 5)


def test_offsets_keep_the_sizes_that_they_describe():
    def sums(x, offsets):
        return torch.stack([x[start:end].sum(0) for start, end in itertools.pairwise(offsets)])

    assert axes(sums, torch.randn(20, 32), torch.tensor([0, 3, 11, 20])) == {(("x", 1),)}


@pytest.mark.parametrize(
    "second",
    [lambda: torch.randn(32, 32).triu(), lambda: torch.randn(32, 32).softmax(-1), lambda: torch.rand(32, 32).round()],
)
def test_data_with_a_pattern_is_kept(second):
    assert free(lambda a, b: a @ b, torch.randn(8, 32), second()).free == ["a"]


def test_a_variance_stays_positive_and_a_weight_of_ones_does_not_stay():
    found = free(lambda x, var, weight: x * var.rsqrt() * weight, torch.randn(8, 32), torch.rand(32), torch.ones(32))
    assert found.free == ["x", "weight"]


def test_an_argument_that_only_the_kernel_reads_is_kept_in_agreement():
    x = torch.randn(8, 32)
    with pytest.warns(UserWarning) as caught:
        check(lambda x, mean: x - mean, lambda x, mean: x - x.mean(-1, True), (x, x.mean(-1, True)), vary=True)
    assert any("the oracle ignores mean" in str(warning.message) for warning in caught)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_the_callers_tensors_and_generator_are_left_alone(mode):
    with mode():
        x, y = torch.randn(4, 8), torch.randn(4, 8)
        before, state = x.clone(), torch.get_rng_state()
        check(lambda x, y: x.add_(y), lambda x, y: x.add_(y), (x,), {"y": y}, vary=True)
        assert x.equal(before) and torch.get_rng_state().equal(state)


def test_an_unknown_kind():
    with pytest.raises(ValueError, match=r"vary: .*'shape'.*shapes"):
        check(torch.neg, torch.neg, (torch.ones(2),), vary=["shape"])
