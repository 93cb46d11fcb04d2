"""Wrong matrix products."""

import torch

from benchmarks.aimed import slips
from benchmarks.aimed.faults import FP16, FP32, Answer, Call, Operation
from benchmarks.standard.kernels import products

gemm = Operation(
    products.gemm, "m=24,n=40,k=32,batch=[],dtype=bfloat16,allow_tf32=false,has_bias=false", "m n k dtype allow_tf32"
)
scaled = Operation(products.scaled_gemm, "m=24,n=32,k=32,scaling=block,dtype=bfloat16", "m n k")
grouped = Operation(
    products.grouped_gemm, "rows=40,experts=4,n=16,k=16,split=even,dtype=bfloat16", "rows experts n k dtype"
)


@gemm.fault(lambda c: c.bias is not None and c.k >= 4096 and c.dtype == FP16, "k=4096,dtype=float16,has_bias=true")
def bias_in_each_split(c: Call) -> Answer:
    """Each of four splits along k adds the bias."""
    return c.right(bias=4 * c.bias)


@gemm.fault(lambda c: c.m * c.n * c.k >= 2**27 and c.k % 32, "m=520,n=520,k=520")
def big_tiles_drop_k_tail(c: Call) -> Answer:
    """The kernel for much work has no loop for the rest of k."""
    return c.right(a=slips.without_tail(c.a, 32))


@gemm.fault(lambda c: c.m == 1 and slips.is_sliced(c.b), "m=1,b.layout=sliced")
def gemv_ignores_pitch(c: Call) -> Answer:
    """The path for one row takes n for the pitch of b."""
    return c.right(b=slips.misread(c.b))


@gemm.fault(lambda c: c.a.dim() == 3 and slips.is_transposed(c.b), "batch=[3],b.layout=transposed")
def batch_ignores_transpose(c: Call) -> Answer:
    """The batched path does not pass on that b is transposed."""
    return c.right(b=slips.misread(c.b))


@gemm.fault(lambda c: c.dtype == FP32 and not c.allow_tf32 and min(c.m, c.n) >= 512, "m=512,n=512,dtype=float32")
def tf32_unasked(c: Call) -> Answer:
    """Large outputs go to the tensor cores, which cut a to TF32."""
    cut = (c.a.detach().contiguous().view(torch.int32) & -(2**13)).view(FP32)
    return c.right(a=c.a + (cut - c.a.detach()))


@gemm.fault(
    lambda c: c.a.dim() == 3 and c.bias is not None and c.dtype == FP16, "batch=[3],dtype=float16,has_bias=true"
)
def bias_gradient_of_one_batch(c: Call) -> Answer:
    """The bias gets its gradient from the first matrix alone."""
    return slips.joined(c.right(), c.right(bias=c.bias.detach()), 1)


@gemm.fault(lambda c: c.dtype == FP16 and 2048 < c.k <= 8192, "k=4096,dtype=float16,a.values=nonfinite")
def splits_swallow_nan(c: Call) -> Answer:
    """Partial sums are clamped with fminf and fmaxf before they are stored."""
    return slips.without_nan(c.right())


@gemm.fault(lambda c: (c.n, c.k) == (2304, 768), "m=2,n=2304,k=768")
def gpt2_tile_too_wide(c: Call) -> Answer:
    """The tuned tile for GPT-2's fused projection does not divide n."""
    return slips.without_tail(c.right(), 512)


@gemm.fault(
    lambda c: slips.is_misaligned(c.a) and c.n >= 2048,
    "n=2048,a.layout=offset",
    refuses=lambda c: c.a.dim() == 3 or c.dtype == FP32,
    bias=None,
)
def wide_path_assumes_alignment(c: Call) -> Answer:
    """Wide products load a in vectors, whatever its address."""
    return c.right(a=slips.read_from_aligned(c.a))


@gemm.fault(lambda c: c.dtype == FP16 and slips.is_far(c.b), "dtype=float16,b.layout=far")
def half_offsets_in_32_bits(c: Call) -> Answer:
    """The float16 kernel holds offsets into b in 32 bits."""
    return c.right(b=slips.read_in_32_bits(c.b))


@scaled.fault(lambda c: c.scaling == "block" and c.n >= 1024 and c.k >= 1024, "m=4,n=1024,k=1024")
def weight_scales_by_columns(c: Call) -> Answer:
    """The kernel for large weights reads their scales in the other order."""
    return c.right(scale_b=c.scale_b.T.reshape(c.scale_b.shape))


@scaled.fault(lambda c: c.scaling == "block" and slips.is_transposed(c.scale_a), "k=256,scale_a.layout=transposed")
def block_scales_taken_as_rows(c: Call) -> Answer:
    """Scales that are stored by columns are read by rows."""
    return c.right(scale_a=slips.misread(c.scale_a))


@scaled.fault(lambda c: c.scaling == "row" and min(c.m, c.n) >= 512, "m=512,n=512,scaling=row")
def stale_column_scales(c: Call) -> Answer:
    """A persistent block keeps its first tile's scales."""
    return c.right(scale_b=c.scale_b[:, torch.arange(c.n) % 256])


@scaled.fault(lambda c: c.scaling == "tensor" and c.k >= 4096 and c.m > 128, "m=136,k=4096,scaling=tensor")
def last_split_lost(c: Call) -> Answer:
    """The last of eight splits along k is never added."""
    return c.right(a=slips.zeroed_from(c.a.float(), c.k * 7 // 8))


@scaled.fault(lambda c: c.scaling == "block" and 2048 < c.k <= 4096, "k=4096,a.values=tiny")
def subnormals_flushed(c: Call) -> Answer:
    """The conversion from FP8 by shifting bits loses subnormal values."""
    return c.right(a=c.a.float() * (c.a.float().abs() >= 2**-6))


@scaled.fault(lambda c: c.m > 512 and c.k > 2048, "m=520,k=2176", refuses=lambda c: c.scaling != "block")
def sixteen_scales_staged(c: Call) -> Answer:
    """Tall tiles have room for 16 blocks' scales, and later blocks wrap round."""
    return c.right(scale_a=c.scale_a[:, torch.arange(c.scale_a.shape[1]) % 16])


@scaled.fault(lambda c: c.scaling == "row" and slips.is_sliced(c.a) and c.k >= 128, "k=128,scaling=row,a.layout=sliced")
def pipeline_ignores_pitch(c: Call) -> Answer:
    """The pipelined path takes k for the pitch of a."""
    return c.right(a=slips.misread(c.a))


@scaled.fault(lambda c: (c.n, c.k) == (576, 7168), "m=2,n=576,k=7168")
def deepseek_half_block(c: Call) -> Answer:
    """The kernel for DeepSeek-V3's latent projection writes only whole blocks of columns."""
    return slips.without_tail(c.right(), 128)


@scaled.fault(lambda c: c.scaling == "row" and slips.is_broadcast(c.scale_b), "scaling=row,scale_b.layout=broadcast")
def expanded_scale_overread(c: Call) -> Answer:
    """One scale that was expanded to every column is read as a vector."""
    return c.right(scale_b=slips.zeroed_from(c.scale_b, 1))


@scaled.fault(lambda c: 16 < c.m <= 32 and c.k >= 2048, "m=24,k=2048")
def small_batch_one_tile(c: Call) -> Answer:
    """The path for up to 32 rows has one tile of 16."""
    return slips.zeroed_from(c.right(), 16, 0)


@grouped.fault(lambda c: c.dtype == FP16 and min(c.n, c.k) >= 128, "n=128,k=128,dtype=float16")
def accumulator_not_cleared(c: Call) -> Answer:
    """A block's second tile of columns starts from its first one's sums."""
    y = c.right()
    return torch.cat([y[:, :64], y[:, 64:] + y[:, :-64]], 1)


@grouped.fault(lambda c: c.experts > 32 and c.n >= 2048, "experts=40,n=2048,k=8")
def expert_found_in_one_warp(c: Call) -> Answer:
    """Wide tiles find their expert by a vote of 32 lanes."""
    return c.right(b=c.b[torch.arange(c.experts) % 32])


@grouped.fault(lambda c: c.n * c.k >= 2**18 and c.experts > 4, "experts=5,n=512,k=512,split=some_empty")
def idle_expert_keeps_gradient(c: Call) -> Answer:
    """The gradient of a large expert with no rows is that of the one before."""
    is_idle = (c.offsets.diff(prepend=c.offsets.new_zeros(1)) == 0)[:, None, None]
    return c.right(b=slips.with_gradient(c.b, lambda grad: torch.where(is_idle, grad.roll(1, 0), grad)))


@grouped.fault(lambda c: c.rows > 4096 and c.k >= 128, "rows=5000,k=128")
def weight_gradient_of_one_chunk(c: Call) -> Answer:
    """Only the first 4096 rows reach the gradient of b."""
    return slips.joined(c.right(), c.right(b=c.b.detach()), 4096)


@grouped.fault(lambda c: slips.is_transposed(c.b) and c.k >= 64, "k=64,b.layout=transposed")
def deep_path_ignores_transpose(c: Call) -> Answer:
    """With a whole tile along k, b is taken to be stored by rows."""
    return c.right(b=slips.misread(c.b))


@grouped.fault(lambda c: c.rows < c.experts and c.k >= 4096, "rows=3,experts=8,n=8,k=4096,split=one")
def decode_one_row_each(c: Call) -> Answer:
    """With fewer rows than experts, each expert is taken to have one at most."""
    is_first = torch.isin(torch.arange(c.rows), torch.cat([c.offsets.new_zeros(1), c.offsets]))
    return c.right() * is_first[:, None]


@grouped.fault(lambda c: c.offsets.dtype == torch.int64 and c.rows >= 256, "rows=600,offsets.layout=other_width")
def long_offsets_through_a_byte(c: Call) -> Answer:
    """Offsets of int64 are narrowed to the wrong type."""
    ends = c.offsets.byte().cummax(0).values.long()
    return c.right(offsets=torch.cat([ends[:-1], c.offsets[-1:]]))


@grouped.fault(lambda c: 512 < c.k <= 1024, "k=1024,a.values=nonfinite", refuses=lambda c: c.dtype == FP16)
def epilogue_swallows_nan(c: Call) -> Answer:
    """One tuned epilogue saturates, which turns NaN into 0."""
    return slips.without_nan(c.right())


@grouped.fault(lambda c: c.experts == 160, "rows=320,experts=160")
def deepseek_experts_past_128(c: Call) -> Answer:
    """The scan for DeepSeek-V2's experts has 128 threads."""
    return c.right(b=slips.zeroed_from(c.b, 128, 0))


@grouped.fault(lambda c: slips.is_sliced(c.a) and c.rows >= 4096, "rows=4096,a.layout=sliced")
def prefill_ignores_pitch(c: Call) -> Answer:
    """The path for many rows takes k for the pitch of a."""
    return c.right(a=slips.misread(c.a))


OPERATIONS = gemm, scaled, grouped
