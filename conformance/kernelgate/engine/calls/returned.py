"""A kernel that writes an output in place may also return it. Callers use either, so the two must agree."""

from collections.abc import Iterator

from torch import Tensor

from kernelgate.engine.calls.observations import Observation
from kernelgate.engine.differences import describe_difference, same_bits
from kernelgate.engine.oracle.reference import Reference

_MEND = "If that is another result, list it under `outputs`."


def disagreements(seen: Observation, reference: Reference) -> Iterator[tuple[str, Tensor, str]]:
    """For each returned tensor that is not what the kernel wrote: the output that it stands for, itself, and how."""
    for extra in seen.also_returned:
        pairs = [({name: extra.tensor}, {name: seen.copies[name]}) for name in extra.may_be]
        # An exchange returns what an input held before it was overwritten.
        pairs += [
            ({name: extra.tensor}, {name: seen.data.inputs[name]}) for name in extra.may_be if name in seen.data.inputs
        ]
        if not any(same_bits(returned, written, reference.masks) for returned, written in pairs):
            name = extra.may_be[0]
            headline = f"the kernel writes {name}, but returns another tensor of its shape and dtype, with other values"
            yield name, extra.tensor, f"{headline}\n{describe_difference(*pairs[0], reference.masks)}\n{_MEND}"
