"""`kernelgate.check` takes the tensors in modules and objects for inputs, and keeps views of one storage together."""

import copy
import dataclasses
import functools
import types

import pytest
import torch
from tests.outcomes import failure
from torch import nn
from torch.nn import functional

from kernelgate import check

pytestmark = pytest.mark.filterwarnings("error:kernelgate")


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        yield


def apply(layer, *args):
    return layer(*args)


def variant(original, forward):
    """A copy of a module, with another forward pass."""
    other = copy.deepcopy(original)
    other.forward = types.MethodType(forward, other)
    return other


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_a_parameter_that_gets_no_gradient_or_a_wrong_one_fails(device, needs_gradient):
    def frozen(self, x):
        return functional.linear(x, self.weight.detach(), self.bias)

    def doubled(self, x):
        return functional.linear(x, self.weight, 2 * self.bias - self.bias.detach())

    layer, x = nn.Linear(12, 5, device=device), torch.randn(3, 12, device=device, requires_grad=needs_gradient)
    assert "self.weight.grad is missing" in failure(variant(layer, frozen), layer, (x,))
    assert "self.bias.grad: " in failure(variant(layer, doubled), layer, (x,))
    kernel = variant(layer, doubled)
    assert "self.bias.grad: " in failure(kernel, lambda x: x @ kernel.weight.T + kernel.bias, (x,))
    assert "self.bias.grad: " in failure(doubled, apply, (layer, x))
    check(variant(layer, frozen), layer, (x,), skip_checks=["grad"])
    with torch.no_grad():
        check(variant(layer, frozen), layer, (x,))


def test_a_kernel_with_no_backward_pass_owes_its_parameters_nothing():
    def inference(self, x):
        return functional.linear(x, self.weight, self.bias).detach()

    layer = nn.Linear(12, 5)
    check(variant(layer, inference), layer, (torch.randn(3, 12),))


def test_parameters_are_matched_in_a_wider_dtype_and_under_other_names():
    class Renamed(nn.Module):
        def __init__(self, layer, factor):
            super().__init__()
            self.w, self.factor = nn.Parameter(layer.weight.detach().clone()), factor

        def forward(self, x):
            return x @ (self.factor * self.w - (self.factor - 1) * self.w.detach()).T

    layer, args = nn.Linear(12, 5, bias=False), (torch.randn(3, 12),)
    wide = variant(layer, lambda self, x: x.double() @ self.weight.T).double()
    for oracle in (layer, wide):
        check(Renamed(layer, 1), oracle, args)
        assert "self.w.grad: " in failure(Renamed(layer, 2), oracle, args)


@pytest.mark.parametrize("name", ["weight", "running_var"])
def test_a_modules_tensors_are_guarded_and_compared(device, name):
    def zeroes(self, x):
        return nn.BatchNorm1d.forward(self, x), getattr(self, name).data.zero_()[:0]

    def overruns(self, x):
        return nn.BatchNorm1d.forward(self, x), getattr(self, name).data.as_strided([7], [1])[6:].zero_()[:0]

    def right(self, x):
        return nn.BatchNorm1d.forward(self, x), x.new_empty(0)

    norm, x = nn.BatchNorm1d(6, device=device).eval(), torch.randn(4, 6, device=device)
    for forward, failed in ((zeroes, "inputs"), (overruns, "bounds")):
        kernel = variant(norm, forward)
        for message in (failure(kernel, variant(norm, right), (x,)), failure(forward, right, (norm, x))):
            assert f"\n{failed}:\n" in message and f"self.{name}: " in message
        assert getattr(kernel, name).eq(1).all() and getattr(norm, name).eq(1).all()


def test_running_statistics_are_judged_and_the_callers_are_left_alone():
    norm, args = nn.BatchNorm1d(6), (torch.randn(8, 6),)
    hasty = copy.deepcopy(norm)
    hasty.momentum = 0.2
    assert "self.running_mean: " in failure(hasty, norm, args)
    for module in (norm, hasty):
        assert not module.running_mean.any() and not module.num_batches_tracked and module.weight.grad is None


def test_a_stale_cache_in_the_kernels_module_fails_and_is_gone_afterwards():
    def keeps(self, x):
        return vars(self).setdefault("kept", x.detach().abs().amax()) * x * self.weight

    scale = nn.PReLU()
    kernel, oracle = variant(scale, keeps), variant(scale, lambda self, x: x.abs().amax() * x * self.weight)
    assert failure(kernel, oracle, (torch.randn(5, 9),)).startswith("wrong: repeat")
    assert not hasattr(kernel, "kept")


def test_a_workspace_in_an_object_is_the_kernels_own():
    def kernel(x, state):
        return torch.mul(x, state.scale, out=state.work.resize_(x.shape)).clone()

    def spoils(x, state):
        return kernel(x, state), state.scale.zero_()[:0]

    args = torch.randn(8), types.SimpleNamespace(scale=torch.randn(8), work=torch.ones(1))
    check(kernel, lambda x, state: x * state.scale, args)
    assert "state.scale: 8 of 8 elements changed" in failure(spoils, lambda x, state: (x * state.scale, x[:0]), args)


def test_a_write_in_an_object_counts_even_if_the_values_were_there_already():
    def store(x, cache):
        cache.keys[1] = x

    x = torch.randn(4)
    check(store, store, (x, types.SimpleNamespace(keys=x.repeat(3, 1))))


def test_a_tensor_that_the_oracle_replaces_in_an_object_is_judged():
    def append(x, cache, factor=1):
        cache.keys = torch.cat([cache.keys, x * factor])

    args = torch.randn(4), types.SimpleNamespace(keys=torch.randn(3))
    check(append, append, args)
    assert "cache.keys" in failure(functools.partial(append, factor=2), append, args)


def test_views_that_overlap_do_so_for_both_functions(device):
    def shift(target, source):
        target.copy_(source.clone())

    def one_by_one(target, source):
        for index in range(len(source)):
            target[index] = source[index]

    x = torch.randn(12, device=device)
    check(shift, shift, (x[2:], x[:-2]))
    check(one_by_one, shift, (x[:-2], x[2:]))
    assert "accuracy" in failure(one_by_one, shift, (x[2:], x[:-2]))


def test_views_may_differ_in_dtype_and_need_gradients():
    def oracle(whole, part):
        return whole[2:6] * 2, part * 2

    def kernel(whole, part):
        assert part.data_ptr() == whole.data_ptr() + 8
        return oracle(whole, part)

    x = torch.randn(8)
    check(kernel, oracle, (x, x[2:6]))
    check(kernel, oracle, (x.detach().requires_grad_(), x[2:6].detach().requires_grad_()))
    with pytest.warns(UserWarning, match="no other data"):
        check(kernel, oracle, (x, x[2:6].view(torch.int16)), tolerance="exact")


def test_views_that_only_interleave_are_kept_apart():
    def reads_its_neighbour(a, b):
        return a + a.as_strided(a.shape, a.stride(), 1)

    assert "bounds" in failure(reads_its_neighbour, torch.add, torch.randn(6, 2).unbind(1))


def test_a_fused_optimizer_writes_lists_in_place():
    def oracle(params, grads):
        for param, grad in zip(params, grads, strict=True):
            param.data.sub_(grad)

    args = [nn.Parameter(torch.randn(size)) for size in (3, 20)], [torch.randn(size) for size in (3, 20)]
    check(lambda params, grads: torch._foreach_sub_([p.data for p in params], grads) and None, oracle, args)
    assert "params[1]: " in failure(lambda params, grads: oracle(params[:1], grads[:1]), oracle, args)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(7, 8), nn.Linear(8, 7, bias=False)
        self.head.weight = self.table.weight

    def forward(self, x):
        return self.head(x + self.table.weight[: len(x)])


class Caching(nn.Linear):
    """Makes one of these from its weight in its first call."""

    def __init__(self, make):
        super().__init__(8, 5)
        self.make, self.cached = make, None

    def forward(self, x):
        self.cached = self.make(self.weight) if self.cached is None else self.cached
        return x @ self.cached + self.bias


class Growing(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.length = nn.Buffer(torch.zeros(0)), 0

    def forward(self, x):
        if len(x) > self.length:
            self.table, self.length = torch.arange(len(x), device=x.device).cos()[:, None], len(x)
        return x * self.table


class Closing(nn.Linear):
    def __init__(self):
        super().__init__(8, 5)
        self.product = functools.partial(functional.linear, weight=self.weight)

    def forward(self, x):
        return self.product(x) + self.bias


ORDINARY = {
    "batch norm": lambda: nn.Sequential(nn.Linear(8, 6), nn.BatchNorm1d(6, momentum=None), nn.ReLU()),
    "layer norm": lambda: nn.LayerNorm(8),
    "convolution": lambda: nn.Conv1d(4, 2, 3),
    "GRU": lambda: nn.GRU(8, 3),
    "spectral norm": lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(8, 5)),
    "tied weights": Tied,
    "a cached view": lambda: Caching(lambda weight: weight.detach().T),
    "a cached product": lambda: Caching(lambda weight: weight.T * 2),
    "a growing table": Growing,
    "a closure over a weight": Closing,
}


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_module_passes_and_is_left_as_it_was(name):
    module, x = ORDINARY[name](), torch.randn(4, 8)
    before = copy.deepcopy(module.state_dict())
    check(module, copy.deepcopy(module), (x.clone().requires_grad_(),))
    check(apply, apply, (module, x))
    check(module.eval(), module, (x,))
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("flattens", [False, True])
def test_an_lstm_keeps_its_flat_weights(device, flattens):
    def forward(self, x):
        if flattens:
            self.flatten_parameters()
        return nn.LSTM.forward(self, x)

    lstm, x = nn.LSTM(4, 3, device=device), torch.randn(3, 2, 4, device=device)
    skipped = ["graph", "overlap", "stream", "leak"]  # they would judge cuDNN
    (kernel := variant(lstm, forward)).flatten_parameters()  # a deep copy's are apart
    check(kernel, lstm, (x,), skip_checks=skipped)
    check(forward, apply, (lstm, x), skip_checks=skipped)


def test_gradients_that_auto_cannot_follow_give_a_warning():
    bag = nn.EmbeddingBag(7, 4)
    with pytest.warns(UserWarning, match=r"the gradients of self\.weight"):
        check(bag, bag, (torch.tensor([[3, 0], [1, 6], [2, 2]]),))


@dataclasses.dataclass
class Weight:
    values: torch.Tensor
    layout: object = "rows"


class Transposing(Weight):
    def __init__(self, values):
        self.values, self.transposed = values, values.t()


class Slotted:
    __slots__ = "values"

    def __init__(self, values):
        self.values = values


class Inheriting(Slotted):
    __slots__ = ()


def test_a_tensor_of_a_dataclass_that_is_no_field_is_an_input_too():
    args = (Transposing(torch.randn(3, 4)),)
    check(lambda w: w.transposed * 2, lambda w: w.values.t() * 2, args)
    assert "inputs" in failure(lambda w: (w.values * 2, w.transposed.zero_())[0], lambda w: w.values * 2, args)


@pytest.mark.parametrize(
    ("holder", "get"),
    [
        (Slotted, lambda held: held.values),
        (Inheriting, lambda held: held.values),
        (lambda values: type("Config", (dict,), {})(values=values), lambda held: held["values"]),
        (lambda values: type("Batch", (list,), {})([values]), lambda held: held[0]),
    ],
)
def test_tensors_in_slots_and_in_subclasses_of_containers_are_found(holder, get):
    def adding(factor):
        return lambda x, held: get(held).add_(x * factor) is None or None

    args = torch.randn(4), holder(torch.ones(4))
    check(adding(1), adding(1), args)
    assert "accuracy" in failure(adding(2), adding(1), args)
    assert get(args[1]).tolist() == [1] * 4


def test_a_tensor_that_the_oracle_replaces_in_a_dataclass_is_judged():
    def replacing(new):
        return lambda x, state: setattr(state, "values", new(x, state.values)) or x * 2

    args = torch.randn(4), Weight(torch.randn(4))
    check(replacing(torch.add), replacing(torch.add), args)
    assert "state.values, as replaced" in failure(replacing(torch.sub), replacing(torch.add), args)
    check(lambda x, state: x * 2, replacing(lambda x, values: values.double()), args)


def test_a_buffer_that_the_oracle_resizes_is_judged():
    def observing(reduce):
        return lambda x, seen: seen.range.resize_(len(x)).copy_(reduce(x, 1)) * 0 + x[:, 0]

    args = torch.randn(3, 4), types.SimpleNamespace(range=torch.zeros(0))
    check(observing(torch.amax), observing(torch.amax), args)
    assert "seen.range" in failure(observing(torch.amin), observing(torch.amax), args)


@pytest.mark.parametrize("label", ["rows", torch.float16, torch.Size([2, 2])])
def test_labels_in_a_result_must_be_equal(label):
    args = (torch.randn(4),)
    check(lambda x: Weight(x + x, label), lambda x: Weight(x * 2, label), args)
    assert "output.layout" in failure(lambda x: Weight(x + x, "columns"), lambda x: Weight(x * 2, label), args)


def test_an_inner_dict_is_not_matched_by_its_order():
    def oracle(x):
        return [{"a": x * 2, "b": x * 3}]

    check(lambda x: ({"b": x * 3, "a": x * 2},), oracle, (torch.randn(4),))
    assert "['c']" in failure(lambda x: [{"b": x * 2, "c": x * 3}], oracle, (torch.randn(4),))


def test_a_bias_behind_a_mean_may_add_its_equal_terms_one_by_one():
    class Pooled(nn.ConvTranspose2d):
        def forward(self, x):
            return super().forward(x).mean((2, 3)).logsumexp(1)

    layer = Pooled(3, 16, 3)
    args = (torch.randn(2, 3, 32, 32),)
    check(layer, layer, args)

    def with_a_steeper_bias(self, x):
        bias = self.bias + (self.bias - self.bias.detach()) * 0.005
        return functional.conv_transpose2d(x, self.weight, bias).mean((2, 3)).logsumexp(1)

    assert "self.bias.grad" in failure(variant(layer, with_a_steeper_bias), layer, args)
