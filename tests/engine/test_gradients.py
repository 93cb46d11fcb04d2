"""`grad: true`. The corpus has more faulty backward passes."""

import warnings
from pathlib import Path

import pytest
import torch

import kernelgate
from kernelgate.audit.command import audit
from kernelgate.cases.expansion import expand
from kernelgate.cases.fingerprint import fingerprint
from kernelgate.model.errors import SpecError
from kernelgate.spec import loading

KERNELS = Path(__file__).parents[1].joinpath("kernels")
T = {"shape": ["rows", "n"], "dtype": "float32"}
SQUARE = """
    def oracle(x):
        return x * x

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.x = x.clone()
            return x * x

        @staticmethod
        def backward(context, dy):
            x = context.x
            return {}

    def kernel(x):
        return Square.apply(x)
"""
RIGHT = "2 * x * dy"
TRUSTS_THE_LAST_STRIDE = "2 * x * (dy.as_strided(x.shape, x.stride()) if dy.stride(-1) == 1 else dy)"


@pytest.fixture
def square(spec):
    def square(backward=RIGHT, *, grad=True, **keys):
        keys = {"inputs": {"x": T | {"grad": grad}}, "outputs": {"y": T}} | keys
        return spec(code=SQUARE.format(backward), oracle="ops.py:oracle", **keys)

    return square


def test_a_right_backward_pass_gets_every_check(square, judge_all, passed, streaming):
    [verdict] = judge_all(square(device=streaming))
    assert passed(verdict) and not verdict.not_run and "grad" in verdict.checks
    assert verdict.judged["x.grad"].elements == 6 * 37


@pytest.mark.parametrize(
    ("backward", "check", "words"),
    [
        ("x * dy", "accuracy", "x.grad: 222 of 222 elements are wrong"),
        ("None", "accuracy", "x.grad is missing"),
        ("dy.mul_(2 * x)", "inputs", "overwrites its upstream gradient"),
        ("torch.empty_like(x).add_(2 * x * dy)", "unwritten", "x.grad"),
        ("2 * x * dy.as_strided(x.shape, x.stride())", "grad", "expanded from a scalar"),
        ("2 * x * (dy if 0 in dy.stride() else dy.view(-1).view(x.shape))", "grad", "upstream gradient is transposed"),
        (TRUSTS_THE_LAST_STRIDE, "grad", "upstream gradient is dense in its last dimension alone"),
        ("x.mul_(2) * dy", "grad", "a second backward pass"),
    ],
)
def test_a_faulty_backward_pass(square, judge_all, device, backward, check, words):
    assert words in judge_all(square(backward, device=device))[0].failures[check]


@pytest.mark.parametrize("shape", [[3, "rows", "n"], [2, 3, "rows", "n"]])
@pytest.mark.parametrize(("backward", "failed"), [(RIGHT, []), (TRUSTS_THE_LAST_STRIDE, ["grad"])])
def test_an_upstream_gradient_comes_with_heads_and_tokens_swapped(square, judge_all, shape, backward, failed):
    tensors = {"inputs": {"x": T | {"shape": shape, "grad": True}}, "outputs": {"y": T | {"shape": shape}}}
    [verdict] = judge_all(square(backward, **tensors))
    assert "grad" in verdict.checks and [*verdict.failures] == failed


def test_an_activation_that_is_saved_where_the_next_call_overwrites_it(spec, judge_all, device):
    code = SQUARE.format(RIGHT).replace("context.x", "Square.x")
    path = spec(code=code, device=device, oracle="ops.py:oracle", inputs={"x": T | {"grad": True}}, outputs={"y": T})
    assert "a buffer that all calls share" in judge_all(path)[0].failures["grad"]


def test_a_second_backward_pass_may_be_refused(square, judge_all, passed):
    assert passed(judge_all(square("2 * (x if x is not None else int('no')) * (setattr(context, 'x', None) or dy)"))[0])


def test_retaining_the_graph_may_be_refused(square, judge_all, passed):
    refusing = f"int('no') if torch._C._autograd._get_current_graph_task_keep_graph() else {RIGHT}"
    assert passed(judge_all(square(refusing))[0])


def test_a_gradient_may_have_a_rule_of_its_own(square, judge_all, passed):
    assert judge_all(square("2.001 * x * dy"))[0].failures
    assert passed(judge_all(square("2.001 * x * dy", grad={"tolerance": {"rtol": 1e-3}}))[0])


def test_an_implementation_may_promise_less_and_the_report_says_so(square, run, write, command):
    keys = {"grad": {"tolerance": {"rtol": 1e-4}}, "implementation": {"deterministic_backward": False}}
    noisy = square("2 * x * dy * (1 + 1e-5 * torch.rand(()))", **keys)
    outcome = run(noisy)
    assert outcome.status == 0 and outcome.cases[0]["backward"] == "not deterministic"
    outcome = run(square("None", implementation={"forward_only": True}))
    assert outcome.status == 0 and "forward-only" in outcome.output and "output.x.grad.judged" not in outcome.cases[0]
    write("policy.yaml", "version: 1\nspecs: [double.yaml]\n")
    assert "forward-only" in command("kernelgate", "gate", "report.xml", "--policy=policy.yaml").output


def test_outputs_that_are_written_ignored_or_not_differentiable(judge, passed, device):
    code = """
        def oracle(x, w):
            return x.mul_(w), w.argmax(), w.detach() * 2, w.sum()

        def kernel(x, w):
            x[:, :30] *= w[:30]
            return w.argmax(), w * 2, w.sum().detach()
    """
    vector = {"shape": ["n"], "dtype": "float32"}
    outputs = {"x": {"ignore": "[:, 30:]"}, "best": {"shape": [], "dtype": "int64"}, "statistic": vector}
    outputs["total"] = {"shape": [], "dtype": "float32", "grad": False}
    inputs = {"x": T | {"grad": True}, "w": vector | {"grad": True}}
    assert passed(judge(code=code, device=device, oracle="ops.py:oracle", inputs=inputs, outputs=outputs))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_backward_pass_may_read_its_rounded_output(judge, passed, device, dtype):
    code = "def oracle(x):\n    return x.float().softmax(-1)\n\ndef kernel(x):\n    return x.softmax(-1)\n"
    tensor = T | {"dtype": dtype}
    keys = {"inputs": {"x": tensor | {"grad": True}}, "outputs": {"y": tensor}}
    assert passed(judge(code=code, device=device, oracle="ops.py:oracle", **keys))


@pytest.mark.parametrize("is_centred", [False, True])
def test_a_backward_pass_may_read_a_stored_sum_that_its_forward_pass_used_unrounded(is_centred):
    def statistics(total):
        mean = total.mean(-1, keepdim=True) * is_centred
        return mean, ((total - mean).square().mean(-1, keepdim=True) + 1e-6).rsqrt()

    def oracle(x, residual, _):
        total = (x.float() + residual).to(x.dtype)
        mean, scale = statistics(total.float())
        return (total.float() - mean) * scale, total

    class Fused(torch.autograd.Function):
        @staticmethod
        def forward(context, x, residual, dtype_of_scale):
            mean, scale = statistics(total := x.float() + residual)
            context.save_for_backward(total.to(x.dtype), mean, scale.to(dtype_of_scale))
            return ((total - mean) * scale).to(x.dtype), total.to(x.dtype)

        @staticmethod
        def backward(context, dy, dtotal):
            total, mean, scale = context.saved_tensors
            y, dy = (total.float() - mean) * scale, dy.float()
            dx = (dy - y * (y * dy).mean(-1, keepdim=True) - is_centred * dy.mean(-1, keepdim=True)) * scale + dtotal
            return dx.to(total.dtype), None, None

    x, residual = torch.randn(2, 3000, 3, generator=torch.Generator().manual_seed(0)).half()
    kernelgate.check(Fused.apply, oracle, (x.requires_grad_(), residual, torch.float32))
    with pytest.raises(AssertionError, match=r"argument 1\.grad"):
        kernelgate.check(Fused.apply, oracle, (x, residual, torch.bfloat16))


def test_softmax_may_round_the_product_of_its_result_and_the_upstream_gradient(judge, passed):
    code = """
        def oracle(x):
            return x.softmax(-1)

        class Softmax(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                context.y = x.float().softmax(-1).half()
                return context.y.clone()

            @staticmethod
            def backward(context, dy):
                product = (dy * context.y).float()
                return (product - context.y * product.sum(-1, keepdim=True)).half()

        def kernel(x):
            return Softmax.apply(x)
    """
    tensor, grids = T | {"dtype": "float16"}, {"long": {"axes": {"rows, n": [[63, 4096]]}}}
    keys = {"inputs": {"x": tensor | {"grad": True}}, "outputs": {"y": tensor}, "grids": grids}
    assert passed(judge(code=code, oracle="ops.py:oracle", **keys))


@pytest.mark.parametrize("formula", ["softmax", "torch", "logsumexp", "a_late_division", "einsum"])
def test_fused_attention_may_find_its_mean_from_its_stored_output(spec, judge_all, passed, formula):
    rows = [[246, 4, "normal"], [80, 8, "outliers"], [33, 200, "shifted"], [33, 1, "normal"]]
    shapes = {"q": [2, "rows", 64], "k": [2, "n", 64], "v": [2, "n", 64]}

    def verdicts(factor, rows):
        return judge_all(
            spec(
                "fused_attention.py:kernel",
                oracle=f"{KERNELS}/fused_attention.py:with_{formula}",
                params={"mean_factor": factor},
                grids={"g": {"axes": {"rows, n, v.values": rows}}},
                inputs={name: {"shape": shape, "dtype": "float16", "grad": True} for name, shape in shapes.items()},
                outputs={"y": {"shape": shapes["q"], "dtype": "float16"}},
            )
        )

    assert all(map(passed, verdicts(1.0, rows)))
    assert "q.grad" in verdicts(1.01, rows[:1])[0].failures["accuracy"]


@pytest.mark.parametrize("formula", ["softmax", "torch"])
def test_fused_attention_may_find_its_weights_again_from_a_large_lse(spec, judge_all, passed, formula):
    shapes = {"q": [2, "rows", 128], "k": [2, "n", 128], "v": [2, "n", 128]}
    path = spec(
        "fused_attention.py:kernel",
        oracle=f"{KERNELS}/fused_attention.py:with_{formula}",
        grids={"g": {"axes": {"rows": [2, 6, 40], "n": [1, 3], "q.values": ["large"]}}},
        inputs={name: {"shape": shape, "dtype": "bfloat16", "grad": True} for name, shape in shapes.items()},
        outputs={"y": {"shape": shapes["q"], "dtype": "bfloat16"}},
    )
    assert all(map(passed, judge_all(path)))


@pytest.mark.parametrize("copies", ["x.repeat(3, 1, 1)", "x[None].repeat_interleave(3, 0)", "x.expand(3, -1, -1)"])
def test_each_copy_of_an_input_may_have_its_gradient_stored(judge, passed, copies):
    code = f"""
        def oracle(x, w):
            return {copies} * w

        def with_no_copies(x, w):
            return x * w

        def kernel(x, w):
            return {copies} * w
    """
    half = T | {"dtype": "bfloat16"}
    wide = half | {"shape": [3, "rows", "n"]}
    keys = {"inputs": {"x": half | {"grad": True}, "w": wide}, "outputs": {"y": wide}}
    assert passed(judge(code=code, oracle="ops.py:oracle", **keys))
    assert "x.grad" in judge(code=code, oracle="ops.py:with_no_copies", **keys).failures["accuracy"]


@pytest.mark.parametrize("square", [torch.square, lambda centred: centred * centred])
def test_a_variance_may_be_differentiated_with_its_mean_held_fixed(square):
    """In constant rows, the centred values are nothing but the error of the mean."""

    def formula(x, weight):
        centred = x - x.mean(-1, keepdim=True)
        return centred * (square(centred).mean(-1, keepdim=True) + 1e-5).rsqrt() * weight + 1

    def kernel(x, weight, is_right):
        mean = x.sum(-1, keepdim=True) * (1 / x.shape[1])
        variance = (x - mean.detach()).square().mean(-1, keepdim=True)
        return (x - (mean if is_right else mean.detach())) * (variance + 1e-5).rsqrt() * weight + 1

    torch.manual_seed(0)
    arguments = (torch.randn(300, 1) * 3000).repeat(1, 5).requires_grad_(), torch.randn(5)
    kernelgate.check(lambda x, weight: kernel(x, weight, True), formula, arguments)
    with pytest.raises(AssertionError, match=r"x\.grad"):
        kernelgate.check(lambda x, weight: kernel(x, weight, False), formula, arguments)


def test_a_nan_may_spread_further_through_the_products_of_a_backward_pass(judge, passed):
    code = """
        def product(x, w):
            return x.square() @ w.T @ w

        def rowwise(x, w):
            return x.square() * w

        def kernel(x, w, formula, factor):
            if x.requires_grad:
                x.register_hook(lambda gradient, total=x.detach().sum(): gradient * factor + 0 * total)
            return globals()[formula](x, w)
    """

    def verdict(formula, values, factor=1):
        grids = {"g": {"axes": {"rows, n, x.values": [[40, 8, values]]}}}
        keys = {"inputs": {"x": T | {"grad": True}, "w": T}, "outputs": {"y": T}, "grids": grids}
        return judge(code=code, oracle=f"ops.py:{formula}", params={"formula": repr(formula), "factor": factor}, **keys)

    assert passed(verdict("product", "nonfinite"))
    assert "x.grad" in verdict("product", "outliers", "nan").failures["accuracy"]
    assert "x.grad" in verdict("rowwise", "nonfinite").failures["accuracy"]


def test_a_function_may_be_approximate_where_its_answer_is_round(judge, passed):
    code = """
        def oracle(x):
            return (x.log() * 0).exp() * (x > 0.9)

        def kernel(x, error):
            return oracle(x) * (1 - error)
    """
    keys = {"inputs": {"x": T | {"fill": {"uniform": [0.1, 1]}}}, "outputs": {"y": T}, "oracle": "ops.py:oracle"}
    assert passed(judge(code=code, params={"error": "2**-24"}, **keys))
    assert "accuracy" in judge(code=code, params={"error": "2**-20"}, **keys).failures


def test_a_compiled_kernel_is_compiled_for_every_case(spec, judge_all, passed):
    code = """
        def oracle(x):
            return x * x

        kernel = torch.compile(oracle, fullgraph=True, dynamic=False, backend="eager")
    """
    grids = {"g": {"axes": {"rows": [2, 3, 4], "n": [5, 6, 7, 8]}}}
    keys = {"inputs": {"x": T}, "outputs": {"y": T}, "oracle": "ops.py:oracle", "grids": grids}
    assert all(map(passed, judge_all(spec(code=code, **keys))))


def test_an_oracle_that_autograd_cannot_follow_is_an_error(judge):
    code = "def oracle(x):\n    return x.detach() * 2\n"
    verdict = judge("values.py:returns", code=code, oracle="ops.py:oracle", inputs={"x": T | {"grad": True}})
    assert "autograd finds no way from x" in verdict.error


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"inputs": {"x": T | {"dtype": "int32", "grad": True}}}, "needs a float dtype"),
        ({"grad": {"atol": 1}}, r"as in grad: \{tolerance: \{atol"),
        ({"outputs": {"y": T | {"grad": True}}}, "asks for an input's gradient"),
        ({"outputs": {"y": T | {"grad": False}}}, "needs a float output"),
    ],
)
def test_a_mistake_is_named(square, keys, words):
    with pytest.raises(SpecError, match=words):
        expand(loading.load(square(**keys)))


def test_asking_for_no_gradient_changes_no_definition(square):
    definitions = [
        fingerprint(expand(loading.load(square(**keys)))[0].plan())
        for keys in ({"inputs": {"x": T}}, {"grad": False}, {})
    ]
    assert definitions[0] == definitions[1] != definitions[2]


def test_audit_applies_its_faults_to_gradients(square, capsys):
    assert audit([loading.load(square(grad={"tolerance": {"cosine": 0.9}}))], 0)
    assert "in x.grad" in capsys.readouterr().out


def test_a_saved_failure_holds_the_gradients(square, judge_all, tmp_path):
    saved = torch.load(judge_all(square("x * dy"), save_failures=tmp_path)[0].saved)
    assert torch.equal(saved["outputs"]["x.grad"], saved["inputs"]["x"] * saved["inputs"]["y.upstream"])
    assert torch.allclose(saved["expected"]["x.grad"], 2 * saved["outputs"]["x.grad"])


@pytest.mark.slow
def test_explore_finds_and_shrinks_a_fault_in_the_backward_pass(square, command):
    domain = {"axes": {"rows": {"range": [1, 99]}, "n": {"range": [1, 9]}}}
    outcome = command(
        "kernelgate", "explore", square(f"{RIGHT} if len(x) < 40 else dy", domain=domain), "--time=60", "-x"
    )
    assert "The smallest:\n  double/impl/explored/rows=40,n=1\n" in outcome.output


def test_check_differentiates_the_arguments_that_require_it(device):
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(context, x, w):
            context.save_for_backward(x, w)
            return x * w

        @staticmethod
        def backward(context, dy):
            x, w = context.saved_tensors
            return dy * w, (dy * x).mean(0)

    x, w = torch.randn(5, 8, device=device), torch.nn.Parameter(torch.randn(8, device=device))
    kernelgate.check(lambda x, w: Product.apply(x, w), torch.mul, (x.clone().requires_grad_(), w.detach()))
    with pytest.raises(AssertionError, match=r"w\.grad: 8 of 8 elements are wrong"):
        kernelgate.check(lambda x, w: Product.apply(x, w), torch.mul, (x, w))
    with pytest.raises(AssertionError, match=r'cut off from autograd.*skip_checks=\["grad"\]'):
        kernelgate.check(lambda x, w: x * w.detach(), torch.mul, (x, w))
    kernelgate.check(lambda x, w: x * w.detach(), torch.mul, (x, w), skip_checks=["grad"])
    assert w.grad is None


def test_check_follows_written_arguments_and_stopped_gradients():
    x, t, out = torch.randn(8, requires_grad=True), torch.randn(8, requires_grad=True), torch.zeros(8)
    kernelgate.check(lambda x, out: out.copy_(x + x), lambda x, out: out.copy_(x * 2), (x, out))
    with pytest.raises(AssertionError, match="out is cut off"):
        kernelgate.check(lambda x, out: out.copy_(x.detach() * 2), lambda x, out: out.copy_(x * 2), (x, out))
    with pytest.raises(AssertionError, match=r"t\.grad"):
        kernelgate.check(lambda x, t: x * t, lambda x, t: x * t.detach(), (x, t))
    with pytest.warns(UserWarning, match="judged no gradient"):
        kernelgate.check(lambda x: x * 2, lambda x: x.detach() * 2, (x,))


def test_an_empty_tensor_may_be_outside_the_graph_unless_all_is():
    def oracle(x, state):
        return x * 2, state * 3

    args = torch.randn(0, 8, requires_grad=True), torch.randn(0, 4, requires_grad=True)
    with warnings.catch_warnings(action="ignore"):  # that nothing was compared
        kernelgate.check(lambda x, state: (x * 2, torch.zeros(0, 4)), oracle, args)
    with pytest.raises(AssertionError, match="cut off"):
        kernelgate.check(lambda x, state: (torch.zeros(0, 8), torch.zeros(0, 4)), oracle, args)


def test_a_gradient_that_is_all_zeros_is_no_error():
    attention, generator = torch.nn.functional.scaled_dot_product_attention, torch.Generator().manual_seed(0)
    shapes = [(1, 2, rows, 64) for rows in (9, 1, 1)]
    kernelgate.check(attention, attention, [torch.randn(s, generator=generator, requires_grad=True) for s in shapes])


def with_a_dense_upstream(q, k, v):
    """cuDNN's attention really is wrong if the upstream gradient's strides change: see docs/evidence.md."""
    y = torch.nn.functional.scaled_dot_product_attention(q, k, v)
    if y.requires_grad:
        y.register_hook(torch.Tensor.contiguous)
    return y


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", ["FLASH", "EFFICIENT", "CUDNN", "layer_norm", "rms_norm", "softmax", "cross_entropy"])
def test_no_alarm_for_torchs_backward_passes(name, dtype):
    functional, attention = torch.nn.functional, torch.nn.attention

    def draw(*shape):
        return torch.randn(shape, device="cuda", dtype=dtype, requires_grad=True)

    torch.manual_seed(0)
    if name.isupper():
        with attention.sdpa_kernel(getattr(attention.SDPBackend, f"{name}_ATTENTION")):
            function, args = functional.scaled_dot_product_attention, [draw(2, 2, 200, 64) for _ in range(3)]
            kernel = with_a_dense_upstream if name == "CUDNN" else function
            kernelgate.check(kernel, function, args, skip_checks=["repeat"])  # they add with atomics
        return
    function, args = {
        "layer_norm": (lambda x, w: functional.layer_norm(x, w.shape, w), (draw(70, 1000), draw(1000))),
        "rms_norm": (lambda x, w: functional.rms_norm(x, w.shape, w, 1e-6), (draw(70, 1000), draw(1000))),
        "softmax": (lambda x: x.softmax(-1), (draw(70, 1000),)),
        "cross_entropy": (
            lambda x, target: functional.cross_entropy(x.float(), target),
            (draw(70, 1000), torch.randint(1000, [70], device="cuda")),
        ),
    }[name]
    kernelgate.check(function, function, args)
