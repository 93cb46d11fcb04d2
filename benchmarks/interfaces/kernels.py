"""An oracle, and kernels that are right or wrong."""

from torch import Tensor


def right(x: Tensor) -> Tensor:
    return x.exp() * x


def one_wrong(x: Tensor) -> Tensor:
    y = right(x)
    y.view(-1)[-1:] += 1
    return y


def wrong_if_wide(x: Tensor) -> Tensor:
    return one_wrong(x) if x.shape[-1] > 100 else right(x)


def many_steps(x: Tensor) -> Tensor:
    for _ in range(500):
        x = x * 0.999 + 0.001
    return x


def many_steps_and_one_wrong(x: Tensor) -> Tensor:
    y = many_steps(x)
    y[5] += 0.01
    return y


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    scores: Tensor = q @ k.mT * q.shape[-1] ** -0.5
    return scores.softmax(-1) @ v
