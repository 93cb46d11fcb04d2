"""Which way round a recorded kernel has the two middle dimensions of its tensors, such as heads and tokens.

As in joining, only the arguments tell. The kernel's results must not, since to forget a transpose is a common fault.
"""

from dataclasses import dataclass

from kernelgate.record.joining import Joint, items_of
from kernelgate.spec.axes import Range

_RANK = 4
_FEW = 128  # the shorter of the two dimensions is seldom longer


@dataclass(frozen=True)
class Order:
    is_swapped: bool | None  # None if the sizes leave it in doubt
    arguments: list[str]  # the kernel's, which have both dimensions
    results: list[int]  # likewise, by their places
    usual: str  # the first tensor's shape in the spec
    swapped: str


def order_of(joint: Joint) -> Order | None:
    """None unless the spec's first input has four dimensions, and just one of the middle two is a range."""
    axes = joint.spec.domain.axes if joint.spec.domain else ()
    ranges = {axis.name for axis in axes if isinstance(axis, Range)}
    inputs = {key: [item.text for item in items_of(each.shape)] for key, each in joint.spec.inputs.items()}
    outputs = [[item.text for item in items_of(each.shape)] for each in joint.outputs.values()]
    first = next(iter(inputs.values()), [])
    if len(first) != _RANK or (long := _long_dimension(first, ranges)) is None:
        return None
    alike = [key for key, shape in inputs.items() if _long_dimension(shape, ranges) == long and joint.is_needed(key)]
    given = {key: shapes for key in alike if (shapes := joint.shapes_of(key))}
    if not given or any(len(shape) != len(inputs[key]) for key in given for shape in given[key]):
        return None
    return Order(
        is_swapped=_is_swapped(list(given.values()), long),
        arguments=[joint.joined[key] for key in given],
        results=[
            place for place, shape in enumerate(outputs) if len(shape) == _RANK and _long_dimension(shape, ranges)
        ],
        usual=f"[{', '.join(first)}]",
        swapped=f"[{', '.join(first[place] for place in (0, 2, 1, 3))}]",
    )


def _is_swapped(tensors: list[list[list[int]]], long: int) -> bool | None:
    """Each tensor has a shape for each call. The long dimension is usually the longer, and the one that changes."""
    places = (long, 3 - long)
    own, other = (max(shape[place] for shapes in tensors for shape in shapes) for place in places)
    if own < other:
        return True if own <= _FEW < other else None
    own_changes, other_changes = (
        any(shape[place] != shapes[0][place] for shapes in tensors for shape in shapes) for place in places
    )
    return None if own <= _FEW and other_changes and not own_changes else False


def _long_dimension(shape: list[str], ranges: set[str]) -> int | None:
    """1 or 2, if just one of those is a range."""
    places = [place for place, size in enumerate(shape[1:3], 1) if size in ranges]
    return places[0] if len(places) == 1 and len(shape) > 2 else None
