"""`check` on bfloat16 kernels in Triton's interpreter, which needs a process of its own."""

import pytest

SCRIPT = """
    import pytest, torch, triton, kernelgate
    import triton.language as tl
    from triton.runtime.interpreter import InterpreterBuilder

    @triton.jit
    def body(x, w, y, HOW: tl.constexpr):
        at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
        a, b = tl.load(x + at), tl.load(w + at)
        if HOW == "casts":
            result = a.to(tl.float32) * b.to(tl.float32)
        elif HOW == "truncates":
            result = (a.to(tl.float32) * b.to(tl.float32)).to(tl.bfloat16, fp_downcast_rounding="rtz")
        elif HOW == "arithmetic":
            result = tl.where(a < b, a * b, a - b)
        elif HOW == "signs":
            result = tl.where(a < b, -a, tl.abs(b))
        elif HOW == "fused":
            result = tl.fma(a, b, a)
        elif HOW == "rows":
            result = tl.where(a < b, tl.sum(a, 1)[:, None], tl.sum(b, 0, keep_dims=True))
        elif HOW == "whole":
            result = tl.where(a < b, tl.sum(a), b)
        elif HOW == "atomic":
            tl.store(y + at, a)
            tl.atomic_add(y + at, b, a < b)
            result = tl.load(y + at)
        else:
            result = tl.dot(a, b)
        tl.store(y + at, result)

    def check(how, oracle):
        def kernel(x, w):
            body[(1,)](x, w, y := torch.empty_like(x), how)
            return y

        x, w = torch.randn(2, 32, 32, generator=torch.Generator().manual_seed(0)).bfloat16()
        kernelgate.check(kernel, lambda x, w: oracle(x.float(), w.float()), (x, w))

    before = dict(vars(InterpreterBuilder))
    check("casts", torch.mul)
    check("arithmetic", lambda a, b: torch.where(a < b, a * b, a - b))
    check("signs", lambda a, b: torch.where(a < b, -a, b.abs()))
    check("fused", lambda a, b: a * b + a)
    check("rows", lambda a, b: torch.where(a < b, a.sum(1, True), b.sum(0, True)))
    check("whole", lambda a, b: torch.where(a < b, a.sum(), b))
    check("atomic", lambda a, b: torch.where(a < b, a + b, a))
    check("dot", torch.matmul)
    with pytest.raises(AssertionError, match="accuracy"):
        check("truncates", torch.mul)
    assert vars(InterpreterBuilder) == before
"""


def test_right_kernels_pass_and_one_that_truncates_fails(command, write):
    pytest.importorskip("triton")
    outcome = command(write("script.py", SCRIPT).stem, TRITON_INTERPRET="1")
    assert outcome.status == 0, outcome.output
