"""The keys of a spec file. Nearly all are optional, since a file may extend another."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
    WrapValidator,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import core_schema

from kernelgate.model.errors import Place, SpecError, unknown
from kernelgate.spec import fields, variations
from kernelgate.spec.axes import Axis, Range, read_kinds, read_lists, read_lists_and_ranges
from kernelgate.spec.document import Node
from kernelgate.spec.expressions import Expression
from kernelgate.spec.plans import Function
from kernelgate.spec.vocabulary import (
    ARRAYS,
    AUTO_KEYS,
    DEVICES,
    DTYPES,
    FILLS,
    FILLS_WITH_ARGUMENTS,
    PLAIN_RULES,
    RULES_WITH_LIMIT,
    SKIPPABLE_CHECKS,
)

STRING: dict[str, object] = {"type": "string"}
_EXPRESSION = {"type": ["string", "number", "boolean", "array", "null"]}


@dataclass(frozen=True)
class ReadBy:
    """As pydantic's PlainValidator, which would also build a schema of the type: half a second at every start."""

    function: Callable[[Any], Any]

    def __get_pydantic_core_schema__(self, *_: object) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(self.function)


def _schema(*forms: dict[str, Any]) -> WithJsonSchema:
    return WithJsonSchema(forms[0] if len(forms) == 1 else {"anyOf": list(forms)})


def _keys(names: Iterable[str], value: Mapping[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": dict.fromkeys(names, value), "additionalProperties": False}


Expr = Annotated[Expression, ReadBy(Expression.of), _schema(_EXPRESSION)]
Condition = Annotated[
    Expression, ReadBy(Expression.of_condition), _schema({"type": ["string", "number", "boolean", "null"]})
]
Code = Annotated[Function, ReadBy(fields.function), _schema(STRING)]
Flag = Annotated[bool, ReadBy(fields.flag), _schema({"type": "boolean"})]
Text = Annotated[str, ReadBy(fields.text), _schema(STRING)]
Version = Annotated[int, ReadBy(fields.version), _schema({"const": fields.VERSION})]
Count = Annotated[
    int | Literal["auto"], ReadBy(fields.count), _schema({"const": "auto"}, {"type": "integer", "minimum": 1})
]
Dtype = Annotated[Expression, ReadBy(Expression.of), _schema({"enum": list(DTYPES)}, STRING)]
Fill = Annotated[
    tuple[str | None, Expression],
    ReadBy(fields.fill),
    _schema({"enum": FILLS}, STRING, _keys(FILLS_WITH_ARGUMENTS, _EXPRESSION)),
]
Region = Annotated[Expression | Function, ReadBy(fields.ignore), _schema(STRING, _keys(["from"], STRING))]
_RULES = _keys(PLAIN_RULES + RULES_WITH_LIMIT, _EXPRESSION)
_FORMAT = {"type": ["string", "integer"]}
_PRECISION = _keys(AUTO_KEYS, _FORMAT) | {"patternProperties": {r"^inputs\.": _FORMAT}}
_RULES["properties"]["auto"] = {"anyOf": [_EXPRESSION, _PRECISION]}
_TOLERANCE = {"anyOf": [{"enum": [*PLAIN_RULES, "none"]}, _RULES]}
Rules = Annotated[dict[str, Expression], ReadBy(fields.tolerance), _schema(_TOLERANCE)]
Gradient = Annotated[
    dict[str, Expression], ReadBy(fields.gradient), _schema({"type": "boolean"}, _keys(["tolerance"], _TOLERANCE))
]
Requirements = Annotated[
    tuple[Path | str, ...], ReadBy(fields.requirements), _schema({"type": "array", "items": STRING})
]
Names = Annotated[tuple[str, ...], ReadBy(fields.names), _schema({"type": "array", "items": STRING})]
S = TypeVar("S")
Removable = Annotated[S | None, WrapValidator(fields.removal)]
_VARIABLES = BeforeValidator(fields.named(fields.variable))
_LABELS = BeforeValidator(fields.named(fields.label))
Params = Annotated[dict[str, Expr], _VARIABLES]


class Section(BaseModel):
    """A mapping with fixed keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    # Where the section stands, under "", and where each of its keys does.
    places: Annotated[dict[str, Place], ReadBy(dict), SkipJsonSchema()] = Field(exclude=True)

    @model_validator(mode="before")
    @classmethod
    def _read(cls, node: Node) -> dict[str, Any]:
        keys = {field.alias or name: field for name, field in cls.model_fields.items() if name != "places"}
        entries: dict[str, Node] = fields.expect(node, dict, f"a mapping with keys such as {next(iter(keys))}")
        for key, item in entries.items():
            if key not in keys and ")" in key:
                raise SpecError(item.place, f"YAML split an expression at the comma before `{key}`: quote it")
            if key in variations.KINDS and issubclass(cls, Tensor):
                raise SpecError(item.place, f"'{key}' is no key of a tensor; give a grid an axis such as `x.{key}`")
            if key not in keys:
                raise SpecError(item.place, unknown("key", key, keys))
            if item.value is None and not issubclass(cls, Tensor) and key != "domain":
                raise SpecError(item.place, f"'{key}' has no value")
        for key, field in keys.items():
            if field.is_required() and key not in entries:
                raise SpecError(node.place, f"the key '{key}' is missing")
        values = {key: None if item.value is None else item for key, item in entries.items()}
        return {**values, "places": {"": node.place} | {key: item.place for key, item in entries.items()}}

    def place(self, key: str = "") -> Place:
        return self.places.get(key, self.places[""])

    def expressions(self) -> Iterator[Expression]:
        """Every expression in this section, however deep."""
        pending = list(self.__dict__.values())
        for value in pending:
            if isinstance(value, Expression):
                yield value
            elif isinstance(value, Section):
                yield from value.expressions()
            elif isinstance(value, dict | tuple):
                pending.extend(value.values() if isinstance(value, dict) else value)


class MayReject(Section):
    match: Annotated[str, ReadBy(fields.pattern), _schema(STRING)]
    """The kernel may refuse with an exception in whose text this regular expression is found."""
    when: Condition | None = None
    """The cases that it may refuse; by default, all."""


class MustReject(Section):
    match: Annotated[str, ReadBy(fields.pattern), _schema(STRING)]
    """The kernel must refuse with an exception in whose text this regular expression is found."""
    when: Condition | None = None
    """The cases that it must refuse; by default, all."""


def _kinds(what: str) -> WithJsonSchema:
    return _schema({"type": "array", "items": {"enum": list(variations.KINDS[what])}})


_RANGE = _keys(["step"], {"type": ["integer", "string"]})
_RANGE["properties"]["range"] = {"type": "array", "minItems": 2, "maxItems": 2}


class DomainKeys(Section):
    axes: Annotated[
        tuple[Axis | Range, ...],
        ReadBy(read_lists_and_ranges),
        _schema({"type": "object", "additionalProperties": {"anyOf": [{"type": "array"}, _RANGE]}}),
    ]
    """Each is a list, or {range: [low, high], step: n} with both ends included."""
    where: Condition | None = None
    """Keeps a case."""
    layouts: Annotated[tuple[str, ...], ReadBy(partial(read_kinds, "layout")), _kinds("layout")] = variations.LAYOUTS
    """Those to try on the tensors."""
    values: Annotated[tuple[str, ...], ReadBy(partial(read_kinds, "values")), _kinds("values")] = variations.VALUES
    """The kinds of data to try in the inputs that have no `fill` or `from`."""
    may_reject: MayReject | None = None
    """Holds for every case of the spec, whichever grid or search it comes from. The refusal must be a clean one."""


class Grid(Section):
    axes: Annotated[
        tuple[Axis, ...], ReadBy(read_lists), _schema({"type": "object", "additionalProperties": {"type": "array"}})
    ] = ()
    """The cases are their product. A key `a, b` over a list of rows varies several names together."""
    generate: Count | None = None
    """Takes cases from the domain: this many, or with `auto` enough to cover it. Its `axes` replace the domain's."""
    where: Condition | None = None
    """Keeps a case."""
    large: Flag = False
    """Runs only with --large."""
    may_reject: MayReject | None = None
    must_reject: MustReject | None = None
    other_sizes: Flag = False
    """Its sizes may not have been promised, so a fault that only such grids show is reported apart."""
    explored: Text | None = None
    """The implementation for which `explore --save` wrote this grid."""

    @model_validator(mode="after")
    def _has_cases(self) -> Self:
        if not self.axes and not self.generate:
            raise SpecError(
                self.place(), "the key 'axes' is missing; or take cases from `domain` with `generate: auto`"
            )
        return self

    @property
    def names(self) -> dict[str, Place]:
        return {name: axis.place for axis in self.axes for name in axis.names}


class Examples(Section):
    recorded: Text | None = None
    """The folder of calls that `kernelgate record` wrote. The axis `call` picks one."""
    source: Code | None = Field(None, alias="from")
    """A function that gives a call's arguments, as a list."""
    init: Code | None = None
    """The oracle and the kernels are classes of modules, and this function gives their constructors' arguments."""
    tolerance: Rules | None = None
    """For every output; by default `auto`."""
    keep: Names = ()
    """Inputs whose values kernelgate does not vary."""
    may_overwrite: Names = ()
    """Arguments whose values the kernel may destroy."""


class Tensor(Section):
    shape: Expr | None = None
    dtype: Dtype | None = None
    source: Code | None = Field(None, alias="from")
    """A function that computes the value."""
    offset: Expr | None = None
    """Elements by which the tensor starts past an aligned address."""
    align: Expr | None = None
    """That address's alignment in bytes; by default, 16."""
    strides: Expr | None = None
    """In elements; by default, dense."""
    ignore: Region | None = None
    """A slice, or {from: FUNCTION} for a mask, that must not affect the result or is not judged."""
    scratch: Flag | None = None
    """A workspace, whose contents are not judged."""
    grad: Gradient | None = None
    """On an input, true asks for its gradient. On an output, false keeps it out of the backward pass."""
    persistent: Flag | None = None
    """Of scratch: it stays at one address, and keeps its contents from call to call."""
    once: Flag | None = None
    """Its `from` function makes one object for the whole case, whatever data the calls have."""
    constant: Flag | None = None
    """Of an input, such as a weight: no launch just before the kernel's writes it, so the kernel may read it early."""
    index: Flag | None = None
    """Whether an int32 or int64 input also comes in the other width; by default, if the oracle indexes with it."""
    when: Condition | None = None
    """If false, the tensor is absent from the case."""
    fill: Fill | None = None
    """How the values are drawn."""
    poison: Expr | None = None
    """What fills an ignored input region, where NaN is outside the contract."""

    def overridden(self, other: Self) -> Self:
        """This tensor with the keys that `other` sets. A new `fill` replaces an old `from`, and the reverse."""
        update = {name: getattr(other, name) for name in other.model_fields_set}
        cleared = {"fill": None, "source": None} if other.fill or other.source else {}
        return self.model_copy(update=cleared | update | {"places": self.places | other.places})


class Output(Tensor):
    tolerance: Rules | None = None
    """A rule's name, or a mapping of rules that must all hold. By default `auto`, or `exact` for integers."""
    against: Text | None = None
    """The input that a derived output is compared with."""
    fresh: Flag | None = None
    """It shares memory with no input and no other output."""


class Implementation(Section):
    call: Annotated[Function, ReadBy(fields.kernel), _schema(STRING)]
    """The kernel."""
    device: Annotated[str, ReadBy(fields.device), _schema({"enum": DEVICES}, STRING)] = "cuda"
    """A torch device type."""
    emulate: Condition | None = None
    """True if the case also runs on CPU tensors; used where the device is absent."""
    args: Annotated[tuple[Expression, ...], ReadBy(fields.expressions), _schema({"type": "array"})] | None = None
    """Positional arguments, for a signature whose names differ or cannot be read."""
    kwargs: Params = {}
    """Keyword arguments, likewise."""
    arrays: Annotated[str, ReadBy(fields.library), _schema({"enum": ARRAYS})] | None = None
    """The library whose arrays the kernel takes, in place of tensors."""
    requires: Requirements = ()
    """Modules to import first, or paths of .py and .so files. If one is absent, the cases skip."""
    min_capability: Annotated[float, ReadBy(fields.number), _schema({"type": "number"})] | None = None
    """On an older GPU the cases skip."""
    max_capability: Annotated[float, ReadBy(fields.number), _schema({"type": "number"})] | None = None
    """On a GPU with a higher one the cases skip."""
    where: Condition | None = None
    """Keeps a case."""
    may_reject: MayReject | None = None
    must_reject: MustReject | None = None
    lacks: Annotated[tuple[str, ...], ReadBy(fields.lacked), _schema({"type": "array", "items": STRING})] = ()
    """Features of the spec that the kernel does not have; and `nan`, if a NaN need not reach its outputs."""
    params: Params = {}
    """Overrides and additions."""
    inputs: Annotated[dict[str, Removable[Tensor]], _VARIABLES] = {}
    """Overrides and additions."""
    plan: Code | None = None
    """A step that runs before the kernel whenever the data changes, outside any graph's capture."""
    tuner: Code | None = None
    """For a tuner other than Triton's: a function that offers its variants, and selects the one that is chosen."""
    batch_invariant: Text | None = None
    """An axis along which any slice of the inputs gives the same bits alone."""
    deterministic: Flag = True
    """If false, reruns are judged by the tolerance instead of bit for bit."""
    forward_only: Flag = False
    """It has no backward pass, so `grad` is not asked of it."""
    deterministic_backward: Flag = True
    """If false, reruns of a case with gradients are judged by the tolerance."""
    precision: Annotated[dict[str, Expression], ReadBy(fields.precision), _schema(_PRECISION)] = {}
    """Keys of `auto`, for every output and gradient that has that rule."""
    compile: Flag = False
    """Adds the check `compile` to a few of its cases."""
    skip_checks: Annotated[dict[str, str], ReadBy(fields.skipped_checks), _schema(_keys(SKIPPABLE_CHECKS, STRING))] = {}
    """Checks not to run, each with its reason."""


class SpecFile(Section):
    version: Version
    summary: Text | None = None
    """One line."""
    extends: Text | None = None
    """A spec's path, or a bundled spec's name."""
    oracle: Code | None = None
    """The function that gives the right outputs."""
    examples: Examples | None = None
    """Calls that the cases start from. `inputs` then describes changes to them, and the oracle tells the outputs."""
    implementations: Annotated[dict[str, Removable[Implementation]], _LABELS] | None = None
    params: Params = {}
    """Evaluated in order. An axis of the same name overrides one."""
    features: Annotated[dict[str, Removable[Condition]], _VARIABLES] = {}
    """Arguments and outputs that a kernel may lack, each with the condition under which a case needs it."""
    options: Annotated[dict[str, Removable[Condition]], _VARIABLES] = {}
    """Features that a kernel need not know of. Where one is null, the kernel's own default stays."""
    domain: DomainKeys | None = None
    """What the kernel promises to handle: for `generate`, `explore` and `shrink`."""
    grids: Annotated[dict[str, Removable[Grid]], _LABELS] = {}
    inputs: Annotated[dict[str, Removable[Tensor]], _VARIABLES] = {}
    outputs: Annotated[dict[str, Removable[Output]], _VARIABLES] = {}
