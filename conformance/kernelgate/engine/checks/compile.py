"""The custom operators that a call reaches pass torch's opcheck, and the call is right under torch.compile."""

import warnings
from collections.abc import Iterator
from dataclasses import replace

from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.calls.pending import Watch
from kernelgate.engine.memory.poison import HARMLESS
from kernelgate.engine.outcomes import KernelRaised, NotRun
from kernelgate.engine.usercode import compiling, operators
from kernelgate.model.findings import Finding
from kernelgate.model.verdict import INCONCLUSIVE
from kernelgate.tensors import torch_private
from kernelgate.tolerance.comparison import problems
from kernelgate.toolchains import interpreters

_GRAPH_BREAK = (
    "the call does not compile with fullgraph=True: there is a graph break. "
    "Move the code that Dynamo cannot trace into a custom operator"
)


def check(harness: Harness) -> Iterator[Finding]:
    harness.baseline.require_no_stray_write()
    if interpreters.have_run():
        raise NotRun("an emulated kernel that runs in an interpreter cannot be compiled")
    with warnings.catch_warnings(action="ignore"):
        found = list(_operators_findings(harness))
        # A faulty operator can make the compiled call go wrong in any way, and that would add nothing.
        yield from found or _compiled_findings(harness)


def _operators_findings(harness: Harness) -> Iterator[Finding]:
    """opcheck sees a write by the change that it makes, so buffers start as zeros, which few results equal."""
    recorder, poison = operators.Recorder(), harness.poison(HARMLESS)
    harness.launch(harness.data, "a later call", poison, watch=Watch.NOTHING, around=recorder.recording()).wait()
    for call in recorder.calls.values():
        harness.journal.kernel_stage(f"opcheck of {call.operator}")
        for message in operators.problems_of(call, harness.kernel.settings):
            yield Finding("compile", "bad_operator", None, message)
    harness.device.synchronize()


def _compiled_findings(harness: Harness) -> Iterator[Finding]:
    kernel, first, backend = harness.kernel, harness.first, str(harness.plan.compiler)
    for is_dynamic in (False, True) if backend == "inductor" else (True,):
        # Inductor is slow, so dynamic shapes are only traced.
        function = compiling.compiled(kernel.callee.function, "aot_eager" if is_dynamic else backend, is_dynamic)
        other = harness.with_kernel(kernel.with_callee(replace(kernel.callee, function=function)))
        label = "the compiled call" + (", with dynamic shapes," if is_dynamic else "")
        try:
            seen = other.launch(harness.data, label).observe()
        except KernelRaised as raised:
            yield _failure_to_compile(harness, raised)
            return
        if (problem := problems(first.reference.judge(seen.copies))) and not problems(first.comparisons):
            yield Finding(
                "compile", "wrong_when_compiled", None, f"{label} is wrong, and the eager one is right\n{problem}"
            )
            return


def _failure_to_compile(harness: Harness, raised: KernelRaised) -> Finding:
    if harness.device.has_faulted():
        raise raised
    if torch_private.lacks_a_compiler(raised.error):
        raise NotRun(f"{INCONCLUSIVE}: torch.compile finds no working compiler on this machine")
    return raised.finding("compile", before=f"{_GRAPH_BREAK}\n" if torch_private.is_graph_break(raised.error) else "")
