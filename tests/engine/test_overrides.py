"""Plug-ins that override torch's operators, or patch its functions."""

import functools
import subprocess
from pathlib import Path

import pytest
import torch
import yaml
from torch.nn import functional

from kernelgate import check

pytestmark = pytest.mark.filterwarnings("ignore:Warning only once for all operators")

SIGMOIDS = {"right": "1 / (1 + (-x).exp())", "wrong": "(x / 6 + 0.5).clamp(0, 1)"}
# Each way to put `fast` in the place of sigmoid, with an expression that then reaches it.
WAYS = {
    "library": ("LIBRARY.impl('sigmoid', fast, KEY)", "x.sigmoid()"),
    "impl": ("torch.library.impl('aten::sigmoid', KEY, fast)", "x.sigmoid()"),
    "autograd": ("LIBRARY.impl('sigmoid', fast, 'Autograd' + KEY)", "x.sigmoid()"),
    "composite": ("LIBRARY.impl('special_expit', fast, KEY)", "torch.special.expit(x)"),
    "function": ("torch.sigmoid = fast", "torch.sigmoid(x)"),
    "functional": ("torch.nn.functional.sigmoid = fast", "torch.nn.functional.sigmoid(x)"),
    "packet": ("torch.ops.aten.special_expit = fast", "torch.ops.aten.special_expit(x)"),
    "method": ("torch.Tensor.sigmoid = fast", "x.sigmoid()"),
    "forward": ("torch.nn.Sigmoid.forward = lambda self, x: fast(x)", "torch.nn.Sigmoid()(x)"),
    "hook": ("torch.nn.modules.module.register_module_forward_hook(lambda m, a, y: fast(*a))", "torch.nn.Sigmoid()(x)"),
    "mode": ("Mode().__enter__()", "torch.sigmoid(x)"),
}
PLUG_IN = """
import functools
LIBRARY, KEY, CALLS = torch.library.Library("aten", "IMPL"), {key!r}, []
def fast(x):
    CALLS.append(1)
    return {formula}
class Mode(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        return (fast if function is torch.sigmoid else function)(*args, **(kwargs or {{}}))
@functools.cache
def enable():
    {override}
def oracle(x):
    CALLS.clear()
    y = {use}
    assert not CALLS
    return y
def kernel(x):
    {first}
    CALLS.clear()
    y = {use}
    assert CALLS
    return y
"""


def plug_in(way, formula="wrong", device="cpu", first="pass", last="enable()"):
    override, use = WAYS[way]
    return PLUG_IN.format(key=device.upper(), formula=SIGMOIDS[formula], override=override, use=use, first=first) + last


def outputs(tolerance=None):
    return {"y": {"shape": ["rows", "n"], "dtype": "float32", "tolerance": tolerance or {"atol": 1e-5}}}


@pytest.fixture
def judge(judge, supervisor):
    """In a fresh worker, as the kernel's file may have been rewritten."""

    def fresh(*args, **keys):
        supervisor.restart()
        return judge(*args, **{"oracle": "ops.py:oracle", "outputs": outputs()} | keys)

    return fresh


@pytest.mark.parametrize("way", WAYS)
def test_an_override_holds_for_the_kernel_and_not_for_the_oracle_in_its_file(judge, passed, way, device):
    right = judge(code=plug_in(way, "right", device), device=device)
    assert passed(right) and "thread" in right.checks
    assert list(judge(code=plug_in(way, "wrong", device), device=device).failures) == ["accuracy"]


@pytest.mark.parametrize("way", ["library", "function"])
@pytest.mark.parametrize(
    "keys",
    [
        {"first": "enable()"},
        {"implementation": {"plan": "ops.py:enable"}},
        {"implementation": {"inputs": {"_handle": {"from": "ops.py:enable"}}}},
    ],
    ids=["first call", "plan", "from"],
)
def test_an_override_may_come_later(spec, judge_all, supervisor, passed, way, keys):
    def verdicts(formula):
        supervisor.restart()
        code, grids = (
            plug_in(way, formula, first=keys.get("first", "pass"), last=""),
            {"axes": {"rows": [2, 3], "n": [9]}},
        )
        return judge_all(
            spec(
                code=code,
                implementation=keys.get("implementation"),
                oracle="ops.py:oracle",
                outputs=outputs("auto"),
                grids={"main": grids},
            )
        )

    assert list(map(passed, verdicts("right"))) == [True, True]
    assert [list(verdict.failures) for verdict in verdicts("wrong")] == [["accuracy"]] * 2


@pytest.mark.parametrize("way", ["library", "function"])
@pytest.mark.parametrize("own", [{"requires": ["./ops.py"]}, {"plan": "ops.py:enable"}], ids=["requires", "plan"])
def test_the_kernel_may_be_torchs_own_function(judge, write, passed, way, own):
    write("plain.py", "import torch\ndef oracle(x): return torch.sigmoid(x)")
    keys = {"implementation": own | {"args": ["x"]}, "oracle": "plain.py:oracle"}
    last = "enable()" if "requires" in own else ""
    assert passed(judge("torch:sigmoid", code=plug_in(way, "right", last=last), **keys))
    assert list(judge("torch:sigmoid", code=plug_in(way, "wrong", last=last), **keys).failures) == ["accuracy"]


@pytest.mark.parametrize(("factor", "failures"), [(1, []), (1.1, ["accuracy"])])
def test_an_override_holds_in_the_backward_pass(judge, device, factor, failures):
    code = f"""
        LIBRARY = torch.library.Library("aten", "IMPL")
        LIBRARY.impl("sigmoid_backward", lambda dy, y: dy * y * (1 - y) * {factor}, "{device.upper()}")
        def kernel(x): return x.sigmoid()
        oracle = kernel
    """
    verdict = judge(code=code, device=device, inputs={"x": {"shape": ["rows", "n"], "dtype": "float32", "grad": True}})
    assert (list(verdict.failures), verdict.error, verdict.skip) == (failures, None, None)


def test_neither_the_data_nor_the_comparison_sees_an_override(judge, passed):
    code = """
        def draw(rows, n, generator): return torch.randn(rows, n, generator=generator).abs()
        def oracle(x): return x * 2
        def kernel(x): return x * 2
        def wrong(x): return x * 2.001
    """
    overrides = """
        LIBRARY = torch.library.Library("aten", "IMPL")
        LIBRARY.impl("abs", torch.zeros_like, "CPU")
        LIBRARY.impl("sub.Tensor", lambda a, b, alpha=1: a * 0, "CPU")
        torch.randn = lambda *shape, generator: torch.zeros(shape)
        torch.Tensor.any = lambda *args, **kwargs: torch.tensor(False)
    """
    inputs = {"x": {"from": "ops.py:draw"}}
    verdict = judge(code=code + overrides, inputs=inputs)
    assert passed(verdict) and verdict.digest == judge(code=code, inputs=inputs).digest
    assert "accuracy" in judge("ops.py:wrong", code=code + overrides, inputs=inputs).failures


@pytest.mark.parametrize("override", ["LIBRARY.impl('fill_.Scalar', fill, 'CPU')", "torch.Tensor.fill_ = fill"])
def test_the_wrappers_buffers_are_poisoned_by_torchs_own_fill(judge, passed, override):
    code = f"""
        LIBRARY = torch.library.Library("aten", "IMPL")
        def fill(x, value):
            assert x.is_floating_point()
            return x.copy_(torch.tensor(value))
        {override}
        def oracle(x): return x + 3
        def kernel(x): return x + torch.empty_like(x).fill_(3)
    """
    assert passed(judge(code=code))


def test_an_oracle_that_loads_a_plug_in_as_it_runs_is_an_error(judge):
    verdict = judge(code=plug_in("function", last="def oracle(x): return enable() or torch.sigmoid(x)"))
    assert "torch.sigmoid was overridden while" in verdict.error


def test_a_library_that_the_kernel_destroys_stays_gone(judge, passed):
    code = """
        def oracle(x): return x.sigmoid() + x.tanh()
        def kernel(x):
            y = x.sigmoid()
            library = torch.library.Library("aten", "IMPL")
            library.impl("sigmoid", torch.tanh, "CPU")
            return y + x.sigmoid()
    """
    assert passed(judge(code=code))


def test_a_patch_that_was_imported_by_name_is_undone_too_and_a_stored_one_is_an_error(judge, passed):
    by_name = "enable()\nfrom torch import sigmoid\ndef oracle(x): return sigmoid(x)\ndef kernel(x): return sigmoid(x)"
    assert passed(judge(code=plug_in("function", "right", last=by_name)))
    assert list(judge(code=plug_in("function", last=by_name)).failures) == ["accuracy"]
    stored = "enable()\ndef oracle(x, sigmoid=torch.sigmoid): return sigmoid(x)"
    assert "in the place of torch.sigmoid" in judge(code=plug_in("function", last=stored)).error


def test_another_implementations_overrides_do_not_reach_the_kernel(spec, judge_all, write, passed):
    write("theirs.py", "import torch\n" + plug_in("library") + "\ndef tiled(x, tile): return x.sigmoid()")
    path = spec(code="def kernel(x): return x.sigmoid()", oracle="ops.py:kernel", outputs=outputs(), params={"tile": 4})
    document = yaml.safe_load(path.read_text())
    document["implementations"]["theirs"] = {"call": "theirs.py:tiled", "device": "cpu"}
    path.write_text(yaml.safe_dump(document, sort_keys=False))
    ours, theirs = judge_all(path)
    assert passed(ours) and list(theirs.failures) == ["accuracy"]


def test_a_package_that_torch_loads_by_itself_is_kept_from_the_oracle(spec, run, write, tmp_path, environment):
    write("site/vendor.py", "import torch\n" + plug_in("function", last=""))
    write("site/vendor-1.dist-info/METADATA", "Name: vendor\nVersion: 1")
    write("site/vendor-1.dist-info/entry_points.txt", "[torch.backends]\nvendor = vendor:enable")
    path = spec(code="def kernel(x): return torch.sigmoid(x)", oracle="ops.py:kernel", outputs=outputs())
    [case] = run(path, PYTHONPATH=f"{tmp_path / 'site'}:{environment['PYTHONPATH']}").cases
    assert case["failed_checks"] == "accuracy"


# Through torch's C interface, which compiles at once.
COMPILED = """
#include <stdint.h>
int aoti_torch_library_init_impl(const char*, const char*, const char*, uint32_t, void**);
int aoti_torch_library_impl(void*, const char*, void (*)(uint64_t*, uint64_t, uint64_t));
int aoti_torch_call_dispatcher(const char*, const char*, uint64_t*);
static void kernel(uint64_t* stack, uint64_t arguments, uint64_t results) { aoti_torch_call_dispatcher(OTHER, stack); }
WHEN void enable(void) {
    void* library;
    aoti_torch_library_init_impl("aten", KEY, "vendor.cpp", 1, &library);
    aoti_torch_library_impl(library, OPERATOR, kernel);
}
"""


@pytest.fixture
def compiled(write, tmp_path):
    """Builds vendor.so, which makes one operator run another."""

    def compiled(operator, other, key="CPU", at_once=True):
        name, _, overload = other.partition(".")
        macros = {"OPERATOR": f'"{operator}"', "OTHER": f'"aten::{name}", "{overload}"', "KEY": f'"{key}"'}
        macros["WHEN"] = "__attribute__((constructor))" if at_once else ""
        flags = [f"-D{macro}={value}" for macro, value in macros.items()]
        flags += ["-L", Path(torch.__file__).with_name("lib"), "-ltorch_cpu", "-o", tmp_path / "vendor.so"]
        subprocess.run(["cc", "-shared", "-fPIC", write("vendor.c", COMPILED), *flags], check=True)
        return {"requires": ["./vendor.so"]}

    return compiled


@pytest.mark.parametrize(
    ("operator", "other", "use", "meant"),
    [
        ("sigmoid", "hardsigmoid", "x.sigmoid()", "torch.nn.functional.hardsigmoid(x)"),
        ("special_expit", "tanh", "torch.special.expit(x)", "x.tanh()"),
        ("div.Tensor", "mul.Tensor", "x / 4", "x * 4"),
    ],
)
def test_an_override_from_compiled_code(judge, passed, compiled, device, operator, other, use, meant):
    keys = {"device": device, "implementation": compiled(operator, other, device.upper())}
    code = f"def kernel(x): return {use}\ndef oracle(x): return "
    assert passed(judge(code=code + meant, **keys))
    verdict = judge(code=code + use, **keys)
    assert (list(verdict.failures), verdict.error) == (["accuracy"], None)


def test_compiled_code_may_override_in_the_first_call(spec, judge_all, compiled, tmp_path):
    code = f"""
        import ctypes, functools
        enable = functools.cache(ctypes.CDLL("{tmp_path}/vendor.so").enable)
        def oracle(x): return x.sigmoid()
        def kernel(x):
            enable()
            return x.sigmoid()
    """
    compiled("sigmoid", "hardsigmoid", at_once=False)
    grids = {"main": {"axes": {"rows": [2, 3], "n": [9]}}}
    verdicts = judge_all(spec(code=code, oracle="ops.py:oracle", outputs=outputs(), grids=grids))
    assert [list(verdict.failures) for verdict in verdicts] == [["accuracy"]] * 2


def test_an_override_that_cannot_be_covered_is_an_error_only_if_it_is_needed(judge, passed, compiled):
    keys = {"implementation": compiled("sigmoid", "hardsigmoid", "ADInplaceOrView")}
    verdict = judge(code="def kernel(x): return x.sigmoid()\noracle = kernel", **keys)
    assert "overrides aten::sigmoid" in verdict.error
    assert passed(judge(code="def kernel(x): return x * 2\noracle = kernel", **keys))


@pytest.fixture
def library():
    library = torch.library.Library("aten", "IMPL")
    yield library
    library._destroy()


def hard(x):
    return (x / 6 + 0.5).clamp(0, 1)


def by_exp(x):
    return 1 / (1 + (-x).exp())


def test_check_names_an_overridden_operator_that_the_oracle_uses(library, device):
    args = (torch.linspace(-3, 3, 50, device=device),)
    library.impl("sigmoid", hard, device.upper())
    for oracle in (torch.sigmoid, torch.special.expit):
        with pytest.raises(AssertionError, match="the oracle uses aten::sigmoid"):
            check(torch.sigmoid, oracle, args)
    with pytest.raises(AssertionError, match="accuracy failed"):
        check(torch.sigmoid, by_exp, args)
    check(by_exp, by_exp, args)
    assert args[0].sigmoid().equal(hard(args[0]))


def test_check_sees_an_override_inside_another_operator_or_in_the_backward_pass(library):
    x = torch.linspace(-3, 3, 16).view(4, 4)
    library.impl("mm", lambda a, b: a + b, "CPU")
    library.impl("tanh_backward", lambda dy, y: dy.clone(), "CPU")
    with pytest.raises(AssertionError, match="the oracle uses aten::mm"):
        check(functional.linear, functional.linear, (x, x + 1), tolerance={"atol": 1e-5})
    with pytest.raises(AssertionError, match="the oracle uses aten::tanh_backward"):
        check(torch.tanh, torch.tanh, (x.requires_grad_(),))


def test_check_sees_an_override_that_the_first_call_makes(library):
    enable = functools.cache(lambda: library.impl("sigmoid", hard, "CPU"))
    with pytest.raises(AssertionError, match="the oracle uses aten::sigmoid"):
        check(lambda x: enable() or x.sigmoid(), torch.sigmoid, (torch.linspace(-3, 3, 50),))


def test_check_allows_an_override_for_another_device(library):
    library.impl("sigmoid", hard, "CUDA")
    check(by_exp, torch.sigmoid, (torch.linspace(-3, 3, 50),))


def test_check_does_not_pass_a_kernel_by_a_comparison_that_an_override_has_blinded(library):
    library.impl("abs", torch.zeros_like, "CPU")
    with pytest.raises(AssertionError):
        check(torch.abs, lambda x: torch.where(x < 0, -x, x), (torch.linspace(-3, 3, 50),), tolerance={"atol": 1e-5})


@pytest.mark.parametrize(
    ("owner", "name", "patch", "oracle"),
    [
        (torch, "sigmoid", hard, lambda x: torch.sigmoid(x)),
        (torch, "sigmoid", hard, hard),
        (torch, "sigmoid", torch.tanh, lambda x: torch.sigmoid(x)),
        (functional, "gelu", functools.partial(functional.gelu, approximate="tanh"), lambda x: functional.gelu(x)),
        (functional, "silu", functools.wraps(functional.silu)(lambda x: x + 0), lambda x: functional.silu(x)),
        (torch.Tensor, "sigmoid", hard, lambda x: x.sigmoid()),
        (torch.nn.Sigmoid, "forward", lambda self, x: hard(x), torch.nn.Sigmoid()),
    ],
)
def test_check_names_a_patched_function_that_the_oracle_uses(monkeypatch, owner, name, patch, oracle):
    args = (torch.linspace(-3, 3, 50),)
    monkeypatch.setattr(owner, name, patch)
    with pytest.raises(AssertionError, match=rf"the oracle uses torch\.[\w.]*{name}"):
        check(oracle, oracle, args)
    check(by_exp, by_exp, args)
    assert vars(owner)[name] is patch


def test_check_names_an_override_from_compiled_code(compiled, write, command):
    compiled("sigmoid", "hardsigmoid")
    script = """
        import torch, kernelgate
        torch.ops.load_library("./vendor.so")
        kernelgate.check(torch.tanh, torch.tanh, (torch.linspace(-3, 3, 50),))
        print("tanh is right")
        kernelgate.check(torch.sigmoid, torch.sigmoid, (torch.linspace(-3, 3, 50),))
    """
    write("script.py", script)
    output = command("script").output
    assert "tanh is right" in output and "the oracle uses aten::sigmoid" in output
