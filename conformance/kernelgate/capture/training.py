"""What `kernelgate.check` differentiates: the arguments that need a gradient, and the results that follow from them."""

import warnings
from typing import NamedTuple

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge

from kernelgate.capture.arguments import Arguments, Copies
from kernelgate.capture.results import Results
from kernelgate.engine.usercode import settings
from kernelgate.engine.usercode.blame import blaming_spec
from kernelgate.engine.usercode.gradients import Passes
from kernelgate.spec.plans import gradient_of
from kernelgate.tensors.seeds import seed_for
from kernelgate.tolerance.auto.shadows import is_float


class Training(NamedTuple):
    passes: Passes
    upstreams: dict[str, Tensor]  # the values, by the name of their output


def find_training(arguments: Arguments, results: Results) -> Training | None:
    """From one backward pass of the oracle. A leaf that is written in place, as by an optimizer, gets no gradient."""
    without = {*results.buffers, *(name for name in results.written if arguments.tensors[name].is_leaf)}
    wanted = [name for name, t in arguments.tensors.items() if t.requires_grad and name not in without]
    if not wanted or not torch.is_grad_enabled() or arguments.in_inference_mode:
        return None
    edges: list[GradientEdge] = []  # taken before any write in place

    def note_edges(copies: Copies) -> None:
        edges.extend(get_gradient_edge(copies.tensors[name]) for name in wanted)

    result, copies, _ = results.run(arguments.values(), note_edges)
    outputs = results.by_name(result, copies) | {name: copies.tensors[name] for name in results.written}
    floats = {
        name: t
        for name in (*results.returned, *results.written)
        if isinstance(t := outputs[name], Tensor) and is_float(t.dtype)
    }
    if not (roots := {name: tensor for name, tensor in floats.items() if tensor.requires_grad}):
        if floats:
            warnings.warn("kernelgate judged no gradient, since no output of the oracle has one", stacklevel=5)
        return None
    with blaming_spec("the oracle's backward pass"), settings.full_precision():
        ones = list(map(torch.ones_like, roots.values()))
        found = torch.autograd.grad(list(roots.values()), edges, ones, allow_unused=True)
    if not (reached := [name for name, gradient in zip(wanted, found, strict=True) if gradient is not None]):
        return None

    # An oracle may answer in a wider dtype than the kernel, whose own is then most often that of an input.
    narrowest = min((arguments.tensors[name].dtype for name in reached), key=lambda dtype: dtype.itemsize)
    generator, upstreams = torch.Generator().manual_seed(seed_for("upstream gradients")), {}
    for name, root in roots.items():
        dtype = root.dtype if root.dtype in results.input_dtypes or root.is_complex() else narrowest.to_real()
        values = torch.randn(root.shape, generator=generator, device="cpu")
        values.view(-1)[:1] = -1.54  # far from 0 and 1, since for a loss it is the only one
        upstreams[name] = values.to(results.device, dtype)
    return Training(Passes(tuple(wanted), tuple(roots), {*roots, *map(gradient_of, reached)}), upstreams)
