"""Call the code that defines a case's right answer: its oracle, and the functions of derived outputs and masks."""

import copy
import functools
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor

from kernelgate.answers import Bounded, MulAdd, OneOf
from kernelgate.engine.data.objects import private_copy
from kernelgate.engine.device.devices import Device, device_of
from kernelgate.engine.memory.arena import Draw, is_plain_tensor, map_leaves
from kernelgate.engine.oracle.gradients import differentiate_oracle
from kernelgate.engine.outcomes import WrongForm
from kernelgate.engine.overrides import watching
from kernelgate.engine.usercode import functions, settings
from kernelgate.engine.usercode.binding import by_name
from kernelgate.engine.usercode.blame import blaming_kernel, blaming_spec
from kernelgate.engine.usercode.gradients import Differentiated, Forward
from kernelgate.model.errors import OracleError
from kernelgate.spec.plans import Function, Plan, upstream_of
from kernelgate.tensors.bits import dense_copy
from kernelgate.tolerance.auto.escapes import CannotFollow
from kernelgate.tolerance.auto.following import Follower


class SpecCode:
    """For one draw. Each call gets private copies of what it names."""

    def __init__(self, plan: Plan, draw: Draw, device: Device, before_call: Callable[[], None] | None = None) -> None:
        self.plan, self.draw, self.device, self.before_call = plan, draw, device, before_call
        self.joined: frozenset[str] = frozenset()  # by the oracle's autograd graph, once it has run

    def on_the_host(self) -> Self:
        """The same code, with the data on the CPU."""
        other = copy.copy(self)
        other.device = device_of("cpu")
        other.draw = replace(self.draw, inputs=map_leaves(other.private, "", self.draw.inputs))
        return other

    def call(
        self,
        reference: Function,
        outputs: Mapping[str, Tensor] | None = None,
        on_kernel_outputs: bool = False,
        follower: Follower | None = None,
    ) -> Any:
        return self._run(self.bound(reference, outputs, follower), reference, on_kernel_outputs, follower)

    def _run(
        self, call: Callable[[], Any], reference: Function, on_kernel_outputs: bool, follower: Follower | None
    ) -> Any:
        if self.before_call:
            self.before_call()
        blaming = blaming_kernel if on_kernel_outputs else blaming_spec
        is_noisy = follower and follower.arithmetic.noise  # an exact run came first, and was watched
        with blaming(reference), settings.full_precision(), self.device.stream_kept():
            with (
                nullcontext() if is_noisy else self.watched(reference),
                follower.following() if follower else nullcontext(),
            ):
                result = call()
            self.device.synchronize()
        return result

    def watched(self, reference: Function) -> AbstractContextManager[None]:
        """Raises OracleError if the block uses an override."""
        return watching.refusing_held_patches(reference)

    def answers(self, follower: Follower | None = None) -> dict[str, Any]:
        """The oracle's, by name."""
        present = [name for name, output in self.plan.outputs.items() if output]
        try:
            if self.plan.differentiated:
                return self._with_gradients(follower)
            return by_name(self.call(self.plan.oracle, follower=follower), present, self.plan, "the oracle")
        except WrongForm as error:
            raise OracleError(str(error)) from None

    def _with_gradients(self, follower: Follower | None) -> dict[str, Any]:
        names = [*self.plan.differentiated, *map(upstream_of, self.plan.upstreams)]
        tensors = {name: self.private(name, self.draw.inputs[name]) for name in names}
        call = functools.partial(differentiate_oracle, self.forward(), tensors, self.plan, follower is not None)
        found: Differentiated = self._run(call, self.plan.oracle, False, follower)
        self.joined = found.joined
        return {name: found.result[name] for name, output in self.plan.outputs.items() if output}

    def forward(self) -> Forward:
        """The oracle, with all its arguments but the tensors that autograd tracks, which it gets when called."""
        plan, callee = self.plan.forward, functions.imported(self.plan.oracle)
        scope, present = self._scope(callee, None, None), [name for name, output in plan.outputs.items() if output]

        def forward(tracked: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
            result = callee.bound(scope | tracked)()
            return result, by_name(result, present, plan, "the oracle")

        return forward

    def followed_answers(self, follower: Follower) -> dict[str, Any]:
        """One value for each output, as `auto` needs."""
        answers = self.answers(follower)
        for name, answer in answers.items():
            output = self.plan.outputs[name]
            if isinstance(answer, OneOf) and output and "auto" in output.tolerance:
                raise CannotFollow(f"it gives OneOf for {name}, where `auto` needs one formula; the rule `one_of` fits")
            answer = answer.candidates[0] if isinstance(answer, OneOf) else answer
            if isinstance(answer, MulAdd):
                with follower.following():
                    answer = answer.a * answer.b + answer.c
            answers[name] = answer.value if isinstance(answer, Bounded) else answer
        return answers

    def bound(
        self, reference: Function, outputs: Mapping[str, Tensor] | None, follower: Follower | None
    ) -> Callable[[], Any]:
        callee = functions.imported(reference)
        return callee.bound(self._scope(callee, outputs, follower))

    def _scope(
        self, callee: functions.Callee, outputs: Mapping[str, Tensor] | None, follower: Follower | None
    ) -> dict[str, Any]:
        device = self.device.oracle_device
        scope: dict[str, Any] = {"device": device} | self.plan.values | self.draw.inputs
        if outputs is not None:
            scope |= dict.fromkeys(self.plan.outputs) | dict(outputs)
        followed = outputs.keys() if follower and outputs else set()  # a copy would lose their float64 values
        for name in (scope.keys() & callee.names) - followed:
            scope[name] = map_leaves(self.private, name, scope[name])
        for name in (self.plan.outputs.keys() - scope.keys()) & set(callee.names):
            buffer = self.plan.outputs[name]
            scope[name] = buffer and torch.zeros(
                buffer.shape or (), dtype=getattr(torch, str(buffer.dtype)), device=device
            )
        return scope

    def private(self, _: str, value: Any) -> Any:
        if is_plain_tensor(value):
            return dense_copy(value, self.device.oracle_device)
        value = private_copy(value)
        moved = isinstance(value, torch.nn.Module) and self.device.oracle_device != self.device.torch
        return value.to(self.device.oracle_device) if moved else value
