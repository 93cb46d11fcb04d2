"""Build a kernel with the host's C++ compiler, and run it emulated."""

import ctypes
import functools
import os
import platform
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from kernelgate.toolchains import cache
from kernelgate.toolchains.arguments import Arguments, Dimensions
from kernelgate.toolchains.state import CompileError, Emulation, ToolchainMissing

HOST = Path(__file__).with_name("host")

# Contraction is off, so that only an FMA that the source asks for is one.
_FLAGS: tuple[str, ...] = (
    "-std=c++17",
    "-O2",
    "-fPIC",
    "-ffp-contract=off",
    "-fno-strict-aliasing",
    "-U_FORTIFY_SOURCE",
)
# Only the launched kernel is kept, so that only its shared memory counts.
_FLAGS += ("-fvisibility=hidden", "-ffunction-sections", "-fdata-sections")
_CHECKS = ("-fsanitize=alignment,bounds",)  # runtime.cpp handles what it finds
_LINK = ("-shared", "-Wl,-z,defs", "-Wl,--gc-sections") if sys.platform == "linux" else ("-shared",)


@functools.cache
def _compiler() -> tuple[tuple[str, ...], str]:
    """The command, and its version."""
    chosen = os.environ.get("CXX")
    for command in [shlex.split(chosen)] if chosen else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            version = subprocess.run([*command, "--version"], capture_output=True, errors="replace", check=False)
            return tuple(command), version.stdout + platform.machine()
    raise ToolchainMissing(
        f"emulation needs a C++ compiler, and {f'CXX={chosen} was not found' if chosen else 'none is on PATH'}: "
        "install g++ (apt install g++, or dnf install gcc-c++) or clang (xcode-select --install), or set CXX"
    )


def _run(*arguments: str | Path, source: str = "") -> None:
    command = [*_compiler()[0], *map(str, arguments)]
    result = subprocess.run(command, input=source, capture_output=True, encoding="utf-8", errors="replace", check=False)
    if result.returncode:
        raise CompileError(f"the host build failed:\n{result.stderr}")


def _key(*parts: str | bytes) -> list[str | bytes]:
    return [_compiler()[1], *_FLAGS, *_CHECKS, *(file.read_bytes() for file in sorted(HOST.iterdir())), *parts]


def _library(source: str, included: Path | None) -> ctypes.CDLL:
    def build(target: Path) -> None:
        runtime = cache.cached(_key(), ".o", lambda path: _run(*_FLAGS, "-c", HOST / "runtime.cpp", "-o", path))
        unit, folder = target.with_suffix(".o"), included.parent if included else HOST
        _run(*_FLAGS, *_CHECKS, "-I", HOST, "-iquote", folder, "-x", "c++", "-c", "-", "-o", unit, source=source)
        _run(*_LINK, unit, runtime, "-o", target)

    return ctypes.CDLL(str(cache.cached(_key(source, *(cache.sources(included) if included else ())), ".so", build)))


class HostKernel:
    """The function `name` of some source that starts with a model's header, and may include one user's file."""

    def __init__(self, source: str, name: str, included: Path | None = None) -> None:
        self.name = name
        self.library = _library(f"{source}\nKERNELGATE_EXPORT({name})\n", included)
        self.library.kernelgate_launch.restype = ctypes.c_char_p
        sizes = (ctypes.c_int * 1024)()
        self.sizes: list[int] = sizes[: self.library.kernelgate_parameters(sizes)]

    def launch(self, grid: Dimensions, block: Dimensions, arguments: Arguments) -> None:
        shape = (ctypes.c_uint * 6)(*grid, *block)
        emulation = Emulation.current()
        emulation.used = True
        emulation.launched.add(self.name)
        if fault := self.library.kernelgate_launch(shape, arguments.pointers, emulation.schedule):
            emulation.fault = f"emulated device fault: {fault.decode(errors='replace')}"
            raise RuntimeError(emulation.fault)
