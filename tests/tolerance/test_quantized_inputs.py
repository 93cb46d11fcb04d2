"""A kernel that quantizes its inputs by design declares that, and its real faults still fail."""

import pytest
import torch

import kernelgate
from kernelgate.cases.expansion import expand
from kernelgate.model.errors import SpecError
from kernelgate.model.verdict import ILL_CONDITIONED
from kernelgate.spec import loading

INT8 = {"auto": {"inputs.q": "int8", "inputs.k": "int8"}}


def oracle(q, k, v):
    return (q @ k.mT / 8).softmax(-1) @ v


def quantized(x, rows, levels):
    """With one scale for so many rows."""
    blocks = [(block, block.abs().amax((-1, -2), keepdim=True) / levels) for block in x.float().split(rows, -2)]
    return torch.cat([(block / step).round() * step for block, step in blocks], -2)


def approximate(rows=64, levels=127, scale=1 / 8, padding=0, smooths=False, quantizes_v=False):
    def kernel(q, k, v):
        keys = k - k.mean(-2, keepdim=True) if smooths else k
        scores = quantized(q, rows, levels) @ quantized(keys, rows, levels).mT * scale
        weights = torch.nn.functional.pad(scores, (0, padding)).softmax(-1)[..., : k.shape[-2]]
        return (weights @ (quantized(v, rows, 15) if quantizes_v else v.float())).to(q.dtype)

    return kernel


def check(kernel, tolerance=INT8, seed=0):
    generator = torch.Generator().manual_seed(seed)
    tensors = [torch.randn(2, length, 64, generator=generator).half() for length in (70, 100, 100)]
    kernelgate.check(kernel, oracle, tensors, tolerance=tolerance)


@pytest.mark.parametrize(("seed", "keywords"), [(0, {}), (1, {"rows": 1}), (2, {"rows": 1000}), (3, {"smooths": True})])
def test_int8_passes_with_any_blocks(seed, keywords):
    check(approximate(**keywords), seed=seed)


def test_it_fails_unless_it_is_declared():
    with pytest.raises(AssertionError, match="accuracy"):
        check(approximate(), "auto")


@pytest.mark.parametrize("keywords", [{"levels": 31}, {"scale": 1.05 / 8}, {"padding": 28}, {"quantizes_v": True}])
def test_a_fault_fails_although_int8_is_declared(keywords):
    with pytest.raises(AssertionError, match="accuracy"):
        check(approximate(**keywords))


OPS = """
    def oracle(x):
        return x * 2

    def kernel(x):
        step = x.abs().amax(1, keepdim=True) / 127
        return (x / step).round() * step * 2
"""


def keys(precision, *values):
    tensor = {"shape": ["rows", "n"], "dtype": "float32"}
    grids = {"main": {"axes": {"rows, n": [[8, 300]], "x.values": list(values)}}}
    own = {"precision": precision}
    return {"code": OPS, "oracle": "ops.py:oracle", "implementation": own, "grids": grids, "outputs": {"y": tensor}}


def test_data_that_int8_loses_is_not_judged(spec, judge_all):
    usual, outliers = judge_all(spec(**keys({"inputs.x": "int8"}, "normal", "outliers")))
    assert usual.has_compared and not (usual.failures or outliers.failures or outliers.has_compared)
    assert ILL_CONDITIONED in repr(outliers)


def test_a_nan_fails_even_on_such_data(judge):
    code = OPS.replace("(x / step).round() * step * 2", "(x / step).round() * step * 2 / (x.abs() < 100)")
    assert "accuracy" in judge(**keys({"inputs.x": "int8"}, "outliers") | {"code": code}).failures


def test_a_name_that_is_no_input_is_an_error(judge):
    assert "unknown float input 'z'" in judge(**keys({"inputs.z": "int8"}, "normal")).error


def test_int8_operands_are_told_how_to_declare_it(spec):
    with pytest.raises(SpecError, match=r"inputs\.q: int8"):
        expand(loading.load(spec(**keys({"operands": "int8"}, "normal"))))
