"""`check(vary=)`: write the spec of the caller's example, and run its cases in the caller's process."""

import functools
import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch

from kernelgate.capture import freedom, parameters
from kernelgate.capture.example import Example
from kernelgate.capture.running import as_the_caller_left_it
from kernelgate.cases.examples import PARAMETERS
from kernelgate.cases.expansion import Case, expand
from kernelgate.examples.writing import Draft, section
from kernelgate.model.findings import Grade
from kernelgate.model.verdict import Verdict
from kernelgate.search.shrink.search import Search
from kernelgate.search.shrink.space import Space, domain_around, with_axes
from kernelgate.spec import document, loading, variations
from kernelgate.spec.axes import Axes
from kernelgate.spec.vocabulary import VARIED
from kernelgate.tensors.bits import name_of

_GENERATED = 16  # cases in which several sizes change at once
_MOST_SHOWN = 16  # values of a tensor
_SHRINKING = 20  # seconds
_HEAD = ["version: 1", "oracle: any:any", "implementations: {kernel: {call: 'any:any', device: cpu}}"]
_WHY_NONE = {
    "values": "no argument holds floats that are free of a pattern, and that the oracle takes with any sign",
    "parameters": "the kernel and the oracle have no parameters in common, or one holds other values too",
    "layouts": "no tensor could be laid out in another way",
    "shapes": "no dimension could change",
}


class Failure(NamedTuple):
    verdict: Verdict
    words: str  # on the call
    call: Callable[[], AbstractContextManager[Example]]  # inside, the modules have that call's parameters


class Variations:
    def __init__(
        self,
        kernel: Callable[..., Any],
        oracle: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        judge: Callable[[tuple[Any, ...], dict[str, Any]], Verdict],
    ) -> None:
        self._example, self._judge = Example.of(args, kwargs, kernel, oracle), judge
        self._movable = parameters.movable(kernel, oracle, self._example)
        with as_the_caller_left_it(self._example.accelerator):
            self._draft = Draft(freedom.of(oracle, self._example))
        self._tried: Counter[str] = Counter()  # by kind
        self._judged: Counter[str] = Counter()

    def simplest_failure(self, kinds: Collection[str], is_tolerated: Callable[[Verdict], bool]) -> Failure | None:
        """A case that the oracle or the kernel refuses is passed over."""
        for case in self._cases(kinds):
            verdict, kind = self._run(case), case.grid.removesuffix("-together")
            self._tried[kind] += 1
            self._judged[kind] += verdict.has_compared
            # `exp(x) - 1` loses digits of tiny values, and is still a right formula for data of the example's size.
            is_excused = verdict.grade() is Grade.IMPRECISE and "tiny" in case.axes.values()
            if not (is_tolerated(verdict) or is_excused):
                case, verdict = self._shrunk(case, verdict, "shapes" in kinds)
                return Failure(verdict, self._describe(case), functools.partial(self._call, case))
        return None

    def notes(self, kinds: Collection[str], are_named: bool) -> Iterator[str]:
        """On what was asked for and not done. With `vary=True`, a kernel need not have parameters or free sizes."""
        unread = self._draft.freedom.unread
        for kind in kinds:
            if self._tried[kind] and not self._judged[kind]:
                yield f"kernelgate judged no other {kind}: the kernel or the oracle refused all {self._tried[kind]}"
            elif not self._tried[kind] and kind in ("values", "shapes") and unread:
                yield f"kernelgate varied no {kind}: the oracle ignores {unread[0]}, which they may have to agree with"
            elif not self._tried[kind] and (are_named or (kind == "values" and self._draft.freedom.kept)):
                yield f"kernelgate varied no {kind}: {_WHY_NONE[kind]}"

    def _cases(self, kinds: Collection[str]) -> list[Case]:
        draft = self._draft
        changes = {
            "values": draft.other_values(),
            "parameters": draft.other_parameters() if self._movable else [],
            "layouts": draft.other_layouts(),
            "shapes": draft.other_sizes(is_thorough=True),
        }
        grids = [line for kind in VARIED if kind in kinds for line in draft.grid(kind, changes[kind])]
        grids += [f"shapes-together: {{generate: {_GENERATED}}}"] if "shapes" in kinds and changes["shapes"] else []
        examples = section("examples", ["tolerance: auto", *draft.keep()])  # `judge` has the caller's own
        lines = [*_HEAD, *examples, *draft.domain((), ()), *section("grids", grids), *draft.inputs()]
        path = Path("vary.yaml")
        return expand(loading.from_document(document.parse("\n".join(lines), path), path)) if grids else []

    def _changed(self, case: Case) -> Example:
        with torch.inference_mode(False):
            return self._example.changed(case.plan().inputs)

    @contextmanager
    def _call(self, case: Case) -> Iterator[Example]:
        example = self._changed(case)
        with parameters.moved(self._movable if PARAMETERS in case.axes else {}, 0):
            yield example

    def _run(self, case: Case) -> Verdict:
        with self._call(case) as example:
            return self._judge(example.args, example.kwargs)

    def _shrunk(self, case: Case, verdict: Verdict, may_resize: bool) -> tuple[Case, Verdict]:
        """With as few tensors varied, and as small, as will fail in the same way. After a device's fault, none runs."""
        best, deadline = [(case, verdict)], time.monotonic() + _SHRINKING

        def fails(axes: Axes) -> bool:
            if time.monotonic() > deadline:
                raise TimeoutError
            now = self._run(other := with_axes(case, axes))
            if is_alike := (now.symptom(), now.grade()) == (verdict.symptom(), verdict.grade()):
                best.append((other, now))
            return is_alike

        with suppress(TimeoutError, RuntimeError):
            for name in variations.varied(case.axes) if len(variations.varied(case.axes)) > 1 else ():
                fails(best[-1][0].axes | {name: variations.default_of(name)})
            if may_resize:
                space = Space(best[-1][0], domain_around(best[-1][0], []))
                Search(space.start, space.steps, space.allows, lambda point: fails(space.at(point).axes)).run()
        return best[-1]

    def _describe(self, case: Case) -> str:
        lines = ["It passes on your arguments. The simplest failure that `vary` found has:"]
        for name, plan in case.plan().inputs.items():
            assert plan and plan.shape is not None
            usual = self._example.tensors[name]
            changes = [f"in place of {list(usual.shape)}"] * (plan.shape != usual.shape)
            changes += [f"with `{plan.values}` values"] * bool(plan.values)
            changes += [f"in the layout `{plan.layout}`"] * bool(plan.layout)
            line = f"  {name}: {name_of(usual.dtype)} {list(plan.shape)} {', '.join(changes)}".rstrip()
            with suppress(RuntimeError):  # the device may have faulted
                if math.prod(plan.shape) <= _MOST_SHOWN:
                    line += f": {self._changed(case).tensors[name].tolist()}"
            lines.append(line)
        if PARAMETERS in case.axes:
            lines.append(f"  other values in {', '.join(self._movable)}")
        return "\n".join(lines)
