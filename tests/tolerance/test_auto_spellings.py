"""Equal spellings of an oracle give equal verdicts, forward and backward."""

import random

import pytest
import torch
from tests.tolerance.spellings import FAMILIES, ROW_DOTS, SQUARES, rounded
from tests.tolerance.test_auto import BF16, FP16, FP32, passes
from tests.tolerance.test_auto_programs import DATA

from kernelgate import check

KINDS = DATA | {"constant": lambda x: (x[:, :1] * 300).expand_as(x)}


def arguments(family, kind, dtype):
    generator = torch.Generator().manual_seed(random.Random(f"{kind} {dtype}").getrandbits(32))
    first, *rest = (torch.randn(shape, generator=generator) for shape in family.shapes)
    first = KINDS[kind](first.flatten(0, -2)).reshape(first.shape)
    return tuple(x.to(dtype).clone().requires_grad_() for x in (first, *rest))


def failing_spellings(kernel, family, args):
    def fails(oracle):
        try:
            check(kernel, oracle, args)
        except AssertionError:
            return True
        return False

    return [name for name, oracle in family.spellings.items() if fails(oracle)]


# The data on which each formula's spellings round most differently.
QUICK = [
    ("row dot", "normal", BF16),
    ("rms_norm", "outliers", FP32),
    ("layer_norm", "constant", FP32),
    ("softmax", "large", FP32),
    ("attention", "large", FP32),
    ("attention", "outliers", BF16),
]
EVERY = [(name, kind, dtype) for name in FAMILIES for kind in KINDS for dtype in (FP32, BF16)]


@pytest.mark.parametrize(
    ("name", "kind", "dtype"),
    [pytest.param(*case, marks=() if case in QUICK else pytest.mark.slow) for case in EVERY],
    ids=str,
)
def test_a_right_kernel_passes_against_every_spelling(name, kind, dtype):
    family = FAMILIES[name]
    for kernel in family.right.values():
        assert not failing_spellings(kernel, family, arguments(family, kind, dtype))


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_a_faulty_kernel_fails_against_every_spelling(name):
    family = FAMILIES[name]
    for kernel in family.faulty.values():
        assert failing_spellings(kernel, family, arguments(family, "normal", BF16)) == list(family.spellings)


@pytest.mark.parametrize("name", ROW_DOTS)
def test_only_a_declaration_lets_the_factors_of_row_dots_be_rounded(draw, name):
    a, b = draw(FP32, 16, 256), draw(FP32, 16, 256)
    got = (rounded(a, FP16) * rounded(b, FP16)).sum(-1)
    assert not passes(got, ROW_DOTS[name], a, b) and passes(got, ROW_DOTS[name], a, b, operands="tf32")
    assert not passes((rounded(a) * rounded(b)).sum(-1), ROW_DOTS[name], a, b, operands="float16")


@pytest.mark.parametrize("name", SQUARES)
def test_a_norm_may_not_square_in_16_bits_whatever_its_operands_are(draw, name):
    x = draw(FP32, 16, 256)
    assert passes(SQUARES["square"](x), SQUARES[name], x, operands="bfloat16")
    assert not passes(SQUARES["square"](rounded(x)), SQUARES[name], x, operands="bfloat16")


@pytest.mark.parametrize("dtype", [BF16, FP16, FP32])
@pytest.mark.parametrize("count", [7, 4096, 65536])
@pytest.mark.parametrize("data", [torch.clone, torch.abs, lambda x: x * 0 + 0.37], ids=["normal", "one sign", "equal"])
def test_the_librarys_own_row_dots_pass(draw, dtype, count, data):
    a, b = data(draw(dtype, 4, count)), data(draw(dtype, 4, count)) / 32
    keys = {"steps": str(dtype).removeprefix("torch.")}  # cuBLAS may store the parts of a split sum
    for name in ("einsum", "dot"):
        assert passes(ROW_DOTS[name](a, b), ROW_DOTS[name], a, b, **keys)


@pytest.mark.parametrize("batch", [(), (32,)])
def test_a_matrix_product_stays_one_with_one_row_and_one_column(draw, batch):
    a, b = draw(BF16, *batch, 1, 256), draw(BF16, *batch, 256, 1)
    got = rounded(a.float() * 1.1) @ b.float()
    assert passes(got, lambda a, b: (a.float() * 1.1) @ b.float(), a, b)
    assert passes(got, lambda a, b: torch.einsum("...mk,...kn->...mn", a.float() * 1.1, b.float()), a, b)


def test_a_maximum_that_the_result_depends_on_keeps_its_gradient():
    def scaled(x, of=torch.clone):
        return (x - of(x.amax(-1, keepdim=True))).exp()

    args = (torch.randn(8, 64, generator=torch.Generator().manual_seed(0)).requires_grad_(),)
    check(scaled, scaled, args)
    with pytest.raises(AssertionError, match=r"x\.grad"):
        check(lambda x: scaled(x, lambda largest: largest + (largest - largest.detach()) * 1e-3), scaled, args)
