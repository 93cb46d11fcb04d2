"""In a worker: run a case of a spec with `examples`. Its call is made up, and described as `check` describes one."""

import functools
import json
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kernelgate.capture import parameters, stored
from kernelgate.capture.arguments import Arguments
from kernelgate.capture.description import Description
from kernelgate.capture.example import Example
from kernelgate.cases import examples
from kernelgate.engine.device.devices import Device
from kernelgate.engine.journal import Journal, Report
from kernelgate.engine.outcomes import KernelRaised, LeftOut
from kernelgate.engine.overrides import switching
from kernelgate.engine.run import CaseRun, run_case
from kernelgate.engine.usercode import functions, importing, settings
from kernelgate.engine.usercode.blame import blaming_kernel, blaming_spec
from kernelgate.model.errors import SpecError, shown, unknown
from kernelgate.model.findings import Kind
from kernelgate.model.verdict import Done, Mode, Settings
from kernelgate.spec.plans import Advice, ExamplePlan, Function, Plan
from kernelgate.tensors import arrays
from kernelgate.tensors.bits import name_of
from kernelgate.tensors.seeds import seed_for

_MAY_OVERWRITE = "If the kernel may destroy those values, give `examples` the key `may_overwrite: [{name}]`."
_ADVICE = Advice(
    in_place=f"If the kernel is meant to work in place, let the oracle write {{name}} too. {_MAY_OVERWRITE}",
    in_an_object=_MAY_OVERWRITE,
    upstream=_MAY_OVERWRITE,
    no_gradient="If it has no backward pass, give its implementation `forward_only: true`",
    constant="If no launch ever writes an argument, as with weights, pass it as a torch.nn.Parameter.",
)
_SEEDED = "ModelNew"  # KernelBench gives such a candidate the seed, and never the problem's state
_SAMPLE, _LEAST_SAMPLE, _RELATED = 4096, 32, 0.7  # elements, and a correlation that so many do not have by chance
# The fields of a plan that come from describing the call.
_DESCRIBED = (
    *("inputs", "outputs", "positions", "oracle", "values", "unclaimed", "given", "joined", "neighbours"),
    *("differentiated", "upstreams", "has_unusual_data", "is_unlisted"),
)


def run_example(plan: Plan, settings: Settings, mode: Mode, report: Report) -> Done:
    return run_case(plan, settings, mode, report, _ExampleRun)


class _ExampleRun(CaseRun):
    def run_on_its_device(self) -> None:
        with described(self.plan, self.settings.seed, self.device, self.journal) as (self.plan, _):
            if self.settings.dry_run or self.mode is Mode.SAVE:  # no call is made that could settle them
                self.plan = replace(self.plan, open_dtypes=())
            super().run_on_its_device()


@contextmanager
def described(plan: Plan, seed: int, device: Device, journal: Journal) -> Iterator[tuple[Plan, Arguments]]:
    """The case's call, and its plan with the inputs and outputs that the call shows. They hold only inside."""
    source, where = plan.example, device.torch
    assert source
    journal.engine_stage("importing the oracle")
    oracle = make_oracle(plan.oracle, source.init, seed, where, bool(plan.values.get(examples.TRAINING, True)))
    journal.kernel_stage("importing the kernel")
    with device.stream_kept():
        kernel = _kernel(plan.call.function, source.init, oracle, seed, where)
    journal.engine_stage("making the example")
    usual = _example(plan, source, seed, where, kernel, oracle)
    example = usual.changed(plan.inputs, seed)
    is_moved = plan.values.get(examples.PARAMETERS) == examples.MOVED
    with ExitStack() as restoring:
        restoring.enter_context(torch.set_grad_enabled(source.has_gradients))
        movable = parameters.movable(kernel, oracle, example, is_self_contained=bool(source.init)) if is_moved else {}
        if is_moved and not movable:
            raise LeftOut(["parameters"], "shares", " with the oracle, or one of them holds other values too")
        restoring.enter_context(parameters.moved(movable, seed))
        journal.engine_stage("running the oracle, to find its outputs")
        kernel = arrays.on_tensors(kernel, plan.call.arrays) if plan.call.arrays else kernel
        arguments = Arguments(kernel, oracle, example.args, example.kwargs, names=list(example.arguments))
        restoring.callback(arguments.modules.restart)
        is_varied = examples.PARAMETERS in plan.values or example is not usual
        yield _described(plan, source, arguments, is_varied), arguments


def _described(plan: Plan, source: ExamplePlan, arguments: Arguments, is_varied: bool) -> Plan:
    try:
        call = Description(arguments, source.rules, plan.skip_checks, source.may_overwrite, is_varied)
    except ValueError as error:  # a name under `may_overwrite`
        raise SpecError(source.place, str(error)) from None
    described = call.plan([name for name in call.trainable() if name in arguments.enclosed])
    if source.init:  # a problem asks for what `forward` returns, and not for running statistics
        state = [name for name in described.outputs if name in arguments.modules.tensors]
        scratch = {name: replace(each, scratch=True) for name in state if (each := described.inputs.get(name))}
        outputs = {name: output for name, output in described.outputs.items() if name not in state}
        described = replace(described, inputs=described.inputs | scratch, outputs=outputs, positions=tuple(outputs))
    function = described.call.function
    function = replace(plan.call.function, given=function.given, takes=function.takes)
    floats = {*map(name_of, arguments.floats)}
    return replace(
        plan,
        **{name: getattr(described, name) for name in _DESCRIBED},
        call=replace(described.call, function=function),
        open_dtypes=tuple(name for name in described.open_dtypes if {described.tensors[name].dtype} != floats),
        may_refuse=plan.may_refuse or plan.is_unlisted or any(each and each.layout for each in plan.inputs.values()),
        advice=_ADVICE,
    )


def import_oracle(reference: Function) -> tuple[Function, Callable[..., Any]]:
    """A module's class stands for its `forward`, which then gets the recorded module as `self`."""
    found = functions.imported(reference).function
    if isinstance(found, type) and issubclass(found, nn.Module):
        return import_oracle(replace(reference, name=f"{reference.name}.forward"))
    return reference, found


def make_oracle(reference: Function, init: Function | None, seed: int, device: torch.device, is_training: bool) -> Any:
    oracle = functions.imported(reference).function
    with blaming_spec(reference), settings.Applied():
        return _module(oracle, init, seed).to(device).train(is_training) if init else oracle


def _kernel(reference: Function, init: Function | None, oracle: Any, seed: int, device: torch.device) -> Any:
    if not init:
        return importing.import_kernel(reference)[0].function
    try:
        callee, own_settings = importing.import_kernel(reference)
    except SpecError as error:  # one of many candidates lacks the class, which is no mistake in the spec
        raise KernelRaised(error.cause, Kind.IMPORT_ERROR, error) from None
    with (
        blaming_kernel(f"constructing {reference}", Kind.IMPORT_ERROR),
        settings.Applied(own_settings),
        switching.running(reference, keeps_modes=True),
    ):
        module = _module(callee.function, init, seed).to(device).train(oracle.training)
        # Otherwise it has other names for its weights, and the seed alone makes them equal.
        if _shapes_of(module) == _shapes_of(oracle) and not (reference.name == _SEEDED and _has_folded(module, oracle)):
            module.load_state_dict(oracle.state_dict())
    return module


def _has_folded(module: nn.Module, oracle: nn.Module) -> bool:
    """Whether it drew the oracle's weights and then changed one, as by a factor. Loading would undo that."""
    others = oracle.state_dict()
    for name, own in module.state_dict().items():
        a, b = (tensor.flatten()[:_SAMPLE].double() for tensor in (own, others[name]))
        if len(a) >= _LEAST_SAMPLE and not a.equal(b) and torch.stack([a, b]).corrcoef()[0, 1].abs() > _RELATED:
            return True
    return False


def _shapes_of(module: nn.Module) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in module.state_dict().items()}


def _module(kind: Callable[..., nn.Module], init: Function, seed: int) -> nn.Module:
    arguments = seeded(init, seed)
    _seed(seed_for(f"{seed} weights"))
    return kind(*arguments)


def seeded(reference: Function, seed: int, occasion: object = "") -> list[Any]:
    function = functions.imported(reference).function
    _seed(seed_for(f"{seed} {reference.name} {occasion}"))
    with blaming_spec(reference), settings.Applied():
        if not isinstance(arguments := function(), list | tuple):
            raise SpecError(reference.place, f"{reference} gave {type(arguments).__name__}, not a list of arguments")
    return list(arguments)


def _seed(seed: int) -> None:
    torch.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)


@functools.lru_cache(1)
def make_arguments(reference: Function, seed: int, number: Any, device: torch.device) -> tuple[Any, ...]:
    """The cases of one spec follow one another, and each takes only copies."""
    example = Example.of(seeded(reference, seed, number), {})
    return example.mapped(lambda leaf: leaf.to(device) if isinstance(leaf, Tensor) else leaf).args


def _example(plan: Plan, source: ExamplePlan, seed: int, device: torch.device, *functions: Any) -> Example:
    """An axis or a param with the name of an argument takes its place."""
    if isinstance(origin := source.origin, Function):
        args = make_arguments(origin, seed, plan.values.get(examples.CALL), device)
        example = Example.of(args, {}, *reversed(functions))
    elif origin:
        example = _read_call(origin, device, source)
    else:
        raise SpecError(source.place, "`examples` needs 'recorded' or 'from'")
    for name, place in plan.unclaimed.items():
        if name in plan.values and name not in (*example.arguments, *examples.NAMES):
            raise SpecError(place, f"nothing uses '{name}': {unknown('argument', name, example.arguments)}")
    given = {name: plan.values[name] for name in plan.unclaimed if name in plan.values.keys() - examples.NAMES}
    return replace(example, arguments=example.arguments | given)


def _read_call(file: Path, device: torch.device, source: ExamplePlan) -> Example:
    try:
        return Example(*stored.read(json.loads(file.read_bytes()), file.parent, device))
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise SpecError(source.place, f"cannot read the call in {shown(file)}: {error}") from None
