"""A dense tensor's values as an expression: inline if they are few, and else from a file of raw bytes."""

import math
import textwrap
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kernelgate.reproducers.order import DATA, NoScript
from kernelgate.reproducers.script import WIDTH, Script, call_of, identifier
from kernelgate.tensors.bits import bits, dense_copy
from kernelgate.tensors.rounding import widen
from kernelgate.tolerance.rules import equal_values

MOST_INLINE = 128  # elements
_MOST_STORED = 1 << 30  # bytes
_IMPLIED = {torch.float32: float, torch.int64: int, torch.bool: bool}  # by a literal's numbers
_WITH_NUMBERS = {*_IMPLIED, torch.float64, torch.float16, torch.bfloat16, torch.complex64, torch.complex128}
_WITH_NUMBERS |= {torch.float8_e4m3fn, torch.float8_e5m2, torch.int32, torch.int16, torch.int8, torch.uint8}
_LOAD = """
def $load(name, dtype, shape):
    return torch.frombuffer(bytearray(Path(__file__).with_name(name).read_bytes()), dtype=dtype).view(shape)
"""


def carrier(dtype: torch.dtype) -> torch.dtype:
    """The dtype itself, or integers of its size if torch cannot make it from numbers."""
    return dtype if dtype in _WITH_NUMBERS else bits(torch.empty(0, dtype=dtype)).dtype


def number(value: Any) -> str:
    if isinstance(value, complex):
        return f"complex({number(value.real)}, {number(value.imag)})"
    if isinstance(value, float) and not math.isfinite(value):
        return "torch.nan" if math.isnan(value) else "torch.inf" if value > 0 else "-torch.inf"
    return repr(value)


def options(dtype: torch.dtype, device: torch.device, is_implied: bool = False) -> list[str]:
    """The keywords of a function that makes a tensor."""
    is_usual = dtype in _IMPLIED if is_implied else dtype == torch.float32
    return [f"dtype={dtype}"] * (not is_usual) + [f'device="{device.type}"'] * (device.type != "cpu")


def filled(shape: list[int], value: Any, dtype: torch.dtype, device: torch.device) -> str:
    if repr(value) in ("0", "0.0", "False", "1", "1.0"):
        return call_of("torch.ones" if value else "torch.zeros", [str(shape), *options(dtype, device)])
    value = _IMPLIED[dtype](value) if dtype in _IMPLIED else value
    return call_of("torch.full", [str(shape), number(value), *options(dtype, device, is_implied=True)])


def literal(script: Script, name: str, values: Tensor, device: torch.device, slack: Tensor | None = None) -> str:
    """Inline numbers have as few digits as give the same values, or values within `slack` of them."""
    if (dtype := carrier(values.dtype)) != values.dtype:
        return f"{literal(script, name, values.view(dtype), device)}.view({values.dtype})"
    shape, words = list(values.shape), bits(values)
    if not values.numel():
        return call_of("torch.empty", [str(shape), *options(dtype, device)])
    if values.numel() > 4 and bool((words == words[(0,) * values.dim()]).all()):
        least = None if slack is None else slack.min()
        return filled(shape, _numbers(values[(0,) * values.dim()].cpu(), least)[0], dtype, device)
    if values.numel() > MOST_INLINE:
        return _stored(script, name, values) + f'.to("{device.type}")' * (device.type != "cpu")
    rows = _nested(shape, iter(map(number, _numbers(values.cpu(), slack))).__next__)
    return call_of("torch.tensor", [rows, *options(dtype, device, is_implied=True)])


def _numbers(values: Tensor, slack: Tensor | None) -> list[Any]:
    """For example 0.1, and not 0.100000001490116, for that float32."""
    values = values.reshape(-1)
    if not values.is_floating_point():
        return list(values.tolist())
    exact = widen(values)
    shortest = exact.clone()
    for digits in range(17, 0, -1):
        short = torch.tensor([float(f"{value:.{digits}g}") for value in exact.tolist()], dtype=torch.float64)
        is_enough = equal_values(torch.tensor(short.tolist(), dtype=values.dtype), values)
        if slack is not None:
            is_enough |= (short - exact).abs() <= slack.reshape(-1)
        # A format that saturates would give its largest value for a much larger number too.
        is_near = (short - exact).abs() <= exact.abs() * torch.finfo(values.dtype).eps
        shortest = torch.where(is_enough & (is_near | (slack is not None)), short, shortest)
    return list(shortest.tolist())


def _nested(shape: list[int], take: Callable[[], str]) -> str:
    if not shape:
        return take()
    items = [_nested(shape[1:], take) for _ in range(shape[0])]
    line = ", ".join(items)
    if len(line) <= WIDTH - 10 and "\n" not in line:
        return f"[{line}]"
    if max(map(len, items)) < WIDTH // 3 and "\n" not in line:
        rows = textwrap.wrap(", ".join(item.replace(" ", "\0") for item in items), WIDTH - 10, break_on_hyphens=False)
        return "[" + "\n ".join(rows).replace("\0", " ") + "]"
    return "[" + ",\n".join(items).replace("\n", "\n ") + "]"


def _stored(script: Script, name: str, values: Tensor) -> str:
    if values.nbytes + sum(map(len, script.files.values())) > _MOST_STORED:
        raise NoScript("its data would take over 1 GiB")
    data = dense_copy(values, torch.device("cpu")).view(-1).view(torch.uint8).numpy().tobytes()
    file = next((file for file, known in script.files.items() if known == data), None)
    if file is None:
        file = identifier(name) + DATA
        if file.lower() in map(str.lower, script.files):
            file = f"{identifier(name)}_{len(script.files)}{DATA}"
        script.files[file] = data
    script.add_import("from pathlib import Path", "Path")
    return f'{script.helper("load", _LOAD)}("{file}", {values.dtype}, {list(values.shape)})'
