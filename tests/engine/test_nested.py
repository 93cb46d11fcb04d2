"""Tensors inside containers, dataclasses and objects, in specs."""

import pytest

X = {"shape": ["rows", "n"], "dtype": "float32"}
HOLDERS = """
    import collections, dataclasses, types
    Record = dataclasses.make_dataclass("Record", ["scale"], frozen=True)
    Pair = collections.namedtuple("Pair", ["scale"])
    class Slotted:
        __slots__ = ("scale",)
        def __init__(self, scale): self.scale = scale
    def module(scale):
        layer = torch.nn.Module()
        layer.scale = torch.nn.Parameter(scale)
        return layer
    def buffered(scale):
        layer = torch.nn.Module()
        layer.register_buffer("scale", scale)
        return layer
    def plain(scale): return types.SimpleNamespace(scale=scale)
    def oracle(x, held): return x * held.scale
    def zeroes(x, held): return (x * held.scale, held.scale.data.zero_())[0]
    def overruns(x, held): return (x * held.scale, held.scale.data.as_strided([38], [1])[37:].zero_())[0]
"""


@pytest.mark.parametrize("holder", ["Record", "Pair", "Slotted", "module", "buffered", "plain"])
def test_a_tensor_inside_an_argument_is_guarded_and_compared(judge, passed, device, holder):
    code = f"{HOLDERS}    def make(n, device): return {holder}(torch.rand(n, device=device))"
    keys = {
        "code": code,
        "device": device,
        "oracle": "ops.py:oracle",
        "inputs": {"x": X, "held": {"from": "ops.py:make"}},
    }
    assert passed(judge("ops.py:oracle", **keys))
    assert "held.scale: 37 of 37 elements changed" in judge("ops.py:zeroes", **keys).failures["inputs"]
    assert "held.scale: 1 element written past its end" in judge("ops.py:overruns", **keys).failures["bounds"]


@pytest.mark.parametrize(
    ("start", "declared"),
    [("empty", {}), ("zeros", {}), ("ones", {"once": True}), ("ones", {"scratch": True}), ("ones", None)],
)
def test_an_object_may_have_a_workspace(judge, passed, start, declared):
    code = f"""
        class Runner:
            def __init__(self, rows, n): self.work = torch.{start}(rows, n)
        def kernel(x, runner): return torch.mul(x, 2, out=runner.work).clone()
    """
    runner = {"runner": {"from": "ops.py:Runner"} | (declared or {})}
    where = {"implementation": {"inputs": runner}} if declared is None else {"inputs": {"x": X} | runner}
    assert passed(judge(code=code, **where))


@pytest.mark.parametrize("stored", ["scale.data_ptr()", "torch.tensor([0, scale.data_ptr()])[1]"])
def test_a_tensor_whose_address_an_object_stores_is_not_moved(judge, passed, stored):
    code = f"""{HOLDERS}
    def make(n):
        scale = torch.rand(n)
        return types.SimpleNamespace(scale=scale, address={stored})
    def kernel(x, held):
        assert held.address == held.scale.data_ptr()
        return x * held.scale
    """
    assert passed(judge(code=code, oracle="ops.py:oracle", inputs={"x": X, "held": {"from": "ops.py:make"}}))


def test_the_kernel_may_change_what_the_oracle_changes(judge, passed):
    code = """
        def layer(n):
            norm = torch.nn.BatchNorm1d(n)
            norm.running_mean.normal_()
            return norm
        def kernel(x, layer): return layer(x)
    """
    assert passed(judge(code=code, oracle="ops.py:kernel", inputs={"x": X, "layer": {"from": "ops.py:layer"}}))


def test_an_objects_views_of_one_storage_still_overlap(judge, passed):
    code = """
        class Flat:
            def __init__(self, n):
                self.whole = torch.rand(2 * n)
                self.tail = self.whole[n:]
        def oracle(x, flat): return x * flat.tail
        def kernel(x, flat):
            assert flat.tail.data_ptr() == flat.whole[37:].data_ptr()
            return x * flat.whole[37:]
    """
    assert passed(judge(code=code, oracle="ops.py:oracle", inputs={"x": X, "flat": {"from": "ops.py:Flat"}}))


OPTIMIZER = """
    def tensors(n, generator): return [torch.randn(size, generator=generator) for size in (n, 3, 2 * n)]
    def moved(params, moments, grads):
        moments = [m * 0.5 + g for m, g in zip(moments, grads)]
        return [p - m for p, m in zip(params, moments)], moments
    def by_name(params, moments, grads): return dict(zip(["params", "moments"], moved(params, moments, grads)))
    def step(params, moments, grads, count=3):
        torch._foreach_mul_(moments, 0.5)
        torch._foreach_add_(moments, grads)
        torch._foreach_sub_(params[:count], moments[:count])
    def returning(params, moments, grads): return step(params, moments, grads) or params
    def skips_one(params, moments, grads): step(params, moments, grads, 2)
    def spoils(params, moments, grads): return step(params, moments, grads) or grads[1].zero_() is None or None
    def total(params): return torch.cat(params).sum()
"""


@pytest.mark.slow
@pytest.mark.parametrize(("oracle", "tolerance"), [("moved", "auto"), ("by_name", "exact")])
def test_a_list_of_tensors_is_written_in_place(judge, passed, streaming, oracle, tolerance):
    keys = {
        "code": OPTIMIZER,
        "device": streaming,
        "oracle": f"ops.py:{oracle}",
        "implementation": {"skip_checks": {"leak": "to save time"}},
        "grids": {"main": {"axes": {"n": [5]}}},
        "inputs": {name: {"from": "ops.py:tensors"} for name in ("params", "moments", "grads")},
        "outputs": {name: {"tolerance": tolerance} for name in ("params", "moments")},
    }
    verdict = judge("ops.py:step", **keys)
    assert passed(verdict) and verdict.judged["moments[2]"].elements == 10
    assert passed(judge("ops.py:returning", **keys))
    assert judge("ops.py:skips_one", **keys).failures["accuracy"].startswith("params[2]: ")
    assert judge("ops.py:spoils", **keys).failures["inputs"].startswith("grads[1]: ")


def test_a_derived_output_gets_the_list_as_it_was_written(judge, passed):
    keys = {
        "code": OPTIMIZER,
        "oracle": "ops.py:moved",
        "grids": {"main": {"axes": {"n": [5]}}},
        "inputs": {name: {"from": "ops.py:tensors"} for name in ("params", "moments", "grads")},
        "outputs": {
            "params": {"tolerance": "none"},
            "moments": {"tolerance": "exact"},
            "total": {"from": "ops.py:total", "tolerance": "auto"},
        },
    }
    assert passed(judge("ops.py:step", **keys))
    assert judge("ops.py:skips_one", **keys).failures["accuracy"].startswith("total: ")


@pytest.mark.parametrize(
    "result",
    [
        "Result(z=z, y=y)",
        "[(y,), {'any': z}]",
        "Other(y, z)",
        "({'z': z, 'y': y},)",
        "[Result(z=z, y=y)]",
        "[z, {'y': y}]",
    ],
)
def test_outputs_may_come_in_any_nesting(judge, passed, result):
    code = f"""
        import dataclasses
        Result, Other = dataclasses.make_dataclass("Result", "zy"), dataclasses.make_dataclass("Other", "ab")
        def oracle(x): return x * 2, x + 1
        def kernel(x, swaps=False):
            y, z = oracle(x)[:: -1 if swaps else 1]
            return {result}
    """
    keys = {"code": code, "oracle": "ops.py:oracle", "outputs": {name: X | {"tolerance": "exact"} for name in "yz"}}
    assert passed(judge(**keys))
    assert "accuracy" in judge(implementation={"kwargs": {"swaps": True}}, **keys).failures


def test_a_dataclass_is_drawn_again_so_a_stale_copy_shows(judge, passed, streaming):
    code = f"""{HOLDERS}    def make(n, device): return Record(torch.rand(n, device=device))
    cache = {{}}
    def stale(x, held): return x * cache.setdefault("scale", held.scale.clone())
    """
    inputs = {"x": X, "held": {"from": "ops.py:make"}}
    keys = {"code": code, "device": streaming, "oracle": "ops.py:oracle", "inputs": inputs}
    assert passed(judge("ops.py:oracle", **keys))
    assert "repeat" in judge("ops.py:stale", **keys).failures
