"""Autotuned Triton kernels of y = 2x, right and wrong."""

import os

import torch
import triton
import triton.language as tl
from triton import Config

BLOCKS = (32, 64, 128)


def configs(blocks=BLOCKS, **options):
    return [Config({"BLOCK": block}, **options) for block in blocks]


def grid_of(x):
    return lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)


def double(x, y, size, BLOCK: tl.constexpr, FAULT: tl.constexpr = "", AT: tl.constexpr = 64):
    """The config whose BLOCK is AT has the fault."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    read, written = at < size, at < size
    if BLOCK == AT:
        tl.static_assert(FAULT != "unfit")
        if FAULT == "tail":
            written = at < size // BLOCK * BLOCK
        if FAULT == "overrun":
            written = at < size + 1
    value = tl.load(x + at, read, 0.0)
    if BLOCK == AT:
        if FAULT == "half":
            value = value.to(tl.float16).to(tl.float32)
        if FAULT == "maximum":
            before = tl.load(y + at, read, 0.0)
            value = tl.where(before > value, before, value)  # which a NaN there leaves as it is
        if FAULT == "input":
            tl.store(x + at, value + 1, read)
        if FAULT == "far":
            value += tl.load(x + at + (1 << 40), read, 0.0)
    tl.store(y + at, value * 2, written)


def tuned(function=double, choices=None, key=("size",), **keywords):
    return triton.autotune(choices or configs(), list(key), **keywords)(triton.jit(function))


def wrapper(tuner, **constants):
    def kernel(x):
        y = torch.empty_like(x)
        tuner[grid_of(x)](x, y, x.numel(), **constants)
        return y

    kernel.tuner = tuner
    return kernel


right = wrapper(tuned())
drops_the_tail = wrapper(tuned(), FAULT="tail")
first_drops_the_tail = wrapper(tuned(), FAULT="tail", AT=32)
overruns = wrapper(tuned(), FAULT="overrun")
rounds = wrapper(tuned(), FAULT="half")
reads_its_output = wrapper(tuned(), FAULT="maximum")
changes_its_input = wrapper(tuned(), FAULT="input")
crashes = wrapper(tuned(), FAULT="far")
has_an_unfit_config = wrapper(tuned(), FAULT="unfit")
first_is_unfit = wrapper(tuned(), FAULT="unfit", AT=32)
none_is_fit = wrapper(tuned(choices=[Config({"BLOCK": 64}, num_warps=n) for n in (2, 4)]), FAULT="unfit")
too_many_threads = wrapper(tuned(choices=[*configs([32], num_warps=64), *configs((64, 128))]))
_MANY = [
    each
    for warps in (1, 2, 4, 8)
    for stages in (1, 2, 3)
    for each in configs((128, 256), num_warps=warps, num_stages=stages)
]
many = wrapper(tuned(choices=_MANY))
even = triton.heuristics({"FAULT": lambda args: "" if args["BLOCK"] < 128 else "tail", "AT": lambda args: 128})
wrong_heuristic = wrapper(triton.autotune(configs(), ["size"])(even(triton.jit(double))))
outer_heuristic = wrapper(triton.heuristics({"FAULT": lambda args: "tail"})(tuned()))


def built_for_each_size(x, tuner=tuned(choices=configs((128, 256)))):  # noqa: B008
    return wrapper(tuner, AT=x.numel())(x)


def many_for_each_size(x):
    return wrapper(many.tuner, AT=x.numel())(x)


def through_a_workspace(x, kept={}):  # noqa: B006
    workspace = kept.setdefault((x.shape, x.device), torch.zeros_like(x))
    drops_the_tail.tuner[grid_of(x)](x, workspace, x.numel(), FAULT="tail")
    return workspace.clone()


def always_wrong(x):
    return right(x) + 1


def fixed_grid(x, tuner=tuned(choices=configs((128, 64)))):  # noqa: B008
    y = torch.empty_like(x)
    tuner[(triton.cdiv(x.numel(), 128),)](x, y, x.numel())
    return y


def _dividing(choices, named, **_):
    return [config for config in choices if config.kwargs["BLOCK"] != 64 or named["size"] % 64 == 0]


pruned = wrapper(tuned(prune_configs_by={"early_config_prune": _dividing}), FAULT="tail")
pruned_by_more_than_its_key = wrapper(tuned(key=(), prune_configs_by={"early_config_prune": _dividing}), FAULT="tail")
wide_only_when_large = wrapper(
    tuned(key=(), prune_configs_by={"early_config_prune": lambda choices, named, **_: choices[: named["size"] // 200]}),
    FAULT="tail",
)
modelled = wrapper(tuned(prune_configs_by={"perf_model": lambda BLOCK, **_: BLOCK == 64, "top_k": 2}), FAULT="tail")


def add(x, y, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(y + at, tl.load(x + at, at < size) * 2, at < size)


def _clear(named):
    named["y"].zero_()


def onto_zeros(tuner):
    def kernel(x):
        tuner[grid_of(x)](x, y := torch.zeros_like(x), x.numel())
        return y

    return kernel


hooked = wrapper(tuned(add, configs(pre_hook=_clear)))
one_hook_missing = wrapper(tuned(add, [*configs((32, 64), pre_hook=_clear), *configs([64])]))
reset = onto_zeros(tuned(add, reset_to_zero=["y"]))
not_reset = onto_zeros(tuned(add))
relies_on_the_reset = wrapper(tuned(add, reset_to_zero=["y"]))


def in_place(tuner, warmed=None):
    def kernel(x):
        if warmed is not None and x.numel() not in warmed:
            warmed.add(x.numel())
            tuner[grid_of(x)](scratch := x.clone(), scratch, x.numel())
        tuner[grid_of(x)](y := x.clone(), y, x.numel())
        return y

    return kernel


restored = in_place(tuned(restore_value=["y"]))
not_restored = in_place(tuned())
warms_up_itself = in_place(tuned(), warmed=set())


def halve(x, y, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, at < size) / 2, at < size)


_halved = wrapper(tuned(halve, configs((16, 32, 64, 256))))


def two_kernels(x):
    return right(right(_halved(x)))


def second_is_wrong(x):
    return right(drops_the_tail(_halved(x)))


def mark(x, y, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, at < size) * BLOCK, at < size)


def unmark(x, y, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, at < size) * (2 / BLOCK), at < size)


_marked, _unmarked = wrapper(tuned(mark)), wrapper(tuned(unmark))


def blocks_must_agree(x):
    return _unmarked(_marked(x))


def reads_best_config(x):
    y = _marked(x)
    return y * (2 / _marked.tuner.best_config.kwargs["BLOCK"])


def wrong_after_one_config(x):
    y = _halved(x) * 2
    return drops_the_tail(y) if _halved.tuner.best_config.kwargs["BLOCK"] == 64 else y * 2


def keeps_its_first_choice(x, chosen={}, plain=triton.jit(double)):  # noqa: B006, B008
    if not chosen:
        right(x)
        chosen.update(right.tuner.best_config.kwargs)
    plain[grid_of(x)](x, y := torch.empty_like(x), x.numel(), **chosen)
    return y


def differentiable(forward, backward, inference=None):
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(_, x):
            return forward(x)

        @staticmethod
        def backward(_, gradient):
            return backward(gradient.contiguous())

    return lambda x: Double.apply(x) if torch.is_grad_enabled() or not inference else inference(x)


trains = differentiable(right, lambda gradient: _halved(gradient) * 4)
wrong_backward = differentiable(lambda x: _halved(x) * 4, drops_the_tail)
wrong_in_inference = differentiable(lambda x: _halved(x) * 4, lambda x: _halved(x) * 4, drops_the_tail)


class Extending(triton.runtime.Autotuner):
    """Ends in Triton's `run`, after some work of its own."""

    def run(self, *args, **kwargs):
        return super().run(*args, FAULT=self.fault, **kwargs)


class Rewriting(triton.runtime.Autotuner):
    """Has its own `run`, and keeps what it chooses in a file."""

    def run(self, *args, **kwargs):
        self.nargs = dict(zip(self.arg_names, args, strict=False))
        best = min(self.configs, key=lambda config: self._bench(*args, config=config, **kwargs))
        with open(os.environ.get("CHOICES", os.devnull), "a") as file:  # noqa: PTH123
            print(best, file=file)
        return self.fn.run(*args, **kwargs, **best.all_kwargs())


def subclassed(kind, fault=""):
    tuner = kind(function := triton.jit(double), function.arg_names, configs(), ["size"], None, None)
    tuner.fault = fault
    return tuner


extended, wrong_extended = wrapper(subclassed(Extending)), wrapper(subclassed(Extending, "tail"))
rewritten, wrong_rewritten = wrapper(subclassed(Rewriting)), wrapper(subclassed(Rewriting), FAULT="tail")


class Entry(triton.KernelInterface):
    """Keeps the first choice of the tuner that it wraps, and from then on does without the tuner."""

    def __init__(self, fn):
        self.fn, self.kernel_cache = fn, ({},)

    def run(self, *args, **kwargs):
        if config := self.kernel_cache[0].get(args[2]):
            return self.fn.fn.run(*args, **kwargs, **config.all_kwargs())
        result = self.fn.run(*args, **kwargs)
        self.kernel_cache[0][args[2]] = self.fn.best_config
        return result


cached, wrong_cached = wrapper(Entry(tuned())), wrapper(Entry(tuned()), FAULT="tail")
cached_not_restored = in_place(Entry(tuned()))


def by_block(x, y, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + at, at < size)
    tl.store(y + at, value * 2 if BLOCK == 32 else value * 0.7 + value * 1.3, at < size)


rounds_by_its_size = wrapper(tuned(by_block))
rounds_alike_at_any_size = wrapper(tuned(by_block, key=()))
