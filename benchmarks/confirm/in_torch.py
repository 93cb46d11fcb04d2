"""torch's products, norms and losses."""

import torch
from torch.nn import functional

from benchmarks.confirm.showing import DEVICE, draw, error, show


def a_cpu_with_amx_reads_past_the_rows_of_a_bfloat16_matrix() -> str:
    """When their length is odd. Here they are cut from rows that go on with NaN."""
    a = torch.full([32, 37], torch.nan, dtype=torch.bfloat16)[:, :33].fill_(1)
    spoilt = int((a @ torch.ones(33, 32, dtype=torch.bfloat16)).isnan().sum())
    return f"{spoilt} elements of a product of ones are NaN" if spoilt else ""


def instance_norm_on_a_cpu_misreads_a_transposed_upstream_gradient() -> str:
    x, upstream = torch.randn(2, 1, 1, 128, requires_grad=True), torch.randn(128, 2).T
    [got], [due] = (
        torch.autograd.grad(functional.instance_norm(x).squeeze(), x, each)
        for each in (upstream, upstream.contiguous())
    )
    return f"the gradient is {error(got, due)}"


def grouped_mm_has_no_backward_pass_after_a_sum() -> None:
    a, b = (draw(*shape, dtype=torch.bfloat16).requires_grad_() for shape in ((16, 8), (2, 8, 8)))
    torch._grouped_mm(a, b, torch.tensor([8, 16], dtype=torch.int32, device=DEVICE)).sum().backward()


def grouped_mm_takes_strided_offsets_for_dense() -> str:
    a, b = draw(16, 8, dtype=torch.bfloat16), draw(2, 8, 8, dtype=torch.bfloat16)
    offsets = torch.tensor([8, 9, 16], dtype=torch.int32, device=DEVICE)[::2]
    return f"the product is {error(torch._grouped_mm(a, b, offsets), torch.cat([a[:8] @ b[0], a[8:] @ b[1]]))}"


def layer_norm_cannot_train_its_bias_alone_on_many_rows() -> None:
    x, weight, bias = draw(65537, 2), draw(2), draw(2).requires_grad_()
    functional.layer_norm(x, [2], weight, bias).backward(draw(65537, 2))


def label_smoothing_overflows_float16() -> str:
    logits, target = torch.zeros(1, 8192, device=DEVICE), torch.tensor([0], device=DEVICE)
    got, due = (functional.cross_entropy(x, target, label_smoothing=0.1) for x in (logits.half(), logits))
    return f"the loss is {got:.3g}, where {due:.3g} is due"


def a_mean_float16_loss_over_many_rows_has_no_gradient() -> str:
    logits, target = draw(65537, 2).requires_grad_(), torch.zeros(65537, dtype=torch.long, device=DEVICE)
    [got], [due] = (
        torch.autograd.grad(functional.cross_entropy(x, target) * 1024, logits) for x in (logits, logits.float())
    )
    return f"its largest element is {got.max():.3g}, where {due.max():.3g} is due"


if __name__ == "__main__":
    show(
        grouped_mm_has_no_backward_pass_after_a_sum,
        grouped_mm_takes_strided_offsets_for_dense,
        layer_norm_cannot_train_its_bias_alone_on_many_rows,
        a_mean_float16_loss_over_many_rows_has_no_gradient,
        on_any_device=[
            a_cpu_with_amx_reads_past_the_rows_of_a_bfloat16_matrix,
            instance_norm_on_a_cpu_misreads_a_transposed_upstream_gradient,
            label_smoothing_overflows_float16,
        ],
    )
