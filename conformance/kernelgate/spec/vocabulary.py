"""The names that a spec can use."""

from kernelgate.model import catalog

CHECKS = tuple(check.name for check in catalog.CHECKS)
SKIPPABLE_CHECKS = tuple(check.name for check in catalog.CHECKS if check.skippable)
SANITIZERS = tuple(check.name for check in catalog.SANITIZERS)

FILLS = ("normal", "uniform", "bits", "zeros", "edges", "nonfinite")
FILLS_WITH_ARGUMENTS = ("normal", "uniform", "constant", "values")

AUTO_KEYS = ("steps", "operands", "sums", "functions")
OF_AN_INPUT = "inputs."  # starts a key of `auto`, such as `inputs.q`, for the format that a kernel quantizes it to
INT8 = "int8"  # such a format, besides the floats
CHAIN = "chain"  # a value of `sums`: any number of terms may be added one by one
PLAIN_RULES = ("auto", "exact", "fma", "one_of", "bound", "distribution")
SEED = "seed"  # the param that the check `distribution` varies
RULES_WITH_LIMIT = ("lsb", "ulp", "atol", "rtol", "exact_fraction", "cosine", "relative_l2")

VARIED = ("values", "parameters", "layouts", "shapes")  # what may be varied in an example, the simplest first

ARRAYS = ("numpy", "jax", "cupy")
NOT_FOR_JAX = dict.fromkeys(("stream", "overlap", "graph"), "JAX chooses its own streams")  # checks, on a device

DEVICES = ("cpu", "cuda", "npu", "xpu", "mps", "hpu", "xla", "mtia", "musa", "mlu")

# A module under `requires`, and the extra of this package that brings it.
EXTRAS = {"triton": "triton", "cutlass": "cute", "asc": "ascend"}

# Bytes per element.
FLOATS = {
    **{"float64": 8, "float32": 4, "float16": 2, "bfloat16": 2},
    **{"complex128": 16, "complex64": 8, "complex32": 4},
    **{f"float8_{kind}": 1 for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")},
}
INTEGERS = {
    **{f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "bool": 1,
    "float4_e2m1fn_x2": 1,  # two packed codes, which torch cannot compute with
}
DTYPES = FLOATS | INTEGERS
PRECISIONS = ("tf32", *(name for name in FLOATS if "complex" not in name and "e8m0" not in name))

# A bare `long` or `half` is not here: as an axis value it is as likely to be a plain word.
_TORCH_NAMES = {"half": "float16", "float": "float32", "double": "float64", "cfloat": "complex64"}
_TORCH_NAMES |= {"short": "int16", "int": "int32", "long": "int64", "cdouble": "complex128"}
DTYPE_ALIASES = {
    **{"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"},
    **{f"torch.{alias}": name for alias, name in _TORCH_NAMES.items()},
    **{f"torch.{name}": name for name in DTYPES},
}
