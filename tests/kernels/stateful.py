"""Sums of segments, by a wrapper that is made once, plans on the host, and runs on its plan."""

import itertools

import torch


def offsets(lens):
    return torch.tensor([0, *itertools.accumulate(lens)], dtype=torch.int32)


def oracle(x, starts):
    return torch.stack([x[a:b].sum(0) for a, b in itertools.pairwise(starts.tolist())])


class Wrapper:
    def __init__(self, workspace, fault):
        self.workspace, self.fault, self.count = workspace, fault, None
        print("made")

    def plan(self, starts):
        assert self.fault != "takes up to 8" or starts.diff().max() <= 8
        if self.fault != "stale" or self.count != len(starts):
            self.count = len(starts)
            self.workspace[: self.count].copy_(torch.tensor(starts.tolist()))

    def run(self, x):
        if self.fault == "keeps x":
            x = vars(self).setdefault("x", x)
        starts, rows = self.workspace[: self.count, None], torch.arange(len(x), device=x.device)
        y = (((starts[:-1] <= rows) & (rows < starts[1:]))[..., None] * x).sum(1)
        if self.fault == "consumes":
            self.workspace.zero_()
        return y


def plan(wrapper, starts):
    wrapper.plan(starts)


def run(wrapper, x):
    return wrapper.run(x)


def planned(workspace, starts, fault=None):
    wrapper = Wrapper(workspace, fault)
    wrapper.plan(starts)
    return wrapper


def counts_on_zeros(x, starts, workspace, fault):
    """As a semaphore, which each call must leave as it found it."""
    y = planned(torch.empty_like(workspace), starts).run(x) + workspace[0]
    workspace.add_(1).sub_(int(fault is None))
    return y
