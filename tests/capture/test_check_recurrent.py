"""`kernelgate.check` on recurrent layers, and on modules that carry a state from call to call."""

import copy

import pytest
import torch
from tests.capture.test_check_modules import variant
from tests.outcomes import failure
from torch import nn

from kernelgate import check

pytestmark = pytest.mark.filterwarnings("error:kernelgate")


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        yield


class Remembering(nn.Module):
    """Its state is in plain attributes."""

    def __init__(self, step):
        super().__init__()
        self.step, self.hidden, self.position = step, torch.randn(3, 4), 1

    def forward(self, x):
        return self.step(self, x)


def rebinding(self, x):
    self.hidden = (self.hidden.to(x.device) + x).tanh()
    return self.hidden


def counting(self, x):
    self.position += 1
    return x * self.position


@pytest.mark.parametrize("step", [rebinding, counting, lambda self, x: self.hidden.add_(x)])
@pytest.mark.parametrize("copied", [copy.deepcopy, lambda module: module])
def test_a_state_in_attributes_starts_afresh_in_each_call(step, copied):
    oracle, args = Remembering(step), (torch.randn(3, 4),)
    kernel, hidden = copied(oracle), oracle.hidden.clone()
    check(kernel, oracle, args)
    assert failure(variant(oracle, lambda self, x: step(self, x) * 1.001), oracle, args).startswith("wrong: accuracy")
    assert all(each.hidden.equal(hidden) and each.position == 1 for each in (kernel, oracle))


def test_an_oracles_cache_does_not_excuse_a_stale_one():
    def with_a_table(self, x):
        self.table = getattr(self, "table", torch.arange(4.0))
        return x * x.amax() + self.table

    def with_a_stale_scale(self, x):
        self.scale = getattr(self, "scale", x.amax())
        return x * self.scale + torch.arange(4.0)

    assert "repeat" in failure(Remembering(with_a_stale_scale), Remembering(with_a_table), (torch.randn(3, 4),))


RECURRENT = {
    "LSTM": lambda: nn.LSTM(6, 8, 2, batch_first=True, bidirectional=True),
    "projected": lambda: nn.LSTM(6, 8, proj_size=4),
    "GRU": lambda: nn.GRU(6, 8, 2, bias=False),
    "RNN": lambda: nn.RNN(6, 8, nonlinearity="relu"),
    "LSTMCell": lambda: nn.LSTMCell(6, 8),
    "GRUCell": lambda: nn.GRUCell(6, 8),
}


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_auto_follows_a_packed_batch(kind):
    def run(layer, x):
        packed, state = layer(nn.utils.rnn.pack_padded_sequence(x, [4, 2, 1]))
        return packed.data, state

    with torch.no_grad():
        check(run, run, (kind(6, 8, 2, bidirectional=True), torch.randn(4, 3, 6)))


@pytest.mark.filterwarnings("ignore:limited", "ignore:RNN module weights", "ignore:LSTM with projections")
@pytest.mark.parametrize("name", RECURRENT)
def test_auto_follows_a_recurrent_layer(name, device):
    oracle = RECURRENT[name]().to(device)
    args = (torch.randn((5, 6) if "Cell" in name else (3, 3, 6), device=device),)
    wrong = copy.deepcopy(oracle)
    wrong.register_forward_pre_hook(lambda _, args: args[0] * 1.05)
    with torch.set_grad_enabled(name != "LSTM"):
        check(copy.deepcopy(oracle), oracle, args)
        assert "accuracy" in failure(wrong, oracle, args)
