"""A case with every expression evaluated: all that the worker needs to run it."""

import functools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kernelgate.model.errors import Place, SpecError, shown
from kernelgate.spec.expressions import Expression
from kernelgate.spec.variations import NOT_FINITE
from kernelgate.spec.vocabulary import DTYPES, FLOATS

_DOTTED = r"[^\W\d]\w*(\.[^\W\d]\w*)*"

Tolerance = dict[str, Any]  # rule -> limit; 1 for a rule that takes none; for `auto`, the keys that are given


@dataclass(frozen=True)
class Function:
    """A reference to code, which is not imported yet. Or the code itself, for a plan that stays in its process."""

    module: Path | str
    name: str
    place: Place = field(compare=False)
    given: Callable[..., Any] | None = field(default=None, repr=False)
    takes: tuple[str, ...] = field(default=(), repr=False)  # the keywords of what is given, which may be any text

    @classmethod
    def parse(cls, text: str, folder: Path, place: Place) -> "Function":
        if re.fullmatch(r"torch\.ops(\.\w+){2,3}", text):
            return cls("torch", text.removeprefix("torch."), place)
        module, _, name = text.rpartition(":")
        if re.fullmatch(_DOTTED, name) and module.endswith(".py"):
            return cls((folder / module).resolve(), name, place)
        if re.fullmatch(_DOTTED, name) and re.fullmatch(_DOTTED, module):
            return cls(module, name, place)
        forms = "path/to/file.py:name, package.module:name or torch.ops.NAMESPACE.OP"
        raise SpecError(place, f"{text!r} names no function; write {forms}")

    def existing(self) -> "Function":
        if isinstance(self.module, Path) and not self.module.is_file():
            raise SpecError(self.place, f"there is no file {self.module.name} (looked for {self.module})")
        return self

    def __str__(self) -> str:
        return f"{shown(self.module) if isinstance(self.module, Path) else self.module}:{self.name}"


@dataclass(frozen=True)
class TensorPlan:
    """An input or an output. None stands for what the spec leaves open."""

    place: Place = field(compare=False)
    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    fill: tuple[str, tuple[float, ...]] | None = None
    source: Function | None = None
    offset: int | None = None
    align: int | None = None
    strides: tuple[int, ...] | None = None
    ignore: tuple[Any, ...] | Function | None = None
    poison: float | None = None
    scratch: bool = False
    tolerance: Tolerance = field(default_factory=dict)
    against: str | None = None
    layout: str | None = None  # from the axis `NAME.layout`, unless that is `dense`
    values: str | None = None  # from the axis `NAME.values`, unless that is `normal`
    mixture: tuple[str, ...] = ()  # the kinds of its rows, if those values are mixed
    variant: int = 0  # which form of that layout and those values
    persistent: bool = False
    once: bool = False
    fresh: bool = False
    constant: bool = False
    index: bool | None = None  # whether it holds indices. If the spec does not say, the oracle's use of it tells
    zeros: tuple[Any, ...] | None = None  # a region that is drawn as zeros


@dataclass(frozen=True, eq=False)
class Call:
    """How to reach a kernel."""

    function: Function
    requires: tuple[Path | str, ...]  # files, and names of modules
    args: tuple[Expression, ...] | None
    kwargs: dict[str, Expression]
    arrays: str | None = None  # the library whose arrays it takes, if not torch


@dataclass(frozen=True, eq=False)
class Given:
    """The values of an input that is not drawn."""

    values: Any  # a dense tensor, or None for a view
    view_of: str | None = None  # the input whose storage it lies in
    varies: bool = True  # whether other data may change it. False inside an object, whose contract is unknown
    stays: bool = False  # at one address in every call


@dataclass(frozen=True, eq=False)
class ExamplePlan:
    """Where a case's call comes from, in a spec with `examples`. The worker learns its outputs from the oracle."""

    place: Place
    origin: Path | Function | None  # a recorded call, or what gives the arguments. None if the caller has them
    init: Function | None
    rules: dict[str, Expression]
    may_overwrite: tuple[str, ...]
    has_gradients: bool


@dataclass(frozen=True)
class Advice:
    """How a user declares something, in words that end a failure's message."""

    skip: str = "give it `skip_checks: {{{name}: REASON}}`"
    in_place: str = "If the kernel is meant to work in place, list {name} under `outputs` too."
    in_an_object: str = "If it is a workspace, give the input that holds it `scratch: true`."
    upstream: str = ""  # of a gradient that the backward pass overwrites
    no_gradient: str = (
        "If it is meant to have no gradient, give it `grad: false`; with no backward pass, say `forward_only: true`, "
        "or add --kernel-option forward_only=true to --kernel"
    )
    constant: str = "If no launch ever writes an input, as with weights, give that input `constant: true`."
    precision: str = "give its implementation `precision: {{{words}}}`"


@dataclass(frozen=True)
class Neighbours:
    """Other cases of the same implementation, which some checks call beside this one. See neighbours.py."""

    larger: "Plan | None" = None
    slices: "tuple[Plan, ...] | None" = None  # shorter along the axis of `batch_invariant`
    other_lengths: "Plan | None" = None  # with the same shapes
    find_larger: "Callable[[], Plan | None] | None" = None  # for `larger`, where finding it takes runs of the oracle
    find_others: "Callable[[], list[Plan]] | None" = None  # at other sizes, for a tuner that prunes its configs


@dataclass(frozen=True, kw_only=True)
class Plan:
    id: str
    data_key: str = ""  # with the run's seed, all that the data depends on
    large: bool = False
    values: dict[str, Any] = field(default_factory=dict)  # axes and params
    inputs: dict[str, TensorPlan | None]  # None where `when` is false
    outputs: dict[str, TensorPlan | None]
    derived: dict[str, TensorPlan] = field(default_factory=dict)
    prepared: frozenset[str] = frozenset()  # inputs that the implementation's own code computes
    positions: tuple[str, ...]  # the outputs in order, with those that an extending spec removed
    oracle: Function
    call: Call
    device: str
    emulate: bool = False
    min_capability: float | None = None
    max_capability: float | None = None
    deterministic: bool = True
    skip_checks: dict[str, str]
    rejections: tuple[str, ...] = ()  # patterns of the exceptions that the kernel may raise, from its grid or itself
    unclaimed: dict[str, Place] = field(default_factory=dict)  # names that no expression uses, so some function must
    functions: tuple[Function, ...] = ()  # every `from` of the spec, also of tensors that this case lacks
    other_calls: tuple[Call, ...] = ()  # the spec's other implementations
    other_functions: tuple[Function, ...] = ()  # and their `from` functions
    # Every input's values, if they are not drawn. Nothing then says what data is valid, so other data is made by small
    # changes to these, and the oracle gets the same layouts as the kernel.
    given: dict[str, Given] | None = None
    example: ExamplePlan | None = None  # the inputs are then changes to its tensors, and there are no outputs yet
    open_dtypes: tuple[str, ...] = ()  # outputs that may be narrower than stated. The first call settles their dtypes
    joined: frozenset[str] = frozenset()  # the outputs and gradients that autograd is known to join, in the oracle
    advice: Advice = Advice()
    is_unlisted: bool = False  # the engine chose it, so nobody has seen to it that it is well-conditioned
    has_unusual_data: bool = False  # other values or scalars than the tolerance was chosen for
    may_refuse: bool = False  # the spec does not promise that the kernel handles it
    clean_rejections: tuple[str, ...] = ()  # like `rejections`, from the domain
    must_refuse: bool = False  # with one of the `rejections`
    step: Function | None = None  # the implementation's `plan`
    tuner: Function | None = None
    rank: int = 0  # among its implementation's cases. The first ones get every config of a tuner
    batch_axis: str | None = None
    neighbours: Neighbours = Neighbours()
    differentiated: tuple[str, ...] = ()  # inputs whose gradients are among the outputs. See gradients.py
    upstreams: tuple[str, ...] = ()  # outputs whose upstream gradients are among the inputs
    backward: str = ""  # what a report says of the backward pass, if the spec has `grad`
    items_in_place: tuple[str, ...] = ()  # outputs such as `params[0]`, which are known once the inputs are drawn
    must_compile: bool = False  # some of the implementation's cases get the check `compile`
    compiler: str | None = None  # torch.compile's backend, if this is one of them
    # What this case needs that a kernel may lack, each with the names in its condition.
    features: dict[str, frozenset[str]] = field(default_factory=dict)
    lacks: tuple[str, ...] = ()  # the features that the implementation says it lacks
    options: frozenset[str] = frozenset()  # the spec's features that a kernel need not know of

    @property
    def forward(self) -> "Plan":
        """Without the tensors that gradients add. A plan that cached itself would not free its tensors at once."""
        return self._without_gradients if self.differentiated else self

    @functools.cached_property
    def _without_gradients(self) -> "Plan":
        added = {*map(gradient_of, self.differentiated), *map(upstream_of, self.upstreams)}
        inputs, outputs = ({k: t for k, t in group.items() if k not in added} for group in (self.inputs, self.outputs))
        return replace(self, inputs=inputs, outputs=outputs, differentiated=(), upstreams=())

    @property
    def requested_checks(self) -> list[str]:
        """Of those that apply only on request."""
        requests = {
            "batch": self.batch_axis,
            "distribution": self.is_random,
            "grad": self.differentiated,
            "compile": self.compiler,
        }
        return [name for name, request in requests.items() if request]

    @property
    def is_random(self) -> bool:
        return any(output and "distribution" in output.tolerance for output in self.outputs.values())

    @property
    def has_integer_outputs(self) -> bool:
        outputs = (self.inputs.get(name) or output for name, output in self.outputs.items() if output)
        return any(output.dtype and output.dtype not in FLOATS for output in outputs)

    @property
    def has_data_that_is_not_finite(self) -> bool:
        """From an axis such as `x.values`."""
        return any(tensor and tensor.values in NOT_FINITE for tensor in self.inputs.values())

    @property
    def may_have_no_right_integer(self) -> bool:
        """What becomes of NaN or Inf in an integer is not defined, unless the spec lists the case."""
        return self.is_unlisted and self.has_integer_outputs and self.has_data_that_is_not_finite

    @property
    def is_stateful(self) -> bool:
        """Whether something that the kernel is given lasts from call to call."""
        return bool(self.step) or any(t and (t.once or t.persistent) for t in self.inputs.values())

    @property
    def own_functions(self) -> list[Function]:
        """The code under test, other than the kernel."""
        sources = [tensor.source for name, tensor in self.inputs.items() if tensor and name in self.prepared]
        return list(filter(None, [*sources, self.step]))

    @property
    def dtypes(self) -> tuple[str | None, ...]:
        """Of every tensor. None stands for one that is absent, or whose dtype the spec does not state."""
        return tuple(tensor.dtype if tensor else None for tensor in (self.outputs | self.inputs).values())

    def with_outputs(self, change: Callable[[TensorPlan], TensorPlan]) -> "Plan":
        """With `change` made to every output that this case has, derived ones too."""
        outputs = {name: output and change(output) for name, output in self.outputs.items()}
        return replace(self, outputs=outputs, derived={name: change(output) for name, output in self.derived.items()})

    def changes_in(self, other: "Plan | None") -> dict[str, Any]:
        """The values in which a neighbour differs from this case."""
        return {name: value for name, value in other.values.items() if value != self.values[name]} if other else {}

    @property
    def tensors(self) -> dict[str, TensorPlan]:
        """Those that this case has. One that is written in place is there as an input."""
        return {name: tensor for name, tensor in (self.outputs | self.inputs).items() if tensor}

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Those that the spec states."""
        return {name: tensor.shape for name, tensor in self.tensors.items() if tensor.shape is not None}

    @functools.cached_property
    def most_elements(self) -> int:
        """Of any tensor whose shape the spec states."""
        return max(map(math.prod, self.shapes.values()), default=0)

    @property
    def declared_bytes(self) -> int:
        """Of the tensors whose shape and dtype the spec states."""
        tensors = self.tensors.values()
        return sum(math.prod(t.shape) * DTYPES[t.dtype] for t in tensors if t.shape is not None and t.dtype)


def gradient_of(name: str) -> str:
    return f"{name}.grad"


def upstream_of(name: str) -> str:
    return f"{name}.upstream"


def unsuited_rule(tolerance: Tolerance, dtype: str) -> str | None:
    if dtype in FLOATS and "lsb" in tolerance:
        return f"'lsb' is for integers; for {dtype}, use 'ulp'"
    if "distribution" in tolerance and dtype not in FLOATS and len(tolerance) > 1:
        return "for an output of integers, 'distribution' stands alone"
    if "distribution" in tolerance and (others := tolerance.keys() & {"fma", "one_of", "bound"}):
        return f"'distribution' and '{min(others)}' need different answers from the oracle; keep one of them"
    if dtype not in FLOATS and "ulp" in tolerance:
        return f"'ulp' is for floats; for {dtype}, use 'lsb'"
    return None
