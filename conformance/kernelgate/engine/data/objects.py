"""Copy and compare the objects that `from` functions make, such as modules."""

import copy
import hashlib
import io
import pickle
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from kernelgate.engine.artifacts.digests import digest
from kernelgate.engine.memory.poison import NAN
from kernelgate.tensors.trees import is_plain_tensor


def private_copy(value: Any, known: Mapping[int, Any] | None = None, depth: int = 6) -> Any:
    """So that code which edits the original changes nothing here. A part that cannot be copied is shared.

    `known` has the copies of some parts already, by the ids of the originals.
    """
    with suppress(Exception):
        return copy.deepcopy(value, dict(known or {}))
    # One lock, handle or computed weight is enough to stop deepcopy, so copy the parts one by one.
    if isinstance(value, Tensor):
        return value.detach().clone()
    if not depth or hasattr(value, "__del__"):  # two owners would free one handle twice
        return value
    with suppress(Exception):
        if type(value) in (list, tuple):
            return type(value)(private_copy(item, known, depth - 1) for item in value)
        twin = copy.copy(value)
        parts = twin if isinstance(twin, dict) else vars(twin)
        parts.update({key: private_copy(part, known, depth - 1) for key, part in parts.items()})
        return twin
    return value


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
