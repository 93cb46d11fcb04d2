"""y = 2x on a GPU, with streams used rightly and wrongly."""

import functools
import time
from pathlib import Path

import torch

from kernelgate.cuda import Source

SOURCE = Source(Path(__file__).with_name("double.cu"))
state = {}


def launch(x, y, name="plain"):
    SOURCE.launch(name, -(-x.numel() // 64), 64, x, y, x.numel())
    return y


@functools.cache
def own_stream():
    return torch.cuda.Stream()


def current_stream(x):
    return launch(x, torch.empty_like(x))


def forks_and_joins(x):
    current = torch.cuda.current_stream()
    own_stream().wait_stream(current)
    y = torch.empty_like(x)
    with torch.cuda.stream(own_stream()):
        launch(x, y)
    current.wait_stream(own_stream())
    return y


def default_stream(x):
    y = torch.empty_like(x)
    with torch.cuda.stream(torch.cuda.default_stream()):
        return launch(x, y)


def default_stream_from_slow_wrapper(x):
    time.sleep(0.03)
    return default_stream(x)


def default_stream_after_waiting(x):
    torch.cuda.current_stream().synchronize()
    return default_stream(x)


def default_stream_then_waits(x):
    y = default_stream(x)
    torch.cuda.synchronize()
    return y


def cached_stream(x):
    y = torch.empty_like(x)
    with torch.cuda.stream(state.setdefault("stream", torch.cuda.current_stream())):
        return launch(x, y)


def never_joins(x):
    y = torch.empty_like(x)
    own_stream().wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(own_stream()):
        return launch(x, y)


def never_waits_for_inputs(x):
    y = torch.empty_like(x)
    with torch.cuda.stream(own_stream()):
        launch(x, y)
    torch.cuda.current_stream().wait_stream(own_stream())
    return y


def syncs_with_host(x):
    return current_stream(x) if x.isfinite().all().item() else x + x


def stale_in_graphs(x):
    if not torch.cuda.is_current_stream_capturing():
        state["x"] = x.clone()
    return current_stream(state["x"])


def right_on_first_replay_only(x):
    if not torch.cuda.is_current_stream_capturing():
        state["count"] = x.new_zeros(())
    return current_stream(x) * state["count"].add_(1)


def illegal_access(x, n):
    return launch(x, torch.empty_like(x), "wild" if n % 2 else "plain")


def slow_on_device(x, n):
    torch.cuda._sleep(n % 2 * 8 * 10**9)
    return current_stream(x)
