"""Show what the specs find in torch's kernels, with no kernelgate."""

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def grouped_mm_has_no_backward_pass_after_a_sum() -> str:
    a, b = (torch.randn(shape, device=DEVICE).bfloat16().requires_grad_() for shape in ((16, 8), (2, 8, 8)))
    try:
        torch._grouped_mm(a, b, torch.tensor([8, 16], dtype=torch.int32, device=DEVICE)).sum().backward()
    except RuntimeError as error:
        return f"it raises: {error}"
    return "not in this version"


def label_smoothing_overflows_float16() -> str:
    logits, target = torch.zeros(1, 8192, device=DEVICE), torch.tensor([0], device=DEVICE)
    got, due = (torch.nn.functional.cross_entropy(x, target, label_smoothing=0.1) for x in (logits.half(), logits))
    return f"the loss is {got:.3g}, where {due:.3g} is due"


if __name__ == "__main__":
    torch.manual_seed(0)
    for show in (grouped_mm_has_no_backward_pass_after_a_sum, label_smoothing_overflows_float16):
        print(f"{show.__name__.replace('_', ' ')}: {show()}")
