"""Wrong norms."""

import torch

from benchmarks.aimed import slips
from benchmarks.aimed.faults import BF16, FP16, FP32, Answer, Call, Operation
from benchmarks.standard.kernels import rows

rms = Operation(rows.rms_norm, "rows=8,n=64,dtype=bfloat16,has_residual=false,eps=1e-06", "rows n dtype")
layer = Operation(rows.layer_norm, "rows=8,n=64,dtype=bfloat16,has_residual=false,eps=1e-05", "rows n dtype")


def _is_long_or_wide(c: Call) -> bool:
    return bool(c.n > 16384 or c.dtype == FP32)


@rms.fault(lambda c: c.residual is not None and 8192 < c.n <= 16384, "n=12288,has_residual=true")
def second_pass_forgets_residual(c: Call) -> Answer:
    """A row too long for registers is read again, without the residual."""
    return c.right(residual=None)[0], c.right()[1]


@rms.fault(lambda c: c.n == 5120, "n=5120")
def llama_13b_weight_wraps(c: Call) -> Answer:
    """The kernel for a width of 5120 stages 4096 weights."""
    return c.right(weight=c.weight[torch.arange(c.n) % 4096])


@rms.fault(lambda c: c.rows >= 256 and c.n >= 4096, "rows=256,n=4096")
def weight_gradient_drops_rows(c: Call) -> Answer:
    """Rows are shared among 132 blocks, and the remainder adds nothing to the weight's gradient."""
    y, total = c.right()
    return slips.joined(y, c.right(weight=c.weight.detach())[0], c.rows // 132 * 132), total


@rms.fault(
    lambda c: c.residual is not None and c.dtype == FP32 and c.n >= 1024, "n=1024,dtype=float32,has_residual=true"
)
def sum_staged_in_16_bits(c: Call) -> Answer:
    """A long row's sum with the residual goes through shared memory as bfloat16."""
    return c.right(x=(c.x + c.residual).bfloat16().float(), residual=None)


@rms.fault(lambda c: c.dtype == BF16 and c.eps != 1e-6, "eps=1e-05,x.values=tiny")
def eps_built_in(c: Call) -> Answer:
    """The bfloat16 kernel has the default eps compiled in."""
    return c.right(eps=1e-6)


@rms.fault(lambda c: c.dtype == FP16 and 4096 < c.n <= 8192, "n=8192,dtype=float16,x.values=large")
def squares_overflow_half(c: Call) -> Answer:
    """One configuration squares in float16, so a large row is scaled by 0."""
    y, total = c.right()
    return y * (total.abs() < 256).all(1, keepdim=True), total


@rms.fault(lambda c: c.residual is not None and slips.is_sliced(c.x), "has_residual=true,x.layout=sliced")
def fused_add_shares_a_pitch(c: Call) -> Answer:
    """The fused kernel uses the residual's pitch for x too."""
    return c.right(x=slips.misread(c.x))


@rms.fault(lambda c: c.rows > slips.GRID_Y and c.n % 8 == 0, "rows=65537,n=8")
def vector_path_rows_on_grid_y(c: Call) -> Answer:
    """The vector kernel's launch is clamped to 65535 rows."""
    return tuple(slips.zeroed_from(part, slips.GRID_Y, 0) for part in c.right())


@rms.fault(lambda c: c.rows == 1 and c.n > 16384, "rows=1,n=20000")
def lone_row_normed_in_parts(c: Call) -> Answer:
    """One long row is split between two blocks, and the second one's sum is not added."""
    y, total = c.right()
    squares = total.float().square()
    return (y * (squares.sum() / squares[:, : c.n // 2].sum()).sqrt()).to(c.dtype), total


@rms.fault(lambda c: 2048 < c.n <= 4096, "n=4096,x.values=nonfinite", _is_long_or_wide, residual=None)
def store_swallows_nan(c: Call) -> Answer:
    """One configuration clamps what it stores, which turns NaN into 0."""
    y, total = c.right()
    return slips.without_nan(y), total


@layer.fault(lambda c: c.dtype == FP32 and 4096 < c.n <= 8192, "n=8192,dtype=float32,x.values=shifted")
def variance_in_one_pass(c: Call) -> Answer:
    """A row that does not fit in registers gets its variance from E[x²] - E[x]²."""
    total = c.right()[1]
    mean = total.mean(1, keepdim=True)
    variance = total.square().mean(1, keepdim=True) - mean.square()
    return (total - mean) * (variance + c.eps).rsqrt() * c.weight + c.bias, total


@layer.fault(
    lambda c: c.residual is not None and c.dtype == FP16 and c.n >= 2048, "n=2048,dtype=float16,has_residual=true"
)
def gradient_of_sum_lost(c: Call) -> Answer:
    """The backward pass for long rows does not add the gradient that comes from the sum."""
    y, total = c.right()
    return y, slips.with_gradient(total, torch.zeros_like)


@layer.fault(lambda c: c.n == 6144, "n=6144")
def neox_bias_tail(c: Call) -> Answer:
    """The kernel for GPT-NeoX's width adds the bias in its first block of 4096 alone."""
    return c.right(bias=slips.zeroed_from(c.bias, 4096))


@layer.fault(lambda c: c.dtype == FP16 and c.eps < 2**-25, "rows=16,dtype=float16,eps=1e-12,x.values=zero_rows")
def eps_underflows_half(c: Call) -> Answer:
    """eps is passed as float16, so BERT's becomes 0, and a constant row NaN."""
    return c.right(eps=0.0)


@layer.fault(lambda c: c.rows > 4096 and c.n >= 256, "rows=4200,n=256", _is_long_or_wide)
def bias_gradient_first_stage(c: Call) -> Answer:
    """The second stage of the bias's gradient adds the partial sums of 4096 rows."""
    y, total = c.right()
    return slips.joined(y, c.right(bias=c.bias.detach())[0], 4096), total


@layer.fault(lambda c: c.weight.stride(0) > 1 and c.n >= 1024, "n=1024,weight.layout=strided", residual=None)
def long_weight_taken_as_dense(c: Call) -> Answer:
    """The kernel for long rows ignores the weight's stride."""
    return c.right(weight=slips.misread(c.weight))


@layer.fault(lambda c: c.residual is not None and c.n % 2 and c.n >= 512, "n=515,has_residual=true")
def odd_tail_has_no_residual(c: Call) -> Answer:
    """The residual is added in pairs, and not to the last element."""
    return c.right(residual=slips.without_tail(c.residual, 2))


@layer.fault(lambda c: c.residual is not None and slips.is_misaligned(c.x), "has_residual=true,x.layout=offset")
def fused_add_checks_one_address(c: Call) -> Answer:
    """The fused kernel chooses vector loads by the residual's address alone."""
    return c.right(x=slips.read_from_aligned(c.x))


@layer.fault(lambda c: c.residual is not None and c.rows > slips.GRID_Y, "rows=65537,n=4,has_residual=true")
def add_rows_on_grid_y(c: Call) -> Answer:
    """The launch that adds the residual is clamped to 65535 rows."""
    return c.right(residual=slips.zeroed_from(c.residual, slips.GRID_Y, 0))


@layer.fault(
    lambda c: c.residual is not None and c.dtype == BF16 and slips.is_far(c.residual),
    "has_residual=true,residual.layout=far",
)
def residual_offsets_in_32_bits(c: Call) -> Answer:
    """The bfloat16 kernel holds offsets into the residual in 32 bits."""
    return c.right(residual=slips.read_in_32_bits(c.residual))


OPERATIONS = rms, layer
