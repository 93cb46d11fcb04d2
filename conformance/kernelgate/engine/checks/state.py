"""A call leaves torch's global settings as it found them. The harness compares them after every call."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

import torch

from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.calls.pending import Watch
from kernelgate.engine.outcomes import CallFailed, Skip
from kernelgate.engine.usercode import settings as torch_settings
from kernelgate.model.findings import Finding


def check(harness: Harness) -> Iterator[Finding]:
    baseline = harness.baseline
    calls = [harness.first.seen, *(other.seen for other in baseline.on_other_data), *baseline.reruns]
    changes = [change for seen in calls for change in seen.settings_changed]
    if not changes and not baseline.damage:
        changes = _changes_to_other_settings(harness)
    if changes:
        message = "a call left a global setting changed, which affects all code that follows: "
        yield Finding("state", "changed_setting", None, message + "; ".join(dict.fromkeys(changes)))


def _changes_to_other_settings(harness: Harness) -> list[str]:
    """A kernel that forces a setting to its usual value shows only where it has another. The result is not judged."""
    changes: list[str] = []

    def under_other_settings(function: Callable[[], Any]) -> Any:
        # What torch has compiled depends on these settings, and need not be compiled again for this.
        as_compiled = torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()
        with torch_settings.Applied(), as_compiled, warnings.catch_warnings(action="ignore"):
            usual = torch_settings.snapshot()
            _flip_settings(harness)
            flipped = torch_settings.snapshot()
            result = function()
            now = torch_settings.snapshot()
        moved = {name: now[name] for name in now if flipped.get(name) not in (now[name], usual.get(name))}
        changes.extend(torch_settings.described(moved, flipped))
        return result

    try:
        label = "a call under other settings"
        harness.launch(harness.data, label, watch=Watch.NOTHING, caller=under_other_settings).wait()
    except (CallFailed, Skip):  # it need not work under them
        if harness.device.has_faulted():
            raise
    return changes


def _flip_settings(harness: Harness) -> None:
    """Those that wrappers often set for a while. None of them makes a library tune or cache anything."""
    backends: Any = torch.backends
    matmul, cudnn = backends.cuda.matmul, backends.cudnn
    torch.set_float32_matmul_precision("highest" if matmul.fp32_precision == "tf32" else "high")
    cudnn.allow_tf32 = cudnn.conv.fp32_precision != "tf32"
    matmul.allow_fp16_reduced_precision_reduction = not matmul.allow_fp16_reduced_precision_reduction
    matmul.allow_bf16_reduced_precision_reduction = not matmul.allow_bf16_reduced_precision_reduction
    if not harness.kernel.passes:
        torch.set_grad_enabled(not torch.is_grad_enabled())
