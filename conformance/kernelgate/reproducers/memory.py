"""The hostile memory that a script may need: guards around a tensor, an unmapped page, and poisoned allocations."""

import enum
import math
from dataclasses import dataclass
from typing import Any

import torch

from kernelgate.engine.memory.poison import HARMLESS, HIGH, NAN, word
from kernelgate.reproducers.order import NoScript
from kernelgate.reproducers.script import Script

GUARD = 4096  # elements, or bytes
MARK = 7  # a poison of small numbers, to which a stray `+=` makes a difference
_MARKS = (7, 6, 5, 3, 10, 12, 14)  # which every dtype holds


class Guard(enum.Enum):
    BEHIND = enum.auto()
    AROUND = enum.auto()
    FENCE = enum.auto()  # an unmapped page behind it


class Allocations(enum.Enum):
    """What is done to the buffers that the kernel allocates."""

    NOTHING = enum.auto()
    NAN = enum.auto()  # by torch's own switch
    GUARDED = enum.auto()  # they hold the poison, and lie between guards of it


@dataclass(frozen=True)
class Memory:
    poison: int = NAN  # of output buffers and scratch, and of all that follows
    guarded: tuple[str, ...] = ()  # slots
    guard: Guard = Guard.BEHIND
    poisons_ignored: bool = False
    allocations: Allocations = Allocations.NOTHING


def poison_value(poison: int, dtype: torch.dtype, shade: int) -> Any:
    """A number that does what the byte does. Each tensor's mark is its own, so that a copy of one shows."""
    if poison == HARMLESS or dtype == torch.bool:
        return poison != HARMLESS
    if poison == MARK:
        return _MARKS[shade % len(_MARKS)]
    if not (dtype.is_floating_point or dtype.is_complex):
        return word(poison, dtype) if dtype != torch.int8 else poison - 256 * (poison > 127)
    if poison == NAN:
        return math.nan
    return math.copysign(10.0 ** math.floor(math.log10(torch.finfo(dtype).max)), 1 if poison == HIGH else -1)


_FENCED_ON_A_CPU = '''
def $fenced(size):
    """Bytes that end where unmapped memory begins."""
    pages = mmap.mmap(-1, (end := size + -size % mmap.PAGESIZE) + 2**24)
    address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    ctypes.CDLL(None).mprotect(ctypes.c_void_p(address + end), ctypes.c_size_t(2**24), 0)
    return torch.frombuffer(pages, dtype=torch.uint8, offset=end - size, count=size)
'''
# torch maps an expandable segment 20 MiB at a time, and gives each stream a segment of its own.
_FENCED_ON_A_GPU = '''
def $fenced(size):
    """Bytes that end where unmapped memory begins."""
    with torch.cuda.stream(torch.cuda.Stream(priority=-1)):
        pages = torch.empty(size + -size % (20 * 2**20), dtype=torch.uint8, device="cuda")
    return pages.new_empty(0).set_(pages.untyped_storage()[len(pages) - size :])
'''
_GUARD_ALLOCATIONS = '''
def $guard_allocations(operator):
    """From now on, what it allocates is filled with the byte $byte, and has $guard more of those on each side."""
    usual = torch.library.get_kernel(operator, "$key")

    def allocate(keys, *args, **kwargs):
        tensor = usual.call_boxed(keys, *args, **kwargs)
        if tensor.numel() and not tensor.is_pinned():
            size = tensor.untyped_storage().nbytes()
            memory = torch.UntypedStorage(size + 2 * $guard, device=tensor.device).fill_($byte)
            $allocated.append((list(tensor.shape), tensor.new_empty(0, dtype=torch.uint8).set_(memory)))
            tensor.set_(memory[$guard : $guard + size], 0, tensor.shape, tensor.stride())
        return tensor

    $library.impl(operator, allocate, "$key", with_keyset=True, allow_override=True)
'''


def fenced(script: Script, size: int, device: torch.device) -> str:
    if device.type == "cpu":
        script.add_import("import ctypes")
        script.add_import("import mmap")
        return f"{script.helper('fenced', _FENCED_ON_A_CPU)}({size})"
    if device.type != "cuda":
        raise NoScript(f"torch cannot put an unmapped page behind a tensor on {device.type}")
    set_variable(script, "PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
    script.needs_a_fresh_process = True
    return f"{script.helper('fenced', _FENCED_ON_A_GPU)}({size})"


def set_variable(script: Script, name: str, value: str) -> None:
    """Of the environment, before torch is imported."""
    script.add_import("import os")
    if (line := f'os.environ["{name}"] = "{value}"') not in script.opening:
        script.opening.append(line)


def poison_allocations(script: Script, memory: Memory, device: torch.device) -> str:
    """The statements that do so."""
    if memory.allocations is Allocations.NOTHING:
        return ""
    if memory.allocations is Allocations.NAN:
        return 'torch.set_deterministic_debug_mode("warn")  # so that torch.empty gives NaN, or a huge integer'
    key = device.type.upper() if device.type in ("cpu", "cuda", "xpu") else "PrivateUse1"
    script.helper("guard_allocations", _GUARD_ALLOCATIONS, byte=memory.poison, guard=4 * GUARD, key=key)
    script.add_import("import warnings")
    return script.code("""
        warnings.filterwarnings("ignore", "Warning only once for all operators")  # that they are overridden
        $library, $allocated = torch.library.Library("aten", "IMPL"), []
        $guard_allocations("aten::empty.memory_format")
        $guard_allocations("aten::empty_strided")
    """)
