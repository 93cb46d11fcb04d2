"""Global settings that a kernel may leave changed, and that must not reach an oracle or a later call."""

import contextlib
import ctypes
import functools
import operator
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from kernelgate.engine.overrides import switching
from kernelgate.tensors import torch_private

Setting = tuple[Callable[[], Any], Callable[[Any], object]]
Values = dict[str, Any]

_libc = ctypes.CDLL(None)
_UNKNOWN = object()


def _attribute(path: str) -> Setting:
    *parents, name = path.split(".")
    owner = functools.reduce(getattr, parents, torch.backends)
    return functools.partial(getattr, owner, name), functools.partial(setattr, owner, name)


def _fp32_precision(path: str, backend: str, operation: str) -> Setting:
    return torch_private.fp32_precision_reader(backend, operation), _attribute(f"{path}fp32_precision")[1]


def _autocast(kind: str) -> Setting:
    return functools.partial(torch.is_autocast_enabled, kind), functools.partial(torch.set_autocast_enabled, kind)


def _autocast_dtype(kind: str) -> Setting:
    return functools.partial(torch.get_autocast_dtype, kind), functools.partial(torch.set_autocast_dtype, kind)


def _attention(backend: str) -> Setting:
    return getattr(torch.backends.cuda, f"{backend}_enabled"), getattr(torch.backends.cuda, f"enable_{backend}")


def has_leaked_mode() -> bool:
    """Whether a kernel has left a mode entered, which only a new process gets rid of."""
    return torch_private.has_active_mode() or torch.is_inference_mode_enabled()


_ATTENTION = ("flash_sdp", "mem_efficient_sdp", "math_sdp", "cudnn_sdp")
# An npu, or any other device that a vendor's package adds, is torch's `privateuseone`.
_AUTOCAST_DEVICES = ("cpu", "cuda", "xpu", "mps", "hpu", "xla", "mtia", "privateuseone")
# torch has an old and a new switch for TF32, and each moves the other. Written in this order, both end up right.
_PRECISION: dict[str, Setting] = {
    "matmul": (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    "cudnn.allow_tf32": _attribute("cudnn.allow_tf32"),
    "fp32": _fp32_precision("", "generic", "all"),
    "fp32 cudnn": _fp32_precision("cudnn.", "cuda", "all"),
    "TF32 in matmuls (cuda.matmul.fp32_precision)": _fp32_precision("cuda.matmul.", "cuda", "matmul"),
    "TF32 in convolutions (cudnn.conv.fp32_precision)": _fp32_precision("cudnn.conv.", "cuda", "conv"),
    "TF32 in RNNs (cudnn.rnn.fp32_precision)": _fp32_precision("cudnn.rnn.", "cuda", "rnn"),
    "mkldnn.matmul.fp32_precision": _fp32_precision("mkldnn.matmul.", "mkldnn", "matmul"),
    "mkldnn.conv.fp32_precision": _fp32_precision("mkldnn.conv.", "mkldnn", "conv"),
}
_SUMMARIES = ("matmul", "cudnn.allow_tf32", "fp32", "fp32 cudnn")  # these act only through the others
_REDUCED = [f"cuda.matmul.allow_{kind}_reduced_precision_reduction" for kind in ("fp16", "bf16")]
_OTHERS: dict[str, Setting] = {
    **{path: _attribute(path) for path in (*_REDUCED, "cuda.matmul.allow_fp16_accumulation")},
    **{
        path: _attribute(path) for path in ("cudnn.enabled", "cudnn.benchmark", "cudnn.deterministic", "mkldnn.enabled")
    },
    **{f"autocast {kind}": _autocast(kind) for kind in _AUTOCAST_DEVICES},
    **{f"autocast dtype {kind}": _autocast_dtype(kind) for kind in _AUTOCAST_DEVICES},
    **{f"{name} in scaled_dot_product_attention": _attention(name) for name in _ATTENTION},
    "the default dtype": (torch.get_default_dtype, torch.set_default_dtype),
    "the default device": (torch_private.default_device, torch.set_default_device),
    "grad mode": (torch.is_grad_enabled, torch.set_grad_enabled),
    "deterministic algorithms": (torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms),
    "the number of threads": (torch.get_num_threads, torch.set_num_threads),
    "flushing of denormals": (lambda: sys.float_info.min / 2 == 0, torch.set_flush_denormal),
    "the CPU's rounding mode": (_libc.fegetround, _libc.fesetround),
    "the working folder": (os.getcwd, os.chdir),
    "being inside a dispatch, function or inference mode": (has_leaked_mode, lambda _: None),
}
_SETTINGS = _PRECISION | _OTHERS
_PER_THREAD = [name for name in _OTHERS if name.startswith(("autocast", "grad mode", "the default device"))]


_READERS = [read for read, _ in _SETTINGS.values()]


def snapshot() -> Values:
    return {name: value for name, value in zip(_SETTINGS, _read(), strict=True) if value is not _UNKNOWN}


def _read() -> list[Any]:
    def read_or_not(read: Callable[[], Any]) -> Any:
        try:
            return read()
        except (RuntimeError, OSError):  # reading one TF32 switch fails if the other disagrees
            return _UNKNOWN

    try:
        return list(map(operator.call, _READERS))
    except (RuntimeError, OSError):
        return list(map(read_or_not, _READERS))


def _change(now: Values, state: Values) -> None:
    if now == state:
        return
    precision_moved = any(now.get(name) != state.get(name) for name in _PRECISION)
    for name, (_, write) in _SETTINGS.items():
        if name in state and (now.get(name) != state[name] or (precision_moved and name in _PRECISION)):
            write(state[name])


class Applied:
    """Inside, these settings are changed. Afterwards every setting is as it was when this was made.

    Gives a dict that, once the block has ended, holds the settings that the block itself changed.
    """

    def __init__(self, own: Values | None = None) -> None:
        self._usual, self._own = snapshot(), own
        self.inside = self._usual | (own or {})

    def __enter__(self) -> Values:
        if self._own:
            _change(self._usual, self.inside)
        self._changed: Values = {}
        return self._changed

    def __exit__(self, *_: object) -> None:
        if self._own or _read() != list(self._usual.values()):
            now = snapshot()
            self._changed |= {name: value for name, value in now.items() if value != self.inside.get(name)}
            _change(now, self._usual)


def give_to_this_thread(state: Values) -> None:
    """Of these settings, those that torch keeps for each thread. A new thread inherits the rest."""
    for name in _PER_THREAD:
        read, write = _SETTINGS[name]
        if read() != state[name]:
            write(state[name])
    switching.enter_modes()


def described(changed: Values, before: Values) -> list[str]:
    """Each change that can affect a result. Restoring TF32 by one of its switches may leave another respelt."""

    def meaning(name: str, value: Any) -> Any:
        return "ieee" if name in _PRECISION and value == "none" else value

    return [
        f"{name}: from {before.get(name)} to {value}"
        for name, value in changed.items()
        if name not in _SUMMARIES and meaning(name, value) != meaning(name, before.get(name))
    ]


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """For oracles: no TF32, which cuDNN has on by default, and no sums in 16 bits."""
    with Applied():
        for path in ("cudnn.allow_tf32", *_REDUCED):
            _SETTINGS[path][1](False)
        yield
