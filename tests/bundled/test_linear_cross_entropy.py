"""The oracle of `linear_cross_entropy` against torch's own functions, and Liger's fault that its spec must find."""

import pytest
import torch
from torch.nn import functional

from kernelgate.spec import lookup


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(
    ("ignore_index", "smoothing", "has_bias", "softcap"), [(-100, 0.0, False, None), (1, 0.1, True, 2.0)]
)
def test_the_oracle_and_its_gradients_agree_with_torch(bundled, reduction, ignore_index, smoothing, has_bias, softcap):
    torch.manual_seed(0)
    x, weight, bias = (torch.randn(shape, requires_grad=True) for shape in ((20, 4), (7, 4), (7,)))
    target = bundled("oracles/linear_cross_entropy.py:target")(20, 7, 0.3, ignore_index, torch.rand(2, 20))
    assert (target[10:15] == ignore_index).all() and target[0] == 6

    options = {"ignore_index": ignore_index, "label_smoothing": smoothing, "reduction": reduction}
    bias, leaves = (bias, [x, weight, bias]) if has_bias else (None, [x, weight])
    got = bundled("oracles/linear_cross_entropy.py:linear_cross_entropy")(
        x, weight, target, bias, softcap=softcap, **options
    )
    logits = functional.linear(x, weight, bias)
    wanted = functional.cross_entropy((logits / softcap).tanh() * softcap if softcap else logits, target, **options)
    torch.testing.assert_close(got, wanted)
    torch.testing.assert_close(*(torch.autograd.grad(loss.sum(), leaves) for loss in (got, wanted)))


@pytest.mark.slow
def test_liger_gives_no_weight_gradient_if_its_input_is_frozen(write, run):
    pytest.importorskip("liger_kernel")
    call = lookup.ADAPTERS / "liger" / "linear_loss.py"
    spec = f"""
        version: 1
        extends: linear_cross_entropy
        implementations:
          liger: {{call: "{call}:linear_cross_entropy", device: cpu, emulate: true}}
        grids:
          sweep: null
          tiny: {{axes: {{"rows, vocab, hidden, dtype": [[3, 20, 16, float32]]}}}}
    """
    outcome = run(str(write("mine.yaml", spec)), "--case", "*/tiny/*")
    assert outcome.status == 1 and "only `weight` needing a gradient, weight.grad is missing" in outcome.output
