"""Store a failing case's tensors, for `--save-failures`."""

import hashlib
import re
from pathlib import Path
from typing import Any

import torch

from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.oracle.reference import Reference
from kernelgate.tensors.bits import dense_copy
from kernelgate.tensors.trees import is_plain_tensor, map_leaves


def save(harness: Harness, reference: Reference, folder: Path) -> Path:
    """Write one file that `torch.load` opens on any machine, without running code."""
    plan = harness.plan
    layouts = {
        name: {"strides": slot.layout.strides, "offset": slot.layout.offset, "align": slot.layout.align}
        for name, slot in harness.arena.slots.items()
    }
    contents = {
        "case": plan.id,
        "seed": harness.settings.seed,
        "params": plan.values,
        "inputs": harness.data.inputs,
        "layouts": layouts,
        "outputs": harness.first.seen.copies if hasattr(harness, "first") else {},
        "later_outputs": dict(harness.journal.later_outputs or {}),
        "expected": {name: expected.first() for name, expected in reference.expected.items()},
    }
    unique = hashlib.sha256(f"{plan.id} {harness.settings.seed}".encode()).hexdigest()[:8]
    path = folder / f"{re.sub(r'[^A-Za-z0-9_.=,+-]', '_', plan.id)[:160]}-{unique}.pt"
    folder.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".part")
    try:
        torch.save(map_leaves(_portable, "", contents), partial)
        return partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _portable(name: str, value: Any) -> Any:
    if is_plain_tensor(value):
        return dense_copy(value.detach(), torch.device("cpu"))
    if isinstance(value, torch.nn.Module):
        return map_leaves(_portable, name, dict(value.state_dict()))
    return value if value is None or type(value) in (bool, int, float, str, torch.dtype) else repr(value)
