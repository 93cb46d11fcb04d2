"""Move the parameters of a kernel and its oracle alike. A new norm scales by 1 and adds 0, which hides both."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from kernelgate.capture.example import Example
from kernelgate.engine.data.nudging import has_pattern
from kernelgate.tensors.seeds import seed_for
from kernelgate.tensors.trees import is_plain_tensor, tensors_in

_STATISTICS = ("running_mean", "running_var")
_Tensors = dict[str, Tensor]


def movable(
    kernel: Callable[..., Any], oracle: Callable[..., Any], example: Example, is_self_contained: bool = False
) -> dict[str, list[Tensor]]:
    """Each parameter or running statistic, with its copies: one of an argument, or the kernel's and the oracle's.

    If one of the two modules has other values too, those may have been computed from its parameters, as a folded
    weight is. Then none of theirs can move. A kernel that `is_self_contained` reads only its own tensors, so if it
    has nothing in the place of a parameter, it has taken that for a constant.
    """
    found: defaultdict[str, list[Tensor]] = defaultdict(list)
    own, other = (_floats_in("self", getattr(function, "__self__", function)) for function in (kernel, oracle))
    own, other = ({path.replace("._orig_mod", ""): t for path, t in each.items()} for each in (own, other))
    shared = [path for path in own if path in other and _are_equal(own[path], other[path])]
    paired = {id(each[path]) for each in (own, other) for path in shared}
    ours, theirs = ({path: t for path, t in each.items() if id(t) not in paired} for each in (own, other))
    may_lack_some = is_self_contained and _shows_its_parameters(kernel, own)
    if (renamed := _by_their_values(ours, theirs, may_lack_some)) is None:  # then what was copied stays as it is
        copies = [(a, b) for a in ours for b in other if _is_a_copy(ours[a], other[b])]
        ours = {path: t for path, t in ours.items() if all(path != a for a, _ in copies)}
        theirs = {path: t for path, t in theirs.items() if all(path != b for _, b in copies)}
        shared = [path for path in shared if all(path != b for _, b in copies)]
        renamed = _by_their_values(ours, theirs, may_lack_some)
    if renamed is not None or all(map(is_constant, (*ours.values(), *theirs.values()))):
        found.update({path: [own[path], other[path]] for path in shared} | (renamed or {}))
    for name, value in example.arguments.items():
        for path, tensor in _floats_in(name, value).items():
            found[path].append(tensor)
    return {path: tensors for path, tensors in found.items() if _may_move(path, tensors[0])}


def _is_a_copy(a: Tensor, b: Tensor) -> bool:
    """In any order and dtype, as a transposed weight is. Values that are drawn at random have no other's extremes."""
    if a.numel() != b.numel() or is_constant(a):
        return False
    return [float(end) for end in a.detach().aminmax()] == [float(end.to(a.dtype)) for end in b.detach().aminmax()]


def _shows_its_parameters(kernel: Any, found: _Tensors) -> bool:
    """TorchScript keeps its own in C++, and a lazy module is yet to make them."""
    return {*map(id, found.values())}.issuperset(map(id, kernel.parameters()))


def _by_their_values(own: _Tensors, other: _Tensors, may_lack_some: bool) -> dict[str, list[Tensor]] | None:
    """For tensors under other names. None unless each has a counterpart.

    Two new norms have equal weights, and nothing says which is whose. So all that are equal get the same new values.
    """
    found: dict[str, list[Tensor]] = {}
    rest, others = list(own.values()), dict(other)
    while others:
        path, first = next(iter(others.items()))
        theirs = [others.pop(path), *(others.pop(name) for name in list(others) if _are_alike(others[name], first))]
        ours = [tensor for tensor in rest if _are_alike(tensor, first)]
        is_lacking = may_lack_some and not ours and (is_constant(first) or not _may_move(path, first))
        if len(ours) != len(theirs) and not is_lacking:
            return None
        rest = [tensor for tensor in rest if not any(tensor is each for each in ours)]
        if ours or first.numel() > 1:  # the kernel may hold one number as a float
            found[path] = [*theirs, *ours]
    return None if rest else found


def _are_alike(a: Tensor, b: Tensor) -> bool:
    """Of one kind and with equal values, though one may be flat, or have more dimensions of 1."""
    fit = a.squeeze().shape == b.squeeze().shape or (1 in (a.dim(), b.dim()) and a.numel() == b.numel())
    return fit and isinstance(a, nn.Parameter) == isinstance(b, nn.Parameter) and _are_equal(a.flatten(), b.flatten())


@contextmanager
def moved(tensors: dict[str, list[Tensor]], seed: int) -> Iterator[None]:
    """In place, so that their views follow. Afterwards they have their own values again."""
    before = [(tensor, tensor.detach().clone()) for copies in tensors.values() for tensor in copies]
    new = {path: _moved(path, copies, seed) for path, copies in tensors.items()}
    try:
        for path, copies in tensors.items():
            for tensor in copies:
                tensor.data.copy_(new[path].reshape(tensor.shape))
        yield
    finally:
        for tensor, values in before:
            tensor.data.copy_(values)


def _moved(path: str, copies: list[Tensor], seed: int) -> Tensor:
    """In the narrowest of their dtypes, so that all hold the same values."""
    old = min(copies, key=lambda tensor: tensor.itemsize).detach()
    generator = torch.Generator().manual_seed(seed_for(f"{seed} {path}"))
    noise = torch.randn(old.shape, generator=generator, device="cpu").to(old.device)
    if path.endswith("running_var"):
        return (old * (noise / 2).exp()).to(old.dtype)
    return (old + noise / 2 * (1 if is_constant(old) else old.float().std())).to(old.dtype)


def is_constant(tensor: Tensor) -> bool:
    """By a corner of it, since it may be huge."""
    return not tensor.numel() or bool((corner_of(tensor) == tensor[(0,) * tensor.dim()]).all())


def _may_move(path: str, tensor: Tensor) -> bool:
    is_learnt = isinstance(tensor, nn.Parameter) or path.endswith(_STATISTICS)
    return is_learnt and tensor.numel() > 0 and (is_constant(tensor) or not has_pattern(corner_of(tensor)))


def corner_of(tensor: Tensor) -> Tensor:
    """Enough to show a pattern: whole rows, or the corner of a square."""
    is_square = tensor.dim() > 1 and tensor.shape[-1] == tensor.shape[-2]
    limits = [*[8] * tensor.dim(), 256, 256 if is_square else None]
    return tensor.detach()[tuple(map(slice, limits[len(limits) - tensor.dim() :]))]


def _floats_in(name: str, value: Any) -> dict[str, Tensor]:
    found = tensors_in(name, value).items()
    return {path: t for path, t in found if is_plain_tensor(t) and t.is_floating_point() and t.itemsize > 1}


def _are_equal(a: Tensor, b: Tensor) -> bool:
    return (a.shape, a.device) == (b.shape, b.device) and bool((a == b).all())
