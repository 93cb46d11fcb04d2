"""A mixture of SwiGLU experts."""

import torch
from torch import Tensor
from torch.nn import functional


def fused_moe(
    hidden_states: Tensor,
    w1: Tensor,
    w2: Tensor,
    topk_weights: Tensor,
    topk_ids: Tensor,
    w1_scale: Tensor | None = None,
    w2_scale: Tensor | None = None,
    expert_map: Tensor | None = None,
) -> Tensor:
    """Each cast to `dtype` is a place where a kernel may round."""
    dtype, hidden = hidden_states.dtype, hidden_states.shape[1]
    ids = topk_ids if expert_map is None else expert_map[topk_ids]
    tokens, choices = (ids >= 0).nonzero().unbind(1)
    places, owners, height = _tiles(ids[tokens, choices].long(), len(w1))
    rows = hidden_states.new_zeros(len(owners) * height, hidden).index_put((places,), hidden_states[tokens])

    gate, up = _project(rows.view(len(owners), height, hidden), w1, w1_scale, owners).to(dtype).float().chunk(2, -1)
    activated = (functional.silu(gate).to(dtype) * up).to(dtype)
    results = _project(activated, w2, w2_scale, owners).to(dtype).flatten(0, 1)[places]
    weighted = (results.float() * topk_weights[tokens, choices, None].to(dtype)).to(dtype).float()
    return weighted.new_zeros(hidden_states.shape).index_add(0, tokens, weighted)


def _tiles(ids: Tensor, experts: int) -> tuple[Tensor, Tensor, int]:
    """Sorts the rows into tiles of one expert each, so that one batched product serves them all.

    Gives each row's place, each tile's expert, and the tiles' height.
    """
    height, counts = len(ids) // experts + 1, ids.bincount(minlength=experts)
    padding = -counts % height
    places = ids.argsort(stable=True).argsort(stable=True) + (padding.cumsum(0) - padding)[ids]
    return places, torch.repeat_interleave((counts + padding) // height), height


def _project(tiles: Tensor, weights: Tensor, scales: Tensor | None, owners: Tensor) -> Tensor:
    """Scales come after each block's product, as FP8 weights reach it exactly."""
    tiles, weights = tiles.float(), weights.float()[owners]
    if scales is None:
        return tiles @ weights.mT
    scales = scales[owners].repeat_interleave(weights.shape[1] // scales.shape[1], 1)
    blocks = (scales.shape[2], weights.shape[2] // scales.shape[2])
    products = torch.einsum("trbk,tnbk->trnb", tiles.unflatten(2, blocks), weights.unflatten(2, blocks))
    first, *others = (products * scales[:, None]).unbind(-1)
    return sum(others, first)
