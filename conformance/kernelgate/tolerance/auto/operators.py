"""Sort torch's operators by how they round. An in-place form has the kind of its plain one."""

import enum
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kernelgate.tolerance.auto import sums


class Kind(enum.Enum):
    UNFOLLOWED = enum.auto()  # runs on the real tensors: it reads no values, or its result depends on the dtype
    MOVE = enum.auto()  # exact, and gives the same whether its operands are rounded before it or its result after
    EXACT = enum.auto()
    JUMP = enum.auto()  # exact, and gives whole numbers
    ORDER = enum.auto()  # exact, and gives indices too
    SORT = enum.auto()  # the same, and equal values may come in any order
    CAST = enum.auto()
    STEP = enum.auto()
    DIVISION = enum.auto()
    POWER = enum.auto()
    FUNCTION = enum.auto()
    EXPONENTIAL = enum.auto()  # a function that scales its argument first
    PRODUCT = enum.auto()
    SUM = enum.auto()
    COMPOSITE = enum.auto()


_NAMES = {
    Kind.UNFOLLOWED: """
        empty empty_like empty_strided empty_permuted new_empty new_empty_strided zeros zeros_like new_zeros ones
        ones_like new_ones eye nextafter rand rand_like randn randn_like randint randint_like normal uniform bernoulli
        exponential multinomial is_same_size""",
    Kind.MOVE: """
        clone cat stack index _unsafe_index _unsafe_masked_index index_select gather take embedding masked_select
        where masked_fill masked_scatter index_put _index_put_impl _unsafe_index_put index_copy index_fill scatter put
        slice_scatter select_scatter diagonal_scatter as_strided_scatter select_backward slice_backward flip rev roll
        repeat tril triu diag_embed block_diag constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d
        replication_pad1d replication_pad2d replication_pad3d im2col pixel_shuffle pixel_unshuffle channel_shuffle
        upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d _upsample_nearest_exact2d
        reshape fill zero neg relu clamp clamp_min clamp_max hardtanh maximum minimum fmax fmin amax amin
        _pack_padded_sequence""",
    Kind.EXACT: """
        abs copysign nan_to_num frac frexp threshold threshold_backward hardtanh_backward hardshrink aminmax complex
        conj_physical _conj_physical remainder fmod full full_like new_full scalar_tensor _unique2 unique_dim
        unique_consecutive histc _local_scalar_dense eq ne lt le gt ge equal isnan isinf isposinf isneginf signbit isin
        logical_and logical_or logical_xor logical_not any all nonzero count_nonzero bucketize searchsorted""",
    Kind.JUMP: "round floor ceil trunc sign heaviside floor_divide",
    Kind.ORDER: """
        max min argmax argmin cummax cummin kthvalue median nanmedian mode max_pool2d_with_indices
        max_pool3d_with_indices adaptive_max_pool2d adaptive_max_pool3d""",
    Kind.SORT: "sort topk",
    Kind.CAST: "_to_copy convert_element_type",
    Kind.STEP: "add sub rsub mul ldexp arange linspace",
    Kind.DIVISION: "div true_divide",
    Kind.POWER: "pow",
    Kind.FUNCTION: """
        sqrt rsqrt reciprocal log log2 log10 log1p tanh erf erfinv asin acos atan atan2 asinh acosh atanh hypot
        lgamma digamma angle""",
    Kind.EXPONENTIAL: "exp exp2 expm1 sigmoid sinh cosh erfc sin cos tan polar logspace",
}

# These store a Python scalar in a tensor, or compare one with it.
WITH_STORED_SCALARS = frozenset(
    "eq ne lt le gt ge fill masked_fill index_fill full full_like new_full scalar_tensor".split()  # noqa: SIM905
)
PRODUCTS: dict[str, Callable[..., Any]] = {
    "mm": sums.matrix_product,
    "bmm": sums.matrix_product,
    "convolution": sums.convolution,
    "convolution_backward": sums.convolution_gradients,
}
_SCATTERS = """
    index_add scatter_add index_put _index_put_impl _unsafe_index_put scatter put scatter_reduce index_reduce
    segment_reduce bincount col2im embedding_dense_backward max_pool2d_with_indices_backward
    max_pool3d_with_indices_backward adaptive_max_pool2d_backward adaptive_max_pool3d_backward"""
_AVERAGES = """
    avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d avg_pool2d_backward _adaptive_avg_pool2d_backward
    avg_pool3d_backward _adaptive_avg_pool3d_backward"""
SUMS: dict[str, Callable[..., Any]] = {
    "sum": sums.reduction,
    "cumsum": sums.running_sum,
    "prod": sums.product,
    "cumprod": sums.product,
    "logcumsumexp": sums.running_log_sum,
    "_logcumsumexp": sums.running_log_sum,
    "_fft_c2c": sums.fourier_transform,
    "_fft_r2c": sums.fourier_transform,
    "_fft_c2r": sums.fourier_transform,
    **dict.fromkeys(_SCATTERS.split(), sums.scatter),
    **dict.fromkeys(_AVERAGES.split(), sums.average),
}
_KINDS = dict.fromkeys(SUMS, Kind.SUM) | dict.fromkeys(PRODUCTS, Kind.PRODUCT)
_KINDS |= {name: kind for kind, names in _NAMES.items() for name in names.split()}

_CONTINUOUS = frozenset("abs aminmax full full_like new_full scalar_tensor isnan isinf nan_to_num".split())  # noqa: SIM905
# On the flat side of one of these, no small error shows, until one takes the value across.
_KINKS = frozenset("relu clamp clamp_min clamp_max hardtanh maximum minimum fmax fmin".split())  # noqa: SIM905


def has_edge(kind: Kind, name: str) -> bool:
    """Whether a result may jump, or start to move, where a finite, real operand moves a little."""
    if kind is Kind.EXACT:
        return name not in _CONTINUOUS
    return kind in (Kind.JUMP, Kind.ORDER, Kind.SORT) or name in ("atan2", "angle") or name in _KINKS


def kind_of(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Kind:
    """Some operators' options change their kind."""
    kind = _KINDS.get(name, Kind.COMPOSITE)
    if name in SUMS and kind is Kind.MOVE:  # index_put and scatter add only if they are told to
        return (
            Kind.SUM if kwargs.get("accumulate") or kwargs.get("reduce") or any(a is True for a in args[3:4]) else kind
        )
    if kind is Kind.SUM and any(isinstance(option, str) and option.endswith(("max", "min")) for option in args):
        return Kind.EXACT
    if name in ("mm", "bmm") and len(args) > 2:  # `out_dtype`
        return Kind.COMPOSITE
    if kwargs.get("rounding_mode"):
        return Kind.JUMP
    if kwargs.get("decimals") or (kwargs.get("alpha", 1) != 1 and kind is Kind.STEP):
        return Kind.COMPOSITE
    return kind
