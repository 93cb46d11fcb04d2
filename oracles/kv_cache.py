"""Writing to a paged cache. Slot s is place s % page_size of page s // page_size, and the slot -1 is padding."""

import torch
from torch import Tensor


def write(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    k_scale: Tensor | None,
    v_scale: Tensor | None,
) -> tuple[Tensor, Tensor]:
    return _written(key_cache, key, slot_mapping, k_scale), _written(value_cache, value, slot_mapping, v_scale)


def _written(cache: Tensor, new: Tensor, slot_mapping: Tensor, scale: Tensor | None) -> Tensor:
    """FP8 saturates, and is left for the engine to round."""
    if scale is not None:
        largest = torch.finfo(cache.dtype).max
        cache, new = cache.float(), (new.float() / scale[:, None]).clamp(-largest, largest)
    is_real = slot_mapping >= 0
    cache.flatten(0, 1)[slot_mapping[is_real]] = new[is_real]
    return cache


def slots(tokens: int, page_size: int, order: str, padding: str, _shares: Tensor) -> Tensor:
    """No two tokens have the same slot."""
    of_slots, of_tokens = _shares[0], _shares[1, :tokens]
    if order == "runs":  # from the middle of a page, as after a cached prefix
        free = of_slots[::page_size].repeat_interleave(page_size).argsort(stable=True)[page_size // 3 :]
    else:
        free = of_slots.argsort(stable=True)
    numbers = torch.arange(tokens, device=_shares.device)
    is_padding = {
        "none": numbers < 0,
        "tail": numbers > tokens * 2 // 3,
        "scattered": of_tokens < 0.25,
        "all": numbers >= 0,
    }[padding]
    return free[:tokens].masked_fill(is_padding, -1)
