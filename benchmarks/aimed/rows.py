"""Wrong softmax, SwiGLU and cross-entropy."""

import math

import torch
from torch.nn.functional import pad

from benchmarks.aimed import slips
from benchmarks.aimed.faults import BF16, FP16, FP32, Answer, Call, Operation
from benchmarks.standard.kernels import rows

softmax = Operation(rows.softmax, "rows=8,n=64,dtype=bfloat16", "rows n dtype")
swiglu = Operation(rows.swiglu, "rows=8,n=64,dtype=bfloat16", "rows n dtype")
entropy = Operation(
    rows.cross_entropy,
    "rows=12,vocab=64,dtype=bfloat16,ignored=0,ignore_index=-100,label_smoothing=0.0,reduction=mean",
    "rows vocab dtype",
)


@softmax.fault(lambda c: c.dtype == FP32 and 2048 < c.n <= 4096 and c.n % 1024 == 0, "n=3072,dtype=float32")
def unmasked_block_pads_with_zero(c: Call) -> Answer:
    """A multiple of 1024 is thought to need no mask in a block of 4096."""
    return c.right(x=pad(c.x, (0, 4096 - c.n)))[:, : c.n].contiguous()


@softmax.fault(lambda c: c.rows >= 256 and c.n >= 4096, "rows=256,n=4096", refuses=lambda c: c.n > 32768)
def persistent_sum_not_cleared(c: Call) -> Answer:
    """A persistent block starts its second row from the first one's sum."""
    y = c.right()
    return slips.joined(y, y / 2, 132)


@softmax.fault(lambda c: c.dtype == FP16 and 4096 < c.n <= 8192, "rows=32,n=8192,dtype=float16,x.values=masked")
def masked_first_chunk(c: Call) -> Answer:
    """The online form subtracts -inf from -inf if a row starts masked."""
    return c.right().masked_fill(c.x[:, :32].isneginf().all(1, keepdim=True), math.nan)


@softmax.fault(lambda c: c.dtype == FP16 and c.n > 131072, "rows=1,n=140000,dtype=float16,x.values=shifted")
def longest_rows_subtract_no_maximum(c: Call) -> Answer:
    """The longest rows save a pass by subtracting no maximum."""
    powers = c.x.float().exp()
    return (powers / powers.sum(1, keepdim=True)).to(c.dtype)


@softmax.fault(lambda c: c.n == 32000, "rows=2,n=32000")
def llama_gradient_tail(c: Call) -> Answer:
    """The backward pass for Llama 2's vocabulary covers only whole blocks."""
    return c.right(x=slips.with_gradient(c.x, lambda grad: slips.without_tail(grad, 1024)))


@softmax.fault(lambda c: slips.is_transposed(c.x) and c.n >= 2048, "n=2048,x.layout=transposed")
def block_path_ignores_strides(c: Call) -> Answer:
    """Only the kernel for short rows takes strides."""
    return c.right(x=slips.misread(c.x))


@softmax.fault(lambda c: c.rows > slips.GRID_Y and c.n >= 8, "rows=65537,n=8")
def warp_path_rows_on_grid_y(c: Call) -> Answer:
    """The launch with several lanes to a row is clamped to 65535 rows."""
    return slips.zeroed_from(c.right(), slips.GRID_Y, 0)


@softmax.fault(
    lambda c: c.dtype == FP32 and 64 < c.n <= 512, "rows=17,n=256,dtype=float32,x.layout=broadcast,x.values=large"
)
def maximum_starts_at_zero(c: Call) -> Answer:
    """In the kernel with a warp to a row, the maximum starts at 0. The witness has rows of one low value."""
    powers = (c.x - c.x.detach().amax(1, keepdim=True).clamp(min=0)).exp()
    return (powers / powers.sum(1, keepdim=True)).contiguous()


@softmax.fault(lambda c: c.dtype == BF16 and 1024 < c.n <= 2048, "n=2048,x.values=nonfinite")
def clamp_swallows_nan(c: Call) -> Answer:
    """A clamp before the fast exp turns NaN into a low score."""
    return c.right(x=c.x.masked_fill(c.x.isnan(), -1e4))


@softmax.fault(lambda c: c.rows == 1 and 32768 < c.n <= 131072, "rows=1,n=50257")
def lone_row_halves_not_joined(c: Call) -> Answer:
    """One long row is split between two blocks, each of which divides by its own sum."""
    return torch.cat([c.right(x=half) for half in c.x.chunk(2, 1)], 1)


@swiglu.fault(lambda c: c.n == 11008, "n=11008")
def llama_width_tail(c: Call) -> Answer:
    """The kernel for Llama 2's width covers only whole blocks."""
    return slips.without_tail(c.right(), 1024)


@swiglu.fault(lambda c: slips.is_sliced(c.gate) and slips.is_sliced(c.up), "gate.layout=sliced,up.layout=sliced")
def two_slices_taken_as_halves(c: Call) -> Answer:
    """Two sliced inputs are taken for halves of one tensor, so up is read just after gate."""
    return c.right(up=c.gate.roll(-1, 0) + 0 * c.up)


@swiglu.fault(lambda c: c.rows >= 256 and c.n >= 4096, "rows=256,n=4096")
def big_tiles_swap_operands(c: Call) -> Answer:
    """The launch with two-dimensional tiles passes its inputs in the other order."""
    return c.right(gate=c.up, up=c.gate)


@swiglu.fault(lambda c: c.dtype == FP32 and 1024 < c.n <= 4096, "n=2048,dtype=float32,gate.values=shifted")
def sigmoid_overflows(c: Call) -> Answer:
    """One configuration has exp(x) / (1 + exp(x)), which is NaN for a large gate."""
    return c.right().masked_fill(c.gate > slips.EXP_LIMIT, math.nan)


@swiglu.fault(lambda c: c.dtype == BF16 and 2048 < c.n <= 8192, "n=4096,up.values=large")
def up_through_half(c: Call) -> Answer:
    """One configuration converts up with saturation to float16's range."""
    return c.right(up=c.up.float().clamp(-65504, 65504))


@swiglu.fault(lambda c: c.rows > slips.GRID_Y and c.n % 8 == 0, "rows=65537,n=8", refuses=lambda c: c.dtype == FP32)
def backward_rows_on_grid_y(c: Call) -> Answer:
    """The launch of the vector backward pass is clamped to 65535 rows."""
    return slips.with_gradient(c.right(), lambda grad: slips.zeroed_from(grad, slips.GRID_Y, 0))


@swiglu.fault(lambda c: c.dtype == FP16 and 512 < c.n <= 1024, "n=1024,dtype=float16,up.values=nonfinite")
def product_swallows_nan(c: Call) -> Answer:
    """One configuration clamps the product, which turns NaN into 0."""
    return slips.without_nan(c.right())


@swiglu.fault(lambda c: c.rows == 1 and 2048 < c.n <= 16384, "rows=1,n=14336")
def lone_row_gradient_term(c: Call) -> Answer:
    """The backward pass for one row takes the sigmoid for a constant."""
    return (c.gate.float() * c.gate.detach().float().sigmoid() * c.up).to(c.dtype)


@swiglu.fault(lambda c: c.dtype == BF16 and slips.is_far(c.up), "up.layout=far")
def up_offsets_in_32_bits(c: Call) -> Answer:
    """The bfloat16 kernel holds offsets into up in 32 bits."""
    return c.right(up=slips.read_in_32_bits(c.up))


@swiglu.fault(lambda c: slips.is_misaligned(c.up) and c.n >= 128, "n=128,up.layout=offset")
def only_gate_address_checked(c: Call) -> Answer:
    """The vector kernel is chosen by the address of gate alone."""
    return c.right(up=slips.read_from_aligned(c.up))


@entropy.fault(
    lambda c: c.label_smoothing and c.dtype == FP16 and c.vocab > 32768,
    "rows=2,vocab=40000,dtype=float16,label_smoothing=0.1",
)
def looped_kernel_does_not_smooth(c: Call) -> Answer:
    """The float16 kernel that loops over blocks is not handed the smoothing."""
    return c.right(label_smoothing=0.0)


@entropy.fault(lambda c: c.ignore_index >= 0 and c.vocab > 32768, "rows=8,vocab=40000,ignored=0.4,ignore_index=1")
def only_negative_targets_ignored(c: Call) -> Answer:
    """The kernel for a large vocabulary tests for a target below 0."""
    return c.right(ignore_index=-100)


@entropy.fault(lambda c: c.reduction == "sum" and c.dtype == FP16, "dtype=float16,ignored=0.4,reduction=sum")
def sum_rebuilt_from_mean(c: Call) -> Answer:
    """The float16 sum is the mean times all the rows, ignored ones included."""
    return (c.right(logits=c.logits.float(), reduction="mean") * c.rows).to(c.dtype)


@entropy.fault(lambda c: c.vocab == 151936, "rows=2,vocab=151936")
def qwen_gradient_tail(c: Call) -> Answer:
    """The backward pass for Qwen's vocabulary covers only whole blocks."""
    return c.right(logits=slips.with_gradient(c.logits, lambda grad: slips.without_tail(grad, 32768)))


@entropy.fault(lambda c: c.label_smoothing and slips.is_sliced(c.logits), "label_smoothing=0.1,logits.layout=sliced")
def smoothing_ignores_pitch(c: Call) -> Answer:
    """The smoothing kernel takes the vocabulary for the pitch."""
    return c.right(logits=slips.misread(c.logits))


@entropy.fault(lambda c: c.rows > 256 and c.vocab >= 4096 and c.reduction == "mean", "rows=260,vocab=4096")
def mean_of_chunk_means(c: Call) -> Answer:
    """Chunks of 256 rows count the same, however many rows they have."""
    chunks = zip(c.logits.float().split(256), c.target.split(256), strict=True)
    return torch.stack([c.right(logits=logits, target=target) for logits, target in chunks]).mean().to(c.dtype)


@entropy.fault(
    lambda c: c.dtype == FP32 and 32768 < c.vocab <= 65536,
    "rows=2,vocab=50257,dtype=float32,logits.values=shifted",
    label_smoothing=0.0,
)
def blocks_joined_without_maximum(c: Call) -> Answer:
    """Two blocks' sums are joined as exp(lse), which overflows."""
    return c.right(logits=c.logits + torch.where(c.logits > slips.EXP_LIMIT, math.inf, 0))


@entropy.fault(
    lambda c: c.label_smoothing and c.dtype == BF16 and c.reduction == "mean", "ignored=1,label_smoothing=0.1"
)
def smoothing_divides_by_no_rows(c: Call) -> Answer:
    """If every row is ignored, the smoothing kernel's gradient is 0 / 0."""
    has_rows = (c.target != c.ignore_index).any()
    return c.right(logits=slips.with_gradient(c.logits, lambda grad: grad / has_rows))


@entropy.fault(lambda c: c.target.dtype == torch.int32, "ignored=0.4,target.layout=other_width")
def narrow_targets_clamped(c: Call) -> Answer:
    """Targets of int32 are clamped before the test for ignored rows."""
    return c.right(target=c.target.long().clamp(min=0))


@entropy.fault(lambda c: c.reduction == "none" and c.rows > slips.GRID_Y, 'rows=65537,vocab=4,reduction="none"')
def unreduced_rows_on_grid_y(c: Call) -> Answer:
    """The launch that keeps each row's loss is clamped to 65535 rows."""
    return slips.zeroed_from(c.right(), slips.GRID_Y)


OPERATIONS = softmax, swiglu, entropy
