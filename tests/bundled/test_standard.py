"""The standard specs, and their adapters for kernels that run on a CPU."""

import collections
import itertools

import pytest
import torch

from kernelgate.cases.expansion import expand
from kernelgate.model.verdict import Settings
from kernelgate.spec import loading, lookup

STANDARD = [path for path in sorted(loading.BUNDLED.glob("*.yaml")) if not loading.load(path).implementations]
ADAPTERS = sorted(lookup.ADAPTERS.glob("*/*.yaml"))
WITH_MANY_OPTIONS = {"attention": 90, "paged_attention": 75}  # the lines that each may have


def reads_past_odd_rows():
    """Whether torch's matmul has that fault on this processor, as it does with AMX."""
    a = torch.full([63, 1025], torch.nan, dtype=torch.bfloat16)[:, :1023].fill_(1)
    return (a @ torch.ones(1023, 32, dtype=torch.bfloat16)).isnan().any()


def stem(path):
    return path.stem


@pytest.mark.parametrize("path", STANDARD, ids=stem)
def test_a_standard_spec_is_short_and_has_an_adapter(path):
    assert len(path.read_text().splitlines()) <= WITH_MANY_OPTIONS.get(path.stem, 70)
    assert lookup.adapters_of(path.stem)


APART = {  # features that cannot meet, or that kernels rightly differ on when they do
    "attention": ["causal window_right", "alibi_slopes lse", "alibi_slopes sinks"],
    "paged_prefill": ["alibi_slopes lse", "alibi_slopes sinks"],
    "paged_attention": ["k_new k_scale", "k_new v_scale"],
    "fp8_quantize": [
        "group_size scale scaling",
        "scale scaling use_ue8m0",
        "residual up",
        "eps up weight",
        "eps use_ue8m0",
    ],
}


@pytest.mark.slow
@pytest.mark.parametrize("path", [path for path in STANDARD if len(loading.load(path).features) > 1], ids=stem)
def test_each_two_features_meet_in_some_case(path):
    """A kernel often loses one option only beside another."""
    spec = loading.load(path)
    met = [set(case.plan().features) for case in expand(spec.with_stand_in()) if not case.large]
    met += [set(group.split()) for group in APART.get(path.stem, ())]
    pairs = itertools.combinations(spec.features, 2)
    assert [pair for pair in pairs if not any(group.issuperset(pair) for group in met)] == []


@pytest.mark.parametrize("path", ADAPTERS, ids=stem)
def test_an_adapter_adds_no_case(path):
    assert all(grid.place().file.parent == loading.BUNDLED for grid in loading.load(path).grids.values())


@pytest.mark.slow  # a second for each kernel
@pytest.mark.parametrize("path", ADAPTERS, ids=stem)
def test_each_kernel_of_an_adapter_has_cases(path):
    spec = loading.load(path)
    assert {case.implementation for case in expand(spec) if not case.large} == set(spec.implementations)


def on_the_cpu(supervisor, name, step):
    """Every so many of the generated cases. Those that are listed, but for the largest if some are left out."""
    supervisor.settings = Settings()
    cases = [case for case in expand(loading.load(lookup.bundled()[name])) if case.implementation == "cpu"]
    chosen = [case for i, case in enumerate(cases) if not case.large and (case.grid != "sweep" or not i % step)]
    plans = {case: case.plan() for case in chosen}
    return {case: supervisor.run(plan) for case, plan in plans.items() if step == 1 or plan.most_elements < 2**17}


def is_a_known_fault(case, verdict):
    """docs/evidence.md lists each."""
    values, text = case.plan().values, "".join(verdict.failures.values())
    if case.spec.name == "torch_cross_entropy" and values["dtype"] == "float16":  # a sum or a count overflows
        return ("got inf" in text and values["label_smoothing"] > 0) or values["rows"] > 65504
    if case.spec.name == "torch_adamw":  # it ignores strides
        return not {"sliced", "transposed"}.isdisjoint(map(str, case.axes.values()))
    is_of_odd_rows = case.spec.name == "torch_gemm" and values["dtype"] == "bfloat16" and values["k"] % 2
    return is_of_odd_rows and "bounds" in verdict.failures and reads_past_odd_rows()


ON_A_CPU = [
    path.stem for path in ADAPTERS if path.parent.name == "torch" and "cpu" in loading.load(path).implementations
]


@pytest.mark.parametrize(
    ("name", "step"),
    [
        *[(name, 12) for name in ("torch_gemm", "torch_attention", "torch_rms_norm", "torch_adamw")],
        *[pytest.param(name, 1, marks=pytest.mark.slow) for name in ON_A_CPU],
    ],
)
def test_torchs_cpu_kernels_pass_but_for_a_known_fault(supervisor, name, step):
    verdicts = on_the_cpu(supervisor, name, step)
    failed = {case: verdict for case, verdict in verdicts.items() if verdict.failures or verdict.error}
    assert {case.id: verdict for case, verdict in failed.items() if not is_a_known_fault(case, verdict)} == {}
    taken = [verdict for verdict in verdicts.values() if not verdict.left_out]
    counts = collections.Counter("judged" if "accuracy" in verdict.checks else "other" for verdict in taken)
    assert counts["judged"] >= 10 and counts["judged"] > counts["other"]


@pytest.mark.slow
def test_torchao_fails_only_on_blocks_with_the_smallest_scale(supervisor):
    pytest.importorskip("torchao")
    verdicts = on_the_cpu(supervisor, "torchao_mx_quantize", 12)
    failed = {case for case, verdict in verdicts.items() if verdict.failures or verdict.error}
    assert failed == {case for case in verdicts if "data=scales" in case.id} and len(failed) == 6


@pytest.mark.slow
def test_a_kernel_with_no_backward_pass_opts_out_on_the_command_line(write, run):
    write("mine.py", "def kernel(x):\n    return x.detach().float().softmax(-1).to(x.dtype)")
    words = ["softmax", "--kernel", "mine.py:kernel@cpu", "--case", "*/models/rows=512,*"]
    outcome = run(*words)
    assert outcome.status == 1 and "--kernel-option forward_only=true" in outcome.output
    assert run(*words, "--kernel-option", "forward_only=true").status == 0


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["{}", "{steps: dtype}"])
@pytest.mark.parametrize(("k", "kept", "status"), [(256000, 256000, 0), (256000, 255936, 1), (73000, 72960, 1)])
def test_a_product_may_not_drop_the_end_of_a_very_long_sum(write, run, k, kept, status, precision):
    write("mine.py", f"def gemm(a, b): return (a[:, :{kept}].float() @ b[:{kept}].float()).to(a.dtype)")
    options = ("--kernel=mine.py:gemm@cpu", f"--kernel-option=precision={precision}")
    outcome = run("gemm", *options, f"--case=gemm/candidate/long_sum/*k={k},*")
    assert outcome.status == status and ("wrong: accuracy" in outcome.output) == bool(status), outcome.output
