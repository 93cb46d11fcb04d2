"""Read the precision of a Triton kernel from its compiled code. What cannot be read gives no sign.

This reads Triton's IR and not PTX, because the IR shows where a rounded value goes: the rounding of an output says
nothing. A line of it looks like `%2 = arith.truncf %1 : tensor<32xf32> to tensor<32xf16> loc(#loc7)`.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kernelgate.engine.evidence.signs import Sign, at
from kernelgate.toolchains import triton_builds

_OPERATION = re.compile(r'^\s*(%[\w.$-]+)\S* = "?([\w.]+)"?(.*?)(?: loc\((#loc\d*)\))?$', re.MULTILINE)
_NARROW = {"f16": "float16", "bf16": "bfloat16", "f8E4M3FN": "float8_e4m3fn", "f8E5M2": "float8_e5m2"}
_RESULT = re.compile(rf"[x ]({'|'.join(_NARROW)})>?$")
_COMPUTING = re.compile(r"arith\.(add|sub|mul|div|ext|trunc)f|math\.|tt\.(dot|reduce|scan|fp_to_fp|extern_elementwise)")
_ADDING = ("arith.addf", "tt.dot", "tt.reduce", "tt.scan")
_APPROXIMATE = re.compile(r"\w+\.approx|__nv_fast_\w+")
_WIDER_SUMS = "cast its operands to float16. A small `max_num_imprecise_acc` only lessens it"


@contextmanager
def noting_launches(codes: list[str]) -> Iterator[None]:
    """Adds the IR of each build that is launched inside."""
    builds: list[Any] = []
    with triton_builds.noting_launches(builds):
        yield
    codes += (str(build.asm["ttir"]) for build in builds if "ttir" in build.asm)


def signs_in(code: str) -> Iterator[Sign]:
    locations = dict(re.findall(r"^(#loc\d*) = loc\((.*)\)$", code, re.MULTILINE))
    rounded: dict[str, Sign] = {}  # for each value that comes from a rounding, and from no later computing
    for value, operation, rest, location in _OPERATION.findall(code):
        place = _place(location, locations)
        behind = [rounded[name] for name in re.findall(r"%[\w.$-]+", rest) if name in rounded]
        rounded.pop(value, None)  # two regions may use one name
        if approximate := _APPROXIMATE.search(rest):
            bits = tuple({"functions": bits} for bits in (16, 12, 10))
            yield Sign(f"`{approximate[0]}`{place} is approximate", "call the exact function", bits)
        if operation == "tt.dot" and re.search(r"inputPrecision = tf32\b.*xf32> \*", rest):
            yield Sign.of_product(f"`tl.dot`{place}", "tf32", 'give it `input_precision="ieee"`')
        if operation == "tt.dot" and re.search(r"xf8\w+> \*", rest):
            yield Sign.of_fp8_sums(f"`tl.dot`{place}", _WIDER_SUMS)
        if _COMPUTING.match(operation):
            yield from behind
            if narrow := _RESULT.search(rest):
                subject = {"tt.dot": "`tl.dot`", "arith.truncf": "a cast", "tt.fp_to_fp": "a cast"}.get(operation)
                rounded[value] = Sign.of_rounding(
                    (subject or "arithmetic") + place, _NARROW[narrow[1]], operation in _ADDING
                )
                if operation == "tt.dot":  # its accumulator is that narrow
                    yield rounded[value]
        elif behind:
            rounded[value] = behind[0]


def _place(location: str, locations: dict[str, str]) -> str:
    """A location may name a variable or a call, and refer to others. The last of those is the caller's."""
    for _ in locations:
        text = locations.get(location, "")
        if line := re.match(r'"(.*)":(\d+):', text):
            return at(line[1], int(line[2]))
        location = "".join(re.findall(r"#loc\d*", text)[-1:])
    return ""
