"""The calls of one case, which its checks share."""

import functools
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from torch import Tensor

from kernelgate.execution.arena import Arena, Draw
from kernelgate.execution.binding import Kernel
from kernelgate.execution.devices import Device
from kernelgate.execution.drawing import draw_case, draw_other
from kernelgate.execution.outcomes import blaming
from kernelgate.execution.poison import Poison
from kernelgate.execution.reference import Reference
from kernelgate.numerics.bits import bits_differ, dense_copy, pieces
from kernelgate.numerics.comparison import Comparison
from kernelgate.numerics.expected import flat
from kernelgate.numerics.mismatches import Mismatches
from kernelgate.spec.plans import Function, Plan
from kernelgate.toolchains.state import emulation
from kernelgate.verdict import Settings, Stage

Outputs = dict[str, Tensor]


@dataclass(frozen=True)
class Result:
    outputs: Outputs
    seconds: float  # from loading the inputs to the end of the kernel's work


class Trial:
    def __init__(
        self, plan: Plan, kernel: Kernel, device: Device, settings: Settings, announce: Callable[[Stage], None]
    ) -> None:
        self.plan, self.kernel, self.device = plan, kernel, device
        self.settings, self.announce = settings, announce
        self.poison = Poison()
        announce(Stage("making the inputs"))
        self.arena, self.draw = draw_case(plan, device.torch, settings.seed)
        kernel.add_buffers(self.arena)
        kernel.bound(self.arena)  # so that a dry run finds a mistake in `args`
        announce(Stage("running the oracle"))
        self.reference = Reference(plan, self.draw, device)

    @contextmanager
    def calling(self, label: str, check: str | None = None, delay: float = 0) -> Iterator[None]:
        """The kernel's code runs here: under the time limit, and answerable for whatever goes wrong."""
        self.announce(Stage(label, True, self.settings.timeout + delay, check))
        with blaming(label, kernel=True, check=check):
            yield
            self.device.synchronize()
            if emulation.fault:
                raise RuntimeError(emulation.fault)
        self.announce(Stage(f"judging {label}", True))

    def invoke(self, arena: Arena) -> Outputs:
        """Call the kernel, and give its outputs where they lie."""
        outputs = self.kernel.outputs(arena, self.kernel.bound(arena)())
        self.reference.check_form(outputs)
        return outputs

    def call(self, arena: Arena, draw: Draw, label: str) -> Result:
        """A plain call, with the device idle before it and waited for after it."""
        start = time.perf_counter()
        arena.load(draw, self.poison)
        self.device.synchronize()
        with self.calling(label):
            outputs = self.invoke(arena)
        return Result(copied(outputs), time.perf_counter() - start)

    @functools.cached_property
    def first(self) -> Result:
        return self.call(self.arena, self.draw, "the first call")

    @functools.cached_property
    def comparisons(self) -> dict[str, Comparison]:
        return self.reference.judge(self.first.outputs)

    @functools.cached_property
    def other(self) -> Draw:
        self.announce(Stage("making other data"))
        return draw_other(self.arena, self.draw, self.settings.seed)

    @functools.cached_property
    def warm(self) -> Result:
        return self.call(self.arena, self.other, "a call on other data")

    def difference(self, outputs: Outputs) -> str | None:
        """Why a later call on the case's data is not right, if it is not."""
        if self.plan.deterministic:
            return changed(outputs, self.first.outputs, self.reference.masks)
        return problems(self.reference.judge(outputs))

    def other_difference(self, outputs: Outputs) -> str | None:
        """Likewise for the other data, which no oracle has seen. A computed mask does not carry over to it."""
        comparable = {
            name: outputs[name]
            for name, plan in self.reference.outputs.items()
            if not isinstance(plan.ignore, Function)
        }
        return changed(comparable, self.warm.outputs, self.reference.masks)


def copied(outputs: Outputs) -> Outputs:
    return {name: dense_copy(tensor) for name, tensor in outputs.items()}


def problems(comparisons: Mapping[str, Comparison]) -> str | None:
    return "\n".join(result.problem for result in comparisons.values() if result.problem) or None


def changed(outputs: Outputs, before: Outputs, masks: Mapping[str, Tensor]) -> str | None:
    """Describe the judged elements whose bits differ, if any do."""
    lines = []
    for name, tensor in outputs.items():
        found = Mismatches(tensor.shape)
        for index in pieces(tensor.shape):
            differs = bits_differ(tensor[index], before[name][index])
            if name in masks:
                differs &= ~masks[name][index]
            if differs.any():
                now, earlier = flat(tensor, index, None), flat(before[name], index, None)
                found.add(index, None, differs.reshape(-1) * 2, now, [earlier], "earlier")
        if found.count:
            lines.append(
                "\n  ".join([f"{name}: {found.count:,} of {tensor.numel():,} elements changed", *found.lines()])
            )
    return "\n".join(lines) or None
