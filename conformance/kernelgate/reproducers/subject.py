"""The case that a script is written of, with what is learnt about it only if the script needs that."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from torch import Tensor

from kernelgate.capture.arguments import Arguments
from kernelgate.engine import preparing
from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.calls.pending import Watch
from kernelgate.engine.checks.grad import Way, ways
from kernelgate.engine.data import given, nudging
from kernelgate.engine.data.other_data import draw_other_lengths, draw_others
from kernelgate.engine.memory.arena import Draw
from kernelgate.engine.oracle.reference import Reference
from kernelgate.engine.outcomes import WrongForm
from kernelgate.engine.usercode.binding import Kernel
from kernelgate.engine.usercode.gradients import Passes
from kernelgate.reproducers.order import NoScript
from kernelgate.tensors import arrays
from kernelgate.tensors.trees import leaves_of_result
from kernelgate.tensors.views import form

Spy = Callable[..., Any]


class Result(NamedTuple):
    """What a forward call returns."""

    leaves: dict[str, Any]  # by their paths in it
    paths: dict[str, str]  # of the outputs. Empty if the result has the wrong form
    also_returned: dict[str, str]  # the paths of tensors that stand for outputs which it writes


class Subject:
    def __init__(
        self,
        harness: Harness,
        arguments: Arguments | None = None,
        constructed_with: Mapping[type, Sequence[Any]] | None = None,
    ) -> None:
        """`arguments` are those of a call that was given, as to `check`."""
        self.harness, self.arguments, self.constructed_with = harness, arguments, constructed_with or {}
        self.function, self.library = unwrapped(arguments.kernel if arguments else harness.kernel.callee.function)
        self._references: dict[Draw | int, Reference] = {}

    @contextmanager
    def spied_on(self, harness: Harness, spy: Spy) -> Iterator[Kernel]:
        """Gives a kernel that calls `spy` with the real one and its arguments. A module starts and ends as it came."""
        if not (arguments := self.arguments):
            callee = harness.kernel.callee
            yield harness.kernel.with_callee(replace(callee, function=lambda *a, **k: spy(callee.function, a, k)))
            return
        real, arguments.kernel = arguments.kernel, lambda *a, **k: spy(real, a, k)
        arguments.modules.restart()
        try:
            yield harness.kernel
        finally:
            arguments.kernel = real
            arguments.modules.restart()

    @cached_property
    def outputs(self) -> dict[str, Tensor]:
        """Of one whole call."""
        twin = self.twin()
        with self.spied_on(twin, lambda real, args, kwargs: real(*args, **kwargs)):
            seen = twin.call(twin.data, "a call for its outputs")
        self.harness.settle_dtypes(seen)
        return dict(seen.copies)

    @cached_property
    def reference(self) -> Reference:
        if self.harness.plan.open_dtypes:
            _ = self.outputs  # which settles them
        return preparing.run_oracle(self.harness)

    def reference_for(self, data: Draw) -> Reference:
        reference, harness = self.reference, self.harness
        if data is harness.data:
            return reference
        if data not in self._references:
            self._references[data] = harness.reference_for(data, is_unusual=data.plan is None and bool(self.arguments))
            data.untouched = self._references[data].untouched
        return self._references[data]

    def reference_with(self, passes: Passes, upstreams: Mapping[str, Tensor]) -> Reference:
        """For the upstream gradients that these passes make of the case's."""
        if id(passes) not in self._references:
            data = replace(self.harness.data, inputs=self.harness.data.inputs | dict(upstreams))
            self._references[id(passes)] = self.harness.reference_for(data, is_unusual=True)
        return self._references[id(passes)]

    @cached_property
    def ways(self) -> list[Way]:
        """Of calling the backward pass."""
        return list(ways(self.harness, self.others[0])) if self.passes else []

    @property
    def passes(self) -> Passes | None:
        """The oracle tells which outputs have a gradient, unless the plan knows already."""
        if self.harness.kernel.passes and not self.harness.plan.joined:
            _ = self.reference
        return self.harness.kernel.passes

    @cached_property
    def others(self) -> list[Draw]:
        """Other valid data, in the case's shapes."""
        harness = self.harness
        arena, data, seed = harness.arena, harness.data, harness.settings.seed
        if (inputs := harness.plan.given) is None:
            return [*draw_others(arena, data, seed), *draw_other_lengths(arena, data, seed)]
        changes = nudging.keeping_patterns({name: values for name, values in data.slots.items() if inputs[name].varies})
        return [given.draw_of(arena, data.slots | {k: arena.slots[k].as_stored(v) for k, v in changes.items()})]

    def twin(self) -> Harness:
        """For a real call, which must leave this case's objects and workspaces as they are."""
        return self.harness.neighbour(self.harness.plan)

    @cached_property
    def result(self) -> Result:
        twin, results, outputs = self.twin(), [], {}

        def keep(real: Spy, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            results.append(real(*args, **kwargs))
            return results[-1]

        with self.spied_on(twin, keep) as kernel, suppress(WrongForm):
            forward = kernel.with_passes(replace(kernel.passes, wanted=())) if kernel.passes else kernel
            pending = twin.with_kernel(forward).launch(twin.data, "a call for its result", watch=Watch.NOTHING)
            pending.wait()
            outputs = pending.live_outputs
        leaves = leaves_of_result(results[0])
        paths = {name: _path_of(name, outputs[name], leaves) for name in kernel.returned if name in outputs}
        also = {
            name: path
            for name in filter(outputs.__contains__, kernel.written)
            for path, leaf in leaves.items()
            if isinstance(leaf, Tensor) and form(leaf) == form(outputs[name]) and path not in paths.values()
        }
        return Result(leaves, paths, also)


def unwrapped(kernel: Any) -> tuple[Any, str | None]:
    """The user's own function, and the library whose arrays it takes in place of tensors."""
    if inspect.isfunction(kernel) and kernel.__code__.co_filename == arrays.__file__:
        return vars(kernel)["__wrapped__"], inspect.getclosurevars(kernel).nonlocals["library"]
    return kernel, None


def _path_of(name: str, output: Tensor, leaves: Mapping[str, Any]) -> str:
    for path, leaf in leaves.items():
        if isinstance(leaf := arrays.as_tensor(leaf), Tensor):
            if form(leaf) == form(output) and leaf.data_ptr() == output.data_ptr():
                return path
        elif isinstance(leaf, int | float) and not output.dim() and output.new_tensor(leaf).equal(output):
            return path
    if len(leaves) == 1 and type(None) not in map(type, leaves.values()):
        return next(iter(leaves))
    raise NoScript(f"there is no telling where in the kernel's result {name} is")
