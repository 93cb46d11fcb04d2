"""A float argument in Triton's interpreter, which needs a process of its own."""

import pytest

SCRIPT = """
    import pytest, torch, triton, kernelgate
    import triton.language as tl

    @triton.jit
    def body(x, y, scale, wide: tl.float64, FIXED: tl.constexpr, HOW: tl.constexpr):
        a = tl.load(x + tl.arange(0, 256))
        if HOW == "a method":
            result = a.to(tl.float32) * scale.to(tl.float32)
        elif HOW == "it widens":
            result = a * scale
        elif HOW == "declared wide":
            result = a * wide
        else:
            result = a * FIXED
        tl.store(y + tl.arange(0, 256), result)

    def check(how, dtype=torch.float16, to=torch.float32):
        def kernel(x):
            body[(1,)](x, y := torch.empty_like(x, dtype=to), 0.1, wide=0.1, FIXED=0.1, HOW=how)
            return y

        x = torch.randn(256, generator=torch.Generator().manual_seed(0)).to(dtype)
        kernelgate.check(kernel, lambda x: x.to(to) * 0.1, (x,))

    check("a method")
    check("it widens")
    check("declared wide", torch.float64, torch.float64)
    with pytest.raises(AssertionError, match="accuracy"):
        check("a constant does not widen")
    with pytest.raises(AssertionError, match="accuracy"):
        check("it widens", torch.float64, torch.float64)  # but has only the digits of a float32
"""


def test_it_is_a_scalar_as_on_a_gpu(command, write):
    pytest.importorskip("triton")
    outcome = command(write("script.py", SCRIPT).stem, TRITON_INTERPRET="1")
    assert outcome.status == 0, outcome.output
