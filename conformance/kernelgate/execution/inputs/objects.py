"""Tell whether two objects that `from` functions made hold the same things."""

import hashlib
import io
import pickle
from typing import Any

import torch
from torch import Tensor

from kernelgate.execution.artifacts.digests import digest
from kernelgate.execution.memory.arena import is_plain_tensor
from kernelgate.execution.memory.poison import NAN


class _Pickler(pickle.Pickler):
    def persistent_id(self, value: Any) -> str | None:
        """A tensor counts by its values. Pickling it would record its address too."""
        return digest({"": value.detach()}, {}) if is_plain_tensor(value) else None


def contents(value: Any) -> bytes | None:
    """A hash of all that an object holds, or None if it cannot be looked into."""
    file = io.BytesIO()
    try:
        _Pickler(file).dump(value)
    except Exception:  # a handle, or a local function
        return None
    return hashlib.sha256(file.getvalue()).digest()


def fill_new_buffer(tensor: Tensor) -> None:
    """An allocation hook. Without it, two objects would differ by whatever their `torch.empty` buffers held."""
    if is_plain_tensor(tensor) and not tensor.is_meta:
        tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).fill_(NAN)
