"""y = 2x, with streams used rightly and wrongly, on a GPU or on the fake device."""

import functools
import time
from pathlib import Path

import torch

from kernelgate.cuda import Source

from . import fake_device

SOURCE = Source(Path(__file__).with_name("double.cu"))
state = {}


def api(x):
    return torch.cuda if x.is_cuda else fake_device


def launch(x, y, name="plain"):
    if not x.is_cuda:
        return torch.mul(x, 2, out=y)
    SOURCE.launch(name, -(-x.numel() // 64), 64, x, y, x.numel())
    return y


@functools.cache
def own_stream(module):
    return module.Stream()


def current_stream(x):
    return launch(x, torch.empty_like(x))


def forks_and_joins(x):
    current = api(x).current_stream()
    own_stream(api(x)).wait_stream(current)
    y = torch.empty_like(x)
    with api(x).stream(own_stream(api(x))):
        launch(x, y)
    current.wait_stream(own_stream(api(x)))
    return y


def default_stream(x):
    y = torch.empty_like(x)
    with api(x).stream(api(x).default_stream()):
        return launch(x, y)


def default_stream_from_slow_wrapper(x):
    (time if x.is_cuda else fake_device).sleep(0.03)
    return default_stream(x)


def default_stream_after_waiting(x):
    api(x).current_stream().synchronize()
    return default_stream(x)


def default_stream_then_waits(x):
    y = default_stream(x)
    api(x).synchronize()
    return y


def cached_stream(x):
    y = torch.empty_like(x)
    with api(x).stream(state.setdefault("stream", api(x).current_stream())):
        return launch(x, y)


def never_joins(x):
    y = torch.empty_like(x)
    own_stream(api(x)).wait_stream(api(x).current_stream())
    with api(x).stream(own_stream(api(x))):
        return launch(x, y)


def never_waits_for_inputs(x):
    y = torch.empty_like(x)
    with api(x).stream(own_stream(api(x))):
        launch(x, y)
    api(x).current_stream().wait_stream(own_stream(api(x)))
    return y


def syncs_with_host(x):
    return current_stream(x) if x.isfinite().all().item() else x + x


def stale_in_graphs(x):
    if not api(x).is_current_stream_capturing():
        state["x"] = x.clone()
    return current_stream(state["x"])


def right_on_first_replay_only(x):
    if not api(x).is_current_stream_capturing():
        state["count"] = x.new_zeros(())
    return current_stream(x) * state["count"].add_(1)


def illegal_access(x, n):
    return launch(x, torch.empty_like(x), "wild" if n % 2 else "plain")


def slow_on_device(x, n):
    torch.cuda._sleep(n % 2 * 8 * 10**9)
    return current_stream(x)


def fills(x, y):
    launch(x, y)


def in_place(x):
    x.mul_(2)


def waits_for_the_device(x):
    y = current_stream(x)
    if not api(x).is_current_stream_capturing():
        api(x).synchronize()
    return y


def slow_on_a_new_stream(x):
    """As a library that makes a handle for each stream."""
    if (stream := api(x).current_stream()) not in state:
        assert not api(x).is_current_stream_capturing()
        state[stream] = (time if x.is_cuda else fake_device).sleep(0.03)
    return current_stream(x)


def spoils_its_input_on_a_side_stream(x):
    y = current_stream(x)
    if api(x).current_stream() != api(x).default_stream():
        x.add_(1)
    return y


def spoils_its_input_in_graphs(x):
    y = current_stream(x)
    if api(x).is_current_stream_capturing():
        x.add_(1)
    return y
