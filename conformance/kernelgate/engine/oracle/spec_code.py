"""Call the code that defines a case's right answer: its oracle, and the functions of derived outputs and masks."""

import copy
import functools
from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from kernelgate.answers import Bounded, MulAdd, OneOf
from kernelgate.engine.data.given import laid_out
from kernelgate.engine.data.objects import private_copy
from kernelgate.engine.device.devices import Device
from kernelgate.engine.differences import differ
from kernelgate.engine.memory.arena import Draw
from kernelgate.engine.oracle.gradients import differentiate_oracle
from kernelgate.engine.oracle.reads import unread
from kernelgate.engine.outcomes import WrongForm
from kernelgate.engine.overrides import watching
from kernelgate.engine.usercode import functions, settings
from kernelgate.engine.usercode.binding import by_name, with_items
from kernelgate.engine.usercode.blame import blaming_kernel, blaming_spec
from kernelgate.engine.usercode.gradients import Differentiated
from kernelgate.model.errors import OracleError
from kernelgate.spec.plans import Function, Plan, upstream_of
from kernelgate.tensors.bits import dense_copy
from kernelgate.tensors.trees import is_plain_tensor, map_leaves, root_of, tensors_in
from kernelgate.tolerance.auto.escapes import CannotFollow
from kernelgate.tolerance.auto.following import Follower
from kernelgate.tolerance.rates import with_picks


class SpecCode:
    """For one draw. Each call gets private copies of what it names."""

    def __init__(self, plan: Plan, draw: Draw, device: Device, before_call: Callable[[], None] | None = None) -> None:
        self.plan, self.draw, self.device, self.before_call = with_items(plan, draw.inputs), draw, device, before_call
        self.joined: frozenset[str] = frozenset()  # by the oracle's autograd graph, once it has run
        self.picks: Mapping[str, Tensor] = {}  # which candidate each element of a random output takes
        self.offered: dict[str, OneOf] = {}  # the candidates of those outputs, once it has run

    def varied(self, inputs: Mapping[str, Any] | None = None, picks: Mapping[str, Tensor] | None = None) -> "SpecCode":
        """With these in place of some inputs and picks."""
        other = copy.copy(self)
        other.draw = replace(self.draw, inputs={**self.draw.inputs, **(inputs or {})})
        other.picks, other.offered = {**self.picks, **(picks or {})}, {}
        return other

    def call(
        self,
        reference: Function,
        outputs: Mapping[str, Tensor] | None = None,
        on_kernel_outputs: bool = False,
        follower: Follower | None = None,
    ) -> Any:
        callee = functions.imported(reference)
        scope = self._scope(callee.names, outputs, follower)
        if follower and outputs is None:
            follower.quantize_inputs({name: scope[name] for name in scope.keys() & callee.names})
        return self._run(callee.bound(scope), reference, on_kernel_outputs, follower)

    def _run(
        self, call: Callable[[], Any], reference: Function, on_kernel_outputs: bool, follower: Follower | None
    ) -> Any:
        if self.before_call:
            self.before_call()
        blaming = blaming_kernel if on_kernel_outputs else blaming_spec
        is_noisy = follower and follower.arithmetic.noise  # an exact run came first, and was watched
        watched = watching.refusing_overrides() if reference.given else watching.refusing_held_patches(reference)
        with blaming(reference), settings.full_precision(), self.device.stream_kept():
            with nullcontext() if is_noisy else watched, follower.following() if follower else nullcontext():
                result = call()
            self.device.synchronize()
        return result

    def answers(self, follower: Follower | None = None) -> dict[str, Any]:
        """The oracle's, by name."""
        present = [name for name, output in self.plan.outputs.items() if output]
        try:
            if self.plan.differentiated:
                return self._with_gradients(follower)
            answers = by_name(self.call(self.plan.oracle, follower=follower), present, self.plan, "the oracle")
        except WrongForm as error:
            raise OracleError(str(error)) from None
        with follower.following() if follower and self.plan.is_random else nullcontext():
            return self._picked(answers, is_followed=follower is not None)

    def _picked(self, answers: dict[str, Any], is_followed: bool) -> dict[str, Any]:
        """One value in place of each answer that has rates."""
        for name, answer in answers.items():
            if isinstance(answer, OneOf) and answer.rates:
                if (output := self.plan.outputs[name]) and "distribution" not in output.tolerance:
                    raise OracleError(f"{name}: the oracle gave rates, which need the rule `distribution`")
                answers[name] = with_picks(name, answer, self.picks.get(name))
                self.offered |= {} if is_followed else {name: answer}
        return answers

    def changed_in_objects(self) -> list[str]:
        """The paths of the tensors that the oracle changes inside its arguments, as a batch norm does."""
        callee = functions.imported(self.plan.oracle)
        scope = self._scope(callee.names)
        names = self.draw.inputs.keys() & callee.names
        tensors = {path: tensor for name in names for path, tensor in tensors_in(name, scope[name]).items()}
        before = {path: tensor.detach().clone() for path, tensor in tensors.items() if is_plain_tensor(tensor)}
        self._run(callee.bound(scope), self.plan.oracle, False, None)
        return [path for path in before if differ(tensors[path], before[path])]

    def unread_inputs(self) -> list[str]:
        """The tensors that the oracle takes and does not use."""
        callee = functions.imported(self.plan.oracle)
        scope = self._scope(callee.names)
        tensors = {name: scope[name] for name in callee.names if name in self.draw.slots}
        for name in self.plan.differentiated:
            scope[name].requires_grad_(name not in self.plan.outputs)
        return unread(tensors, lambda: self._run(callee.bound(scope), self.plan.oracle, False, None))

    def _with_gradients(self, follower: Follower | None) -> dict[str, Any]:
        plan, callee = self.plan.forward, functions.imported(self.plan.oracle)
        names = [*self.plan.differentiated, *map(upstream_of, self.plan.upstreams)]
        scope, present = self._scope({*callee.names, *names}), [name for name, output in plan.outputs.items() if output]

        if follower:
            follower.quantize_inputs({name: scope[name] for name in scope.keys() & callee.names})

        def forward(tracked: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
            result = callee.bound(scope | tracked)()
            return result, self._picked(by_name(result, present, plan, "the oracle"), follower is not None)

        tensors = {name: scope[name] for name in names}
        call = functools.partial(differentiate_oracle, forward, tensors, self.plan, follower is not None)
        found: Differentiated = self._run(call, self.plan.oracle, False, follower)
        self.joined = found.joined
        return {name: found.result[name] for name, output in self.plan.outputs.items() if output}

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

    def _scope(
        self, names: Collection[str], outputs: Mapping[str, Tensor] | None = None, follower: Follower | None = None
    ) -> dict[str, Any]:
        """All that a function may ask for, with private copies of these."""
        device = self.device.oracle_device
        if (given := self.plan.given) is not None:
            tensors = self.plan.outputs | self.plan.inputs
            plans = {name: plan for name, plan in tensors.items() if plan and (name in names or name in given)}
            return laid_out(plans, given, self.draw.inputs, device)
        scope: dict[str, Any] = {"device": device} | self.plan.values | self.draw.inputs
        if outputs is not None:
            scope |= dict.fromkeys(self.plan.outputs) | dict(outputs)
            for name in map(root_of, self.plan.items_in_place):
                scope[name] = map_leaves(outputs.get, name, scope[name])
        # A copy would lose their float64 values.
        followed = {*outputs, *map(root_of, self.plan.items_in_place)} if follower and outputs else set()
        for name in (scope.keys() & names) - followed:
            scope[name] = map_leaves(self.private, name, scope[name])
        for name in (self.plan.outputs.keys() - scope.keys()) & set(names):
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
