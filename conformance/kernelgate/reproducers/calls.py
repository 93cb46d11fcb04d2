"""One call of the kernel as source code: its inputs, what prepares it, and its two passes."""

import inspect
import textwrap
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from kernelgate.engine.memory.arena import Draw, ignored_zone
from kernelgate.engine.memory.poison import HARMLESS, NAN, Poison
from kernelgate.engine.usercode import features, functions
from kernelgate.engine.usercode.gradients import Passes
from kernelgate.reproducers import settings, tuners
from kernelgate.reproducers.draft import Draft
from kernelgate.reproducers.memory import MARK, Memory
from kernelgate.reproducers.order import NoScript
from kernelgate.reproducers.recipe import Gradients
from kernelgate.reproducers.script import call_of, joined
from kernelgate.reproducers.subject import Subject
from kernelgate.reproducers.tensors import Tensors, Variable, place_of
from kernelgate.reproducers.values import Code, Known, Values
from kernelgate.spec.plans import Function, gradient_of, upstream_of
from kernelgate.tensors.trees import leaves, tensors_in

_AS_ARRAY = {"numpy": "{}.numpy()", "cupy": "cupy.from_dlpack({})", "jax": "jax.dlpack.from_dlpack({}.contiguous())"}
_RANDOM = ("float16", "bfloat16", "float32", "float64")


class _Seen(Exception):
    """Ends a call whose arguments were all that was wanted."""


class Call:
    def __init__(
        self,
        draft: Draft,
        data: Draw | None = None,
        *,
        prefix: str = "",
        subject: Subject | None = None,
        after: "Call | None" = None,
        in_place: bool = False,
        is_judged: bool = True,
        is_usual: bool = False,
        memory: Memory | None = None,
        stand_ins: Mapping[str, str] | None = None,
    ) -> None:
        """`prefix` begins its variables' names.

        A call that comes `after` another has its workspaces and objects, and `in_place` all its tensors too. One that
        `is_usual` takes no other way through autograd. `stand_ins` are expressions for some inputs.
        """
        self.draft, self.script, self.prefix = draft, draft.script, prefix
        self.subject = subject = subject or draft.subject
        self.harness, self.plan, self.data = subject.harness, subject.harness.plan, data or subject.harness.data
        self.memory, self.gradients = memory or draft.recipe.memory, draft.recipe.gradients
        self.way = None if is_usual else draft.recipe.way
        self.passes = self._passes()
        # Finding these out calls the kernel or the oracle, so it comes before the data is loaded.
        paths = self._paths(is_judged)

        self.tensors = Tensors(self.script, self.memory, prefix)
        self.values = Values(self.script, draft.excerpts, self._spell_tensor, draft.known)
        self.values.constructed_with = subject.constructed_with
        self.leaves: dict[str, str] = {}  # the variables that get the gradients, by the inputs' names
        self.outputs: dict[str, str] = {}  # expressions
        self.result = ""  # the variable of all that it returns, if it has one
        self._computed: dict[str, str] = dict(after._computed) if after else {}  # for prepared tensors
        self._stand_ins, self._passed = dict(stand_ins or {}), dict[str, str]()
        self._refilled: list[Variable] = []
        self._dressing: list[str] = []
        self._tracking: list[str] = []
        self._load(after, in_place)

        self.preparation = self._prepare(is_first=after is None)
        self.forward = self._forward(paths)
        self.backward = self._backward()
        self._name_written_outputs(is_judged)
        news, self.refill = self._refill() if in_place else ("", "")
        self.inputs = joined(self.tensors.definitions(), news, *self._dressing, *self.values.statements)

    @property
    def launch(self) -> str:
        return joined(self.forward, self.backward)

    @property
    def run(self) -> str:
        return joined(self.refill, self.preparation, self.launch)

    @property
    def emptying(self) -> str:
        """Statements that undo `refill` for the floats, where zeros are valid data."""
        floats = [each for each in self._refilled if each.live.is_floating_point()]
        return joined(*(f"{self.tensors.writable(each)}.zero_()" for each in floats))

    @property
    def assigned(self) -> list[str]:
        """The variables that hold its returned outputs and its gradients."""
        given = {variable.text for variable in self.tensors.variables.values()}
        return [text for text in self.outputs.values() if text.isidentifier() and text not in given]

    @property
    def writes_an_input(self) -> bool:
        return any(name in self.data.slots for name in self.harness.arena.writable)

    def _passes(self) -> Passes | None:
        if self.way:
            return self.way.passes
        return self.subject.passes if self.gradients is Gradients.COMPUTED else self.harness.kernel.passes

    @property
    def _has_backward(self) -> bool:
        return self.gradients is Gradients.COMPUTED and bool(self.passes and self.passes.wanted)

    def _paths(self, is_judged: bool) -> dict[str, str] | None:
        """Of the outputs that are needed, in the result. None if it is needed whole."""
        if not (self._has_backward or (is_judged and self.draft.recipe.reads_outputs)):
            return {}
        result = self.subject.result
        if not result.paths and self.plan.forward.outputs.keys() & self.harness.kernel.returned:
            return None
        return result.paths | (result.also_returned if self.draft.finding.kind == "wrong_return" else {})

    def _load(self, after: "Call | None", in_place: bool) -> None:
        arena, plan, tensors = self.harness.arena, self.plan, self.tensors
        spared = {} if self.memory.poisons_ignored else dict.fromkeys(map(ignored_zone, plan.inputs), HARMLESS)
        byte = NAN if self.memory.poison == MARK else self.memory.poison
        arena.load(self.data, Poison(byte, spared, frozenset(plan.skip_checks)))
        self.scope = {name: arena.argument(name, self.data) for name in arena.template}
        for given in (self.scope, self.harness.kernel.arguments(arena, self.data)):
            for name, value in reversed(given.items()):
                found = tensors_in(name, value).items()
                tensors.names |= {place_of(t): path for path, t in found if t.layout == torch.strided}
        tensors.slots = arena.slots
        tensors.random = self._free_inputs() if self.draft.recipe.has_random_data else ()
        tensors.lasting = {*arena.persistent, *(self.subject.arguments.enclosed if self.subject.arguments else ())}
        earlier = after.tensors.by_name.items() if after else ()
        tensors.reused = {name: old for name, old in earlier if in_place or name in tensors.lasting}

    def _free_inputs(self) -> list[str]:
        """Those that the spec draws from a normal distribution, and from which it computes nothing."""
        inputs = {name: each for name, each in self.plan.inputs.items() if each}
        sources = [each.source for name, each in inputs.items() if each.source and name not in self.plan.prepared]
        taken = {name for source in sources for name in functions.imported(source).names}
        return [
            name
            for name, each in inputs.items()
            if each.dtype in _RANDOM and name not in taken and self.plan.given is None
            if not (each.source or each.fill or each.values or each.scratch or each.zeros or each.ignore)
        ]

    def _spell_tensor(self, tensor: Tensor, name: str) -> str:
        own = self.tensors.names.get(place_of(tensor), "") if tensor.layout == torch.strided else ""
        if text := self._stand_ins.get(own) or self._computed.get(own):
            return text
        variable = self.tensors.variable(tensor, name)
        if variable.text not in self._passed:
            self._passed[variable.text] = self._dressed(tensor, variable)
        return self._passed[variable.text]

    def _dressed(self, tensor: Tensor, variable: Variable) -> str:
        """Give it its class, attributes and gradient. Gives the variable to pass."""
        text, needs_gradient = variable.text, tensor.requires_grad and self.gradients is not Gradients.NONE
        is_parameter = isinstance(tensor, nn.Parameter)
        self.leaves[variable.name], variable.needs_gradient, lines = text, needs_gradient, []
        if is_parameter:
            lines.append(f"{text} = torch.nn.Parameter({text}{', requires_grad=False' * (not needs_gradient)})")
        elif type(tensor) is not Tensor and not is_parameter:
            lines.append(f"{text} = {text}.as_subclass({self.values.spell(type(tensor), '')})")
        self._dressing += lines * variable.is_new
        for key, item in vars(tensor).items() if variable.is_new else ():
            self.values.set_attribute(text, key, item)
        if needs_gradient and not is_parameter and tensor.is_leaf:
            self._dressing += [f"{text}.requires_grad_()"] * variable.is_new
        elif needs_gradient and not is_parameter:  # only what is no leaf may be written in place
            leaf, tracked = self.script.variable(f"{text}_leaf"), self.script.variable(f"{text}_tracked")
            self._tracking += [f"{leaf} = {text}.detach().clone().requires_grad_()"]
            self._tracking += [f"{tracked} = {text}.detach().copy_({leaf})"]
            self.leaves[variable.name] = leaf
            return tracked
        return text

    def _prepare(self, is_first: bool) -> str:
        """The implementation's own functions are under test too, so the script calls them."""
        plan, lines = self.plan, []
        for name, tensor in plan.inputs.items():
            if tensor and tensor.source and self._is_computed(name) and (is_first or not tensor.once):
                expression = self._call_of(tensor.source)
                lines.append(
                    f"{(variable := self.script.variable(self.prefix * (not tensor.once) + name))} = {expression}"
                )
                for path, leaf in leaves("", self.scope[name]).items():
                    if isinstance(leaf, Tensor):
                        self._computed[name + path] = variable + path
                    elif not isinstance(leaf, int | float | str | torch.dtype | None):
                        self.values.known[id(leaf)] = Known(leaf, variable + path)
        return joined(*lines, self._call_of(plan.step) if plan.step else "")

    def _is_computed(self, name: str) -> bool:
        """Else its values are stored: it has a layout of the spec's, or the right answer depends on them."""
        plan, tensor = self.plan, self.plan.inputs[name]
        if name not in plan.prepared or not tensor or tensor.layout or tensor.strides or tensor.offset:
            return False
        is_seen = name in functions.imported(plan.oracle).names or name in plan.outputs
        return not (is_seen or name in plan.differentiated)

    def _call_of(self, reference: Function) -> str:
        callee, device = functions.imported(reference, under_test=True), self.harness.device.torch
        generator = Code(f'torch.Generator("{device.type}").manual_seed(0)')
        scope = {"device": device, "generator": generator} | (self.data.plan or self.plan).values | self.scope
        withheld = features.left_at_defaults(self.plan, callee) if reference is self.plan.step else ()
        bound: Any = callee.bound({name: value for name, value in scope.items() if name not in withheld})
        function = self.draft.function(reference, self.values)
        return call_of(function, self._arguments(callee.function, bound.args, bound.keywords))

    def _arguments(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[str]:
        """Tensors and objects go by position where they can, as a user would pass them."""
        given, kwargs, names = list(args), dict(kwargs), []
        with suppress(TypeError, ValueError):
            parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
            names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        for name in names[len(given) :]:
            if name not in kwargs or isinstance(kwargs[name], int | float | str | torch.dtype | Code | None):
                break
            given.append(kwargs.pop(name))
        names += [f"argument {place + 1}" for place in range(len(names), len(given))]
        return [*map(self.values.spell, given, names), *self.values.keywords(kwargs)]

    def _forward(self, paths: dict[str, str] | None) -> str:
        spelt = []

        def spy(_: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            spelt.append(self._expression(args, kwargs))
            raise _Seen

        with self.subject.spied_on(self.harness, spy) as kernel, suppress(_Seen):
            kernel = kernel.with_passes(self.passes) if self.passes else kernel
            kernel.bound(kernel.arguments(self.harness.arena, self.data))()
        text = joined(*self._tracking, self._assignment(spelt[0], paths))
        modes = [*self._modes(), *tuners.own_tuner(self.draft, self.values)]
        return f"with {', '.join(modes)}:\n{textwrap.indent(text, '    ')}" if modes else text

    def _expression(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        """Inside the engine's call, where a module holds the case's tensors."""
        function, library = self.subject.function, self.subject.library
        reference, example = self.plan.call.function, self.plan.example
        if self.subject.arguments and (not example or example.init):
            callee = self.values.spell(function, "module" if isinstance(function, nn.Module) else "kernel")
        else:
            callee = self.draft.function(reference, self.values)
        if options := self.draft.recipe.compiler:
            callee = self.values.assign(options, "compiled", f"torch.compile({callee}, fullgraph=True, {options})")
        if library:
            if library != "numpy":
                self.script.add_import(f"import {library}{'.dlpack' * (library == 'jax')}")
            self.values.spell_tensor = lambda *given: _AS_ARRAY[library].format(self._spell_tensor(*given))
        try:
            return call_of(callee, self._arguments(function, args, kwargs))
        finally:
            self.values.spell_tensor = self._spell_tensor

    def _modes(self) -> list[str]:
        arguments, mode = self.subject.arguments, self.passes and self.passes.mode
        if mode in (torch.no_grad, torch.inference_mode):
            return [f"torch.{mode.__name__}()", *settings.autocasts()]
        if arguments and arguments.in_inference_mode:
            return ["torch.inference_mode()", *settings.autocasts()]
        return ["torch.no_grad()"] * (not mode and not torch.is_grad_enabled()) + settings.autocasts()

    def _assignment(self, expression: str, paths: dict[str, str] | None) -> str:
        if paths == {}:
            return expression
        found = self.subject.result.leaves
        if paths is None:
            self.result = self.script.variable(self.prefix + "result")
            return f"{self.result} = {expression}"
        variables = {path: self.script.variable(self.prefix + name) for name, path in paths.items()}
        for name, path in paths.items():
            is_tensor = isinstance(found[path], Tensor) and not self.subject.library
            self.outputs[name] = (
                variables[path] if is_tensor else _as_tensor(variables[path], found[path], self.subject)
            )
        if list(found) in ([""], [f"[{place}]" for place in range(max(len(found), 2))]):
            return f"{', '.join(variables.get(path, '_') for path in found)} = {expression}"
        self.result = self.script.variable(self.prefix + "result")
        return joined(f"{self.result} = {expression}", *(f"{v} = {self.result}{path}" for path, v in variables.items()))

    def _backward(self) -> str:
        passes = self.passes
        if not (passes and self._has_backward) or (self.result and not self.outputs):
            return ""
        written = {name: self._spell_tensor(self.scope[name], name) for name in passes.used if name in self.scope}
        roots = {name: (written | self.outputs)[name] for name in passes.used}
        wanted = [name for name in passes.wanted if name in self.leaves]
        if not (roots and wanted):
            raise NoScript("no gradient reaches an input")
        arriving = [passes.arriving(name, self.scope[upstream_of(name)]) for name in roots]
        upstreams = list(map(self._spell_tensor, arriving, map(upstream_of, roots)))
        self.outputs |= {key: self.script.variable(self.prefix + key) for key in map(gradient_of, wanted)}
        targets = ", ".join(self.outputs[gradient_of(name)] for name in wanted)

        def backward(given: list[str], *more: str) -> str:
            lists = [[*roots.values()], [self.leaves[name] for name in wanted], given]
            is_joined = all(gradient_of(name) in passes.joined for name in wanted)
            more += ("materialize_grads=True",) * (not is_joined)
            return call_of("torch.autograd.grad", [*(_one_or_a_list(each) for each in lists), *more])

        first = backward([f"{each}.clone()" for each in upstreams], "retain_graph=True") if passes.twice else ""
        return joined(first, f"{targets if len(wanted) > 1 else f'[{targets}]'} = {backward(upstreams)}")

    def _name_written_outputs(self, is_judged: bool) -> None:
        variables = self.tensors.by_name
        for name in self.harness.kernel.written if is_judged else ():
            if name in variables:
                self.outputs.setdefault(name, variables[name].text)

    def _refill(self) -> tuple[str, str]:
        """The definitions of the new values, and the statements that copy them in."""
        news, copies, arena = [], [], self.harness.arena
        for variable in self.tensors.variables.values():
            old = self.tensors.reused.get(variable.name)
            if not old or variable.name in arena.persistent or not variable.live.numel():
                continue
            if variable.name in arena.writable or not variable.has_the_values_of(old):
                new = self.script.variable(f"{self.prefix or 'new_'}{variable.text}")
                self._refilled.append(variable)
                news.append(f"{new} = {self.tensors.values(variable)}")
                copies.append(f"{self.tensors.writable(variable)}.copy_({new})")
        return joined(*news), joined(*copies)


def _as_tensor(variable: str, value: Any, subject: Subject) -> str:
    if isinstance(value, int | float):
        return f"torch.tensor({variable}, dtype=torch.float64)"
    return f"torch.{'as_tensor' if subject.library in ('numpy', None) else 'from_dlpack'}({variable})"


def _one_or_a_list(items: list[str]) -> str:
    return items[0] if len(items) == 1 else f"[{', '.join(items)}]"
