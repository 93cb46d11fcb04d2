"""Kinds of case that a spec's grids lack."""

from collections.abc import Iterator, Sequence

from kernelgate.spec.cases import Case
from kernelgate.spec.plans import Plan
from kernelgate.spec.sizes import integers, layout_names

_VECTOR = 8  # elements; the usual width of a load
_GRID_LIMIT = 65535  # of CUDA's y and z


def blind_spots(cases: Sequence[Case], plans: Sequence[Plan]) -> Iterator[str]:
    """`plans` are those of `cases`, which share an implementation."""
    tensors = [t for plan in plans for t in (*plan.inputs.values(), *plan.outputs.values()) if t]
    sizes = {size for tensor in tensors for size in tensor.shape or ()}
    varied: dict[str, set[int]] = {}
    for name in layout_names(cases[0], shapes_only=True):
        if any(name in case.axes for case in cases):
            varied[name] = {size for plan in plans for size in integers(plan.values.get(name)) if size > 1}

    powers = [name for name, some in varied.items() if max(some, default=0) > _VECTOR and _all_powers_of_two(some)]
    if not any(size % _VECTOR for size in set().union(*varied.values()) or sizes - {1}):
        yield f"no ragged size: all are 1 or multiples of {_VECTOR}, so a dropped or unmasked tail cannot show"
    elif powers:
        yield f"no ragged size for {' or '.join(powers)}: only powers of two, so its tail is never tested"
    if not any(tensor.offset for tensor in tensors):
        yield "no offset: every tensor is aligned, so a misaligned vector access cannot show"
    if 0 not in sizes:
        yield "no empty case: launching a grid of no blocks is an error that a size of 0 would show"
    if max(sizes, default=0) <= _GRID_LIMIT:
        yield f"no long axis: none passes {_GRID_LIMIT}, the limit of a grid's y and z"
    for name in plans[0].inputs:
        fills = {tensor.fill[0] if tensor.fill else None for plan in plans if (tensor := plan.inputs[name])}
        # A `from` function may edit it.
        if fills and fills <= {"values", "zeros"} and not plans[0].functions and not _is_scratch(name, plans):
            yield f"{name} is never drawn at random, so a kernel that keeps an earlier call's {name} cannot show"
    for check, reason in plans[0].skip_checks.items():
        yield f"the check `{check}` is skipped: {reason}"


def _is_scratch(name: str, plans: Sequence[Plan]) -> bool:
    return any(tensor.scratch for plan in plans if (tensor := plan.inputs[name]))


def _all_powers_of_two(sizes: set[int]) -> bool:
    return all(size.bit_count() == 1 for size in sizes)
