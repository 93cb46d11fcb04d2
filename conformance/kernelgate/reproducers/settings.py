"""torch's global settings, as a script reads and writes them."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import torch

from kernelgate.reproducers.memory import set_variable
from kernelgate.reproducers.script import Script


class Setting(NamedTuple):
    read: str  # an expression
    write: str = ""  # a statement, with a place for the value. Only a switch has one
    usual: bool = True

    @property
    def value(self) -> Any:
        """None if torch will not say, as when its two switches for TF32 disagree."""
        with suppress(RuntimeError):
            return eval(self.read, {"torch": torch, "os": os, "sys": sys})  # one of this file's own texts
        return None


def _switch(path: str, usual: bool) -> Setting:
    return Setting(f"torch.backends.{path}", f"torch.backends.{path} = {{}}", usual)


SWITCHES = (
    _switch("cuda.matmul.allow_tf32", False),
    _switch("cudnn.allow_tf32", True),
    *(_switch(f"cuda.matmul.allow_{kind}_reduced_precision_reduction", True) for kind in ("fp16", "bf16")),
)
GRAD_MODE = Setting("torch.is_grad_enabled()", "torch.set_grad_enabled({})")
_READINGS = (
    *(
        f'torch.backends.{owner}.fp32_precision in ("none", "ieee")'
        for owner in ("cuda.matmul", "cudnn.conv", "cudnn.rnn", "mkldnn.matmul")
    ),
    *(f"torch.backends.cudnn.{name}" for name in ("enabled", "benchmark", "deterministic")),
    *("torch.backends.mkldnn.enabled", "torch.backends.cuda.matmul.allow_fp16_accumulation"),
    *(f"torch.backends.cuda.{name}_sdp_enabled()" for name in ("flash", "mem_efficient", "math", "cudnn")),
    *(f'torch.{name}("{kind}")' for name in ("is_autocast_enabled", "get_autocast_dtype") for kind in ("cpu", "cuda")),
    *(f"torch.get_{name}()" for name in ("default_dtype", "default_device", "num_threads")),
    *("torch.are_deterministic_algorithms_enabled()", "torch.is_inference_mode_enabled()", "os.getcwd()"),
    "sys.float_info.min / 2",  # 0 if denormals are flushed
    "[1 + sys.float_info.epsilon / 4, 1 - sys.float_info.epsilon / 8]",  # the CPU's rounding mode
)
EVERY = (*SWITCHES, GRAD_MODE, *map(Setting, _READINGS))


def changed_by(function: Callable[[], Any]) -> list[Setting]:
    before = [setting.value for setting in EVERY]
    function()
    return [setting for setting, value in zip(EVERY, before, strict=True) if setting.value not in (value, None)]


def add_the_callers(script: Script, device: torch.device) -> None:
    """Those that this process has changed, and on which a result may depend."""
    if os.environ.get("TRITON_INTERPRET") == "1" and "triton" in sys.modules:
        set_variable(script, "TRITON_INTERPRET", "1")
    changed = [each for each in SWITCHES if device.type == "cuda" and each.value is (not each.usual)]
    script.settings += [each.write.format(not each.usual) for each in changed]


def autocasts() -> list[str]:
    """The contexts that this thread is in."""
    kinds = filter(torch.is_autocast_enabled, ("cpu", "cuda", "xpu"))
    return [f'torch.autocast("{kind}", {torch.get_autocast_dtype(kind)})' for kind in kinds]
