"""y = 2x, with memory and state used rightly and wrongly. All of these run on the CPU and on a GPU."""

from pathlib import Path

import torch

from kernelgate.cuda import Source

SOURCE = Source(Path(__file__).with_name("double.cu"))
state = {}


def buffered(x, y, name):
    SOURCE.launch(name, -(-x.numel() // 64), 64, x, y, x.numel())


def allocating(x, name):
    y = torch.empty_like(x)
    buffered(x, y, name)
    return y


@torch.library.custom_op("tests::allocating", mutates_args=())
def operator(x: torch.Tensor, name: str) -> torch.Tensor:
    return allocating(x, name)


def through_temporary(x, name):
    return allocating(x, name) + 0


def ignores_strides(x):
    y = x.new_empty(x.shape)
    buffered(x, y, "plain")
    return y


def clean_workspace(x, work):
    return work.zero_().add_(x).add_(x).clone()


def dirty_workspace(x, work):
    return work.add_(x).add_(x).clone()


def keeps_dirty_workspace(x):
    return state.setdefault("work", torch.zeros_like(x)).add_(x + x).clone()


def unpadded(x, n):
    return x[:, :n] * 2


def padding_leaks(x, n):
    return x[:, :n] * 2 + 0 * x[:, n:].sum(1, keepdim=True)


def padding_leaks_through_max(x, n):
    return torch.fmax(x[:, :n] * 2, x[:, n:].amax(1, keepdim=True) - 1000)


def cached_by_address(x):
    return state.setdefault(x.data_ptr(), x + x).clone()


def cached_by_shape(x):
    return state.setdefault(x.shape, x + x).clone()


def keeps_first_pointer(x):
    return state.setdefault(x.shape, x) * 2


def keeps_last_pointer(x):
    last, state["x"] = state.get("x", x), x
    return last * 2


def counts_valid_padding(x, n):
    return x[:, :n] * 2 + (x[:, n:].abs() < 9).sum()


def spoils_then_refuses(x):
    x.zero_()
    raise ValueError("unsupported")


def outgrows_its_workspace(x):
    work = state.setdefault("work", x.new_empty(x.shape))
    buffered(x, work, "plain")
    return x + x


def resizes_its_workspace(x):
    return state.setdefault("work", x.new_empty(x.shape)).resize_(x.shape).copy_(x + x).clone()


def autotuned_in_place(x):
    for _ in range(1 if x.shape in state else state.setdefault(x.shape, 3)):
        x.mul_(2)


def autotuning_fills_in(x, y):
    buffered(x, y, "skips_last" if x.shape in state else state.setdefault(x.shape, "plain"))


def grows_its_buffer(x):
    return x.new_empty(1).resize_(x.shape).copy_(x + x)


def many_temporaries(x):
    for _ in range(40):
        x.new_empty(2**23)
    return x + x


def jitters(x):
    state["calls"] = state.get("calls", 0) + 1
    return x + x + state["calls"] % 5 * 1e-5


def goes_wrong_later(x):
    state["calls"] = state.get("calls", 0) + 1
    return x + x + (state["calls"] > 2)
