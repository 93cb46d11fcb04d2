"""The grade of a failure of `kernelgate.check`, what it blames, and what a caller can declare."""

import itertools
import threading

import pytest
import torch
from tests.outcomes import failure

from kernelgate import check, set_precision
from kernelgate.engine.usercode.settings import Applied

pytestmark = pytest.mark.filterwarnings("error:kernelgate", "error:limited")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def total(x):
    return x.sum(-1)


def in_any_order():
    order = torch.Generator()
    return lambda x: x[:, torch.randperm(x.shape[1], generator=order)].sum(-1)


def test_bits_that_vary_within_the_tolerance_only_warn_unless_the_check_is_required():
    args = (torch.randn(16, 1000),)
    with pytest.warns(UserWarning, match="^limited: repeat failed.*within the tolerance") as caught:
        check(in_any_order(), total, args, require_checks=["thread"])
    assert [warning.filename for warning in caught] == [__file__]
    assert failure(in_any_order(), total, args, require_checks=["repeat"]).startswith("limited: repeat failed")


@pytest.mark.parametrize("call", range(2, 8))
def test_varying_bits_excuse_no_wrong_call(call):
    x, calls, kernel = torch.randn(16, 1000), itertools.count(1), in_any_order()

    def wrong_once(given):
        return kernel(given) + (given.equal(x) and next(calls) == call)

    assert failure(wrong_once, total, (x,)).startswith("wrong: ")


def test_varying_bits_hide_no_other_fault():
    args, kernel, cache, home = (torch.randn(16, 1000),), in_any_order(), {}, threading.current_thread()
    stale = failure(lambda x: kernel(cache.setdefault("x", x.clone())), total, args)
    assert stale.startswith("wrong: repeat failed")
    on_a_thread = failure(lambda x: kernel(x) + (threading.current_thread() is not home), total, args)
    assert on_a_thread.startswith("wrong: thread, repeat failed") and "\nrepeat (limited):\n" in on_a_thread


def test_varying_bits_hide_no_wrong_gradient_of_a_parameter():
    class Scaled(torch.nn.Module):
        def __init__(self, add, slope):
            super().__init__()
            self.weight, self.add, self.slope = torch.nn.Parameter(torch.full([1000], 1.5)), add, slope

        def forward(self, x):
            return self.add(x * (self.weight.detach() + self.slope * (self.weight - self.weight.detach())))

    message = failure(Scaled(in_any_order(), 2), Scaled(total, 1), (torch.randn(16, 1000),))
    assert message.startswith("wrong: accuracy") and "weight.grad" in message


def test_raising_on_a_new_thread_is_limited():
    local = threading.local()
    local.factor = 2
    with pytest.warns(UserWarning, match="^limited: thread failed"):
        check(lambda x: x * local.factor, lambda x: x * 2, (torch.randn(8),))


def test_dropping_a_nan_of_the_callers_own_is_wrong():
    x = torch.tensor([1.0, torch.nan, -1.0])
    assert failure(lambda x: x.fmax(torch.zeros(())), torch.relu, (x,)).startswith("wrong: accuracy")


@pytest.mark.parametrize(
    ("keys", "words"),
    [({"require_checks": "repeet"}, "repeat"), ({"require_checks": ["kept"], "skip_checks": ["kept"]}, "too")],
)
def test_a_check_that_cannot_be_required(keys, words):
    with pytest.raises(ValueError, match=f"require_checks: .*{words}"):
        check(total, total, (torch.randn(8),), **keys)


def test_an_unwritten_intermediate_is_no_fault_of_thread():
    def kernel(x):
        """Every poison gives NaN. The new thread stands for memory that holds none."""
        row = torch.empty(8) if threading.current_thread() is home else torch.arange(8.0)
        return x + (row - row[0]) / (row[1] - row[0])

    home = threading.current_thread()
    assert "thread" not in failure(kernel, lambda x: x + 1, (torch.randn(8),))


@pytest.mark.parametrize("slip", [lambda gradient: None, lambda gradient: gradient * 2, lambda gradient: 1 // 0])
def test_a_failure_names_its_call(slip):
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(context, x, weight):
            context.save_for_backward(x, weight)
            return x * weight

        @staticmethod
        def backward(context, dy):
            x, weight = context.saved_tensors
            return dy * weight, dy * x if context.needs_input_grad[0] else slip(dy * x)

    args = torch.randn(8, requires_grad=True), torch.randn(8, requires_grad=True)
    message = failure(lambda x, weight: Product.apply(x, weight), torch.mul, args)
    assert "a call with only `weight` needing a gradient" in message.partition("\n")[0]


def in_halves(a, b):
    return a.half().float() @ b.half().float()


def test_tf32_is_allowed_where_torchs_flag_for_the_oracles_operator_is_on(request):
    (usual := Applied()).__enter__()
    request.addfinalizer(usual.__exit__)
    args, images = (torch.randn(32, 64), torch.randn(64, 32)), (torch.randn(2, 8, 40), torch.randn(8, 8, 3))

    def convolution(x, weight):
        return torch.conv1d(x.half().float(), weight.half().float())

    torch.backends.mkldnn.conv.fp32_precision = "tf32"
    check(convolution, torch.conv1d, images)
    failure(in_halves, torch.mm, args)
    torch.set_float32_matmul_precision("high")
    check(in_halves, torch.mm, args)
    with torch.inference_mode():
        check(in_halves, torch.matmul, args)
    failure(in_halves, torch.mm, args, tolerance={"auto": {"operands": "float32"}})
    failure(lambda a, b: a.bfloat16().float() @ b, torch.mm, args)


def test_a_suite_sets_its_precision_once(request):
    args = torch.randn(32, 64), torch.randn(64, 32)
    request.addfinalizer(set_precision)
    set_precision(operands=torch.float16)
    check(in_halves, torch.mm, args)
    check(in_halves, torch.mm, args, tolerance={"auto": {"functions": 16}, "cosine": 0.99})
    failure(in_halves, torch.mm, args, tolerance={"auto": {"operands": "float32"}})
    failure(in_halves, torch.mm, args, tolerance={"atol": 1e-5})
    with pytest.raises(ValueError, match=r"set_precision: .*steps"):
        set_precision(step="dtype")
    check(in_halves, torch.mm, args)
    set_precision()
    failure(in_halves, torch.mm, args)


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: [x]])
def test_one_argument_may_be_overwritten_and_no_other(wrap):
    def kernel(a, b):
        return a[0].add_(b[0]).clone()

    def spoils_both(a, b):
        return kernel(a, b) + b[0].zero_()

    def oracle(a, b):
        return a[0] + b[0]

    a, b = torch.randn(4, 8), torch.randn(4, 8)
    before, args = a.clone(), (wrap(a), wrap(b))
    assert "may_overwrite=['a" in failure(kernel, oracle, args)
    check(kernel, oracle, args, may_overwrite=["a"])
    assert failure(spoils_both, oracle, args, may_overwrite="a").startswith("wrong: inputs failed on cpu: b")
    assert a.equal(before)
    with pytest.raises(ValueError, match=r"may_overwrite: .*'c'"):
        check(kernel, oracle, args, may_overwrite=["c"])


def test_the_upstream_gradient_may_be_overwritten():
    class Twice(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x * 2)
        backward = staticmethod(lambda _, dy: dy.mul_(2).clone() if dy.is_contiguous() else dy * 2)

    args = (torch.randn(4, 8, requires_grad=True),)
    assert "may_overwrite=['output.upstream']" in failure(Twice.apply, lambda x: x * 2, args)
    check(Twice.apply, lambda x: x * 2, args, may_overwrite=["output.upstream"])
