"""`record --extends` joins the signatures that libraries really have."""

import sys

import pytest

HEAD = """
import torch
from torch.nn import functional as F
torch.manual_seed(0)
x, r, w, t = torch.randn(4, 16), torch.randn(4, 16), torch.randn(16), torch.tensor([1, 2, 3, -100])
q, k, v = torch.randn(3, 1, 2, 6, 16)
def attend(q, k, v): return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
def by_tokens(q, k, v): return attend(*(each.transpose(1, 2) for each in (q, k, v))).transpose(1, 2).contiguous()
def norm(x, w, eps=1e-6): return F.rms_norm(x, w.shape, w, eps)
"""
# For each: the spec, the kernel's arguments, a call's, and the bodies of a right and of a wrong kernel.
KERNELS = {
    "sizes": (
        *("attention", "q, k, v, is_causal=False, scale=None", "q, k, v, True"),
        "return F.scaled_dot_product_attention(q, k, v, is_causal=is_causal, scale=scale)",
        "return F.scaled_dot_product_attention(q, k, v, is_causal=is_causal, scale=scale or 0.3)",
    ),
    "options_that_are_off": (
        *("attention", "q, k, v, causal=True, softcap=0.0, sliding_window=-1, window_left=-1", "q, k, v"),
        "return attend(q, k, v)",
        "return attend(q, k.roll(1, 2), v)",
    ),
    "a_side_of_0": (
        *("attention", "q, k, v, window_right=0", "q, k, v"),
        "return attend(q, k, v)",
        "return F.scaled_dot_product_attention(q, k, v)",
    ),
    "tokens_before_heads": (
        *("attention", "q, k, v, causal=True", "torch.randn(1, 130, 4, 16), *torch.randn(2, 1, 130, 2, 16)"),
        "return by_tokens(q, k, v)",
        "return attend(q, k, v)",
    ),
    "dimension": ("softmax", "x, dim=-1", "x, 0", "return x.softmax(dim)", "return x.softmax(-1)"),
    "destination": (
        *("rms_norm", "out, input, weight, eps", "torch.empty(4, 16), x, w, 1e-6"),
        "out.copy_(norm(input, weight, eps))",
        "out[1:] = norm(input, weight, eps)[1:]",
    ),
    "in_place": (
        *("rms_norm", "input, residual, weight", "x, r, w"),
        "input.copy_(norm(residual.add_(input), weight))",
        "input.copy_(norm(residual + input, weight))",
    ),
    "rows": (
        *("cross_entropy", "logits, labels", "x, t"),
        "return F.cross_entropy(logits, labels, reduction='none')",
        "return F.cross_entropy(logits, labels.clamp(min=0), reduction='none')",
    ),
    "indices": (
        *("topk", "x, top_k", "x, 3"),
        "return x.topk(top_k)[0], x.topk(top_k)[1].int()",
        "return x.topk(top_k)[0], x.abs().topk(top_k)[1].int()",
    ),
    "named_as_the_result": ("swiglu", "x, y", "x, r", "return F.silu(x) * y", "return F.silu(y) * x"),
}


@pytest.fixture
def recorded(command, write):
    def recorded(spec, taken, given, **bodies):
        functions = "".join(f"def {name}({taken}):\n    {body}\n" for name, body in bodies.items())
        write("mine.py", HEAD + functions)
        options = [word for name in bodies for word in ("--kernel", f"mine:{name}", "--extends", spec)]
        program = "; ".join(["from mine import *", *(f"{name}({given})" for name in bodies)])
        return command("kernelgate", "record", *options, "--output", "out", "--", sys.executable, "-c", program)

    return recorded


@pytest.mark.parametrize("name", [pytest.param(n, marks=() if n == "sizes" else pytest.mark.slow) for n in KERNELS])
def test_a_right_kernel_passes_and_a_wrong_one_fails(recorded, run, name):
    *call, right, wrong = KERNELS[name]
    assert "EDIT IT" not in recorded(*call, right=right, wrong=wrong).output
    outcome = run("out")
    assert [case["result"] for case in outcome.cases] == ["passed", "failure"], outcome.output
    assert "guessed how the arguments join in out/wrong_oracle.py." in outcome.output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spec", "taken", "given", "words"),
    [
        ("rms_norm", "x, w, offset=0.0", "x, w, 1.0", "rms_norm has no offset"),
        ("rms_norm", "x, w, offset=1", "x, w", "rms_norm has no offset"),
        ("rms_norm", "x, w, gemma=False", "x, w, True", "rms_norm has no gemma"),
        ("rms_norm", "x, w, zero_centered=True", "x, w", "rms_norm has no zero_centered"),
        ("rms_norm", "x, w, activation='silu'", "x, w", "rms_norm has no activation"),
        ("rms_norm", "x, w, window=(128, 0)", "x, w", "rms_norm has no window"),
        ("rms_norm", "x, w, clip=(-6.0, 6.0)", "x, w", "rms_norm has no clip"),
        ("rms_norm", "x, w, gate=None", "x, w, r", "rms_norm has no gate"),
        ("rms_norm", "x, w, group_size", "x, w, 4", "rms_norm has no group_size"),
        ("rms_norm", "x, w, block_size=16", "x, w", "rms_norm has no block_size"),
        ("rms_norm", "x, w, chunk_size", "x, w, 8", "rms_norm has no chunk_size"),
        ("rms_norm", "x, w, block_mask=None", "x, w, r", "rms_norm has no block_mask"),
        ("attention", "q, k, v, window_left=-1", "q, k, v, 2", "attention has no window_left"),
        ("swiglu", "x, out", "x, r", "no argument stands for swiglu's up"),
    ],
)
def test_a_kernel_that_ignores_an_option_which_the_oracle_lacks_does_not_pass(recorded, run, spec, taken, given, words):
    assert f"EDIT IT: {words}" in recorded(spec, taken, given, lazy="return norm(x, w)").output
    outcome = run("out")
    assert [case["result"] for case in outcome.cases] == ["error"] and words in outcome.output


@pytest.mark.slow
@pytest.mark.parametrize(("is_swapped", "results"), [(True, ["passed", "failure"]), (False, ["failure", "passed"])])
def test_sizes_that_fit_either_order_get_no_verdict_until_it_is_named(recorded, run, tmp_path, is_swapped, results):
    bodies = {"a": "return by_tokens(q, k, v)", "b": "return attend(q, k, v)"}
    said = recorded("attention", "q, k, v, causal=True", "*torch.randn(3, 1, 8, 4, 16)", **bodies).output
    assert "EDIT IT: the sizes fit either order" in said
    assert [case["result"] for case in run("out").cases] == ["error", "error"]
    for file in (tmp_path / "out").glob("*_oracle.py"):
        file.write_text(file.read_text().replace("IS_SWAPPED = None", f"IS_SWAPPED = {is_swapped}"))
    assert [case["result"] for case in run("out").cases] == results


@pytest.mark.slow
@pytest.mark.parametrize(("name", "shape", "result"), [("attend", "8, n", "passed"), ("by_tokens", "n, 8", "error")])
def test_short_sequences_that_grow_are_not_taken_for_heads(command, write, run, name, shape, result):
    lengths = (9, 10) if name == "attend" else (3, 4)
    write("mine.py", f"{HEAD}def kernel(q, k, v, causal=True): return {name}(q, k, v)")
    program = f"from mine import *; [kernel(*torch.randn(3, 1, {shape}, 16)) for n in {lengths}]"
    options = ["--kernel=mine:kernel", "--extends=attention", "--output=out"]
    command("kernelgate", "record", *options, "--", sys.executable, "-c", program)
    outcome = run("out")
    assert [case["result"] for case in outcome.cases] == [result] * 2, outcome.output
    assert ("the sizes fit either order" in outcome.output) == (result == "error")


@pytest.mark.slow
def test_an_oracle_of_ones_own_is_not_called_a_guess(command, write, run):
    write("mine.py", "def double(x): return x * 3")
    write("my_oracle.py", "def double(x): return x * 2")
    options = ["--kernel=mine.py:double", "--oracle=my_oracle.py:double", "--output=out"]
    command(
        "kernelgate", "record", *options, "--", sys.executable, "-c", "import mine, torch; mine.double(torch.ones(3))"
    )
    outcome = run("out")
    assert outcome.status == 1 and "guessed" not in outcome.output


@pytest.mark.slow
def test_knobs_sizes_and_options_that_are_off_need_no_edit(recorded, run):
    taken = "x, w, normalized_shape, n_cols, offset, BLOCK_M, BLOCK_SIZE, enable_pdl"
    taken += ", temperature=1.0, mode='auto', gated=False, limit=-1, window=(-1, -1), dtype=torch.float32, gate=None"
    recorded("rms_norm", taken, "x, w, (16,), 16, 0.0, 32, 64, True", tuned="return norm(x, w)")
    assert run("out").status == 0
