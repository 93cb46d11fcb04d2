"""Right kernels pass on every seed."""

import importlib.util

import pytest
import torch

from kernelgate.cases.expansion import expand
from kernelgate.model.verdict import Settings
from kernelgate.spec import loading

SEEDS = range(20)
CLOSE = {"atol": 2e-4, "rtol": 2e-4}
F = "torch.nn.functional"
OPERATORS = {
    "matmul": ("x @ x.T", ["rows", "rows"], CLOSE),
    "softmax": ("x.softmax(1)", ["rows", "n"], CLOSE),
    "layer_norm": (f"{F}.layer_norm(x, x.shape[1:])", ["rows", "n"], CLOSE),
    "gelu": (f"{F}.gelu(x)", ["rows", "n"], CLOSE),
    "sum": ("x.sum(0)", ["n"], CLOSE),
    "cumsum": ("x.cumsum(1)", ["rows", "n"], CLOSE),
    "sort": ("x.sort(1).values", ["rows", "n"], "exact"),
    "topk": ("x.topk(3).values", ["rows", 3], "exact"),
    "cat": ("torch.cat([x, x.flip(0)])", ["2 * rows", "n"], "exact"),
    "conv": (f"{F}.conv1d(x[None], x[:, :3][None])[0, 0]", ["n - 2"], {"relative_l2": 2e-3}),  # cuDNN may use TF32
    "attention": (f"{F}.scaled_dot_product_attention(*[x[None, None].clone()] * 3)[0, 0]", ["rows", "n"], CLOSE),
}


@pytest.mark.slow
def test_torchs_own_operators(spec, judge_all, passed, device):
    # One function for all, so that they share a worker.
    code = "def kernel(x, name):\n" + "".join(f"    if name == {n!r}: return {op[0]}\n" for n, op in OPERATORS.items())
    code += "def oracle(x, name): return kernel(x.double(), name)"
    for name, (_, shape, tolerance) in OPERATORS.items():
        path = spec(
            code=code,
            device=device,
            oracle="ops.py:oracle",
            params={"name": repr(name)},
            grids={"main": {"axes": {"rows, n, offset": [[7, 37, 1], [32, 64, 0]]}}},
            inputs={"x": {"shape": ["rows", "n"], "dtype": "float32", "offset": "offset"}},
            outputs={"y": {"shape": shape, "dtype": "float32", "tolerance": tolerance}},
        )
        for seed in SEEDS:
            assert all(map(passed, judge_all(path, seed=seed))), (name, seed)


WITH_KERNELS = [path for path in sorted(loading.BUNDLED.glob("*.yaml")) if loading.load(path).implementations]


@pytest.mark.slow
@pytest.mark.parametrize("path", WITH_KERNELS, ids=lambda path: path.stem)
def test_the_bundled_kernels(supervisor, passed, device, path):
    """The first small case of each grid."""
    plans = {}
    for case in expand(loading.load(path)):
        if (key := (case.implementation, case.grid)) not in plans and (plan := case.plan()).declared_bytes < 200_000:
            plans[key] = plan
    assert plans
    if device == "cpu" and torch.cuda.is_available():
        pytest.skip("with a GPU, nothing is emulated")
    for plan in plans.values():
        if not all(map(importlib.util.find_spec, plan.call.requires)):
            continue  # an optional extra
        if plan.device == device or (device == "cpu" and plan.emulate and not plan.call.requires):
            for seed in SEEDS:
                supervisor.settings = Settings(seed=seed)
                assert passed(supervisor.run(plan)), (plan.id, seed)
