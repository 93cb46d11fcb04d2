"""The oracle of `adamw` against torch's optimizer, and the lists of tensors that its spec makes."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kernelgate.audit.command import audit
from kernelgate.spec import loading


@pytest.mark.parametrize(("betas", "eps", "weight_decay"), [((0.9, 0.999), 1e-8, 0.0), ((0.3, 0.95), 0.1, 0.5)])
def test_the_oracle_follows_torch_over_several_steps(bundled, betas, eps, weight_decay):
    torch.manual_seed(0)
    theirs = [torch.randn(shape) for shape in ((3, 4), (0,), (5,))]
    optimizer = torch.optim.AdamW(theirs, 0.1, betas, eps, weight_decay, foreach=False)
    ours = {"params": [param.clone() for param in theirs]}
    ours |= {name: [torch.zeros_like(param) for param in theirs] for name in ("exp_avgs", "exp_avg_sqs")}
    options = {"lr": 0.1, "beta1": betas[0], "beta2": betas[1], "eps": eps, "weight_decay": weight_decay}
    for step in range(1, 6):
        count = 1 if step < 3 else 3  # the others join later
        grads = [torch.randn_like(param) for param in theirs[:count]]
        for param, grad in zip(theirs, grads, strict=False):
            param.grad = grad
        optimizer.step()
        steps = list(torch.tensor([step, step - 2, step - 2.0])[:count])
        stepping = {name: tensors[:count] for name, tensors in ours.items()}
        for name, new in bundled("oracles/adamw.py:adamw")(
            **stepping, grads=grads, state_steps=steps, **options
        ).items():
            ours[name][:count] = new
    torch.testing.assert_close(ours["params"], theirs, atol=2e-5, rtol=0)
    torch.testing.assert_close(ours["exp_avgs"], [optimizer.state[param]["exp_avg"] for param in theirs])
    torch.testing.assert_close(ours["exp_avg_sqs"], [optimizer.state[param]["exp_avg_sq"] for param in theirs])


@given(st.integers(1, 40), st.integers(1, 200), st.integers(1, 3))
def test_the_lists_match_and_the_moments_start_at_zero(bundled, tensors, n, step):
    noise, gradient = torch.ones(3, tensors, n), torch.ones(tensors * n)
    params = bundled("oracles/adamw_data.py:params")(noise, torch.float32, False)
    grads = bundled("oracles/adamw_data.py:grads")(gradient, tensors, False)
    squares = bundled("oracles/adamw_data.py:exp_avg_sqs")(noise, gradient, step, torch.float32, False)
    assert [each.shape for each in params] == [each.shape for each in grads] == [each.shape for each in squares]
    assert max(each.numel() for each in params) == n and min(each.numel() for each in params) > 0
    assert all(((each > 0) == (step > 1)).all() for each in squares)


@pytest.mark.slow
@pytest.mark.parametrize("hides_nan", [False, True])
def test_a_nan_in_a_list_of_gradients_must_reach_the_parameters(write, run, hides_nan):
    code = f"""
        import torch

        def kernel(params, grads, exp_avgs, exp_avg_sqs, state_steps, lr, beta1, beta2, eps, weight_decay):
            options = dict(lr=lr, beta1=beta1, beta2=beta2, eps=eps, weight_decay=weight_decay, amsgrad=False)
            torch._fused_adamw_(params, grads, exp_avgs, exp_avg_sqs, [], state_steps, maximize=False, **options)
            if {hides_nan}:
                params[0].nan_to_num_(0)
    """
    write("mine.py", code)
    outcome = run("adamw", "--kernel", "mine.py:kernel@cpu", "--case", "*/data/*n=1003,*mixed_nonfinite,dtype=float32*")
    assert outcome.status == hides_nan and ("params[0]: a NaN in the input must reach" in outcome.output) == hides_nan


@pytest.mark.slow
@pytest.mark.parametrize("beta2", ["beta2", "beta2 - 0.009"])
def test_a_kernel_with_16_bit_steps_is_judged_with_a_beta_near_1(write, run, beta2):
    code = f"""
        import torch

        def kernel(params, grads, exp_avgs, exp_avg_sqs, state_steps, lr, beta1, beta2, eps, weight_decay):
            for param, grad, mean, square, step in zip(params, grads, exp_avgs, exp_avg_sqs, state_steps):
                mean.lerp_(grad, 1 - beta1)
                square.mul_({beta2}).addcmul_(grad, grad, value=1 - ({beta2}))
                size = (square.sqrt() / (1 - ({beta2}) ** float(step)) ** 0.5).add_(eps)
                param.mul_(1 - lr * weight_decay).addcdiv_(mean, size, value=-lr / (1 - beta1 ** float(step)))
    """
    write("mine.py", code)
    options = ["--kernel", "mine.py:kernel@cpu", "--kernel-option", "precision={steps: dtype}"]
    [case] = run("adamw", *options, "--case", "*/steps/*bfloat16,step=3,*").cases
    assert case["result"] == ("passed" if beta2 == "beta2" else "failure")


def test_audit_takes_a_list_as_one_output(write, capsys):
    spec = """
        version: 1
        extends: adamw
        domain: null
        grids: {sweep: null, steps: null, data: null, layouts: null}
        outputs:
          exp_avgs: {tolerance: {cosine: 0.99}}
    """
    assert audit([loading.load(write("mine.yaml", spec))], 0)
    text = capsys.readouterr().out
    assert "SURVIVES: a wrong scale (times 2), in exp_avgs;" in text and "in params" not in text and "zero" not in text
