"""The layouts `far` and `other_width`, which show an offset or an index of the wrong width."""

import pytest
import torch

from kernelgate.cases.expansion import expand
from kernelgate.engine.memory.pages import Placement
from kernelgate.engine.memory.slots import Layout, Slot
from kernelgate.model.errors import SpecError
from kernelgate.spec import loading

FAR = """
    def rows_of(x, wrapped):
        offsets = (x.storage_offset() + wrapped(row * x.stride(0)) for row in range(len(x)))
        return [x.as_strided(x.shape[1:], [1], offset) for offset in offsets]

    def right(x, y):
        torch.mul(x, 2, out=y)

    def wraps(x):
        return torch.stack(rows_of(x, lambda offset: offset % 2**32)) * 2

    def takes_it_for_dense(x):
        return x.as_strided(x.shape, [x.shape[1], 1]) * 2

    def overruns(x, y):
        y.as_strided([len(y), y.shape[1] + 1], y.stride()).fill_(1)
        torch.mul(x, 2, out=y)
"""


def far(tensor):
    return {"main": {"axes": {"rows, n": [[5, 37]], f"{tensor}.layout": ["far"]}}}


@pytest.mark.parametrize("tensor", ["x", "y"])
def test_a_right_kernel_passes_on_rows_that_lie_far_apart(judge, passed, device, tensor):
    assert passed(judge("ops.py:right", device, FAR, grids=far(tensor)))


@pytest.mark.parametrize(
    ("kernel", "tensor", "check"),
    [("wraps", "x", "run"), ("takes_it_for_dense", "x", "accuracy"), ("overruns", "y", "bounds")],
)
def test_a_wrong_offset_fails(judge, device, kernel, tensor, check):
    assert check in judge(f"ops.py:{kernel}", device, FAR, grids=far(tensor)).failures


@pytest.mark.parametrize("dimension", [0, 1, 2])
def test_the_far_rows_are_the_near_ones(device, dimension):
    layout = Layout(torch.bfloat16, (2, 5, 3, 8), (120, 24, 8, 1), 0, far=dimension)
    slot = Slot("x", layout, torch.empty(0, device=device).device, Placement.FENCED, None, 1)
    slot.write(values := torch.randn(layout.shape, device=device).bfloat16())
    assert torch.equal(slot.far.contiguous(), values)
    assert slot.far.stride(dimension) < 2**31 or layout.shape[dimension] < 4
    assert slot.far.stride(dimension) * (layout.shape[dimension] - 1) > 2**32 and slot.raw.nbytes <= 5 << 21


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "fails"), [("int64", False), ("int32", True)])
def test_a_triton_kernel_needs_64_bit_offsets(judge, dtype, fails):
    code = f"""
        import triton, triton.language as tl

        @triton.jit
        def twice(x, y, stride, n):
            row, columns = tl.program_id(0).to(tl.{dtype}), tl.arange(0, 64)
            tl.store(y + row * n + columns, 2 * tl.load(x + row * stride + columns, columns < n), columns < n)

        def kernel(x):
            twice[(len(x),)](x, y := x.new_empty(x.shape), x.stride(0), x.shape[1])
            return y
    """
    verdict = judge(device="cuda", code=code, grids=far("x"))
    assert (bool(verdict.failures), verdict.error) == (fails, None)


def test_too_many_rows_cannot_be_far(spec):
    with pytest.raises(SpecError, match="`far` needs a `shape` with 2 to 64 rows"):
        expand(loading.load(spec("any:any", grids={"main": {"axes": {"rows, n, x.layout": [[65, 3, "far"]]}}})))


WIDTHS = """
    def order(rows, generator):
        return torch.randperm(rows, generator=generator).int()

    def gathers(x, numbers):
        return x[numbers.long()]

    def slices(x, numbers):
        return torch.cat([x[number : number + 1] for number in numbers.tolist()])

    def masks(x, numbers):
        return x * (torch.arange(x.shape[1], device=x.device) < numbers[:, None])

    def adds(x, numbers):
        return x + numbers[:, None]

    def unpacks(x, numbers):
        return x[(numbers >> 1).long()]

    def misreading(function):
        return lambda x, numbers: function(x, numbers.view(torch.int32)[: len(x)])

    misgathers, misslices, mismasks, misadds, misunpacks = map(misreading, [gathers, slices, masks, adds, unpacks])

    def refuses(x, numbers):
        return x.clone().index_copy_(0, numbers.float(), x)
"""


@pytest.fixture
def in_other_width(judge):
    def in_other_width(kernel, oracle, device="cpu", **keys):
        grids = {"main": {"axes": {"rows, n, numbers.layout": [[9, 7, "other_width"]]}}}
        inputs = {"x": {"shape": ["rows", "n"], "dtype": "float32"}, "numbers": {"from": "ops.py:order", **keys}}
        return judge(f"ops.py:{kernel}", device, WIDTHS, oracle=f"ops.py:{oracle}", grids=grids, inputs=inputs)

    return in_other_width


@pytest.mark.parametrize("oracle", ["gathers", "slices", "masks"])
def test_an_index_may_not_be_misread(in_other_width, passed, oracle):
    assert passed(in_other_width(oracle, oracle))
    assert "accuracy" in in_other_width(f"mis{oracle}", oracle).failures


@pytest.mark.gpu
def test_an_index_comes_in_the_other_width_on_a_gpu(in_other_width, passed):
    assert passed(in_other_width("gathers", "gathers", "cuda"))
    assert "accuracy" in in_other_width("misgathers", "gathers", "cuda").failures


@pytest.mark.parametrize("oracle", ["adds", "unpacks"])
def test_other_integers_keep_their_width(in_other_width, passed, oracle):
    assert passed(in_other_width(f"mis{oracle}", oracle))


def test_the_key_index_overrides_what_the_oracle_shows(in_other_width, spec):
    assert "accuracy" in in_other_width("misadds", "adds", index=True).failures
    for index in (True, False):
        inputs = {"x": {"shape": ["rows", "n"], "dtype": "int32", "index": index}}
        path = spec("any:any", inputs=inputs, domain={"axes": {"rows": [2], "n": [3]}}, grids={})
        assert any("other_width" in case.id for case in expand(loading.load(path))) == index


def test_a_kernel_may_refuse_the_other_width_in_any_words(in_other_width):
    assert in_other_width("refuses", "gathers").evidence == "rejected"
