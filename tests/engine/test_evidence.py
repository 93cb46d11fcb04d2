"""`imprecise` needs evidence, and a mistake of logic gets no advice on precision."""

import importlib.util
import itertools
import re
import time

import numpy as np
import pytest
import torch
from tests.outcomes import failure
from torch.nn import functional

from kernelgate import check
from kernelgate.engine.evidence import triton_code
from kernelgate.model.findings import Origin

BF16, FP32 = torch.bfloat16, torch.float32
pytestmark = pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def advised(kernel, oracle, args, declaration):
    """The message, once the one declaration that it gives has been seen to pass."""
    message = failure(kernel, oracle, args)
    assert message.startswith("imprecise: accuracy"), message
    assert re.findall("tolerance=(.*)", message) == [str({"auto": declaration})]
    check(kernel, oracle, args, tolerance={"auto": declaration})
    return message


def unreadable(function):
    """As compiled code is: neither its dtypes nor its steps can be seen."""

    def kernel(*args):
        arrays = [each.detach().float().numpy() for each in args]
        with torch.utils._python_dispatch._disable_current_modes():
            result = function(
                *(torch.from_numpy(array).to(like.dtype) for array, like in zip(arrays, args, strict=True))
            )
        return result.clone()

    return kernel


def rms(x, eps=1e-6, extra=0):
    return x * (x.square().sum(-1, keepdim=True) / (x.shape[-1] + extra) + eps).rsqrt()


def layer_norm(x, padding=0, correction=0):
    mean = x.mean(-1, keepdim=True)
    squares = (x - mean).square().sum(-1, keepdim=True) + padding * mean.square()
    return (x - mean) * (squares / (x.shape[-1] - correction) + 1e-5).rsqrt()


def softmax(x, masked=0):
    return functional.pad(x, (0, masked)).softmax(-1)[:, : x.shape[1]]


def step(x, decay=0.004):
    return x * (1 - decay) - 0.01 * x.flip(0).sign()


MISTAKES = {
    "variance over padded lanes": (lambda x: layer_norm(x + 0.25, padding=124), lambda x: layer_norm(x + 0.25)),
    "unbiased variance": (lambda x: layer_norm(x, correction=1), layer_norm),
    "wrong eps": (lambda x: rms(x / 32, eps=1e-5), lambda x: rms(x / 32)),
    "mean over too many": (lambda x: rms(x, extra=4), rms),
    "softmax counts masked lanes": (lambda x: softmax(x, masked=4), softmax),
    "no weight decay": (lambda x: step(x, decay=0), step),
    "short constant": (lambda x: x * (1.7 * x).sigmoid(), lambda x: x * (1.72 * x).sigmoid()),
    "wrong frequency": (lambda x: (x * 50.01).sin(), lambda x: (x * 50).sin()),
    "gelu by sigmoid": (lambda x: x * (1.702 * x).sigmoid(), functional.gelu),
    "dropped term": (lambda x: x[:, 1:].abs() @ x[:, 1:].abs().T, lambda x: x.abs() @ x.abs().T),
}


@pytest.mark.parametrize("dtype", [FP32, torch.float16])
@pytest.mark.parametrize("form", ["torch", "unreadable"])
@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_wrong_and_gets_no_advice(name, form, dtype):
    mistaken, oracle = MISTAKES[name]

    def kernel(x):
        return mistaken(x.float()).to(x.dtype)

    args = ((torch.randn(64, 900)).to(dtype),)
    message = failure(unreadable(kernel) if form == "unreadable" else kernel, lambda x: oracle(x.float()), args)
    assert message.startswith("wrong: accuracy") and not re.search("passes|steps|operands|precision", message)


@pytest.mark.parametrize("name", ["wrong eps", "mean over too many", "softmax counts masked lanes", "no weight decay"])
def test_a_mistake_is_wrong_even_in_a_kernel_that_also_rounds(name):
    mistaken, oracle = MISTAKES[name]
    args = (torch.randn(64, 900),)
    message = failure(lambda x: mistaken(x.bfloat16()).float(), oracle, args)
    assert message.startswith("wrong: accuracy") and "steps" not in message


def test_a_mistake_is_wrong_beside_an_operator_that_auto_has_no_model_of():
    def kernel(x, eps=1.5e-3):
        halved = torch.linalg.solve_triangular(2 * torch.eye(len(x)), x.half().float(), upper=True)
        return rms(halved * 2, eps)

    args = (torch.randn(64, 900),)
    assert failure(kernel, lambda x: rms(x, 1e-3), args).startswith("wrong: accuracy")
    assert "run in float64" in failure(lambda x: kernel(x, 1e-3), lambda x: rms(x, 1e-3), args)


def test_a_cast_just_before_the_outputs_own_is_named():
    message = failure(lambda x: (x * 3).bfloat16().half(), lambda x: (x * 3).half(), (torch.randn(64, 900),))
    assert re.search(r"test_evidence.py:\d+ rounds to bfloat16", message), message


def test_floor_for_round_is_wrong():
    args = (torch.randn(64, 512),)
    assert failure(lambda x: (x * 1000).floor() / 1000, lambda x: (x * 1000).round() / 1000, args).startswith("wrong")


def test_an_overflow_is_wrong_though_it_passes_in_float64():
    x = torch.randn(256, 64)
    x[3, 5] = 300
    assert failure(lambda x: rms(x.half()).float(), rms, (x,)).startswith("wrong")


def test_a_nan_from_an_underflow_is_wrong_though_it_passes_in_float64():
    x = torch.randn(256, 64)
    x[3] -= 200
    assert failure(lambda x: x.exp() / x.exp().sum(1, keepdim=True), softmax, (x,)).startswith("wrong")


def test_a_kernel_that_is_a_little_off_only_once_is_wrong():
    calls = itertools.count()
    assert failure(lambda x: rms(x) * (1 if next(calls) else 1.001), rms, (torch.randn(8, 64),)).startswith("wrong")


def test_a_rounded_operand_is_named_with_its_line():
    def kernel(a, b):
        return a.bfloat16().float() @ b.bfloat16().float()

    message = advised(kernel, torch.mm, (torch.randn(32, 256), torch.randn(256, 32)), {"operands": "bfloat16"})
    assert f"test_evidence.py:{kernel.__code__.co_firstlineno + 1} rounds to bfloat16. To stop that" in message
    assert "steps" not in message


def test_a_rounded_operand_is_found_behind_a_relu():
    def kernel(a, b):
        return (a.half().float() @ b.half().float()).relu()

    args = torch.randn(256, 512), torch.randn(512, 512)
    advised(kernel, lambda a, b: (a @ b).relu(), args, {"operands": "float16"})


def test_an_intermediate_that_compiled_code_stores_in_16_bits():
    def fill(buffer, function, *args):
        with torch.utils._python_dispatch._disable_current_modes():
            bits = function(*(each.float() for each in args)).to(buffer.dtype).view(torch.int16)
            buffer.view(torch.int16).numpy()[:] = bits.numpy()
        return buffer

    def in_two_launches(a, b, scale=1):
        product = fill(a.new_empty(len(a), len(b)), lambda a, b: a @ b.T * scale, a, b)
        return fill(torch.empty_like(product), functional.silu, product)

    def by_one_line(a, b):
        product, result = (a.new_empty(len(a), len(b)) for _ in range(2))
        return fill(result, functional.silu, fill(product, lambda a, b: a @ b.T, a, b))

    def in_one_launch(a, b):
        return fill(a.new_empty(len(a), len(b)), lambda a, b: functional.silu((a @ b.T).to(BF16).float()), a, b)

    def oracle(a, b):
        return functional.silu(a @ b.T)

    args = (torch.randn(64, 128) / 4).to(BF16), (torch.randn(96, 128) / 4).to(BF16)
    importlib.import_module("torch._dynamo")  # which puts a hook between the kernel and `empty`
    advised(by_one_line, oracle, args, {"steps": "bfloat16"})
    message = advised(in_two_launches, oracle, args, {"steps": "bfloat16"})
    assert f"test_evidence.py:{in_two_launches.__code__.co_firstlineno + 1} rounds" in message
    assert failure(lambda a, b: in_two_launches(a, b, 1.008), oracle, args).startswith("wrong")
    assert failure(in_one_launch, oracle, args).startswith("wrong")


def test_eager_steps():
    assert "`pow` at " in advised(rms, rms, (torch.randn(16, 300).to(BF16),), {"steps": "bfloat16"})


def test_a_narrow_accumulator():
    def kernel(x):
        return sum(x.unbind(1))

    advised(kernel, lambda x: x.sum(1), (torch.randn(256, 128).half(),), {"sums": "float16"})


def test_float32_inside_a_float64_kernel():
    advised(lambda x: rms(x.float()).double(), rms, (torch.randn(16, 300).double(),), {"steps": "float32"})


def test_two_casts_of_one_input_add_two_rounded_gradients():
    def kernel(x):
        return (x.float() * (x.float().square().mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype)

    args = (torch.randn(32, 64).to(BF16).requires_grad_(),)
    message = advised(kernel, lambda x: rms(x.float()).to(x.dtype), args, {"steps": "bfloat16"})
    assert "two calls of `x.float()`" in message and "cast it once" in message


def test_algebra_that_loses_digits():
    message = failure(lambda x: x.exp() - 1, torch.expm1, (torch.randn(4096) * 1e-5,))
    assert message.startswith("imprecise") and "run in float64" in message and "loses digits" in message


@pytest.mark.filterwarnings("ignore:.*for all operators")
@pytest.mark.parametrize("has_gradients", [False, True])
def test_a_library_product_that_drops_terms_in_16_bits_alone_is_wrong(has_gradients):
    """As cuBLAS does. In float64 the library takes another kernel, so a pass there says nothing of this one."""

    def product(a, b):
        kept = len(b) - 64 * (a.dtype == BF16 and len(b) > 1000)
        return torch.bmm(a[None, :, :kept], b[None, :kept])[0]

    def oracle(a, b):
        return torch.bmm(a[None], b[None])[0]

    a, b = (torch.randn(shape).to(BF16).requires_grad_(has_gradients) for shape in ([4, 64000], [64000, 16]))
    check(torch.mm, oracle, (a, b))
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("mm", product, "CPU")
        message = failure(torch.mm, oracle, (a, b))
    assert message.startswith("wrong: accuracy") and "formula is right" not in message, message


def test_a_hand_set_tolerance_gets_the_cause_and_no_declaration():
    message = failure(lambda x: rms(x.half()).float(), rms, (torch.randn(8, 64),), tolerance={"atol": 1e-5})
    assert message.startswith("imprecise") and "rounds to float16" in message and "passes with" not in message


def tf32(x):
    return (x.view(torch.int32) & -8192).view(FP32)


@pytest.mark.parametrize(
    ("kernel", "operands"),
    [
        (lambda a, b: tf32(a) @ tf32(b), "tf32"),
        (unreadable(lambda a, b: a.to(BF16).float() @ b.to(BF16).float()), "bfloat16"),
    ],
)
def test_errors_that_change_as_rounding_does(kernel, operands):
    args = torch.randn(32, 256), torch.randn(256, 32)
    assert "inputs move a little" in advised(kernel, torch.mm, args, {"operands": operands})


@pytest.mark.slow
def test_a_chain_is_known_by_its_error_and_lost_terms_are_not_taken_for_one():
    def chain(x):
        return torch.tensor(np.add.accumulate(x.numpy() ** 2)[-1])

    args, oracle = (torch.randn(2**22),), lambda x: x.square().sum()
    assert "one by one" in advised(chain, oracle, args, {"sums": "chain"})
    assert failure(unreadable(lambda x: oracle(x[:-8000])), oracle, args).startswith("wrong")


def test_an_imprecise_kernel_whose_bits_vary():
    def kernel(a, b):
        order = torch.randperm(len(b), generator=generator)
        return a[:, order].half().float() @ b[order].half().float()

    generator = torch.Generator()
    message = failure(kernel, torch.mm, (torch.randn(32, 256), torch.randn(256, 32)))
    assert message.startswith("imprecise: accuracy, repeat failed") and "\nrepeat (limited):" in message
    assert message.count("passes with") == 1


def test_a_rounding_is_named_even_if_anothers_declaration_covers_it():
    def kernel(a, b):
        return (a.bfloat16().float() @ b.bfloat16().float()).half().float()

    a, b = torch.randn(32, 64).bfloat16().float(), torch.randn(64, 32).bfloat16().float()
    message = failure(lambda a, b: kernel(a * 1.0001, b), lambda a, b: a * 1.0001 @ b, (a, b))
    assert "rounds to bfloat16" in message and "rounds to float16" in message, message


TRITON = """
    import triton, triton.language as tl

    @triton.jit
    def kernel(x, h):
        at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None]
        a, b = tl.load(x + at), tl.load(h + at)
        tl.store(h + at, {})
"""


@pytest.fixture
def build(write, monkeypatch, tmp_path):
    """Compiles for an H100. Nothing is loaded on a device."""
    triton = pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))

    def build(expression):
        found = importlib.util.spec_from_file_location("built", write("built.py", TRITON.format(expression)))
        found.loader.exec_module(module := importlib.util.module_from_spec(found))
        source = triton.compiler.ASTSource(module.kernel, {"x": "*fp32", "h": "*fp16"})
        built = triton.compile(source, target=triton.backends.compiler.GPUTarget("cuda", 90, 32))
        built._init_handles = lambda: None
        return built

    return build


@pytest.mark.parametrize(
    ("expression", "deeds"),
    [
        ("tl.dot(a, a)", ["`tl.dot` multiplies in TF32"]),
        ('tl.dot(a, a, input_precision="ieee") + tl.dot(a, a, input_precision="tf32x3") + tl.dot(b, b)', []),
        ("tl.dot(tl.trans(a.to(tl.float16)), b)", ["a cast rounds to float16"]),
        ("tl.dot(b, b, out_dtype=tl.float16)", ["`tl.dot` rounds to float16"]),
        ("tl.trans((tl.exp(a) * b).to(tl.float16))", []),
        ("b * b", []),
        (
            "tl.dot(b.to(tl.float8e4nv), b.to(tl.float8e4nv))",
            [
                "`tl.dot` adds FP8 products in the tensor cores' narrow accumulator",
                *["a cast rounds to float8_e4m3fn"] * 2,
            ],
        ),
        ("b * b + b", ["arithmetic rounds to float16"]),
        (
            'tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=r,r", [a], tl.float32, True, 1)',
            ["`tanh.approx` is approximate"],
        ),
    ],
)
def test_the_signs_in_a_triton_kernel(build, expression, deeds):
    signs = triton_code.signs_in(build(expression).asm["ttir"])
    assert [re.subn(r" at \S*built.py:7", "", sign.deed) for sign in signs] == [(deed, 1) for deed in deeds]


def test_a_compilers_complaint_is_in_the_headline(build):
    headline = failure(lambda x: build("tl.dot(a, b)"), torch.exp, (torch.randn(4),)).partition("\n")[0]
    assert "CompilationError: Both operands must be same dtype" in headline


def test_two_complaints_of_a_compiler_are_two_faults(build):
    def origin(expression):
        with pytest.raises(Exception, match="at ") as caught:
            build(expression)
        return Origin.of(caught.value)

    assert origin("tl.dot(a, b)").text.startswith("Both operands must be same dtype")
    assert origin("tl.arange(0, 0)").text.startswith("arange's end argument")


@pytest.mark.parametrize("dtype", [FP32, torch.float16])
def test_a_mistake_does_not_hide_behind_a_rounding_in_compiled_code(build, dtype):
    built, args = build("b * b + b"), ((torch.randn(64, 512) / 20).to(dtype), torch.randn(512).to(dtype))

    def kernel(eps):
        rounding = unreadable(lambda x, w: (rms(x.float(), eps).half() * w.half()).to(dtype))
        return lambda x, w: (built.launch_metadata((1,), 0), rounding(x, w))[1]

    advised(kernel(1e-6), lambda x, w: rms(x) * w, args, {"steps": "float16"})
    message = failure(kernel(1e-5), lambda x, w: rms(x) * w, args)
    assert message.startswith("wrong") and "passes" not in message


@pytest.mark.parametrize("keys", [2, 4, 16])
def test_a_few_roundings_that_many_elements_share_are_no_mistake(build, keys):
    """The errors of two calls are then alike by chance."""
    built = build("b * b + b")

    def attention(q, k, rounding=torch.clone):
        return (rounding((k * q).sum(-1)) * 0.05).softmax(-1) @ k

    def kernel(mistake):
        rounding = unreadable(
            lambda q, k: attention(q, k, lambda scores: scores.half().float() + mistake * torch.arange(keys))
        )
        return lambda q, k: (built.launch_metadata((1,), 0), rounding(q, k))[1]

    cases = [(torch.randn(256), torch.randn(keys, 256)) for _ in range(20)]
    for mistake, grade in ((0, "imprecise"), (0.2, "wrong")):
        assert {failure(kernel(mistake), attention, args).partition(":")[0] for args in cases} == {grade}


def test_a_narrow_sum_of_fp8_products_is_imprecise_and_a_lost_block_is_wrong(build):
    built = build("tl.dot(b.to(tl.float8e4nv), b.to(tl.float8e4nv))")
    args = torch.randn(32, 512).to(torch.float8_e4m3fn), torch.randn(512, 32).to(torch.float8_e4m3fn)

    def kernel(start):
        def product(a, b):
            total = torch.zeros(32, 32)
            for k in range(start, 512, 32):
                total = total + a[:, k : k + 32].float() @ b[k : k + 32].float()
                total = (total.view(torch.int32) & -1024).view(FP32)
            return total

        return lambda a, b: (built.launch_metadata((1,), 0), unreadable(product)(a.float(), b.float()))[1]

    def oracle(a, b):
        return a.float() @ b.float()

    assert "narrow accumulator" in advised(kernel(0), oracle, args, {"sums": 14})
    assert failure(kernel(32), oracle, args).startswith("wrong")


def test_only_the_triton_builds_that_a_kernel_launches_count(build):
    built, args = build("tl.dot(a, a)"), (torch.randn(32, 256), torch.randn(256, 32))

    def launching(function):
        return lambda a, b: (built.launch_metadata((1,), 0), unreadable(function)(a, b))[1]

    message = advised(launching(lambda a, b: tf32(a) @ tf32(b)), torch.mm, args, {"operands": "tf32"})
    assert re.search(
        r'`tl.dot` at \S*built.py:7 multiplies in TF32. To stop that, give it `input_precision="ieee"`', message
    )
    assert "tl.dot" not in failure(unreadable(lambda a, b: tf32(a) @ tf32(b)), torch.mm, args)
    assert failure(launching(lambda a, b: a @ b + 0.005), torch.mm, args).startswith("wrong")
    built.asm = {}
    assert "inputs move a little" in failure(launching(lambda a, b: tf32(a) @ tf32(b)), torch.mm, args)


def test_the_grade_is_the_same_however_slow_the_oracle_is(monkeypatch):
    minutes = itertools.count(time.monotonic(), 60)
    monkeypatch.setattr(time, "monotonic", lambda: next(minutes))
    x = torch.randn(64, 256).to(BF16)
    advised(rms, lambda x: rms(x.float()).to(BF16), (x,), {"steps": "bfloat16"})


@pytest.mark.parametrize(("mistake", "grade"), [(0, "imprecise"), (1e-3, "wrong")])
def test_tf32_is_told_from_a_mistake_where_it_errs_as_steadily_as_one(build, mistake, grade):
    built = build("tl.dot(a, a)")
    args = torch.rand(128, 1) * 2 + 1.5 + torch.randn(128, 1024) / 100, (torch.rand(512, 1024) * 2 - 1) / 32

    def oracle(x, w):
        return (x @ w.T).logsumexp(1)

    truncating = unreadable(lambda *args: oracle(*((t.view(torch.int32) & -8192).view(FP32) for t in args)) - mistake)
    message = failure(lambda x, w: (built.launch_metadata((1,), 0), truncating(x, w))[1], oracle, args)
    assert message.startswith(grade) and ("multiplies in TF32" in message) == (not mistake)
