"""Ways of writing a right kernel that the engine's own machinery could get in the way of."""

from pathlib import Path

import pytest

X = {"shape": ["rows", "n"], "dtype": "float32"}
Y = X | {"tolerance": "exact"}
OWN = {"oracle": "ops.py:oracle"}
NO_GRAPH = {"skip_checks": {"graph": "it reads values on the host"}}

TRACED = """
    @torch.library.custom_op("tests::double_", mutates_args=["x"])
    def double_(x: torch.Tensor) -> None:
        x.copy_(torch.add(x, x, out=torch.empty_like(x)))

    @torch.library.custom_op("tests::double", mutates_args=[])
    def double(x: torch.Tensor) -> torch.Tensor:
        return torch.add(x, x, out=torch.empty_like(x))

    double.register_fake(torch.empty_like)

    @torch.compile(backend="aot_eager", fullgraph=True)
    def around_a_mutation(x):
        y = x.clone()
        double_(y)
        return y

    @torch.compile(backend="aot_eager")
    def with_a_graph_break(x):
        y = allocates(x + 0)
        return y.copy_(x + x)

    allocates = torch.compiler.disable(lambda x: torch.empty_like(x), recursive=False)

    def cond(x):
        return torch.cond(x.sum() < 1e9, lambda x: x + x, lambda x: x - 1, (x,))

    def opcheck(x):
        torch.library.opcheck(double, (x.clone(),))
        return double(x)

    def functional_grad(x):
        return torch.func.grad(lambda x: (x * x + torch.zeros(x.shape, device=x.device)).sum())(x)

    def made_by_fx(x):
        from torch.fx.experimental.proxy_tensor import make_fx
        return make_fx(lambda x: torch.empty_like(x).copy_(x + x))(x)(x)
"""


@pytest.mark.parametrize(
    "name", ["around_a_mutation", "with_a_graph_break", "cond", "opcheck", "functional_grad", "made_by_fx"]
)
def test_higher_order_operators_and_tracing(judge, passed, device, name):
    on_the_host = name in ("cond", "opcheck", "made_by_fx")
    assert passed(judge(f"ops.py:{name}", device, TRACED, implementation=NO_GRAPH if on_the_host else None))


def test_a_compiled_kernel_is_compiled_once_and_its_operators_buffers_are_still_guarded(judge, passed, streaming):
    code = """
        def backend(graph, inputs):
            print("compiled")
            return graph.forward

        @torch.library.custom_op("tests::double", mutates_args=[])
        def double(x: torch.Tensor, rows: int) -> torch.Tensor:
            y = torch.empty_like(x)
            torch.add(x[:rows], x[:rows], out=y[:rows])
            return y

        double.register_fake(lambda x, rows: torch.empty_like(x))
        kernel = torch.compile(lambda x: double(x, 6), backend=backend)
        short = torch.compile(lambda x: double(x, 5), backend=backend)
    """
    verdict = judge(code=code, device=streaming, domain={"axes": {"rows": [6], "n": [37]}})  # so no larger shape
    assert passed(verdict)
    assert verdict.printed.count("compiled") == 1
    assert "unwritten" in judge("ops.py:short", streaming, code).failures


def test_flex_attention(judge, passed, device):
    code = """
        from torch.nn.attention.flex_attention import flex_attention
        def oracle(q, k, v): return torch.nn.functional.scaled_dot_product_attention(q.double(), k.double(), v.double())
        def kernel(q, k, v): return flex_attention(q, k, v)
    """
    tensor = {"shape": [1, 2, "n", 16], "dtype": "float32"}
    keys = {"inputs": dict.fromkeys("qkv", tensor), "outputs": {"o": tensor | {"tolerance": {"atol": 1e-5}}}}
    keys |= {"grids": {"main": {"axes": {"n": [16]}}}, "implementation": NO_GRAPH}
    assert passed(judge(code=code, device=device, **keys, **OWN))


@pytest.mark.parametrize(
    ("function", "holds"),
    [
        ("int((x > 0).sum())", "about == int((x > 0).sum())"),
        ("float(x.abs().max())", "about == float(x.abs().max())"),
        ("x.abs(), float(x.sum())", "about[1] == float(x.sum()) and torch.equal(about[0], x.abs())"),
        ("Packed(x.clone())", "torch.equal(about.x, x)"),
        ("x[x > 0]", "torch.equal(about, x[x > 0])"),
    ],
)
def test_whatever_follows_from_the_data_suits_the_data_of_every_call(judge, passed, device, function, holds):
    code = f"""
        class Packed:
            def __init__(self, x): self.x = x
        def triple(x): x.mul_(3)
        def about(x): return {function}
        def kernel(x, about):
            assert {holds}
            return x * 2
    """
    inputs = {"x": X, "_edit": {"from": "ops.py:triple"}, "about": {"from": "ops.py:about"}}
    assert passed(judge(code=code, device=device, inputs=inputs, implementation=NO_GRAPH))


def test_a_count_that_is_drawn_with_its_tensor_suits_it(judge, passed):
    code = """
        def batch(generator):
            lengths = torch.randint(1000, (4,), generator=generator)
            return lengths, int(lengths.max())
        def kernel(x, batch):
            assert batch[0].max() == batch[1]
            return x * 2
    """
    assert passed(judge(code=code, inputs={"x": X, "batch": {"from": "ops.py:batch"}}))


SCALED = """
    def largest(x): return float(x.abs().max())
    def oracle(x, z, largest): return (x + z) * largest
    kernel = oracle
    kept = {}
    def keeps_x(x, z, largest): return (kept.setdefault(x.data_ptr(), x.clone()) + z) * largest
    class Layer: pass
    def layer(x): return Layer()
    def keeps_z_in_its_object(x, z, largest, layer):
        return (x + vars(layer).setdefault(str(z.data_ptr()), z.clone())) * largest
"""


@pytest.mark.slow
def test_a_computed_scalar_hides_no_stale_result_and_spoils_no_graph(judge, passed, streaming):
    inputs = {"x": X, "z": X, "largest": {"from": "ops.py:largest"}}
    verdict = judge(code=SCALED, device=streaming, inputs=inputs, **OWN)
    assert passed(verdict) and "graph" in verdict.checks
    assert "repeat" in judge("ops.py:keeps_x", streaming, SCALED, inputs=inputs, **OWN).failures
    inputs["layer"] = {"from": "ops.py:layer"}
    assert "repeat" in judge("ops.py:keeps_z_in_its_object", streaming, SCALED, inputs=inputs, **OWN).failures


@pytest.mark.parametrize(
    ("about", "kernel"),
    [
        ("Runner(x)", "about.run(x)"),
        ("float(x.abs().max())", "kept.setdefault((x.data_ptr(), about), x * 2).clone()"),
    ],
)
def test_the_only_input_still_varies_beside_what_was_made_from_it(judge, device, about, kernel):
    code = f"""
        kept = {{}}
        class Runner:
            def __init__(self, x): self.buffer, self.is_loaded = torch.empty_like(x), False
            def run(self, x):
                if not self.is_loaded: self.is_loaded = self.buffer.copy_(x) is not None
                return self.buffer * 2
        def about(x): return {about}
        def kernel(x, about): return {kernel}
    """
    assert "repeat" in judge(code=code, device=device, inputs={"x": X, "about": {"from": "ops.py:about"}}).failures


def test_a_function_that_draws_into_an_earlier_input_draws_afresh_for_other_data(judge):
    code = """
        kept = {}
        def redraw(table, generator): table.normal_(generator=generator)
        def oracle(x, table): return x + table
        def kernel(x, table): return x + kept.setdefault(table.data_ptr(), table.clone())
    """
    inputs = {"x": X, "table": X | {"fill": "zeros"}, "_redraw": {"from": "ops.py:redraw"}}
    assert "repeat" in judge(code=code, inputs=inputs, **OWN).failures


@pytest.mark.slow
@pytest.mark.parametrize("plan", ["returns_it", "returns_nothing", "returns_a_global"])
def test_a_step_that_plans_the_cases_object_leaves_it_planned_for_every_call(judge, passed, streaming, plan):
    code = """
        class Wrapper: pass
        GLOBAL = Wrapper()
        def wrapper(): return GLOBAL
        def returns_nothing(wrapper, bias): wrapper.bias, wrapper.negated = bias, -bias
        def returns_it(wrapper, bias): return returns_nothing(wrapper, bias) or wrapper
        def returns_a_global(bias): return returns_it(GLOBAL, bias)
        def kernel(x, wrapper, bias): return x * 2 + (bias + wrapper.negated) + (bias - wrapper.bias)
    """
    inputs = {"x": X, "bias": X, "wrapper": {"from": "ops.py:wrapper"}, "_plan": {"from": f"ops.py:{plan}"}}
    assert passed(judge(code=code, device=streaming, inputs=inputs, implementation={"batch_invariant": "rows"}))


DECORATED = """
    import functools
    def positional(f): return functools.wraps(f)(lambda *args: f(*args))
    def keywords(f): return functools.wraps(f)(lambda **kwargs: f(**kwargs))
    def both(f): return functools.wraps(f)(lambda *args, **kwargs: f(*args, **kwargs))
    def renames(f): return functools.wraps(f)(lambda first, *rest: f(first, *rest))
    def peeks(f): return functools.wraps(f)(lambda tensor, *args, **kwargs: f(tensor, *args, **kwargs))
    def injects(f): return functools.wraps(f)(lambda *args: f(*args, block=64))
    def tuned(x, factor, block=128): return x * factor * (block // 64)
    def scale(x, unused=7, factor=1):
        assert unused == 7
        return x * factor
    class Layer(torch.nn.Module):
        @positional
        def forward(self, x, factor): return x * factor
    class Callable:
        @positional
        def __call__(self, x, factor): return x * factor
"""


@pytest.mark.parametrize(
    "kernel",
    [
        *("positional(scale)", "keywords(scale)", "renames(scale)", "both(positional(scale))"),
        *("functools.partial(positional(scale))", "Layer()", "Callable()", "peeks(scale)", "injects(tuned)"),
    ],
)
@pytest.mark.parametrize("keys", [{"params": {"factor": 2}}, {"implementation": {"kwargs": {"factor": 2}}}])
def test_a_decorator_gets_the_arguments_as_it_takes_them(judge, passed, kernel, keys):
    assert passed(judge(code=f"{DECORATED}    kernel = {kernel}", **keys))


@pytest.mark.parametrize("result", ["x.mul_(2)", "x.mul_(2).t().t()"])
@pytest.mark.parametrize("columns", [37, 2**18])
def test_a_kernel_that_works_in_place_and_returns_its_input(judge, passed, device, result, columns):
    keys = {"code": f"def kernel(x): return {result}", "grids": {"main": {"axes": {"rows, n": [[6, columns]]}}}}
    failures = judge(device=device, **keys).failures
    assert list(failures) == ["inputs"]
    assert "list x under `outputs`" in failures["inputs"]
    assert passed(judge(device=device, implementation={"skip_checks": {"inputs": "in place"}}, **keys))


@pytest.mark.slow
def test_a_triton_kernel_on_the_cpu_is_pointed_to_emulation(spec, run):
    pytest.importorskip("triton")
    file = Path(__file__).parents[1] / "kernels" / "in_triton.py"
    words = (spec("values.py:returns"), f"--kernel={file}:kernel@cpu")
    outcome = run(*words)
    assert outcome.status == 1 and "--kernel-option emulate=true" in outcome.output
    assert run(*words, "--kernel-option", "emulate=true").status == 0
