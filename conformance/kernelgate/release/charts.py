"""The page's picture of what was proved of an implementation: for each axis, a square for each value and dtype.

The values are read from the cases' ids, so no spec is needed. A policy adds those that the domain promises.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from kernelgate.release.rows import Row
from kernelgate.report.coverage import Promise
from kernelgate.spec.axes import parts_of
from kernelgate.spec.variations import is_variation
from kernelgate.spec.vocabulary import DTYPES

FAILED, PASSED, UNJUDGED = STATES = "failed", "passed", "not judged"  # a square shows the first that it has
_MOST_EXACT = 8  # sizes of an axis that get a column each, in place of one for each octave
_MOST_COLUMNS = 40
_ANY = ""  # for the dtype of a case that names none

_Tally = dict[tuple[str, str], Counter[str]]  # of one axis: by value and dtype, the cases in each state


class Square(NamedTuple):
    conditions: list[str]  # that its cases meet, such as `n=64..127` and `dtype=float16`
    counts: dict[str, int]  # by state, the worst first. Empty if nothing was tried


class Chart(NamedTuple):
    title: str
    columns: list[str]
    lines: dict[str, list[Square]]  # by dtype, or by tensor
    note: str = ""


def charts_of(rows: Iterable[Row], promise: Promise | None) -> list[Chart]:
    promise = promise or Promise({}, {}, [])
    tallies = _tallies(rows)
    dtypes = sorted({*promise.lists.get("dtype", ()), *(dtype for tally in tallies.values() for _, dtype in tally)})
    names = list(dict.fromkeys([*promise.ranges, *promise.lists, *tallies]))
    axes = [name for name in names if not is_variation(name) and (name != "dtype" or len(names) == 1)]
    charts = [_of_an_axis(name, tallies.get(name, {}), dtypes, promise) for name in axes]
    varied = {name: tallies[name] for name in sorted(tallies) if is_variation(name)}
    return [chart for chart in (*charts, *_of_variations(varied)) if chart.columns]


def _state(row: Row) -> str:
    """A pass that the gate does not accept proves nothing, and a waived failure is still a failure."""
    if not row.record:
        return UNJUDGED
    verdict = row.record.verdict
    return FAILED if verdict.findings else PASSED if row.outcome == "passed" and verdict.has_compared else UNJUDGED


def _tallies(rows: Iterable[Row]) -> dict[str, _Tally]:
    parts: defaultdict[tuple[str, str], list[str]] = defaultdict(list)  # by dtype and state
    for row in rows:
        if not (row.message or row.is_a_call):  # a test's parameters are no axes
            unused = row.record.verdict.unused_layouts if row.record else ()
            own = [part for part in parts_of(row.id.split("/", 3)[-1]) if part.partition("=")[0] not in unused]
            dtype = next((part[6:] for part in own if part.startswith("dtype=")), _ANY)
            parts[dtype if dtype in DTYPES else _ANY, _state(row)] += own
    tallies: defaultdict[str, _Tally] = defaultdict(lambda: defaultdict(Counter))
    for (dtype, state), found in parts.items():
        for part, count in Counter(found).items():
            name, is_named, value = part.partition("=")
            if is_named:
                tallies[name][value, dtype][state] += count
    return tallies


def _of_an_axis(name: str, tally: _Tally, dtypes: Sequence[str], promise: Promise) -> Chart:
    values = list(dict.fromkeys([*promise.lists.get(name, ()), *(value for value, _ in tally)]))
    ends, note = promise.ranges.get(name, []), ""
    are_sizes = all(value.isascii() and value.isdecimal() for value in values) and min(ends, default=0) >= 0
    if are_sizes and name not in promise.lists and (ends or len(values) > _MOST_EXACT):
        octaves = [size.bit_length() for size in (*map(int, values), *ends)]
        columns = {_octave(bits): _short(1 << bits >> 1) for bits in range(min(octaves), max(octaves) + 1)}
        merged = _merged(tally, lambda value, dtype: (_octave(int(value).bit_length()), dtype))
        judged = [int(value) for (value, _), counts in tally.items() if counts[PASSED] or counts[FAILED]]
        note = f"judged from {min(judged):,} to {max(judged):,}" if judged else "never judged"
        note += f"; promised from {ends[0]:,} to {ends[1]:,}" if ends else ""
    else:
        failed = {value for (value, _), counts in tally.items() if counts[FAILED]}
        kept = sorted(values, key=lambda value: value not in failed)[:_MOST_COLUMNS]
        columns, merged = {value: value for value in sorted(kept, key=_in_order)}, tally
        note = f"and {len(values) - len(kept):,} more values" if len(kept) < len(values) else ""
    # Only some grids may have the axis, and they may name no dtype.
    seen = {dtype for _, dtype in tally}
    lines = {
        dtype: [
            _square([f"{name}={column}", *[f"dtype={dtype}"] * bool(dtype)], merged.get((column, dtype)))
            for column in columns
        ]
        for dtype in [dtype for dtype in dtypes if dtype or dtype in seen] or [_ANY]
    }
    return Chart(name, list(columns.values()), lines, note)


def _of_variations(tallies: dict[str, _Tally]) -> Iterator[Chart]:
    """One chart of layouts and one of values, with a line for each tensor."""
    kinds: defaultdict[str, dict[str, _Tally]] = defaultdict(dict)
    for name, tally in tallies.items():
        tensor, _, kind = name.rpartition(".")
        kinds[kind][tensor] = _merged(tally, lambda value, _: (value, _ANY))
    for kind, tensors in kinds.items():
        columns = sorted({value for tally in tensors.values() for value, _ in tally})
        lines = {
            tensor: [_square([f"{tensor}.{kind}={value}"], tally.get((value, _ANY))) for value in columns]
            for tensor, tally in tensors.items()
        }
        yield Chart(kind, columns, lines, "in any dtype")


def _merged(tally: _Tally, key: Callable[[str, str], tuple[str, str]]) -> _Tally:
    merged: _Tally = defaultdict(Counter)
    for (value, dtype), counts in tally.items():
        merged[key(value, dtype)].update(counts)
    return merged


def _square(conditions: list[str], counts: Counter[str] | None) -> Square:
    return Square(conditions, {state: counts[state] for state in STATES if counts and counts[state]})


def _octave(bits: int) -> str:
    """The sizes that have this many bits."""
    return str(bits) if bits < 2 else f"{2 ** (bits - 1)}..{2**bits - 1}"


def _short(size: int) -> str:
    return next(
        (f"{size >> bits}{unit}" for bits, unit in ((30, "G"), (20, "M"), (10, "K")) if size >> bits), str(size)
    )


def _in_order(value: str) -> tuple[float, str]:
    """Numbers by their size, and then words."""
    try:
        return float(value), ""
    except ValueError:
        return float("inf"), value
