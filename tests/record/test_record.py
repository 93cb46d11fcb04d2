import json
import signal
import subprocess
import sys

import pytest
import torch

from kernelgate.capture import stored
from kernelgate.cases.expansion import expand
from kernelgate.cases.fingerprint import fingerprint
from kernelgate.spec import loading

OPS = """
    import torch

    def norm(x, weight, eps=1e-6):
        return torch.nn.functional.rms_norm(x.float(), weight.shape, weight.float(), eps).to(x.dtype)

    def squares_in_half(x, weight, eps=1e-6):
        return (x.float() * (x.square().float().mean(-1, keepdim=True) + eps).rsqrt() * weight).to(x.dtype)

    def reference(x, weight, eps=1e-6):
        wide = x.float()
        return (wide * (wide.square().mean(-1, keepdim=True) + eps).rsqrt()).to(x.dtype) * weight

    def double(x, *others):
        assert x.dim(), "no scalars"
        return 2 * x

    def twice(x, *others):
        return x + x
"""
MODEL = """
    import sys, torch, ops
    from ops import {kernel} as norm

    class Norm(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.eps = torch.nn.Parameter(1 + torch.randn(32) / 4), 1e-6

        def forward(self, x):
            return norm(x, self.weight, self.eps)

    class Block(torch.nn.Module):
        def __init__(self, gain):
            super().__init__()
            self.norm, self.up, self.gain = Norm(), torch.nn.Linear(32, 32), gain

        def forward(self, x):
            return x + self.gain * self.up(self.norm(x))

    torch.manual_seed(0)
    model = torch.nn.Sequential(Block(1), Block(2000), Block(1), Block(1)).half().requires_grad_(False)
    model = torch.compile(model, backend=sys.argv[1], fullgraph=True) if sys.argv[1:] else model
    for tokens in (5, 1, 1, 1):
        print(model(torch.randn(1, tokens, 32).half()).float().sum().item(), torch.rand(()).item())
    sys.exit(3)
"""


@pytest.fixture
def record(command, write):
    write("ops.py", OPS)

    def record(*program, kernel="ops:double", oracle="ops:twice", options=()):
        named = ["--kernel", kernel, *(["--oracle", oracle] if oracle else [])] if kernel else []
        return command("kernelgate", "record", *named, *options, "--output", "out", "--", sys.executable, *program)

    return record


@pytest.fixture
def cases(tmp_path):
    return lambda name="double": expand(loading.load(tmp_path / "out" / f"{name}.yaml"))


def arguments(case):
    file = case.plan().example.origin
    return stored.read(json.loads(file.read_text()), file.parent, torch.device("cpu"))[0]


TRAINED = """
    import torch

    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x * (2 if len(x) < 3 else 2.5)

        @staticmethod
        def backward(context, dy):
            return dy.contiguous().mul_(2).clone()

    def scale(x):
        return Scale.apply(x)

    if __name__ == "__main__":
        for rows in (1, 2, 3):
            scale(torch.randn(rows, 8, requires_grad=True)).sum()
"""


@pytest.mark.slow
def test_a_fault_of_every_call_does_not_hide_the_one_that_drifts(record, write, run, tmp_path):
    write("train.py", TRAINED)
    record("train.py", kernel="train.py:scale")
    said = run("out").output
    assert "The first recorded call that fails is call 1," in said and "whose result is wrong is call 3," in said
    advice = "may_overwrite: [output.upstream]"
    assert advice in said
    spec = tmp_path / "out" / "scale.yaml"
    spec.write_text(spec.read_text().replace("examples:\n", f"examples:\n  {advice}\n"))
    said = run("out").output
    assert "The first recorded call that fails is call 3," in said and "whose result" not in said


def test_real_data_shows_a_norm_that_squares_in_half_and_the_first_layer_is_named(
    record, write, command, run, tmp_path
):
    write("model.py", MODEL.format(kernel="squares_in_half"))
    alone, recorded = command("model"), record("model.py", kernel="ops:squares_in_half", oracle="ops:reference")
    assert recorded.status == alone.status == 3 and recorded.output.startswith(alone.output)
    assert "recorded 8 distinct calls" in recorded.output
    outcome = run(
        "out",
        "--json=verdicts.jsonl",
        "-n2",
        "--kernel=ops.py:squares_in_half@cpu",
    )
    assert "The first recorded call that fails is call 3, to squares_in_half/candidate, in 2.norm" in outcome.output
    line = json.loads((tmp_path / "verdicts.jsonl").read_text())
    assert (line["grade"], line["cases"], line["first_failing_call"]["layer"]) == (
        "wrong",
        {"passed": 4, "failed": 4},
        "2.norm",
    )
    assert run("out", "--kernel=ops.py:norm@cpu").status == 0


def test_a_module_is_recorded_with_its_attributes_and_a_wrong_eps_is_traced_to_its_layer(record, write, run):
    write(
        "layers.py",
        """
        import torch, ops

        class Norm(torch.nn.Module):
            def __init__(self, eps):
                super().__init__()
                self.weight, self.variance_epsilon = torch.nn.Parameter(torch.randn(32)), eps

            def forward(self, x):
                return ops.norm(x, self.weight, self.variance_epsilon)

        def reference(self, x):
            return ops.reference(x, self.weight, 1e-6)
    """,
    )
    program = (
        "import torch; from layers import Norm; torch.nn.Sequential(*map(Norm, (1e-6, 1e-3, 1e-6)))(torch.randn(4, 32))"
    )
    assert record("-c", program, kernel="layers:Norm", oracle="layers:reference").status == 0
    outcome = run("out")
    assert [case["result"] for case in outcome.cases] == ["passed", "failure", "passed"]
    assert "call 2, to Norm/recorded, in 1:" in outcome.output and "output.self.weight.grad.judged" in outcome.cases[0]


@pytest.mark.slow
def test_a_standard_oracle_is_joined_to_the_kernels_own_names(record, write, run):
    write("mine.py", "import ops\ndef norm(hidden, gamma, epsilon=1e-2): return ops.norm(hidden, gamma, epsilon)")
    program = "import torch, mine; mine.norm(torch.randn(2, 3, 32), torch.randn(32))"
    outcome = record("-c", program, kernel="mine:norm", oracle=None, options=["--extends", "rms_norm"])
    assert "x=hidden, weight=gamma, residual=None, eps=epsilon" in outcome.output
    assert run("out").status == 0
    assert run("out", "--kernel=ops.py:norm@cpu").status == 1  # whose eps is another by default


def test_layouts_aliases_scalars_and_gradients_are_kept_as_plain_data(record, cases, tmp_path):
    program = """if 1:
        import torch, ops
        base = torch.arange(60.0).view(6, 10)
        rows = torch.ones(4).bfloat16().requires_grad_()
        ops.double(base[1:, 2:7].t(), base[3], base[3].expand(2, 10), rows, rows, {"k": (0.5, None, torch.int8, "a")})
    """
    record("-c", program)
    [case] = cases()
    x, row, repeated, first, second, options = arguments(case).values()
    assert (x.stride(), x.storage_offset(), repeated.stride()) == ((1, 10), 12, (0, 1))
    assert x.equal(torch.arange(60.0).view(6, 10)[1:, 2:7].t()) and row.untyped_storage() is x.untyped_storage()
    assert first is second and first.requires_grad and options == {"k": (0.5, None, torch.int8, "a")}
    assert all(json.loads(file.read_text()) for file in (tmp_path / "out/calls").glob("*.json"))


def test_floats_beyond_the_room_are_sampled_and_indices_never_are(record, cases):
    program = "import torch, ops; ops.double(torch.arange(50000.0).view(100, 500), torch.arange(50000))"
    assert "only a sample" in record("-c", program, options=["--max-data", "0"]).output
    x, index = arguments(cases()[0]).values()
    assert x.shape == (100, 500) and x.max() < 5000 and index.equal(torch.arange(50000))


def test_calls_that_cannot_be_recorded_are_counted(record, cases):
    program = """if 1:
        import contextlib, torch, ops
        for _ in range(3):
            ops.double(torch.ones(2), len)
        torch.vmap(ops.double)(torch.ones(2, 2))
        with contextlib.suppress(AssertionError):
            ops.double(torch.ones(()))
        for size in range(1, 6):
            ops.double(torch.ones(size))
    """
    outcome = record("-c", program, options=["--max-calls", "3"])
    assert outcome.status == 0 and len(cases()) == 3
    for words in (
        "3 calls: it takes a builtin",
        "1 call: it takes a tensor",
        "1 call: it raised",
        "2 calls: --max-calls",
    ):
        assert f"not recorded, {words}" in outcome.output


def test_recording_again_adds_new_calls_and_keeps_edits(record, cases, tmp_path):
    program = "import sys, torch, ops; [ops.double(torch.randn(*eval(shape))) for shape in sys.argv[1:]]"
    record("-c", program, "3,8", "5,8")
    spec = tmp_path / "out/double.yaml"
    spec.write_text(edited := spec.read_text().replace("device: cpu", "device: cpu  # mine\n    deterministic: false"))
    before = {case.id: fingerprint(case.plan()) for case in cases()}
    outcome = record("-c", program, "5,8", "7,9", "2,2,2", oracle=None)
    assert "recorded 2 distinct calls" in outcome.output and "had 1 call already" in outcome.output
    assert spec.read_text().startswith(edited)
    after = {case.id: fingerprint(case.plan()) for case in cases()}
    assert before.items() < after.items()
    assert [[*arguments(case)["x"].shape] for case in cases()] == [[3, 8], [5, 8], [7, 9], [2, 2, 2]]


@pytest.mark.slow
def test_explore_finds_a_fault_at_a_size_that_the_program_never_had(record, write, command):
    write("tiles.py", "def double(x):\n    y = 2 * x\n    y[:, 64:] = 0\n    return y")
    record("-c", "import torch, tiles; tiles.double(torch.randn(4, 48))", kernel="tiles:double")
    outcome = command("kernelgate", "explore", "out", "-x")
    assert outcome.status == 1 and "x_dim0=1,x_dim1=65" in outcome.output


@pytest.mark.slow
def test_xdist_workers_and_their_subprocesses_are_recorded(record, write, cases):
    write("conftest.py", "")
    write(
        "test_ops.py",
        """
        import subprocess, sys, pytest, torch
        from ops import double

        @pytest.mark.parametrize("size", [2, 3, 3])
        def test_double(size):
            assert double(torch.ones(size)).sum() == 2 * size

        def test_child():
            subprocess.run([sys.executable, "-c", "import ops, torch; ops.double(torch.ones(9))"], check=True)
    """,
    )
    assert record("-m", "pytest", "-n2", "test_ops.py").status == 0
    assert sorted(len(arguments(case)["x"]) for case in cases()) == [2, 3, 9]


@pytest.mark.slow
def test_a_kernel_in_the_script_itself_and_a_killed_program(record, write, run):
    write(
        "serve.py",
        """
        import os, torch
        def double(x):
            return 2 * x
        if __name__ == "__main__":
            double(torch.randn(3))
            os.kill(os.getpid(), 9)
    """,
    )
    assert record("serve.py", kernel="serve.py:double").status == 137
    assert [case["result"] for case in run("out").cases] == ["passed"]


def test_a_signal_is_passed_on_and_the_spec_is_still_written(record, environment, tmp_path, cases):
    program = "import time, torch, ops; ops.double(torch.ones(3)); print(flush=True); time.sleep(60)"
    words = ["-m", "kernelgate", "record", "--kernel=ops:double", "--oracle=ops:twice", "--output=out", "--"]
    with subprocess.Popen(
        [sys.executable, *words, sys.executable, "-c", program], cwd=tmp_path, env=environment, stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM and len(cases()) == 1


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_under_torch_compile_with_no_graph_break(record, write, cases, backend):
    write("model.py", MODEL.format(kernel="norm"))
    assert record("model.py", backend, kernel="ops:norm", oracle="ops:reference").status == 3
    assert [case.axes["layer"] for case in cases("norm")] == [f"{block}.norm" for block in range(4)] * 2
    assert arguments(cases("norm")[0])["eps"] == 1e-6


LIBRARY = """
    import torch

    @torch.library.custom_op("mine::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return 2 * x

    class Triple(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return 3 * x

        @staticmethod
        def backward(context, dy):
            return 2 * dy

    triple = Triple.apply

    def thrice(x):
        return x * 3
"""
CALLS = """if 1:
    import torch, library
    for _ in range(3):
        library.double(torch.ones(2)), torch.ops.mine.double(torch.ones(4))
    x = torch.randn(5, requires_grad=True)
    with torch.no_grad():
        library.triple(x)
    library.triple(x)
"""


@pytest.mark.slow
def test_an_operator_and_an_autograd_function_in_one_order(record, write, run):
    write("library.py", LIBRARY)
    second = ["--kernel", "library:Triple", "--oracle", "library:thrice"]
    assert record("-c", CALLS, kernel="torch.ops.mine.double", options=second).status == 0
    outcome = run("out")
    assert sorted((case["case"].split("call=")[1][0], case["result"]) for case in outcome.cases) == [
        ("1", "passed"),
        ("2", "passed"),
        ("3", "passed"),
        ("4", "failure"),
    ]
    assert "call 4, to Triple/recorded" in outcome.output and "x.grad" in outcome.output


def test_with_no_kernel_it_lists_what_is_called(record, write):
    write("library.py", LIBRARY)
    lines = [line.split() for line in record("-c", CALLS, kernel=None).output.splitlines()]
    assert ["6", "torch.ops.mine.double"] in lines and ["2", "library:Triple"] in lines


def test_triton_launches_are_listed_with_their_wrapper(record, write):
    pytest.importorskip("triton")
    write(
        "tiles.py",
        """
        import os
        os.environ["TRITON_INTERPRET"] = "1"
        import torch, triton, triton.language as tl

        @triton.jit
        def fill(x):
            tl.store(x, 1.0)

        def ones():
            fill[(1,)](torch.empty(1))
    """,
    )
    assert "2  tiles:ones launches fill" in record("-c", "import tiles; tiles.ones(); tiles.ones()", kernel=None).output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"oracle": None}, "needs an --oracle"),
        ({"oracle": "absent:f"}, "there is no module 'absent'"),
        ({"kernel": "absent.py:f"}, "there is no file absent.py"),
        ({"kernel": "ops:twice"}, "is no recorded spec"),
    ],
)
def test_a_mistake_shows_before_the_program_runs(record, write, keys, words):
    write("out/twice.yaml", "version: 1")
    outcome = record("-c", "print('ran')", **keys)
    assert outcome.status == 4 and words in outcome.output and "ran" not in outcome.output


def test_a_misspelt_kernel_is_said(record):
    outcome = record("-c", "import ops", kernel="ops:doubel")
    assert "NOTHING was recorded" in outcome.output and "its module has no `doubel`" in outcome.output
