"""Read a spec file, and merge it with the specs that it extends."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from kernelgate.model.errors import Place, SpecError, UsageError, shown, suggestion
from kernelgate.spec import document, fields, lookup, slips
from kernelgate.spec.axes import Range
from kernelgate.spec.document import Node
from kernelgate.spec.expressions import Expression
from kernelgate.spec.model import DomainKeys, Examples, Grid, Implementation, Output, Section, SpecFile, Tensor
from kernelgate.spec.plans import Function

S = TypeVar("S", bound=Section | Expression)
MAX_EXTENDS = 32
EXPLORED = "explored"  # the grid in the id of a case that `explore` chose
_EXPLORED_GRID = Grid.model_construct(places={"": Place(Path("explore"), 0)}, explored="")

BUNDLED = lookup.BUNDLED


@dataclass(frozen=True, eq=False)
class Spec:
    """A spec file, merged with those that it extends."""

    path: Path
    oracle: Function | None = None
    implementations: dict[str, Implementation] = field(default_factory=dict)
    params: dict[str, Expression] = field(default_factory=dict)
    grids: dict[str, Grid] = field(default_factory=dict)
    inputs: dict[str, Tensor] = field(default_factory=dict)
    outputs: dict[str, Output] = field(default_factory=dict)
    positions: tuple[str, ...] = ()  # outputs that a function may return, removed ones included
    inherited: frozenset[str] = frozenset()
    replaced: tuple[Implementation, ...] = ()  # the spec's own, when --kernel stands in for them
    warnings: tuple[str, ...] = ()  # of likely slips in its files
    domain: DomainKeys | None = None
    has_own_grids: bool = True
    files: tuple[Path, ...] = ()  # its own, and those that it extends
    features: dict[str, Expression] = field(default_factory=dict)
    options: frozenset[str] = frozenset()  # some of the features
    examples: Examples | None = None

    @cached_property
    def name(self) -> str:
        return self.path.stem

    @cached_property
    def axes(self) -> dict[str, Place]:
        of_domain = {name: axis.place for axis in self.domain.axes for name in axis.names} if self.domain else {}
        return of_domain | {name: place for grid in self.grids.values() for name, place in grid.names.items()}

    @cached_property
    def variation_names(self) -> list[str]:
        """The axes such as `x.layout` that its tensors can have."""
        placed = [*self.inputs, *(name for name, output in self.outputs.items() if not output.source)]
        drawn = [name for name, tensor in self.inputs.items() if not tensor.source and not tensor.scratch]
        return [*(f"{name}.layout" for name in placed), *(f"{name}.values" for name in drawn)]

    def grid(self, name: str) -> Grid:
        return self.grids.get(name, _EXPLORED_GRID) if name == EXPLORED else self.grids[name]

    @cached_property
    def variants(self) -> "dict[str, Spec]":
        """The spec as each implementation sees it, with that implementation's params and inputs."""
        return {
            name: replace(
                self,
                params=self.params | implementation.params,
                inputs=_merged(self.inputs, implementation.inputs),
            )
            for name, implementation in self.implementations.items()
        }

    @cached_property
    def used(self) -> frozenset[str]:
        """The names that the spec's expressions and keys use."""
        sections: list[Mapping[str, Section]] = [self.grids, self.inputs, self.outputs, self.implementations]
        every = [
            *self.replaced,
            *filter(None, [self.domain]),
            *(section for group in sections for section in group.values()),
        ]
        expressions = [*self.params.values(), *self.features.values()]
        expressions += [expression for section in every for expression in section.expressions()]
        against = [output.against for output in self.outputs.values() if output.against]
        return frozenset(against).union(*(expression.names for expression in expressions))

    @cached_property
    def ranged(self) -> frozenset[str]:
        """The axes that are ranges of its domain."""
        return frozenset(axis.name for axis in (self.domain.axes if self.domain else ()) if isinstance(axis, Range))

    @cached_property
    def shape_names(self) -> frozenset[str]:
        """Those that the tensors' shapes use."""
        return self.names_behind(tensor.shape for tensor in (*self.inputs.values(), *self.outputs.values()))

    @cached_property
    def layout_names(self) -> frozenset[str]:
        """Those that the tensors' shapes, offsets, strides and ignored regions use."""
        tensors = (*self.inputs.values(), *self.outputs.values())
        return self.names_behind(key for t in tensors for key in (t.shape, t.offset, t.strides, t.ignore))

    def names_behind(self, keys: Iterable[object]) -> frozenset[str]:
        """The names that the expressions among these keys use, directly or through params."""
        found = list({name for key in keys if isinstance(key, Expression) for name in key.names})
        for name in found:
            if name in self.params:
                found += self.params[name].names - set(found)
        return frozenset(found)

    def with_stand_in(self) -> "Spec":
        """For work that calls no kernel, on a spec that has none. Its cases have the ids that --kernel would give."""
        return self if self.implementations else self.with_candidate(candidate("any:any", self.path.parent))

    def with_candidate(self, candidate: Implementation) -> "Spec":
        own = tuple(self.implementations.values())
        # A standard spec offers more than any one kernel takes, as it does to a spec that extends it.
        offered = self.inherited.union(self.inputs) if self.path.parent == BUNDLED and not own else self.inherited
        return replace(self, implementations={"candidate": candidate}, replaced=own, inherited=offered)


def candidate(option: str, folder: Path, settings: Sequence[str] = ()) -> Implementation:
    """The implementation that `--kernel FUNCTION[@DEVICE]` names, with each `--kernel-option KEY=VALUE`."""
    place = Place(Path("--kernel"), 0)
    function, at, device = option.rpartition("@")
    if not at or ".py:" in device:
        function, device = option, "cuda"
    keys = {"call": Node(function, place, function), "device": Node(device, place, device)}
    try:
        keys |= dict(map(_kernel_option, settings))
        implementation = Implementation.model_validate(Node(keys, place))
        return implementation.model_copy(update={"call": Function.parse(function, folder, place).existing()})
    except SpecError as error:
        raise UsageError(f"{error.place.file}: {error.cause}") from None


def optional_candidate(option: str | None, folder: Path, settings: Sequence[str]) -> Implementation | None:
    if option is not None:
        return candidate(option, folder, settings)
    if settings:
        raise UsageError("--kernel-option needs --kernel; for a spec's own implementation, set the key in the spec")
    return None


def _kernel_option(text: str) -> tuple[str, Node]:
    key, _, value = text.partition("=")
    if not value.strip():
        raise UsageError(f"--kernel-option takes KEY=VALUE, such as deterministic=false, not {text!r}")
    if key.strip() in ("call", "device"):
        raise UsageError(f"--kernel-option: give the {key.strip()} in --kernel FUNCTION@DEVICE")
    return key.strip(), document.parse(value, Path("--kernel-option"))


def load(path: Path, children: tuple[Path, ...] = ()) -> Spec:
    """Read a spec and its ancestors. `cases.expand` checks that the result makes sense."""
    return from_document(document.read(path), path, children)


def from_document(root: Node, path: Path, children: tuple[Path, ...] = ()) -> Spec:
    fields.check_version(root)
    if isinstance(root.value, dict) and "specs" in root.value and not root.value.keys() & {"oracle", "extends"}:
        advice = "name the specs that it lists, and give this file to --policy"
        raise SpecError(root.value["specs"].place, f"`specs` makes this a policy, not a spec; {advice}")
    warnings = slips.inspect(root)
    file = SpecFile.model_validate(root)
    base = load(_parent(file, (*children, path)), (*children, path)) if file.extends else Spec(path)
    grids = _merged(base.grids, file.grids)
    outputs = _merged(base.outputs, file.outputs)
    implementations = base.implementations
    if file.implementations is not None:
        implementations = _merged({}, file.implementations)
    removed = {name for name, value in file.params.items() if name in base.params and value.is_null}
    returned = [name for name, output in outputs.items() if not output.source and not output.scratch]
    spec = Spec(
        path=path,
        oracle=file.oracle or base.oracle,
        implementations=implementations,
        params={name: value for name, value in (base.params | file.params).items() if name not in removed},
        grids=grids,
        inputs=_merged(base.inputs, file.inputs),
        outputs=outputs,
        positions=tuple(dict.fromkeys([*base.positions, *returned])),
        inherited=frozenset([*base.params, *base.axes, *base.inputs]),
        warnings=(*base.warnings, *warnings, *_unreached_ends(file.domain)),
        files=(path, *base.files),
        features=_merged(_merged(base.features, file.features), file.options),
        options=base.options.difference(file.features).union(file.options),
        examples=file.examples or base.examples,
        domain=file.domain if "domain" in file.model_fields_set else base.domain,
    )
    _check_order(file.params, {*base.params, *spec.axes})
    for implementation in implementations.values():
        _check_order(implementation.params, {*spec.params, *spec.axes})
    if spec.domain and not grids and not children:  # a spec that extends this one has only the grids that it names
        sweep = Grid.model_construct(places={"": spec.domain.place()}, generate="auto")
        return replace(spec, grids={"sweep": sweep}, has_own_grids=False)
    return spec


def _unreached_ends(domain: DomainKeys | None) -> list[str]:
    return [
        f"{axis.place}: in steps of {axis.step} from {axis.low}, '{axis.name}' ends at {axis.at_least(axis.high)}, "
        f"and not at {axis.high}"
        for axis in (domain.axes if domain else ())
        if isinstance(axis, Range) and axis.high not in axis
    ]


def _parent(file: SpecFile, children: tuple[Path, ...]) -> Path:
    place, name = file.place("extends"), str(file.extends)
    try:
        path = lookup.find_parent(name, place.file)
    except UsageError as error:
        raise SpecError(place, f"cannot extend: {error}") from None
    if path in children:
        raise SpecError(place, f"`extends` forms a cycle: {' -> '.join(map(shown, (*children, path)))}")
    if len(children) > MAX_EXTENDS:
        raise SpecError(place, f"a chain of `extends` is limited to {MAX_EXTENDS} specs")
    return path


def _merged(base: Mapping[str, S], changes: Mapping[str, Any]) -> dict[str, S]:
    merged = dict(base)
    for name, change in changes.items():
        old = merged.get(name)
        if not isinstance(change, Place):
            merged[name] = old.overridden(change) if isinstance(old, Tensor) else change
        elif merged.pop(name, None) is None:
            cause = f"'{name}' is null, but there is no such name to remove{suggestion(name, base)}"
            raise SpecError(change, cause)
    return merged


def _check_order(params: Mapping[str, Expression], known: set[str]) -> None:
    later = set(params) - known
    for name, expression in params.items():
        for early in sorted(expression.names & later):
            raise SpecError(expression.place, f"'{name}' uses '{early}' before it is defined")
        later.discard(name)
