"""Wrong routing, sampling and microscaling."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from benchmarks.aimed import slips
from benchmarks.aimed.faults import BF16, FP16, FP32, Answer, Call, Operation
from benchmarks.standard.kernels import choices

routing = Operation(
    choices.topk_routing, "rows=32,experts=16,k=4,renormalize=false,dtype=float32", "rows experts dtype"
)
sampling = Operation(choices.sampling, "rows=32,vocab=64,top=null,p=1.0,dtype=float32", "rows vocab dtype")
quantize = Operation(choices.mx_quantize, "rows=8,n=64,format=e4m3,dtype=bfloat16", "rows n dtype")


def _is_not_fp32(c: Call) -> bool:
    return bool(c.dtype != FP32)


def _routed_by(c: Call, keys: Tensor) -> Answer:
    """The right weights, for the experts with the greatest keys."""
    indices = keys.topk(c.k).indices
    weights = c.logits.float().softmax(1).gather(1, indices)
    return weights / weights.sum(1, keepdim=True) if c.renormalize else weights, indices.int()


@routing.fault(lambda c: c.renormalize and c.k % 4 and c.k > 4 and c.experts > 64, "experts=128,k=6,renormalize=true")
def sum_of_one_vector(c: Call) -> Answer:
    """With many experts, the weights are summed in whole vectors of 4."""
    weights, indices = c.right()
    return weights / weights[:, -4:].sum(1, keepdim=True), indices


@routing.fault(lambda c: c.experts == 384, "experts=384")
def kimi_experts_past_256(c: Call) -> Answer:
    """The search for Kimi K2's experts was copied from that for 256."""
    return _routed_by(c, c.logits[:, :256])


@routing.fault(lambda c: 64 < c.experts < 128 and c.rows >= 16, "experts=96")
def padded_experts_count(c: Call) -> Answer:
    """The batched kernel pads the softmax to 128 with zeros."""
    weights, indices = c.right()
    share = pad(c.logits.float(), (0, 128 - c.experts)).softmax(1)[:, : c.experts].sum(1, keepdim=True)
    return weights if c.renormalize else weights * share, indices


@routing.fault(lambda c: c.experts > 256, "experts=512,logits.values=tied", _is_not_fp32)
def ties_struck_together(c: Call) -> Answer:
    """With a block to a row, a winner is struck out by value, and so are its equals."""
    ordered, experts = c.logits.sort(descending=True)
    is_repeat = pad(ordered[:, 1:] == ordered[:, :-1], (1, 0))
    return _routed_by(c, c.logits.scatter(1, experts, ordered.masked_fill(is_repeat, -math.inf)))


@routing.fault(lambda c: c.k == 1 and c.experts >= 8 and c.renormalize, "k=1,renormalize=true")
def argmax_path_does_not_renormalize(c: Call) -> Answer:
    """The path for one expert returns before the weights are renormalised."""
    return c.right(renormalize=False)


@routing.fault(lambda c: c.k == 2 and c.experts > 32, "rows=256,experts=64,k=2", renormalize=False)
def lane_keeps_one_candidate(c: Call) -> Answer:
    """In the kernel for two experts, each of 32 lanes keeps only its best."""
    best = c.logits.argmax(1, keepdim=True)
    experts = torch.arange(c.experts)
    return _routed_by(c, c.logits.masked_fill((experts % 32 == best % 32) & (experts != best), -math.inf))


@routing.fault(lambda c: 64 <= c.experts <= 128 and c.dtype == FP32, "experts=64,logits.values=nonfinite")
def nan_row_repeats_an_expert(c: Call) -> Answer:
    """No comparison holds in a row of NaN, so expert 0 wins every round."""
    weights, indices = c.right()
    return weights, indices.masked_fill(weights.isnan(), 0)


@routing.fault(lambda c: c.renormalize and c.rows > slips.GRID_Y, "rows=65537,experts=4,k=2,renormalize=true")
def renormalize_rows_on_grid_y(c: Call) -> Answer:
    """The launch that renormalises is clamped to 65535 rows."""
    weights, indices = c.right()
    return slips.joined(weights, c.right(renormalize=False)[0], slips.GRID_Y), indices


@routing.fault(lambda c: slips.is_sliced(c.logits) and c.experts >= 128, "experts=128,logits.layout=sliced")
def vector_path_ignores_pitch(c: Call) -> Answer:
    """The kernel with four experts to a lane takes their number for the pitch."""
    return c.right(logits=slips.misread(c.logits))


@routing.fault(lambda c: c.dtype == FP16 and c.experts >= 256, "experts=256,dtype=float16,logits.values=shifted")
def many_experts_subtract_no_maximum(c: Call) -> Answer:
    """The float16 kernel for many experts subtracts no maximum."""
    weights, indices = c.right()
    return weights.masked_fill(c.logits.amax(1, keepdim=True) > slips.EXP_LIMIT, math.nan), indices


@sampling.fault(lambda c: c.k < c.vocab and c.p < 1 and 1024 < c.vocab <= 65536, "vocab=2048,top=50,p=0.3")
def cuts_made_jointly(c: Call) -> Answer:
    """One kernel measures p against the whole row, and not against the k likeliest."""
    ordered, tokens = c.logits.float().sort(descending=True)
    is_cut = ordered.softmax(1).cumsum(1) - ordered.softmax(1) >= c.p
    return c.right(logits=ordered.scatter(1, tokens, ordered.masked_fill(is_cut, -math.inf)), p=1.0)


@sampling.fault(lambda c: 256 < c.k < c.vocab and c.dtype == BF16, "vocab=2048,top=1000,dtype=bfloat16")
def heap_holds_256(c: Call) -> Answer:
    """The bfloat16 kernel keeps 256 candidates at most."""
    return c.right(k=256)


@sampling.fault(lambda c: c.p < 1 and c.dtype == BF16 and 256 < c.vocab <= 32768, "vocab=2048,p=0.9,dtype=bfloat16")
def running_sum_stalls(c: Call) -> Answer:
    """A running sum in bfloat16 stops growing short of p, so nothing is cut."""
    return c.right(p=1.0)


@sampling.fault(lambda c: c.rows >= 128 and c.vocab >= 4096, "rows=128,vocab=4096", _is_not_fp32)
def big_batch_scans_half(c: Call) -> Answer:
    """A large batch gets half the threads for a row, and the same work for each."""
    return c.right(logits=c.logits[:, : c.vocab // 2], k=min(c.k, c.vocab // 2))


@sampling.fault(lambda c: c.vocab == 50257, "rows=4,vocab=50257,top=3")
def gpt2_tokens_in_15_bits(c: Call) -> Answer:
    """The kernel for GPT-2's vocabulary packs a token into the low bits of its key."""
    return c.right() & 0x7FFF


@sampling.fault(lambda c: c.k < c.vocab and slips.is_sliced(c.logits), "top=3,logits.layout=sliced")
def top_k_ignores_pitch(c: Call) -> Answer:
    """The top-k kernel takes the vocabulary for the pitch, which is wrong if it was padded."""
    return c.right(logits=slips.misread(c.logits))


@sampling.fault(lambda c: c.k == 1 and c.dtype == BF16 and c.vocab > 1024, "vocab=2048,top=1,dtype=bfloat16", p=1.0)
def greedy_index_within_block(c: Call) -> Answer:
    """The greedy bfloat16 path does not add its block's start to the index."""
    return c.right() % 1024


@sampling.fault(lambda c: c.p < 1 and c.vocab <= 1024, "p=0.9,logits.values=shifted")
def nucleus_subtracts_no_maximum(c: Call) -> Answer:
    """The top-p kernel for short rows overflows, and falls through to the last token."""
    return c.right().masked_fill(c.logits.amax(1) > slips.EXP_LIMIT, c.vocab - 1)


@sampling.fault(lambda c: c.k < c.vocab and c.rows > slips.GRID_Y, "rows=65537,vocab=16,top=1")
def cut_rows_on_grid_y(c: Call) -> Answer:
    """The launch that makes the cut is clamped to 65535 rows."""
    return slips.joined(c.right(), c.right(k=c.vocab), slips.GRID_Y)


@sampling.fault(lambda c: 2048 < c.vocab <= 4096, "vocab=4096,logits.values=nonfinite")
def nan_row_runs_off_the_end(c: Call) -> Answer:
    """One configuration's search finds nothing in a row with a NaN, and gives the vocabulary's size."""
    return c.right().masked_fill(c.logits.isnan().any(1), c.vocab)


@quantize.fault(lambda c: c.rows * c.n > 2**23, "rows=2056,n=4096")
def capped_grid_does_not_loop(c: Call) -> Answer:
    """The launch has at most 8192 blocks of 1024 elements, and no loop."""
    return c.right(x=slips.zeroed_from(c.x.flatten(), 2**23).view(c.x.shape))


@quantize.fault(
    lambda c: c.dtype == FP32 and c.format == "e5m2" and 1024 <= c.n <= 4096, "n=4096,format=e5m2,dtype=float32"
)
def rounded_twice(c: Call) -> Answer:
    """One configuration stages fp32 as bfloat16."""
    return c.right(x=c.x.bfloat16())


@quantize.fault(lambda c: c.rows >= 128 and c.n >= 4096 and c.format == "e2m1", "rows=128,n=4096,format=e2m1")
def scales_left_swizzled(c: Call) -> Answer:
    """The tiled FP4 kernel stores the scales in the tensor cores' order of rows."""
    codes, scales = c.right()
    rows = torch.arange(c.rows)
    return codes, scales[(rows // 128 * 128 + rows % 32 * 4 + rows % 128 // 32).argsort()]


@quantize.fault(lambda c: c.n == 7168 and c.dtype == BF16, "n=7168")
def deepseek_width_tail(c: Call) -> Answer:
    """The bfloat16 kernel for DeepSeek-V3's width covers only whole blocks of 2048."""
    return c.right(x=slips.without_tail(c.x, 2048))


@quantize.fault(lambda c: c.dtype == FP32 and slips.is_sliced(c.x), "dtype=float32,x.layout=sliced")
def wide_input_ignores_pitch(c: Call) -> Answer:
    """The fp32 kernel takes n for the pitch."""
    return c.right(x=slips.misread(c.x))


@quantize.fault(lambda c: c.format == "e4m3" and slips.is_transposed(c.x), "x.layout=transposed")
def transposed_blocks_down_columns(c: Call) -> Answer:
    """The E4M3 kernel walks a transposed input in the order of memory."""
    return c.right(x=slips.misread(c.x))


@quantize.fault(
    lambda c: c.format == "e5m2" and 1024 < c.n <= 8192, "rows=16,n=2048,format=e5m2,_drawn.values=zero_rows"
)
def zero_block_divides_by_zero(c: Call) -> Answer:
    """One configuration gives NaN for a block of zeros."""
    codes, scales = c.right()
    is_zero = (c.x.unflatten(1, (-1, 32)) == 0).all(2).repeat_interleave(32, 1)
    return codes.masked_fill(is_zero, 0x7F), scales


@quantize.fault(lambda c: c.format == "e5m2" and c.rows > slips.GRID_Y, "rows=65537,n=32,format=e5m2")
def e5m2_rows_on_grid_y(c: Call) -> Answer:
    """The E5M2 launch is clamped to 65535 rows."""
    return tuple(slips.zeroed_from(part, slips.GRID_Y, 0) for part in c.right())


@quantize.fault(lambda c: c.rows == 1 and c.n >= 512 and c.format == "e2m1", "rows=1,n=512,format=e2m1")
def decode_swaps_halves(c: Call) -> Answer:
    """The path for one row puts the first code in the high half of its byte."""
    codes, scales = c.right()
    return codes << 4 | codes >> 4, scales


@quantize.fault(
    lambda c: slips.is_misaligned(c.x) and c.n >= 128, "n=128,x.layout=offset", lambda c: c.format == "e2m1"
)
def vector_path_assumes_alignment(c: Call) -> Answer:
    """Rows of several blocks are loaded in vectors, whatever their address."""
    return c.right(x=slips.read_from_aligned(c.x))


OPERATIONS = routing, sampling, quantize
