"""Kinds of case that a spec's grids lack."""

from collections.abc import Iterator, Sequence

from kernelgate.cases.expansion import Case
from kernelgate.report.coverage import absent_outputs
from kernelgate.spec.axes import integers
from kernelgate.spec.plans import Plan
from kernelgate.spec.vocabulary import DTYPES

_VECTOR = 8  # elements; the usual width of a load
_GRID_LIMIT = 65535  # of CUDA's y and z


def blind_spots(cases: Sequence[Case], plans: Sequence[Plan]) -> Iterator[str]:
    """`plans` are those of `cases`, which share an implementation."""
    tensors = [t for plan in plans for t in (*plan.inputs.values(), *plan.outputs.values()) if t]
    sizes = {size for tensor in tensors for size in tensor.shape or ()}
    shapes = [t.shape for t in (*cases[0].spec.inputs.values(), *cases[0].spec.outputs.values()) if t.shape]
    named = {
        name: {size for plan in plans for size in integers(plan.values.get(name)) if size > 1}
        for name in sorted({name for shape in shapes for name in shape.names if not name.startswith("_")})
    }
    powers = [name for name, some in named.items() if max(some, default=0) > _VECTOR and _all_powers_of_two(some)]
    if not any(t.shape[-1] > 1 and t.shape[-1] % _VECTOR for t in tensors if t.shape):
        yield f"no ragged size: every row is a multiple of {_VECTOR} long, so a dropped or unmasked tail cannot show"
    elif powers:
        yield f"no ragged size for {' or '.join(powers)}: only powers of two, so its tail is never tested"
    if not any(t.layout == "offset" or (t.offset or 0) * DTYPES.get(str(t.dtype), 1) % 16 for t in tensors):
        yield "no offset: every tensor is aligned to 16 bytes, so a misaligned vector access cannot show"
    if 0 not in sizes:
        yield "no empty case: launching a grid of no blocks is an error that a size of 0 would show"
    if max(sizes, default=0) <= _GRID_LIMIT:
        yield f"no long axis: outside large grids none passes {_GRID_LIMIT}, the limit of a launch's y and z"
    if not cases[0].spec.domain:
        yield (
            "no `domain`: say what the kernel promises to handle, so that a grid with `generate` and "
            "`kernelgate explore` can try the shapes, layouts and values that nobody listed"
        )
    for name in absent_outputs(cases):
        yield f"{name} is never judged: its `when` is false in every case"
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
