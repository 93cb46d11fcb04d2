"""Record which instructions of a kernel's Python wrapper a call runs.

Instructions, and not lines, since `a if n > 256 else b` is a branch too.
"""

import dis
import functools
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import kernelgate
from kernelgate.model.verdict import Instruction
from kernelgate.tensors import torch_private

_ENGINE = Path(kernelgate.__file__).resolve().parent
_STANDARD = Path(sysconfig.get_path("stdlib")).resolve()
# Their own branches say little about a kernel, and are very many.
_FRAMEWORKS = ("torch", "triton", "numpy", "cuda", "cutlass", "asc", "cupy", "jax", "numba", "sympy", "tvm_ffi")


class Tracer:
    def __init__(self) -> None:
        self.offsets: dict[CodeType, set[int]] = {}

    @contextmanager
    def tracing(self) -> Iterator[None]:
        torch_private.never_compile(Tracer._enter.__code__)
        outer = sys.gettrace()
        sys._getframe().f_trace_opcodes = True  # Python 3.12 sends no such events unless some frame has asked already
        sys.settrace(self._enter)
        try:
            yield
        finally:
            sys.settrace(outer)

    def _enter(self, frame: FrameType, event: str, _: Any) -> Callable[..., Any] | None:
        if event == "call":
            if not _is_wrapper(frame.f_code.co_filename, str(frame.f_globals.get("__name__"))):
                return None
            frame.f_trace = self._enter  # from Python 3.13 on, the next line does nothing without this
            frame.f_trace_opcodes = True
        elif event == "opcode":
            self.offsets.setdefault(frame.f_code, set()).add(frame.f_lasti)
        return self._enter

    def instructions(self) -> frozenset[Instruction]:
        return frozenset(
            Instruction(code.co_filename, _lines(code).get(offset, code.co_firstlineno), offset)
            for code, offsets in self.offsets.items()
            for offset in offsets
        )

    def constants(self) -> frozenset[int]:
        """The whole numbers in the functions that ran, with which they may compare a size."""
        return frozenset(number for code in self.offsets for number in _numbers(code))


@functools.cache
def _is_wrapper(file: str, module: str) -> bool:
    if file.startswith("<") or module.partition(".")[0] in _FRAMEWORKS:
        return False
    path = Path(file).resolve()
    if path.is_relative_to(_ENGINE):
        return path.is_relative_to(_ENGINE / "bundled")
    return not path.is_relative_to(_STANDARD) or "site-packages" in path.parts


@functools.lru_cache(1024)
def _numbers(code: CodeType) -> list[int]:
    small = [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_SMALL_INT"]  # Python 3.14
    nested = [item for items in code.co_consts if isinstance(items, tuple | frozenset) for item in items]
    return [item for item in (*code.co_consts, *small, *nested) if type(item) is int]


@functools.lru_cache(1024)
def _lines(code: CodeType) -> dict[int, int]:
    return {offset: line for start, end, line in code.co_lines() if line for offset in range(start, end, 2)}
