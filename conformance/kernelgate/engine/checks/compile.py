"""The custom operators that a call reaches pass torch's opcheck, and the call is right under torch.compile."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kernelgate.engine.calls.harness import Harness
from kernelgate.engine.calls.pending import Watch
from kernelgate.engine.memory.poison import HARMLESS
from kernelgate.engine.outcomes import KernelRaised, NotRun
from kernelgate.engine.overrides import switching
from kernelgate.engine.usercode import settings
from kernelgate.model.findings import Finding
from kernelgate.model.verdict import INCONCLUSIVE
from kernelgate.tensors import torch_private
from kernelgate.tensors.trees import is_plain_tensor, map_leaves
from kernelgate.tolerance.comparison import problems
from kernelgate.toolchains import interpreters

_GRAPH_BREAK = (
    "the call does not compile with fullgraph=True: there is a graph break. "
    "Move the code that Dynamo cannot trace into a custom operator"
)
# opcheck's other tests compare the values of two runs. The compiled call is judged for that, by the spec's tolerance.
_OPCHECKS = {
    "test_schema": "does what its schema does not declare, such as writing an argument or returning a view of one",
    "test_faketensor": "has a fake kernel that is missing, or disagrees with the real one in shape, dtype or strides",
}


def check(harness: Harness) -> Iterator[Finding]:
    harness.baseline.require_no_stray_write()
    if interpreters.have_run():
        raise NotRun("an emulated kernel that runs in an interpreter cannot be compiled")
    with warnings.catch_warnings(action="ignore"):
        found = list(_operators_findings(harness))
        # A faulty operator can make the compiled call go wrong in any way, and that would add nothing.
        yield from found or _compiled_findings(harness)


def operator_calls(harness: Harness) -> "list[_OperatorCall]":
    """opcheck sees a write by the change that it makes, so buffers start as zeros, which few results equal."""
    recorder, poison = _Recorder(), harness.poison(HARMLESS)
    harness.launch(harness.data, "a later call", poison, watch=Watch.NOTHING, around=recorder.recording()).wait()
    return list(recorder.calls.values())


def _operators_findings(harness: Harness) -> Iterator[Finding]:
    for call in operator_calls(harness):
        harness.journal.kernel_stage(f"opcheck of {call.operator}")
        for message in _problems_of(call, harness.kernel.settings):
            yield Finding("compile", "bad_operator", None, message)
    harness.device.synchronize()


def _compiled_findings(harness: Harness) -> Iterator[Finding]:
    kernel, first, backend = harness.kernel, harness.first, str(harness.plan.compiler)
    for is_dynamic in (False, True) if backend == "inductor" else (True,):
        # Inductor is slow, so dynamic shapes are only traced.
        function = _compiled(kernel.callee.function, "aot_eager" if is_dynamic else backend, is_dynamic)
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


class _OperatorCall(NamedTuple):
    operator: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class _Recorder(torch_private.DispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: dict[object, _OperatorCall] = {}  # the first of each operator with each form of arguments

    @contextmanager
    def recording(self) -> Iterator[None]:
        with torch_private.without_compiling(), self:
            yield

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not torch_private.operator_facts(operator).is_torchs:
            tensors = [leaf for leaf in torch_private.leaves((args, kwargs)) if is_plain_tensor(leaf)]
            key = (operator, *((tensor.shape, tensor.stride(), tensor.dtype) for tensor in tensors))
            if key not in self.calls:
                self.calls[key] = _OperatorCall(operator, *map_leaves(_copy, "", (tuple(args), dict(kwargs or {}))))
        return operator(*args, **(kwargs or {}))


def _copy(_: str, value: Any) -> Any:
    """As it is before the call, with its strides and offset."""
    if not is_plain_tensor(value):
        return value
    copy: Tensor = value.detach().new_empty(0)
    return copy.set_(value.untyped_storage().clone(), value.storage_offset(), value.shape, value.stride())


def _problems_of(call: _OperatorCall, own_settings: settings.Values) -> Iterator[str]:
    with settings.Applied(own_settings), switching.running("opcheck"):
        results = torch.library.opcheck(*call, test_utils=tuple(_OPCHECKS), raise_exception=False)
    for test, result in results.items():
        # opcheck itself cannot compare 8-bit floats in every version of torch.
        is_unsupported = "not implemented for 'Float8" in str(result)
        if isinstance(result, BaseException) and not is_unsupported:
            yield f"the operator {call.operator} {_OPCHECKS[test]}. opcheck's {test} says: {result}"


def _compiled(function: Callable[..., Any], backend: str, is_dynamic: bool) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    # Dynamo keeps its results with the code object, and allows only so many. This one is never used again.
    call.__code__ = call.__code__.replace()
    return torch.compile(call, fullgraph=True, backend=backend, dynamic=is_dynamic)
