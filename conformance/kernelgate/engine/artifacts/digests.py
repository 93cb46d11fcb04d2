"""A short hash of a call's outputs, by which two runs can be told to agree bit for bit."""

import hashlib
from collections.abc import Mapping

import torch
from torch import Tensor

from kernelgate.tensors.bits import bits, pieces

_ROW = 4096


def digest(outputs: Mapping[str, Tensor], masks: Mapping[str, Tensor]) -> str:
    """Ignored elements count as zero."""
    result = hashlib.sha256()
    for name, tensor in sorted(outputs.items()):
        result.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        for index in pieces(tensor.shape, 2**23):
            words = bits(tensor[index])
            if name in masks:
                words = words.masked_fill(masks[name][index][..., None], 0)
            result.update(_folded(words.reshape(-1).contiguous()).cpu().numpy().tobytes())
    return result.hexdigest()[:16]


def _folded(words: Tensor) -> Tensor:
    """Shorten many words on their device, to a sum of each row with odd, scattered weights."""
    if words.numel() < 64 * _ROW:
        return words
    words = (words.view(torch.int32) if words.dtype == torch.int64 else words).long()
    rows = torch.nn.functional.pad(words, (0, -len(words) % _ROW)).view(-1, _ROW)
    weights = torch.arange(1, _ROW + 1, device=words.device) * 0x1E3779B97F4A7C15
    return (rows * ((weights ^ weights >> 29) * 0x3F58476D1CE4E5B9 | 1)).sum(1)
