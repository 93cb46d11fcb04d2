"""The backward pass is right however autograd calls it, and the forward pass is right where there is none.

The other checks see one way: every input needs a gradient, and every upstream gradient is dense. Each call here is
compared with one that should give the same bits, and the oracle is asked only if it does not.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.calls.pending import Watch
from kernelgate.engine.device import capacity
from kernelgate.engine.differences import Outputs, same_bits
from kernelgate.engine.memory.arena import Draw
from kernelgate.engine.memory.poison import HIGH
from kernelgate.engine.outcomes import NotRun
from kernelgate.engine.usercode.gradients import Passes
from kernelgate.model.findings import Finding
from kernelgate.spec.plans import upstream_of
from kernelgate.spec.variations import strides_of
from kernelgate.tensors.bits import dense_copy
from kernelgate.tolerance.comparison import problems


class Way(NamedTuple):
    words: str  # which follow "a call"
    passes: Passes
    plainly: Passes | None = None  # the same values in the usual form, if they are not the case's
    cause: str = ""
    watch: Watch = Watch.EVERYTHING  # less will do where the kernel sees the usual arguments


def check(harness: Harness) -> Iterator[Finding]:
    if problems(harness.first.comparisons):
        raise NotRun("its first call is wrong")
    harness.baseline.require_no_stray_write()
    for way in ways(harness, harness.baseline.on_other_data[0].seen.data):
        outputs = _outputs(harness, way.passes, f"a call {way.words}", way.watch)
        expected = harness.first.seen.copies
        if way.plainly:
            expected = _outputs(harness, way.plainly, "a later call", Watch.NOTHING)
        is_same = same_bits(outputs, expected, harness.first.reference.masks)
        if not is_same and (problem := _problem(harness, outputs, expected, way.plainly)):
            harness.baseline.require_steady()
            yield Finding("grad", "wrong_in_another_way", None, f"a call {way.words} is wrong{way.cause}\n{problem}")
            return


def ways(harness: Harness, other: Draw) -> Iterator[Way]:
    """`other` is the data of a second forward pass."""
    usual, plan = harness.kernel.passes, harness.plan
    assert usual
    strides = ": does the backward pass take it for dense?"
    # The region that an output ignores must keep its zeros.
    if not any((output := plan.outputs[name]) and output.ignore is not None for name in usual.used):
        for words, view in _other_layouts([harness.data.inputs[upstream_of(name)] for name in usual.used]):
            plainly = replace(usual, upstream=lambda drawn, view=view: dense_copy(view(drawn)))  # type: ignore[misc]
            yield Way(f"whose upstream gradient is {words}", replace(usual, upstream=view), plainly, strides)
    # What is left out may be all that joins some input to an output.
    if len(outputs := [name for name in usual.used if name in usual.joined]) > 1:
        for name in outputs:
            without = replace(usual, used=tuple(other for other in usual.used if other != name), joined=())
            yield Way(f"whose output {name} is unused", without, replace(usual, zeroed=[name]))
    for name in usual.wanted if len(usual.wanted) > 1 else ():
        joined = [other for other in usual.joined if other not in usual.used]
        yield Way(f"with only `{name}` needing a gradient", replace(usual, wanted=(name,), joined=joined))
    if not plan.is_stateful and not capacity.is_large(plan):
        arena = harness.arena.twin()
        arena.load(other, harness.poison(HIGH))
        between = replace(usual, meanwhile=harness.kernel.arguments(arena, other))
        shared = ": does it save something in a buffer that all calls share?"
        yield Way("with another forward pass before its backward pass", between, cause=shared, watch=Watch.ARGUMENTS)
    overwritten = ": does the backward pass overwrite something that was saved for it?"
    words = "with a second backward pass, after retain_graph=True,"
    yield Way(words, replace(usual, twice=True), cause=overwritten, watch=Watch.ARGUMENTS)
    yield Way("under torch.no_grad()", replace(usual, wanted=(), mode=torch.no_grad))
    yield Way("under torch.inference_mode()", replace(usual, wanted=(), mode=torch.inference_mode))


def _other_layouts(upstreams: list[Tensor]) -> Iterator[tuple[str, Callable[[Tensor], Tensor]]]:
    """Each view lies in the drawn tensor, so a kernel that misreads it gets wrong values, and no fault."""
    yield "expanded from a scalar, as after .sum(),", _expanded
    for words, view in (("transposed", _transposed), ("dense in its last dimension alone", _with_dense_rows)):
        if any(view(drawn).stride() != drawn.stride() for drawn in upstreams):
            yield words, view


def _expanded(drawn: Tensor) -> Tensor:
    return drawn.as_strided(drawn.shape, [0] * drawn.dim())


def _transposed(drawn: Tensor) -> Tensor:
    return drawn.as_strided(drawn.shape, strides_of("transposed", tuple(drawn.shape), 0))


def _with_dense_rows(drawn: Tensor) -> Tensor:
    """As after a swap of heads and tokens, or else after .sum(0). A test of the last stride lets these through."""
    if drawn.dim() == 2:
        return drawn[:1].expand_as(drawn)
    return drawn.as_strided(drawn.shape, strides_of("transposed", tuple(drawn.shape), 1))


def _outputs(harness: Harness, passes: Passes, label: str, watch: Watch) -> Outputs:
    other = harness.with_kernel(harness.kernel.with_passes(passes))
    return other.launch(harness.data, label, harness.poison(HIGH), watch=watch).observe().copies


def _problem(harness: Harness, outputs: Outputs, others: Outputs, passes: Passes | None) -> str | None:
    """Another path through the kernel may round otherwise. `passes` gives the upstream values, if not the case's."""
    reference, data = harness.first.reference, harness.data
    if passes:
        harness.journal.engine_stage("running the oracle on other upstream gradients")
        names = {upstream_of(name): name for name in harness.plan.upstreams}
        arriving = {key: passes.arriving(name, data.inputs[key]) for key, name in names.items()}
        reference = harness.reference_for(replace(data, inputs=data.inputs | arriving), is_unusual=True)
    results = reference.judge(others | outputs)
    # A random kernel's other outputs come from another call, with other draws.
    return problems({name: results[name] for name in outputs} if reference.rates else results)
