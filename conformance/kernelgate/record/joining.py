"""Join a recorded kernel's arguments to those of a standard oracle, by their names and their forms.

The values that the kernel gave play no part, or a wrong kernel would get an oracle that agrees with it.
"""

import ast
import copy
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from kernelgate.cases.planner import Scope
from kernelgate.model.errors import SpecError
from kernelgate.spec.axes import Axis
from kernelgate.spec.expressions import CONSTANTS, Expression
from kernelgate.spec.loading import Spec
from kernelgate.spec.vocabulary import DTYPES

Call = Mapping[str, Any]  # as it is stored
_FOR_A_RESULT = ("out", "output", "result", "dst")
_FOR_A_DIMENSION = ("dim", "axis")
_SIDES = ("_left", "_right")  # of a span. Neither counts its middle, so 0 is a size like any other
_ADDED = re.compile("offset|shift|bias")  # a 1 is no neutral value for these
# A whole name must match: `block_m` and `head_size` are no options, but `block_mask` and `window_size` are.
_OF_SIZES = (
    "[bdhkmnqtv]|kv|qo|num|size|dims?|len|length|shape|numel|max|total|normalized|rows?|cols?|columns?|width|heads?"
    "|hidden|batch|seq|seqlen|tokens|features|elements|vocab|classes|channels|experts|in|out"
)
_OF_TUNING = (  # these say how a kernel is to work, and not what it is to give
    "blocks?|tiles?|warps?|stages?|ctas|chunks?|splits?|config|(auto)?tun(e|ing)|backend|workspace|buffer|deterministic"
    "|pdl|in_?place|max_seqlen|casting_mode|row_mode|verbose|debug"
)
_EITHER = re.compile("(block|chunk)_?(size|len|length)s?")  # a knob, or the span of a scale or of a mask
_SIZE = re.compile(rf"(({_OF_SIZES})[_\d]*)+", re.IGNORECASE)
_BESIDE_TUNING = f"{_OF_SIZES}|use|enable|per|float|int|buffer"
_TUNING = re.compile(f"(({_BESIDE_TUNING})_)*({_OF_TUNING})(_?({_OF_TUNING}|{_BESIDE_TUNING}))*", re.IGNORECASE)


class Joint:
    """A *key* is an argument of the oracle, and a *name* one of the kernel."""

    def __init__(self, spec: Spec, keys: Sequence[str], calls: Sequence[Call]) -> None:
        self.spec, self.keys, self.calls = spec, keys, calls
        self.defaults = _defaults(calls)
        self.values = _values(calls, self.defaults)
        self.returned = max((len(call["about"]["gives"]) for call in calls if "gives" in call["about"]), default=None)
        self.outputs = {name: each for name, each in spec.outputs.items() if not each.source}
        self.joined = self._join()

    def _join(self) -> dict[str, str]:
        """By their names, and then the tensors that the oracle needs by their order."""
        joined: dict[str, str] = {}
        names = sorted(self.values, key=lambda name: _word(name) in self.outputs)
        for is_alike in (
            lambda key, name: key == _word(name),
            lambda key, name: _is_part_of(key, _word(name)) and self._is_of_its_kind(key, name),
            lambda key, name: self.is_needed(key) and self._is_a_tensor(name) and _word(name) not in _FOR_A_RESULT,
        ):
            for key in (key for key in self.keys if key not in joined):
                if name := next((name for name in names if name not in joined.values() and is_alike(key, name)), None):
                    joined[key] = name
        return joined

    def is_needed(self, key: str) -> bool:
        return key in self.spec.inputs and not self.spec.inputs[key].when

    def shapes_of(self, key: str) -> list[list[int]]:
        """In each call that gives it a tensor."""
        given = ((call, call["arguments"].get(self.joined.get(key))) for call in self.calls)
        return [call["tensors"][value["tensor"]]["shape"] for call, value in given if _is_a_tensor(value)]

    def _is_of_its_kind(self, key: str, name: str) -> bool:
        return self._is_a_tensor(name) if key in self.spec.inputs else not isinstance(self.values[name], dict | list)

    def _is_a_tensor(self, name: str) -> bool:
        return _is_a_tensor(self.values[name])

    @cached_property
    def _spare(self) -> list[str]:
        return [name for name in self.values if name not in self.joined.values() and "." not in name]

    @cached_property
    def destinations(self) -> dict[int, str]:
        """The arguments that take results, by the results' places. A kernel that returns nothing works in place."""
        found = {}
        for place, (key, output) in enumerate(self.outputs.items()):
            words = (key, *(() if place else _FOR_A_RESULT))
            names = [name for name in self._spare if _word(name) in words and self._is_a_tensor(name)]
            if self.returned == 0:
                inputs = [key] if key in self.spec.inputs else self._inputs_shaped(output.shape, bool(output.when))
                names += [self.joined[each] for each in inputs if each in self.joined]
            if names:
                found[place] = names[0]
        return found

    def _inputs_shaped(self, shape: Expression | None, are_optional: bool) -> list[str]:
        inputs = {key: each for key, each in self.spec.inputs.items() if bool(each.when) == are_optional}
        return [key for key, each in inputs.items() if shape and each.shape and each.shape.text == shape.text]

    @cached_property
    def dimension(self) -> str | None:
        """The argument that says where the rows lie, if the oracle turns rows into rows."""
        shapes = [next(iter(tensors.values())).shape for tensors in (self.spec.inputs, self.outputs)]
        names = [name for name in self._spare if name in _FOR_A_DIMENSION and type(self.values[name]) is int]
        return names[0] if names and all(len(items_of(shape)) == 2 for shape in shapes) else None

    @property
    def missing(self) -> list[str]:
        """The tensors that the oracle needs, and that no argument stands for."""
        return [key for key in self.keys if key not in self.joined and self.is_needed(key)]

    @cached_property
    def unused(self) -> dict[str, str]:
        """The arguments that may change the answer, though the oracle has no use for them. Each has code that tells."""
        used = (*self.destinations.values(), self.dimension, *(name.partition(".")[0] for name in self.joined.values()))
        found = {}
        for name in (name for name in self._spare if name not in (*used, "self") and not _is_a_knob(name)):
            given = self._given(name)
            harmless = [value for value in given if self._is_harmless(name, value)]
            if len(harmless) < len(given):
                plain = [value for value in harmless if isinstance(value, int | float | str)]
                found[name] = f"{name} not in {[None, *plain]!r}" if plain else f"{name} is not None"
        return found

    def _is_harmless(self, name: str, value: Any) -> bool:
        """Whether it leaves its option off, or only repeats sizes that the tensors show."""
        if type(value) is float or (type(value) is int and _ADDED.search(name)):
            return value == 0 or (value == 1 and not _ADDED.search(name))
        if value is None or (name in self.defaults and value == self.defaults[name] and not _may_be_on(value)):
            return True
        if not _SIZE.fullmatch(name):
            return False
        items = next(iter(value.values())) if isinstance(value, dict) and "tensor" not in value else [value]
        return isinstance(items, list) and all(type(item) is int and item in self._shown_sizes for item in items)

    @cached_property
    def _shown_sizes(self) -> set[int]:
        """And -1, which stands for any."""
        return {size for call in self.calls for form in call["tensors"] for size in form["shape"] if size > 1} | {-1}

    def _given(self, name: str) -> list[Any]:
        """Its distinct values."""
        every = [call["arguments"].get(name, self.defaults.get(name)) for call in self.calls]
        return [value for place, value in enumerate(every) if value not in every[:place]]

    @property
    def integer_dtypes(self) -> dict[int, str]:
        """Of the kernel's results that are indices, by their places."""
        dtypes = self.calls[0]["about"].get("gives", ())[: len(self.outputs)]
        return {place: dtype for place, dtype in enumerate(dtypes) if dtype in ("torch.int32", "torch.int64")}

    def code_for(self, key: str) -> str:
        if not (name := self.joined.get(key)):
            return self._usual(key)
        first = next(iter(self.spec.inputs.values()))
        if self.dimension and key in self._inputs_shaped(first.shape, False):
            return f"{name}.movedim({self.dimension}, -1)"
        if (off := self._spelling_of_none(key, name)) is not None:
            return f"None if {name} == {off} else {name}"
        usual = self._usual(key) if "." not in name and None in self._given(name) else "None"
        return name if usual == "None" else f"{usual} if {name} is None else {name}"

    def _spelling_of_none(self, key: str, name: str) -> Any:
        """As in `softcap=0.0` or `window=-1`, for an option that the spec turns off with None."""
        with suppress(SpecError, KeyError):
            if self._as_code(key) == "None":
                for value in (self.values[name], *self._given(name)):
                    is_zero_off = type(value) is float or (self.defaults.get(name) == 0 and not name.endswith(_SIDES))
                    if type(value) in (int, float) and (value == -1 or (value == 0 and is_zero_off)):
                        return value
        return None

    def _usual(self, key: str) -> str:
        with suppress(SpecError, KeyError):
            return self._by_the_form_of_the_result(key) or self._as_code(key)
        return "None"

    def _as_code(self, key: str) -> str:
        """A param may follow from sizes, as attention's scale does."""
        if key in self._sizes:
            return self._sizes[key]
        if key not in self.spec.params:
            return _literal(CONSTANTS[key])
        expression = self.spec.params[key]
        parts = {name: self._as_code(name) for name in expression.names}
        if isinstance(expression.tree, tuple) or not any(".shape[" in part for part in parts.values()):
            return _literal(Scope({}, self.spec.params)[key])
        for node in ast.walk(tree := copy.deepcopy(expression.tree)):
            if isinstance(node, ast.Name) and node.id in parts:
                node.id = f"({parts[node.id]})"
        return ast.unparse(ast.parse(ast.unparse(tree))).removeprefix("1 * ")

    @cached_property
    def _sizes(self) -> dict[str, str]:
        """The code for each axis that some argument's shape shows."""
        found: dict[str, str] = {}
        for key, name in self.joined.items():
            items = items_of(each.shape) if (each := self.spec.inputs.get(key)) and not each.when else ()
            for place, item in enumerate(items, -len(items)):
                found.setdefault(item.text, f"{name}.shape[{place}]")
        return found

    def _by_the_form_of_the_result(self, key: str) -> str | None:
        """For a param that decides whether the result is one number, as a loss's reduction does."""
        shape, is_a_number = next(iter(self.outputs.values())).shape, self.calls[0]["about"].get("gives_a_number")
        if not (shape and key in shape.names and self.spec.domain) or is_a_number is None:
            return None
        lists = [axis for axis in self.spec.domain.axes if isinstance(axis, Axis) and key in axis.names]
        for choice in ({}, *({key: row[key]} for axis in lists for row in axis.rows.values())):
            scope = Scope(dict.fromkeys(self._sizes, 1) | choice, self.spec.params)
            with suppress(SpecError):
                if not items_of(shape) and (shape(scope) == []) == is_a_number:
                    return _literal(scope[key])
        return None


def _defaults(calls: Sequence[Call]) -> dict[str, Any]:
    """A pair that is off, as `window=(-1, -1)` is, stands for nothing of an oracle's."""
    defaults = calls[0]["about"]["defaults"]
    return {name: value for name, value in defaults.items() if not isinstance(value, list) or _may_be_on(value)}


def _values(calls: Sequence[Call], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Each argument as it is stored, in order. A module's parameters and numbers come too, as in `self.weight`."""
    found: dict[str, Any] = {}
    for call in sorted(calls, key=lambda call: -call["positional"]):
        found |= {name: value for name, value in call["arguments"].items() if found.get(name) is None}
    found |= {name: value for name, value in defaults.items() if name not in found}
    for name, value in list(found.items()):
        if isinstance(value, dict) and (attributes := value.get("module")):
            [pairs] = attributes["_parameters"].values()
            own = {key: item for key, item in attributes.items() if key[0] != "_" and key != "training"}
            found |= {f"{name}.{key}": item for key, item in (*pairs, *own.items())}
    return found


def _is_a_knob(name: str) -> bool:
    return bool(_TUNING.fullmatch(name) and not _EITHER.fullmatch(name))


def _may_be_on(default: Any) -> bool:
    """As `zero_centered=True`, `window=(128, 0)` and `activation="silu"` are."""
    if isinstance(default, list):
        return any(map(_may_be_on, default))
    if isinstance(default, str):
        return default.lower() not in ("", "none", "auto", "default")
    return isinstance(default, int | float) and default > 0


def _is_a_tensor(value: Any) -> bool:
    return isinstance(value, dict) and "tensor" in value


def _is_part_of(key: str, word: str) -> bool:
    if word.endswith(_SIDES):
        return False
    return key in word if len(key) > 2 else word in (f"top{key}", f"top_{key}")


def _word(name: str) -> str:
    return name.rpartition(".")[2].lower()


def items_of(shape: Expression | None) -> tuple[Expression, ...]:
    """Of a shape that is written as a list."""
    return shape.tree if shape and isinstance(shape.tree, tuple) else ()


def _literal(value: Any) -> str:
    return f"torch.{value}" if str(value) in DTYPES else repr(value)
