"""Make the inputs of a slice of a case, along the axis of `batch_invariant`."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from kernelgate.engine.data.drawing import CaseDrawer
from kernelgate.engine.data.fills import fill
from kernelgate.engine.memory.arena import Arena, Draw
from kernelgate.engine.outcomes import NotRun
from kernelgate.model.verdict import INCONCLUSIVE
from kernelgate.spec.plans import Function, TensorPlan
from kernelgate.tensors.bits import dense_copy
from kernelgate.tensors.trees import leaves, map_leaves


@dataclass(frozen=True)
class Slice:
    start: int
    length: int
    whole: int  # the axis's value in the case

    def of(self, tensor: Tensor, shape: tuple[int, ...], name: str) -> Tensor:
        """The part of one of the case's tensors that has this shape in the slice."""
        for dimension, (size, wanted) in enumerate(zip(tensor.shape, shape, strict=False)):
            if size != wanted and size * self.length == wanted * self.whole and not size % self.whole:
                tensor = tensor.narrow(dimension, self.start * size // self.whole, wanted)
        if tensor.shape != shape:
            raise NotRun(f"{INCONCLUSIVE}: the shape of {name} is not in proportion to the axis, so it has no slice")
        return tensor


def draw_slice(case: Draw, part: Slice, arena: Arena, seed: int) -> Draw:
    """What the implementation prepares is made again from the slice. All else is cut from the case's data."""
    return _SliceDrawer(arena, seed, case, part).run()


class _SliceDrawer(CaseDrawer):
    def __init__(self, arena: Arena, seed: int, case: Draw, part: Slice) -> None:
        super().__init__(arena, seed, fill)
        self.case, self.part = case, part

    def run(self) -> Draw:
        draw = super().run()
        for name, mask in draw.input_masks.items():
            draw.input_masks[name] = self.part.of(self.case.input_masks[name], mask.shape, name)
        return draw

    def _fill(self, name: str, tensor: TensorPlan) -> None:
        super()._fill(name, tensor)
        self._cut()

    def _compute(self, name: str, tensor: TensorPlan, source: Function) -> None:
        super()._compute(name, tensor, source)
        if name not in self.plan.prepared:
            whole = leaves(name, self.case.inputs[name])

            def kept(key: str, leaf: Any) -> Any:
                """A float, such as a scale, may follow from all the data. A whole number may be a size."""
                return whole.get(key, leaf) if isinstance(leaf, float) else leaf

            self.arena.template[name] = map_leaves(kept, name, self.arena.template[name])
            self._cut()

    def _cut(self) -> None:
        """All that has been drawn so far, since a function may have edited an earlier input."""
        for key, drawn in self.draw.slots.items():
            owner = self.plan.inputs[self.arena.input_of(key)]
            if self.arena.input_of(key) not in self.plan.prepared and owner and not owner.scratch:
                self.draw.slots[key] = dense_copy(self.part.of(self.case.slots[key], drawn.shape, key))
