"""Things that are valid YAML, but are most likely not what was meant: `4,096`, and `no` as an axis value."""

import re
from collections.abc import Iterator

from kernelgate.model.errors import Place, SpecError
from kernelgate.spec.document import Node

_PROSE = ("summary", "extends", "oracle", "call", "from", "requires", "match", "skip_checks")
_NAMES_BELOW = ("params", "kwargs", "axes", "grids", "inputs", "outputs", "implementations")
_GROUPED_DIGITS = re.compile(r"(?<![\w.])[1-9]\d{0,2}(?:,\d{3})+(?![\w.])")
_WORDS = {"yes": "true", "on": "true", "no": "false", "off": "false"}


def inspect(root: Node) -> tuple[str, ...]:
    """Raises SpecError for a sure slip. Gives a warning for each that could be meant."""
    return tuple(dict.fromkeys(_walk(root, "", set())))


def _walk(node: Node, key: str, seen: set[tuple[int, bool]], in_axes: bool = False) -> Iterator[str]:
    """`key` is the nearest key of the format above this node, and `seen` holds what an alias may lead to again."""
    if not isinstance(node.value, list | dict):
        yield from _scalar(node, in_axes)
    elif (id(node.value), in_axes) in seen:
        return
    elif isinstance(node.value, list):
        seen.add((id(node.value), in_axes))
        if any(item.follows_comma for item in node.value):
            yield from _thousands(_as_typed(node.value), node.value)
        for item in node.value:
            yield from _walk(item, key, seen, in_axes)
    else:
        seen.add((id(node.value), in_axes))
        for name, item in node.value.items():
            if key in _NAMES_BELOW:  # the user chose this name, so it says nothing
                yield from _walk(item, "", seen, key == "axes")
            elif name not in _PROSE:
                yield from _walk(item, name, seen)


def _scalar(node: Node, in_axes: bool) -> Iterator[str]:
    if not isinstance(node.value, str) or (in_axes and node.is_quoted):
        return
    if not in_axes:
        yield from _thousands(re.sub(r"'[^']*'|\"[^\"]*\"", "''", node.text), [node])
    elif _GROUPED_DIGITS.fullmatch(node.text):
        raise SpecError(node.place, f"`{node.text}` is text here; write {node.text.replace(',', '')}, or quote it")
    elif re.fullmatch(r"[\d.]+ ?\^ ?-?\d+", node.text):
        raise SpecError(node.place, f"`{node.text}` is text here, as an axis value is a literal; write the number out")
    elif meant := "null" if node.text == "None" else _WORDS.get(node.text.lower()):
        yield (
            f"{node.place}: the axis value `{node.text}` is text, and any text counts as true; "
            f"write {meant}, or quote it if text is meant"
        )


def _as_typed(items: list[Node]) -> str:
    """A list's numbers with their commas and spaces. Any other item is `_`."""
    words = [item.text if type(item.value) is int else "_" for item in items]
    commas = ["," if item.follows_comma else ", " for item in items]
    return "".join(comma + word for comma, word in zip(commas, words, strict=True)).lstrip(", ")


def _thousands(text: str, nodes: list[Node]) -> Iterator[str]:
    """`[64,128]` is two numbers, and `[64, 4,096]` is a slip. What lies between gets a warning."""
    for match in _GROUPED_DIGITS.finditer(text):
        groups, number = match[0].split(","), int(match[0][:400].replace(",", ""))
        before, after = text[: match.start()], text[match.end() :]
        has_leading_zero = any(group.startswith("0") for group in groups)
        is_in_a_longer_run = re.search(r"\w,$", before) or re.match(r",\w", after)  # as in [32,64,128]
        has_spaces_beside = before.endswith(", ") or after.startswith(", ")
        # 16,384 is a size, but 128,256 is as likely two.
        is_usual_size = number % 256 in (255, 0, 1) and not all(int(group).bit_count() == 1 for group in groups)
        place = _place_of(match, nodes)
        cause = f"`{match[0]}` is read as {' and '.join(str(int(group)) for group in groups)}"
        mend = f"write {number} for one number, or put a space after each comma"
        if has_leading_zero or (has_spaces_beside and is_usual_size and not is_in_a_longer_run):
            raise SpecError(place, f"{cause}; {mend}")
        if (has_spaces_beside or is_usual_size) and not is_in_a_longer_run:
            yield f"{place}: {cause}; {mend}"


def _place_of(match: re.Match[str], nodes: list[Node]) -> Place:
    return nodes[min(match.string.count(",", 0, match.start()), len(nodes) - 1)].place
