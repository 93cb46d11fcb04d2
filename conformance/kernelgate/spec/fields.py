"""Turn YAML nodes into the values of the spec model's fields, or say what is wrong with them."""

import keyword
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, TypeVar

from kernelgate.model.errors import Place, SpecError, unknown
from kernelgate.spec import vocabulary
from kernelgate.spec.document import Node
from kernelgate.spec.expressions import Expression
from kernelgate.spec.plans import Function

T = TypeVar("T")
VERSION = 1
MAX_GENERATED = 100_000


def expect(node: Node, kind: type[T], description: str) -> T:
    if type(node.value) is not kind:
        found = {"dict": "a mapping", "list": "a list"}.get(type(node.value).__name__, repr(node.text or None))
        raise SpecError(node.place, f"expected {description}, not {found}")
    return node.value


def text(node: Node) -> str:
    if isinstance(node.value, list | dict) or not node.text.strip():
        raise SpecError(node.place, "expected text")
    return node.text


def flag(node: Node) -> bool:
    return expect(node, bool, "true or false")


def number(node: Node) -> float:
    return float(node.value) if type(node.value) is int else expect(node, float, "a number")


def count(node: Node) -> int | Literal["auto"]:
    if node.value == "auto":
        return "auto"
    if not 1 <= expect(node, int, "`auto` or a number of cases") <= MAX_GENERATED:
        raise SpecError(node.place, f"a grid can generate from 1 to {MAX_GENERATED:,} cases, not {node.text}")
    return int(node.value)


def version(node: Node) -> int:
    if node.value != VERSION or type(node.value) is not int:
        hint = "; remove the quotes" if node.value == str(VERSION) else ""
        raise SpecError(node.place, f"this kernelgate reads version {VERSION}, not {node.text!r}{hint}")
    return VERSION


def check_version(root: Node) -> None:
    """Comes first, before a later version's keys are called unknown."""
    if isinstance(root.value, dict) and "version" in root.value:
        version(root.value["version"])


def kernel(node: Node) -> Function:
    """Its file need not exist until a case is to call it."""
    return Function.parse(text(node), node.place.file.parent, node.place)


def function(node: Node) -> Function:
    return kernel(node).existing()


def pattern(node: Node) -> str:
    try:
        return re.compile(text(node)).pattern
    except re.error as error:
        raise SpecError(node.place, f"not a valid regular expression: {error}") from None


def is_device_type(name: str) -> bool:
    """A vendor's package can add any device type, so only what looks like a slip is refused."""
    slip = name == "gpu" or any(sorted(name) == sorted(other) or name in other for other in vocabulary.DEVICES)
    return name in vocabulary.DEVICES or (not slip and bool(re.fullmatch(r"[a-z][a-z_]*[a-z]", name)))


def device(node: Node) -> str:
    if not is_device_type(name := text(node)):
        raise SpecError(node.place, unknown("device type", name, ["cuda"] if name == "gpu" else vocabulary.DEVICES))
    return name


def library(node: Node) -> str:
    if (name := text(node)) not in vocabulary.ARRAYS:
        raise SpecError(node.place, unknown("library of arrays", name, vocabulary.ARRAYS))
    return name


def requirements(node: Node) -> tuple[Path | str, ...]:
    return tuple(map(_requirement, expect(node, list, "a list of module names or files")))


def _requirement(node: Node) -> Path | str:
    if text(node).endswith((".py", ".so")):
        return (node.place.file.parent / node.text).resolve()
    if not all(part.isidentifier() for part in node.text.split(".")):
        raise SpecError(node.place, f"{node.text!r} is neither a name that Python can import, nor a .py or .so file")
    return node.text


def lacked(node: Node) -> tuple[str, ...]:
    return tuple(sorted(set(map(text, expect(node, list, "a list of features, such as [nan]")))))


def names(node: Node) -> tuple[str, ...]:
    return tuple(map(text, expect(node, list, "a list of names")))


def expressions(node: Node) -> tuple[Expression, ...]:
    return tuple(map(Expression.of, expect(node, list, "a list of expressions")))


def variable(name: str, place: Place) -> str:
    if not name.isidentifier() or keyword.iskeyword(name):
        hint = "; if it is part of an expression, quote it" if ")" in name else ""
        raise SpecError(place, f"{name!r} cannot be a name: it must be valid as a Python argument{hint}")
    return name


def label(name: str, place: Place) -> str:
    if not re.fullmatch(r"[\w.+-]+", name):
        raise SpecError(place, f"{name!r} becomes part of case ids: use letters, digits and _ . + -")
    return name


def named(check: Callable[[str, Place], str]) -> Callable[[Node], dict[str, Node]]:
    """A reader for a mapping whose keys the user chooses."""
    return lambda node: {
        check(name, item.place): item for name, item in expect(node, dict, "a mapping of names").items()
    }


def removal(node: Node, read: Callable[[Node], T]) -> T | Place:
    """A section, or the place of the null that removes one."""
    return node.place if node.value is None else read(node)


def skipped_checks(node: Node) -> dict[str, str]:
    items = expect(node, dict, "a mapping of checks to reasons")
    for name, reason in items.items():
        if name not in vocabulary.CHECKS:
            raise SpecError(reason.place, unknown("check", name, vocabulary.CHECKS))
        if name not in vocabulary.SKIPPABLE_CHECKS:
            raise SpecError(reason.place, f"the check '{name}' cannot be skipped")
        if not isinstance(reason.value, str) or not reason.value.strip():
            raise SpecError(reason.place, f"give the reason for skipping '{name}'")
    return {name: reason.text for name, reason in items.items()}


def fill(node: Node) -> tuple[str | None, Expression]:
    """A fill's name and its arguments, or no name and an expression that gives one."""
    if not isinstance(node.value, dict):
        return None, Expression.of(node)
    if len(node.value) != 1:
        raise SpecError(node.place, "a fill with arguments has one key, as in {normal: [0, 2]}")
    [(name, arguments)] = node.value.items()
    if name not in vocabulary.FILLS_WITH_ARGUMENTS:
        raise SpecError(arguments.place, unknown("fill with arguments", name, vocabulary.FILLS_WITH_ARGUMENTS))
    return name, Expression.of(arguments)


def ignore(node: Node) -> Expression | Function:
    if isinstance(node.value, dict) and list(node.value) == ["from"]:
        return function(node.value["from"])
    if not isinstance(node.value, str):
        raise SpecError(node.place, 'expected {from: FUNCTION} or a slice; quote it, as in "[..., used:]"')
    return Expression.of_slice(node)


def tolerance(node: Node) -> dict[str, Expression]:
    """Rules and their limits. `none` gives no rules. A key under `auto` gets a name such as `auto.steps`."""
    if node.value == "none":
        return {}
    on = Node(True, node.place, "true")
    rules = {node.value: on} if isinstance(node.value, str) else expect(node, dict, "a rule or a mapping of rules")
    if not rules:
        raise SpecError(node.place, "the tolerance has no rule")
    for name, limit in rules.items():
        if name not in (known := vocabulary.PLAIN_RULES + vocabulary.RULES_WITH_LIMIT):
            hint = "; if it is part of an expression, quote it" if ")" in name else ""
            if name in vocabulary.AUTO_KEYS:
                raise SpecError(limit.place, f"'{name}' belongs under `auto`, as in {{auto: {{{name}: bfloat16}}}}")
            raise SpecError(limit.place, unknown("rule", name, known) + hint)
        if name in vocabulary.RULES_WITH_LIMIT and (limit is on or limit.value is None):
            raise SpecError(limit.place, f"the rule '{name}' needs a limit, as in {{{name}: 1}}")
    declared = {}
    if "auto" in rules and isinstance(rules["auto"].value, dict):
        declared = {f"auto.{key}": value for key, value in precision(rules["auto"]).items()}
        rules = rules | {"auto": on}
    elif "auto" in rules and _looks_like_a_limit(rules["auto"].value):
        raise SpecError(
            rules["auto"].place, "`auto` takes no limit; declare a precision, as in {auto: {steps: bfloat16}}"
        )
    return declared | {
        name: Expression.of(limit)
        if name in vocabulary.RULES_WITH_LIMIT
        else Expression.of_condition(on if limit.value is None else limit)
        for name, limit in rules.items()
    }


def gradient(node: Node) -> dict[str, Expression]:
    """The rules for a tensor's gradient. `false` gives none."""
    if isinstance(node.value, bool):
        return tolerance(Node("auto", node.place, "auto")) if node.value else {}
    keys = expect(node, dict, "true, false, or {tolerance: RULE}")
    for key, item in keys.items():
        if key != "tolerance":
            raise SpecError(
                item.place, f"{unknown('key', key, ['tolerance'])}, as in grad: {{tolerance: {{{key}: ...}}}}"
            )
    if not (rules := tolerance(keys.get("tolerance", Node("auto", node.place, "auto")))):
        raise SpecError(node.place, "a gradient needs a rule; for none, say `grad: false`")
    return rules


def _looks_like_a_limit(value: Any) -> bool:
    names = ("dtype", *vocabulary.PRECISIONS, *vocabulary.DTYPE_ALIASES)
    return type(value) in (int, float) or value in names


def precision(node: Node) -> dict[str, Expression]:
    keys = expect(node, dict, "keys of `auto`, as in {steps: bfloat16}")
    for key, value in keys.items():
        if key not in vocabulary.AUTO_KEYS and not key.startswith(vocabulary.OF_AN_INPUT):
            known = (*vocabulary.AUTO_KEYS, f"{vocabulary.OF_AN_INPUT}NAME")
            raise SpecError(value.place, unknown("key of `auto`", key, known))
        if value.value is None:
            raise SpecError(value.place, f"'{key}' needs a dtype, tf32, or a number of significand bits")
    return {key: Expression.of(value) for key, value in keys.items()}
