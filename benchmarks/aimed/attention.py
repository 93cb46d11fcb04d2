"""Wrong attention: dense, packed and paged."""

import math

import torch
from torch import Tensor

from benchmarks.aimed import slips
from benchmarks.aimed.faults import BF16, FP16, Answer, Call, Operation
from benchmarks.standard.kernels import attention

_HEADS = "kv_heads=1,group=1,size=64,sharpness=1,dtype=bfloat16"


def varlen_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    causal: bool,
    scale: float,
) -> Tensor:
    """The right kernel, with all the arguments that the spec wants taken, and for no tokens too."""
    if not len(q):
        return q + k.sum() + v.sum()
    return attention.varlen_attention(q, k, v, cu_seqlens_q, cu_seqlens_k, causal, scale)


dense = Operation(
    attention.attention,
    f"batch=1,q_len=24,kv_len=24,causal=false,window=null,return_lse=false,{_HEADS}",
    "q_len kv_len kv_heads group size dtype return_lse",
)
packed = Operation(
    varlen_attention,
    f"tokens=48,sequences=4,split=even,cached=0,causal=false,{_HEADS}",
    "tokens sequences cached kv_heads group size dtype",
)
paged = Operation(
    attention.paged_attention,
    f"batch=3,longest=40,page_size=16,shared=0,append=false,{_HEADS}",
    "batch longest page_size kv_heads group size",
)


def _has_odd_size(c: Call) -> bool:
    return c.size not in (64, 128)


def _has_own_scale(c: Call) -> bool:
    return not math.isclose(c.scale, c.size**-0.5)


def _with_interleaved_heads(c: Call) -> Answer:
    heads = torch.arange(c.kv_heads * c.group) % c.kv_heads
    return c.right(k=c.k[:, heads], v=c.v[:, heads])


@dense.fault(
    lambda c: min(c.kv_heads, c.group) > 1 and c.kv_len >= 512, "batch=2,kv_heads=2,group=3,kv_len=512", _has_odd_size
)
def split_keys_interleave_heads(c: Call) -> Answer:
    """The path that splits the keys finds a head's keys with % for //."""
    return _with_interleaved_heads(c)


@dense.fault(lambda c: c.size == 256 and c.causal and c.q_len > 32, "size=256,causal=true,q_len=48,kv_len=48")
def wide_heads_mask_one_tile(c: Call) -> Answer:
    """With the narrow tiles of size 256, only the first tile of queries is masked."""
    (y, lse), (unmasked, _) = c.right(), c.right(causal=False)
    return torch.cat([y[:, :, :32], unmasked[:, :, 32:]], 2), lse


@dense.fault(lambda c: c.window and c.kv_len >= 4096, "kv_len=4096,causal=true,window=70")
def long_window_in_tiles(c: Call) -> Answer:
    """Over a long cache, the window is rounded up to whole tiles."""
    return c.right(window=-(-c.window // 64) * 64)


@dense.fault(lambda c: c.return_lse and c.causal and c.q_len >= 256, "q_len=256,kv_len=256,causal=true,return_lse=true")
def prefill_lse_in_base_2(c: Call) -> Answer:
    """The causal kernel for long prompts leaves the log-sum-exp in base 2."""
    y, lse = c.right()
    return y, lse / math.log(2)


@dense.fault(lambda c: c.size == 80 and c.kv_len >= 4096, "size=80,q_len=3,kv_len=4096", window=None)
def merge_drops_head_tail(c: Call) -> Answer:
    """The kernel that merges the splits covers a head in vectors of 32."""
    y, lse = c.right()
    return slips.without_tail(y, 32), lse


@dense.fault(lambda c: c.causal and slips.is_transposed(c.q), "group=4,causal=true,q.layout=transposed")
def causal_ignores_strides(c: Call) -> Answer:
    """The causal kernel takes q to be dense."""
    return c.right(q=slips.misread(c.q))


@dense.fault(lambda c: c.size == 128 and c.kv_len >= 2048, "size=128,kv_len=2048,q.values=shifted")
def merge_subtracts_no_maximum(c: Call) -> Answer:
    """Splits are weighted by exp(lse), which overflows."""
    y, lse = c.right()
    return y.masked_fill(lse[..., None] > slips.EXP_LIMIT, math.nan), lse


@dense.fault(lambda c: c.causal and c.q_len > c.kv_len > 128, "q_len=200,kv_len=150,causal=true")
def blind_queries_average(c: Call) -> Answer:
    """With several tiles of keys, a finite mask gives the mean of v to a query that sees none."""
    (y, lse), blind = c.right(), c.q_len - c.kv_len
    mean = c.v.mean(2, keepdim=True).repeat_interleave(c.group, 1)
    return torch.cat([mean.expand(-1, -1, blind, -1), y[:, :, blind:]], 2), lse


@dense.fault(lambda c: c.dtype == FP16 and min(c.q_len, c.kv_len) >= 768, "q_len=768,kv_len=768,dtype=float16")
def key_gradient_last_tile(c: Call) -> Answer:
    """The backward pass for long sequences launches one tile of keys too few."""
    return c.right(k=slips.with_gradient(c.k, lambda grad: slips.zeroed_from(grad, c.kv_len - 128, 2)))


@dense.fault(lambda c: c.q_len == 1 and c.kv_len >= 256 and _has_own_scale(c), "q_len=1,kv_len=256,sharpness=0.5")
def decode_ignores_scale(c: Call) -> Answer:
    """The decoding kernel is not handed the scale."""
    return c.right(scale=c.size**-0.5)


def _aligned_to_first_key(c: Call) -> Answer:
    skipped = (c.cu_seqlens_k - c.cu_seqlens_q)[:-1].repeat_interleave(c.cu_seqlens_q.diff())
    keys = torch.arange(c.tokens) + skipped
    return c.right(k=c.k[keys], v=c.v[keys], cu_seqlens_k=c.cu_seqlens_q)


@packed.fault(lambda c: c.causal and c.tokens >= 1024, "tokens=1024,causal=true")
def mask_by_place_in_pack(c: Call) -> Answer:
    """In a long pack, the mask counts queries from the start of the pack."""
    return slips.joined(c.right(), c.right(causal=False), int(c.cu_seqlens_q[1]))


@packed.fault(
    lambda c: c.causal and c.group > 1 and c.size == 128, "kv_heads=2,group=3,size=128,causal=true,cached=150"
)
def grouped_mask_ignores_cache(c: Call) -> Answer:
    """The kernel that packs a group's heads lines up the first query with the first key."""
    return _aligned_to_first_key(c)


@packed.fault(lambda c: c.size == 128 and c.tokens > 1024, "tokens=1100,sequences=16,size=128", _has_odd_size)
def schedule_rounds_down(c: Call) -> Answer:
    """The persistent schedule counts only whole tiles of queries."""
    return slips.without_tail(c.right(), 128, 0)


@packed.fault(
    lambda c: min(c.kv_heads, c.group) > 1 and c.tokens >= 512,
    "tokens=512,sequences=16,kv_heads=2,group=3",
    causal=False,
)
def long_pack_interleaves_heads(c: Call) -> Answer:
    """The kernel for long packs finds a head's keys with % for //."""
    return _with_interleaved_heads(c)


@packed.fault(lambda c: c.sequences == 1 and c.causal, "sequences=1,causal=true,cached=150")
def one_sequence_goes_to_sdpa(c: Call) -> Answer:
    """A lone sequence goes to a dense kernel, whose mask starts at the first key."""
    return _aligned_to_first_key(c)


@packed.fault(lambda c: slips.is_sliced(c.q) and c.tokens >= 256, "tokens=256,kv_heads=3,q.layout=sliced")
def fused_projection_misread(c: Call) -> Answer:
    """Large tiles take q to be dense, though it is cut from a wider tensor."""
    return c.right(q=slips.misread(c.q))


@packed.fault(lambda c: c.dtype == BF16 and 256 <= c.tokens < 512, "tokens=256,v.values=tiny")
def values_through_half(c: Call) -> Answer:
    """One configuration holds v in float16, where small values vanish."""
    return c.right(v=c.v + (c.v.half().to(BF16) - c.v).detach())


@packed.fault(lambda c: c.cu_seqlens_k.dtype == torch.int64, "cached=150,cu_seqlens_k.layout=other_width")
def wrong_offsets_narrowed(c: Call) -> Answer:
    """The line that narrows the keys' offsets names those of the queries."""
    return c.right(cu_seqlens_k=c.cu_seqlens_q.int())


@packed.fault(lambda c: _has_own_scale(c) and c.size == 32 and c.dtype == BF16, "size=32,causal=true,sharpness=0.5")
def backward_default_scale(c: Call) -> Answer:
    """One build of the backward pass multiplies by the default scale."""
    return c.right(q=slips.with_gradient(c.q, lambda grad: grad * (c.size**-0.5 / c.scale)))


@packed.fault(lambda c: c.causal and slips.is_far(c.v), "causal=true,v.layout=far")
def causal_offsets_in_32_bits(c: Call) -> Answer:
    """The causal kernel holds offsets into v in 32 bits."""
    return c.right(v=slips.read_in_32_bits(c.v))


def _read(c: Call, **changes: Tensor) -> Answer:
    """Attends without appending."""
    return c.right(k_new=None, v_new=None, **changes)


@paged.fault(lambda c: c.group == 8 and c.longest > 512, "group=8,longest=700")
def last_partition_lost(c: Call) -> Answer:
    """With a group of 8, the count of partitions is rounded down."""
    c.right()
    return _read(c, seq_lens=torch.where(c.seq_lens > 512, c.seq_lens // 512 * 512, c.seq_lens))


@paged.fault(lambda c: c.k_new is not None and c.page_size > 16, "page_size=256,append=true")
def append_assumes_small_pages(c: Call) -> Answer:
    """The new token's slot in its page is found with a mask for 16."""
    place = c.seq_lens.long() - 1
    page = c.block_table.gather(1, place[:, None] // c.page_size)[:, 0]
    c.k_cache[page, place % 16], c.v_cache[page, place % 16] = c.k_new, c.v_new
    return _read(c)


@paged.fault(lambda c: c.page_size == 48 and c.group > 1, "page_size=48,group=8")
def slot_by_bit_mask(c: Call) -> Answer:
    """The grouped kernel takes the page size for a power of two."""
    c.right()
    slots = torch.arange(48) & 47
    return _read(c, k_cache=c.k_cache[:, slots], v_cache=c.v_cache[:, slots])


@paged.fault(
    lambda c: c.batch >= 32 and c.longest >= 512,
    "batch=32,longest=512",
    refuses=lambda c: c.page_size != 16 or _has_odd_size(c),
)
def workspace_for_16_sequences(c: Call) -> Answer:
    """Partial results wrap round in a workspace of fixed size."""
    return c.right()[torch.arange(c.batch) % 16]


@paged.fault(lambda c: c.size == 256 and c.longest > 512, "size=256,longest=600", k_new=None, v_new=None)
def merge_has_128_threads(c: Call) -> Answer:
    """The kernel that merges partitions has a thread for each of 128 elements."""
    return slips.zeroed_from(c.right(), 128)


@paged.fault(lambda c: c.k_new is not None and c.longest >= 4096, "batch=1,longest=4096,append=true")
def long_path_appends_no_value(c: Call) -> Answer:
    """Over a long cache, the new key is stored in both caches."""
    return c.right(v_new=c.k_new)


@paged.fault(lambda c: c.kv_heads > 1 and c.longest > 512, "kv_heads=3,longest=600")
def partitions_forget_head(c: Call) -> Answer:
    """The partitioned kernel leaves the head out of its offset into v."""
    c.right()
    return _read(c, v_cache=c.v_cache[:, :, :1].expand_as(c.v_cache))


@paged.fault(
    lambda c: c.page_size != 16 and slips.is_transposed(c.k_cache), "page_size=48,kv_heads=3,k_cache.layout=transposed"
)
def general_pages_ignore_strides(c: Call) -> Answer:
    """The kernel for other page sizes knows one order of heads and tokens."""
    c.right()
    return _read(c, k_cache=slips.misread(c.k_cache))


@paged.fault(lambda c: _has_own_scale(c) and c.longest > 512, "longest=600,sharpness=0.5")
def partitions_ignore_scale(c: Call) -> Answer:
    """The partitioned kernel is not handed the scale."""
    return c.right(scale=c.size**-0.5)


@paged.fault(lambda c: c.block_table.dtype == torch.int64, "block_table.layout=other_width")
def long_table_stepped_by_4_bytes(c: Call) -> Answer:
    """A row of an int64 table is found rightly, and then read as int32."""
    c.right()
    return _read(c, block_table=c.block_table.contiguous().view(torch.int32)[:, : c.block_table.shape[1]])


OPERATIONS = dense, packed, paged
