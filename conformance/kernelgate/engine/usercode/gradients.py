"""Run a forward pass and its backward pass as one call. The kernel and the oracle both go through here."""

from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kernelgate.engine.outcomes import WrongForm
from kernelgate.engine.usercode.refusals import is_deliberate
from kernelgate.spec.plans import Plan, gradient_of, upstream_of

Forward = Callable[[dict[str, Any]], tuple[Any, Mapping[str, Any]]]  # arguments -> the result, and its outputs by name


def _unchanged(tensor: Tensor) -> Tensor:
    return tensor


@dataclass(frozen=True)
class Passes:
    """How one call is differentiated."""

    wanted: tuple[str, ...]  # the inputs that need a gradient. With none, there is no backward pass
    used: tuple[str, ...]  # the outputs that get an upstream gradient
    # The inputs and outputs that the oracle's graph joins, and so the kernel's must.
    joined: Collection[str] = ()
    upstream: Callable[[Tensor], Tensor] = _unchanged  # makes what arrives from what was drawn
    zeroed: Collection[str] = ()  # outputs whose upstream gradient is zeros
    meanwhile: Mapping[str, Any] | None = None  # the arguments of another forward pass, before the backward pass
    twice: bool = False  # the gradients are those of a second backward pass, unless that is refused
    mode: Callable[[], AbstractContextManager[object]] = torch.enable_grad

    @classmethod
    def of(cls, plan: Plan) -> "Passes | None":
        return cls(plan.differentiated, plan.upstreams, plan.joined) if plan.differentiated else None

    def arriving(self, name: str, drawn: Tensor) -> Tensor:
        """The upstream gradient of an output."""
        return torch.zeros_like(drawn) if name in self.zeroed else self.upstream(drawn)


class Differentiated(NamedTuple):
    result: Any  # of the forward pass
    gradients: dict[str, Tensor]  # by names such as `x.grad`. Zeros stand for one that autograd did not give
    joined: frozenset[str]  # the inputs that got a gradient, and the outputs that are part of the graph


def differentiate(forward: Forward, arguments: Mapping[str, Any], passes: Passes, plan: Plan) -> Differentiated:
    """Raises WrongForm if something that should be `joined` is not."""
    names = passes.wanted or plan.differentiated
    arguments, leaves = _with_tracking(arguments, names, plan)
    with passes.mode():
        result, outputs = forward(arguments)
        if passes.meanwhile:
            forward(_with_tracking(passes.meanwhile, names, plan)[0])
    if not passes.wanted:
        return Differentiated(result, {}, frozenset())

    roots = {name: root for name in passes.used if isinstance(root := outputs[name], Tensor) and root.requires_grad}
    for name, root in roots.items():
        if root.shape != (shape := arguments[upstream_of(name)].shape):
            raise WrongForm(f"{name}: shape {list(root.shape)}, expected {list(shape)}")
    upstreams = [passes.arriving(name, arguments[upstream_of(name)]).to(root.dtype) for name, root in roots.items()]
    found = _backward(list(roots.values()), leaves, upstreams, passes.twice) if roots and leaves else {}
    # An empty tensor has no gradient to lose. But if nothing at all is in the graph, a caller's `backward` raises.
    has_no_graph = not found and (passes.wanted, passes.used) == (plan.differentiated, plan.upstreams)
    for name in passes.used:
        if name in passes.joined and name not in roots and (has_no_graph or arguments[upstream_of(name)].numel()):
            raise WrongForm(f"{name} is cut off from autograd's graph. {plan.advice.no_gradient}")
    for name in passes.wanted:
        if gradient_of(name) in passes.joined and name not in found and (has_no_graph or leaves[name].numel()):
            raise WrongForm(f"{gradient_of(name)} is missing: the backward pass gave no gradient for {name}")
    gradients = {
        gradient_of(name): found[name] if name in found else torch.zeros_like(leaf) for name, leaf in leaves.items()
    }
    return Differentiated(result, gradients, frozenset([*roots, *map(gradient_of, found)]))


def _backward(
    roots: list[Tensor], leaves: dict[str, Tensor], upstreams: list[Tensor], twice: bool
) -> dict[str, Tensor]:
    def run(retain: bool) -> dict[str, Tensor]:
        given = [each.clone() for each in upstreams] if retain else upstreams  # it may be allowed to overwrite them
        found = torch.autograd.grad(roots, list(leaves.values()), given, retain_graph=retain, allow_unused=True)
        return {name: each.to_dense() for name, each in zip(leaves, found, strict=True) if each is not None}

    def unless_refused(retain: bool) -> dict[str, Tensor] | None:
        try:
            return {name: gradient.clone() for name, gradient in run(retain).items()}  # it may reuse that memory
        except Exception as error:
            if not is_deliberate(error):
                raise
            return None

    # A compiled backward pass may refuse `retain_graph` itself.
    if twice and (first := unless_refused(retain=True)):
        second = unless_refused(retain=False)
        return first if second is None else second
    return run(retain=False)


class _Result(torch.autograd.Function):
    """Makes a tensor the result of some step, since a leaf that needs a gradient may not be written in place."""

    @staticmethod
    def forward(context: Any, tensor: Tensor, leaf: Tensor) -> Tensor:
        context.mark_dirty(tensor)
        return tensor

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        return None, gradients[0]


def _with_tracking(
    arguments: Mapping[str, Any], names: Collection[str], plan: Plan
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The arguments to pass, and the tensors whose gradients to ask for."""
    pairs = {name: tracked(arguments[name], is_written=name in plan.outputs) for name in names}
    return {**arguments, **{name: pair[0] for name, pair in pairs.items()}}, {n: pair[1] for n, pair in pairs.items()}


def tracked(tensor: Tensor, is_written: bool) -> tuple[Tensor, Tensor]:
    """A tensor that needs a gradient, and the leaf that gets it."""
    if not is_written:
        return tensor.requires_grad_(), tensor
    leaf = tensor.new_empty(()).expand(tensor.shape).requires_grad_()
    with torch.enable_grad():
        return _Result.apply(tensor, leaf), leaf
