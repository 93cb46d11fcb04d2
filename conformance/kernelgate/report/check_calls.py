"""A test's calls of `check`, as the properties of its one testcase.

The worst call has the names that a case has, and each other has them after a prefix such as `call2.`. All lie between
`check.test` and `check.calls`, so that they are never confused with the test's own properties.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence

from kernelgate.model.errors import printable
from kernelgate.model.records import Record
from kernelgate.report import properties
from kernelgate.report.groups import rank

FIRST, _LAST = "check.test", "check.calls"
IMPLEMENTATION = "check"  # in an id


def identifier(test: str, number: int) -> str:
    """Such as `tests.test_norm.test_rms/check/call1/7-1000`, for `tests/test_norm.py::test_rms[7-1000]`.

    The test's function stands for a spec, so its failures count as one fault whatever its parameters.
    """
    file, _, rest = test.partition("::")
    function, _, parameters = rest.partition("[")
    dotted = re.sub("/|::", ".", f"{file.removesuffix('.py')}::{function}").lstrip(".")
    return "/".join(filter(None, [dotted, IMPLEMENTATION, f"call{number}", parameters.removesuffix("]")]))


def encode(records: Sequence[Record]) -> list[tuple[str, str]]:
    worst = min(records, key=_severity)
    pairs = [(FIRST, printable(worst.test))]
    for number, record in enumerate(records, 1):
        prefix = "" if record is worst else f"call{number}."
        own = properties.encode(record) + [("tolerated", "true")] * record.is_tolerated
        pairs += [(prefix + name, value) for name, value in own]
    return [*pairs, (_LAST, str(len(records)))]


def _severity(record: Record) -> tuple[bool, float, float]:
    fault = record.fault
    return record.is_tolerated, rank(fault) if fault else math.inf, -(record.verdict.margin or 0)


def decode(pairs: Sequence[tuple[str, str]], failure: str | None) -> list[Record]:
    """Raises ValueError. `failure` is the test's text, if it failed. If not, it expected any failure of a call."""
    names = [name for name, _ in pairs]
    if _LAST not in names[(first := names.index(FIRST)) :]:
        raise ValueError(f"it lacks the property {_LAST!r}")
    calls: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for name, value in pairs[first + 1 : (last := names.index(_LAST, first))]:
        prefix = match[0] if (match := re.match(r"call\d+\.", name)) else ""
        calls[prefix][name.removeprefix(prefix)] = value
    if str(len(calls)) != pairs[last][1]:
        raise ValueError(f"it has the properties of {len(calls)} calls, and {_LAST!r} is {pairs[last][1]!r}")
    records = [properties.decode(properties.upgraded(call, "")) for call in calls.values()]
    for record, call in zip(records, calls.values(), strict=True):
        record.test = pairs[first][1]
        record.is_tolerated = record.has_failed and (failure is None or "tolerated" in call)
    if failure and (raised := [record for record in records if record.has_failed and not record.is_tolerated]):
        raised[-1].message = failure  # the one that ended the test
    return records
