"""Evaluate a case into its plan. What the cases of a grid share is worked out once."""

import contextlib
import functools
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from operator import itemgetter
from typing import Any

from kernelgate.cases import examples
from kernelgate.cases.gradients import with_gradients
from kernelgate.cases.tensors import is_true, plan_precision, plan_tensor
from kernelgate.model.errors import SpecError
from kernelgate.spec import variations
from kernelgate.spec.expressions import Expression
from kernelgate.spec.loading import EXPLORED, Spec
from kernelgate.spec.model import Implementation, MayReject, MustReject, Tensor
from kernelgate.spec.plans import Call, Function, Plan, TensorPlan
from kernelgate.spec.vocabulary import NOT_FOR_JAX, PRECISIONS

_KNOWN_PLANS = 4096  # of one tensor. This bounds their memory


class Scope(dict[str, Any]):
    """Axes, and params evaluated on first use, so that `where` can rule out a case that would break one."""

    def __init__(self, axes: Mapping[str, Any], params: Mapping[str, Expression]) -> None:
        super().__init__(axes)
        self.params = params
        self.pending: list[str] = []

    def __contains__(self, name: object) -> bool:
        return name in self.params or super().__contains__(name)

    def __missing__(self, name: str) -> Any:
        if variations.is_variation(name):
            return variations.default_of(name)
        expression = self.params[name]
        if name in self.pending:
            raise SpecError(expression.place, f"'{name}' depends on itself: {' -> '.join([*self.pending, name])}")
        self.pending.append(name)
        self[name] = expression(self)
        return self[self.pending.pop()]


class _Tensors:
    """The plans of one tensor, by the values of the axes that it depends on."""

    def __init__(self, tensor: Tensor, axes: list[str]) -> None:
        self.tensor, self.key = tensor, itemgetter("", *axes)
        self.known: dict[object, TensorPlan | None] = {}

    def plan(self, scope: Scope, spelt: Mapping[str, str]) -> TensorPlan | None:
        """`spelt` has each axis value's repr, since 1, 1.0 and true are equal but not the same."""
        if (key := self.key(spelt)) not in self.known:
            if len(self.known) == _KNOWN_PLANS:
                self.known.clear()
            self.known[key] = plan_tensor(self.tensor, scope)
        return self.known[key]


class Planner:
    """For the cases of one grid and one implementation that have the axes `names`."""

    def __init__(self, whole: Spec, implementation: str, grid: str, names: tuple[str, ...]) -> None:
        self.spec = spec = whole.variants[implementation]
        self.implementation, self.grid, self.grid_name = spec.implementations[implementation], spec.grid(grid), grid
        self.is_explored = self.grid.explored is not None
        self.is_unlisted = self.is_explored or bool(self.grid.generate)
        self.may_refuse = self.is_explored and not spec.domain and self.grid.explored != implementation
        places = spec.axes | self.grid.names
        self.axes = {name: places.get(name, self.grid.place()) for name in names}
        scope = Scope({}, spec.params)
        self.constants = {name: scope[name] for name in spec.params if not self._axes_behind([name])}
        self.varying = [name for name in spec.params if name not in self.constants]
        self.inputs, self.outputs = (
            {name: _Tensors(t, self._axes_behind(n for e in t.expressions() for n in e.names)) for name, t in group}
            for group in (spec.inputs.items(), spec.outputs.items())
        )
        self.has_gradients = any(tensor.grad for tensor in spec.inputs.values())
        # An implementation that chooses its cases by a feature has it, whatever its signature says.
        chosen_by = self.implementation.where.names if self.implementation.where else frozenset()
        self.features = {
            name: condition
            for name, condition in spec.features.items()
            if name not in chosen_by - set(self.implementation.lacks)
        }
        self.refusal_of_domain = spec.domain.may_reject if spec.domain else None
        self.shared = self._shared(whole)

    def _axes_behind(self, names: Iterable[str]) -> list[str]:
        found = list(dict.fromkeys(names))
        for name in found:
            if name not in self.axes and name in self.spec.params:
                found += self.spec.params[name].names - set(found)
        return [name for name in found if name in self.axes]

    def _shared(self, whole: Spec) -> dict[str, Any]:
        spec, own = self.spec, self.implementation
        declared = {name: expression.place for name, expression in spec.params.items()} | variations.plain(self.axes)
        declared |= {name: tensor.place() for name, tensor in spec.inputs.items()}
        exempt = whole.used | spec.inherited
        others = [other for other in (*spec.implementations.values(), *spec.replaced) if other is not own]
        return {
            "large": self.grid.large,
            "is_unlisted": self.is_unlisted,
            "prepared": frozenset(name for name, t in own.inputs.items() if isinstance(t, Tensor) and t.source),
            "positions": spec.positions,
            "oracle": spec.oracle,
            "call": _call(own),
            "device": own.device,
            "min_capability": own.min_capability,
            "max_capability": own.max_capability,
            "deterministic": own.deterministic,
            "step": own.plan,
            "tuner": own.tuner,
            "must_compile": own.compile,
            "batch_axis": own.batch_invariant,
            "skip_checks": (NOT_FOR_JAX if own.arrays == "jax" and own.device != "cpu" else {}) | own.skip_checks,
            "lacks": own.lacks,
            "options": spec.options,
            "unclaimed": {name: place for name, place in declared.items() if name not in exempt and name[0] != "_"},
            "functions": _functions(spec.inputs, spec.outputs),
            "other_calls": tuple(map(_call, others)),
            "other_functions": (
                *_functions(whole.inputs, *(other.inputs for other in others)),
                *filter(None, (other.plan for other in others)),
            ),
        }

    def plan(self, identifier: str, axes: dict[str, Any]) -> Plan:
        scope = Scope(axes | self.constants, self.spec.params)
        for name in self.varying:
            scope[name]  # evaluates it
        spelt = {"": ""} | {name: repr(value) for name, value in axes.items()}  # "" keys a tensor with no axis
        is_as_it_stands = self.spec.examples and axes.keys() <= examples.NAMING_AXES
        inputs = {name: None if is_as_it_stands else each.plan(scope, spelt) for name, each in self.inputs.items()}
        outputs, derived = {}, {}
        for name, output in self.spec.outputs.items():
            tensor = self.outputs[name].plan(scope, spelt) if inputs.get(name, True) else None
            if output.scratch:
                inputs[name] = tensor
            elif not output.source:
                outputs[name] = tensor
            elif tensor:
                derived[name] = tensor
                if tensor.against and not inputs[tensor.against]:
                    raise SpecError(output.place("against"), f"the input '{tensor.against}' is absent")
        if not (derived or self.spec.examples) and not any(tensor and tensor.tolerance for tensor in outputs.values()):
            raise SpecError(next(iter(self.spec.outputs.values())).place(), "no output is judged")
        changed = variations.varied(axes)
        variant = variant_of(axes) if changed and self.is_unlisted else 0
        for name, kind in changed.items():
            self._vary(name, kind, variant, inputs if name.partition(".")[0] in inputs else outputs)
        of_values = {name: kind for name, kind in changed.items() if name.endswith(".values")}
        has_new_scalar = self.is_explored and self._has_new_scalar(axes)
        required = _patterns(scope, self.grid.must_reject, self.implementation.must_reject)
        plan = Plan(
            id=identifier,
            data_key=self._data_key(variations.plain(axes) | of_values),
            has_unusual_data=bool(of_values) or has_new_scalar or "broadcast" in changed.values(),
            may_refuse=self.may_refuse or (has_new_scalar and not self._has_listed_scalars(axes)),
            values=dict(scope),
            inputs=inputs,
            outputs=outputs,
            derived=derived,
            emulate=is_true(self.implementation.emulate, scope, default=False),
            rejections=required or _patterns(scope, self.grid.may_reject, self.implementation.may_reject),
            clean_rejections=() if required else _patterns(scope, self.refusal_of_domain),
            must_refuse=bool(required),
            features={name: condition.names for name, condition in self.features.items() if is_true(condition, scope)},
            **self.shared,
        )
        if self.has_gradients and not plan.must_refuse:
            plan = self._for_training(plan, scope)
        if self.spec.examples:
            return examples.with_example(plan, self.spec.examples, self.implementation)
        declared = plan_precision(self.implementation.precision, scope)
        return _with_precision(plan, declared) if declared else plan

    def _for_training(self, plan: Plan, scope: Scope) -> Plan:
        own = self.implementation
        if own.forward_only:
            return replace(plan, backward="not tested: the implementation is forward-only")
        if not (plan := with_gradients(plan, self.spec, scope)).differentiated:
            return plan
        is_steady = own.deterministic and own.deterministic_backward
        return replace(plan, deterministic=is_steady, backward="deterministic" if is_steady else "not deterministic")

    def _data_key(self, axes: dict[str, Any]) -> str:
        """A case that the engine chose has the same data in any grid, so that it can be shrunk and saved."""
        return repr((EXPLORED if self.is_unlisted else self.grid_name, sorted(axes.items())))

    def _vary(self, axis: str, kind: str, variant: int, tensors: dict[str, TensorPlan | None]) -> None:
        name, _, what = axis.partition(".")
        if not (tensor := tensors.get(name)):
            return
        if what == "values" and tensor.dtype not in PRECISIONS:
            raise SpecError(self.axes[axis], f"'{axis}' is for real floats, not {tensor.dtype}; give {name} a `fill`")
        if "masked" in kind and "float8" in str(tensor.dtype):
            raise SpecError(self.axes[axis], f"`{kind}` needs a dtype of 16 bits or more, not {tensor.dtype}")
        is_read_only = name not in self.spec.outputs and not tensor.scratch and tensor.ignore is None
        if kind in ("broadcast", "other_width") and not is_read_only:
            raise SpecError(self.axes[axis], f"{name} is written or has an `ignore`, so it cannot be `{kind}`")
        if kind == "other_width" and tensor.dtype not in (*variations.INDEX_DTYPES, None):
            raise SpecError(self.axes[axis], f"`other_width` is for int32 and int64, and {name} is {tensor.dtype}")
        if kind == "far" and variations.far_dimension(tensor.shape or (), variant) is None:
            wanted = f"a `shape` with 2 to {variations.MOST_FAR_ROWS} rows along some dimension before the last"
            raise SpecError(self.axes[axis], f"`far` needs {wanted}, and {name} has {list(tensor.shape or ())}")
        if kind in variations.MIXTURES:
            kinds = self.spec.domain.values if self.spec.domain else variations.VALUES
            tensor = replace(tensor, mixture=variations.mixed_from(kind, kinds, tensor.dtype))
        tensor = replace(tensor, variant=variant)
        tensors[name] = replace(tensor, layout=kind) if what == "layout" else replace(tensor, values=kind)

    def _has_listed_scalars(self, axes: dict[str, Any]) -> bool:
        """Whether each float is that of an axis of the spec's own, and so is promised."""
        floats = {name for name, value in axes.items() if type(value) is float}
        sections = [self.spec.domain, *(grid for grid in self.spec.grids.values() if grid.explored is None)]
        return floats <= {name for each in sections if each for axis in each.axes for name in axis.names}

    def _has_new_scalar(self, axes: dict[str, Any]) -> bool:
        """Whether a float differs from the param of its name."""
        params = self.spec.params
        for name in (name for name, value in axes.items() if type(value) is float and name in params):
            with contextlib.suppress(SpecError):  # it needs an axis of some other grid
                if params[name](Scope(axes, params)) != axes[name]:
                    return True
        return False


def variant_of(axes: dict[str, Any]) -> int:
    """Which form of its layouts and values a case has, if the engine chose it."""
    return zlib.crc32(repr((EXPLORED, sorted(variations.plain(axes).items()))).encode()) % variations.VARIANTS


planner_for = functools.lru_cache(512)(Planner)


def _with_precision(plan: Plan, declared: Mapping[str, str | int]) -> Plan:
    def changed(tensor: TensorPlan) -> TensorPlan:
        rules = tensor.tolerance
        return replace(tensor, tolerance=rules | {"auto": {**rules["auto"], **declared}}) if "auto" in rules else tensor

    outputs = {name: tensor and changed(tensor) for name, tensor in plan.outputs.items()}
    return replace(plan, outputs=outputs, derived={name: changed(tensor) for name, tensor in plan.derived.items()})


def _patterns(scope: Scope, *rules: MayReject | MustReject | None) -> tuple[str, ...]:
    return tuple(rule.match for rule in rules if rule and is_true(rule.when, scope))


def _call(own: Implementation) -> Call:
    return Call(own.call, own.requires, own.args, own.kwargs, own.arrays)


def _functions(*groups: Mapping[str, Any]) -> tuple[Function, ...]:
    tensors = [tensor for group in groups for tensor in group.values() if isinstance(tensor, Tensor)]
    return tuple(f for tensor in tensors for f in (tensor.source, tensor.ignore) if isinstance(f, Function))
