"""Read YAML 1.2 into nodes that know their line.

PyYAML's own constructors follow YAML 1.1, keep the last of two equal keys and forget lines,
so only its parser is used.
"""

import codecs
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from kernelgate.model.errors import Place, SpecError

MAX_BYTES = 16 * 2**20
MAX_DEPTH = 32
MAX_NODES = 5_000_000  # with aliases expanded

_SCALARS: list[tuple[re.Pattern[str], Callable[[str], Any]]] = [
    (re.compile(r"[-+]?[0-9]{1,400}"), int),
    (re.compile(r"0o[0-7]{1,400}|0x[0-9a-fA-F]{1,400}"), lambda text: int(text, 0)),
    (re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?"), float),
    (re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)"), lambda text: float(text.replace(".", ""))),
    (re.compile(r"true|True|TRUE|false|False|FALSE"), lambda text: text.lower() == "true"),
    (re.compile(r"|~|null|Null|NULL"), lambda text: None),
]


@dataclass(frozen=True, slots=True)
class Node:
    """A scalar, a list of nodes or a dict of nodes. A mapping's value stands at its key's line."""

    value: Any
    place: Place
    text: str = ""  # a scalar, as written
    size: int = 1
    height: int = 0
    is_quoted: bool = False
    follows_comma: bool = False  # with no space between, as the 096 does in [4,096]


def read(path: Path) -> Node:
    """The one document in a file."""
    return parse(_decode(path), path)


def parse(text: str, path: Path) -> Node:
    """The one document in a text. Errors name `path` as its place."""
    try:
        return _Builder(path, yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(path, text, error) from None
    except yaml.reader.ReaderError as error:
        character = chr(error.character)
        line = text.count("\n", 0, max(text.find(character), 0)) + 1
        raise SpecError(Place(path, line), f"YAML does not allow the character {character!r}") from None


def _decode(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SpecError(Place(path, 1), f"cannot read the file: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise SpecError(Place(path, 1), f"the file is larger than {MAX_BYTES >> 20} MiB")
    try:
        return data.decode("utf-16" if data[:2] in (codecs.BOM_LE, codecs.BOM_BE) else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SpecError(Place(path, line), "the text is not UTF-8; save the file as UTF-8") from None


def _syntax_error(path: Path, text: str, error: yaml.MarkedYAMLError) -> SpecError:
    lines = text.splitlines() or [""]
    line = min(error.problem_mark.line + 1 if error.problem_mark else 1, len(lines))
    cause = f"not valid YAML: {error.problem}"
    if "nesting" in cause:  # the parser looks ahead, and can meet its own limit before ours
        cause = f"nested more than {MAX_DEPTH} levels deep"
    elif "\t" in lines[line - 1]:
        cause += "; indent with spaces, not tabs"
    elif "flow" in (error.context or ""):
        line = _unclosed_bracket(lines) or line
        cause += "; close the bracket, or if an expression holds brackets, quote it"
    elif re.search(r":\s+[\[\"'*]", lines[line - 1]):
        cause += "; if the value is an expression, quote it whole"
    return SpecError(Place(path, line), cause)


def _unclosed_bracket(lines: list[str]) -> int | None:
    """The line of a bracket that is never closed. The parser only stumbles some lines later."""
    opened = []
    for number, line in enumerate(lines, 1):
        for bracket in re.findall(r"[\[\]{}]", line.partition(" #")[0]):
            if bracket in "[{":
                opened.append(number)
            elif opened:
                opened.pop()
    return opened[0] if opened else None


class _Builder:
    def __init__(self, path: Path, events: Iterator[Any]) -> None:
        self.path, self.events = path, events
        self.anchors: dict[str, Node] = {}

    def document(self) -> Node:
        next(self.events)
        if isinstance(next(self.events), yaml.StreamEndEvent):
            raise SpecError(Place(self.path, 1), "the file is empty")
        node = self.node(next(self.events), 0)
        next(self.events)
        if not isinstance(event := next(self.events), yaml.StreamEndEvent):
            raise SpecError(Place(self.path, event.start_mark.line + 1), "a file holds one document only")
        return node

    def node(self, event: Any, depth: int) -> Node:
        place = Place(self.path, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise SpecError(place, f"no anchor &{event.anchor} is complete before this alias")
            return replace(self.anchors[event.anchor], place=place, follows_comma=False)
        if event.tag:
            raise SpecError(place, f"YAML tags are not allowed: {event.tag}")
        if isinstance(event, yaml.ScalarEvent):
            node = Node(
                event.value if event.style else _scalar(event.value), place, event.value, is_quoted=bool(event.style)
            )
        else:
            node = self.collection(event, place, depth)
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def collection(self, start: Any, place: Place, depth: int) -> Node:
        children = []
        last_end = None
        while depth < MAX_DEPTH and not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            child = self.node(event, depth + 1)
            is_scalar = isinstance(event, yaml.ScalarEvent)
            if start.flow_style and is_scalar and last_end == event.start_mark.index - 1:
                child = replace(child, follows_comma=True)
            last_end = event.end_mark.index if is_scalar else None
            children.append(child)
        height = 1 + max((child.height for child in children), default=0)
        if depth + height > MAX_DEPTH:
            raise SpecError(place, f"nested more than {MAX_DEPTH} levels deep")
        size = 1 + sum(child.size for child in children)
        if size > MAX_NODES:
            raise SpecError(place, f"more than {MAX_NODES:,} values, with aliases expanded")
        value = _mapping(children) if isinstance(start, yaml.MappingStartEvent) else children
        return Node(value, place, size=size, height=height)


def _scalar(text: str) -> Any:
    return next((convert(text) for pattern, convert in _SCALARS if pattern.fullmatch(text)), text)


def _mapping(children: list[Node]) -> dict[str, Node]:
    entries: dict[str, Node] = {}
    written: dict[str, Place] = {}
    for key, value in zip(children[::2], children[1::2], strict=True):
        if isinstance(key.value, list | dict):
            raise SpecError(key.place, "a key must be plain text; write several names as `a, b`")
        if key.follows_comma and re.fullmatch(r"\d{3}", key.text) and value.value is None:
            raise SpecError(key.place, f"YAML split a number at the comma before `{key.text}`; write it with no comma")
        if key.text in written:
            raise SpecError(key.place, f"duplicate key '{key.text}', first on line {written[key.text].line}")
        written[key.text] = key.place
        if key.text != "<<":
            entries[key.text] = replace(value, place=key.place)
            continue
        for merged in value.value if isinstance(value.value, list) else [value]:
            if not isinstance(merged.value, dict):
                raise SpecError(key.place, "`<<` merges mappings only")
            entries |= {name: node for name, node in merged.value.items() if name not in entries}
    return entries
