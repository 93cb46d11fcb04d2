"""Compare tensors bit for bit, and say where they differ."""

from collections.abc import Callable, Mapping

from torch import Tensor

from kernelgate.numerics.bits import Index, bits_differ, pieces
from kernelgate.numerics.expected import flat
from kernelgate.numerics.mismatches import Mismatches

Outputs = dict[str, Tensor]


def marked(
    outputs: Outputs,
    mark: Callable[[str, Index], Tensor],
    masks: Mapping[str, Tensor],
    verb: str,
    before: Outputs | None = None,
) -> str | None:
    """Describe the judged elements that `mark` picks in each piece of each tensor, if it picks any."""
    texts = []
    for name, tensor in outputs.items():
        found = Mismatches(tensor.shape)
        for index in pieces(tensor.shape):
            picked = mark(name, index) & ~masks[name][index] if name in masks else mark(name, index)
            if picked.any():
                earlier = [flat(before[name], index, None)] if before else []
                found.add(index, None, picked.reshape(-1) * 2, flat(tensor, index, None), earlier, "earlier")
        if found.count:
            texts.append(
                "\n  ".join([f"{name}: {found.count:,} of {tensor.numel():,} elements {verb}", *found.lines()])
            )
    return "\n".join(texts) or None


def changed(outputs: Outputs, before: Outputs, masks: Mapping[str, Tensor]) -> str | None:
    def mark(name: str, index: Index) -> Tensor:
        return bits_differ(outputs[name][index], before[name][index])

    return marked(outputs, mark, masks, "changed", before)
