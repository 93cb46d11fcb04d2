"""The grade of a failure of `kernelgate.check`."""

import itertools
import threading

import pytest
import torch

from kernelgate import check

pytestmark = pytest.mark.filterwarnings("error:kernelgate", "error:limited")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def failure(*args, **keys):
    with pytest.raises(AssertionError) as raised:
        check(*args, **keys)
    return str(raised.value)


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
